//! Content digests, and reading that checks one.

use std::fmt::{self, Write};
use std::io::{self, Read};
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};
use ring::digest::{Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

/// `sha256:HEX` or `sha512:HEX`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest {
    algorithm: Algorithm,
    hex: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Algorithm {
    Sha256,
    Sha512,
}

impl Digest {
    /// The SHA-256 digest of `content`.
    pub fn of(content: &[u8]) -> Self {
        let mut hasher = Hasher::sha256();
        hasher.update(content);
        hasher.finish()
    }

    pub fn algorithm(&self) -> &'static str {
        match self.algorithm {
            Algorithm::Sha256 => "sha256",
            Algorithm::Sha512 => "sha512",
        }
    }

    /// Lower-case hexadecimal digits, so safe as a file name.
    pub fn hex(&self) -> &str {
        &self.hex
    }

    /// A hasher with this digest's algorithm.
    pub fn hasher(&self) -> Hasher {
        Hasher::new(self.algorithm)
    }

    pub fn verify(&self, content: &[u8]) -> Result<()> {
        let mut hasher = self.hasher();
        hasher.update(content);
        self.expect(&hasher.finish())
    }

    fn expect(&self, found: &Self) -> Result<()> {
        ensure!(found == self, "wrong digest: expected {self}, got {found}");
        Ok(())
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (algorithm, length, hex) = match text.split_once(':') {
            Some(("sha256", hex)) => (Algorithm::Sha256, 64, hex),
            Some(("sha512", hex)) => (Algorithm::Sha512, 128, hex),
            _ => bail!("{text:?} is not a digest: it must start with sha256: or sha512:"),
        };
        ensure!(
            hex.len() == length && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')),
            "{text:?} is not a digest: it must have {length} lower-case hexadecimal digits"
        );
        let hex = hex.to_owned();
        Ok(Self { algorithm, hex })
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm(), self.hex)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone)]
pub struct Hasher {
    algorithm: Algorithm,
    context: Context,
}

impl Hasher {
    pub fn sha256() -> Self {
        Self::new(Algorithm::Sha256)
    }

    fn new(algorithm: Algorithm) -> Self {
        let context = Context::new(match algorithm {
            Algorithm::Sha256 => &SHA256,
            Algorithm::Sha512 => &SHA512,
        });
        Self { algorithm, context }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let mut hex = String::new();
        for byte in self.context.finish().as_ref() {
            let _ = write!(hex, "{byte:02x}");
        }
        let algorithm = self.algorithm;
        Digest { algorithm, hex }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads content of a known digest and size. Other content fails with `InvalidData` in place of
/// its last bytes, so whoever has read `size` bytes without an error has read the right ones.
pub struct Verified<R> {
    inner: R,
    digest: Digest,
    hasher: Hasher,
    size: u64,
    position: u64,
}

impl<R: Read> Verified<R> {
    pub fn new(inner: R, digest: &Digest, size: u64) -> Self {
        Self {
            inner,
            digest: digest.clone(),
            hasher: digest.hasher(),
            size,
            position: 0,
        }
    }

    pub fn get_ref(&self) -> &R {
        &self.inner
    }

    fn check(&self) -> Result<()> {
        let (size, digest) = (self.size, &self.digest);
        ensure!(
            self.position == size,
            "wrong size: {digest} must have {size} bytes"
        );
        digest.expect(&self.hasher.clone().finish())
    }
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        self.position += count as u64;
        if count == 0 || self.position >= self.size {
            self.check()
                .map_err(|e| io::Error::new(io::ErrorKind::InvalidData, e))?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_those_of_the_standard() {
        let abc = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Digest::of(b"abc").to_string(), abc);
        let long: Digest =
            "sha512:ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
                            2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f"
                .parse()
                .unwrap();
        long.verify(b"abc").unwrap();
        for bad in [
            "",
            "sha256:",
            "md5:00",
            &abc.to_uppercase(),
            &abc.replace("ba7", "../"),
        ] {
            assert!(bad.parse::<Digest>().is_err(), "{bad}");
        }
    }

    #[test]
    fn wrong_content_never_reaches_its_end() {
        for (content, error) in [
            ("abd", "wrong digest"),
            ("ab", "wrong size"),
            ("abcd", "wrong size"),
        ] {
            let mut reader = Verified::new(content.as_bytes(), &Digest::of(b"abc"), 3);
            let message = reader.read_exact(&mut [0; 4]).unwrap_err().to_string();
            assert!(message.starts_with(error), "{content}: {message}");
            assert!(reader.read(&mut [0; 4]).is_err(), "{content}");
        }
    }
}
