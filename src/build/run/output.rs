//! Passes a command's output on, without the secrets that it was given.

use std::io::{self, Read, Write};

const MASK: &[u8] = b"***";
/// A shorter text is in any output, and its mask would only give it away.
const MIN_SECRET_BYTES: usize = 4;

/// Each line of a secret is masked on its own, since programs print files with other line ends.
pub fn pass_on(mut from: impl Read, mut to: impl Write, secrets: &[&[u8]]) -> io::Result<()> {
    let lines = secrets
        .iter()
        .flat_map(|secret| secret.split(|&byte| byte == b'\n'));
    let mut lines = Vec::from_iter(
        lines
            .map(<[u8]>::trim_ascii)
            .filter(|l| l.len() >= MIN_SECRET_BYTES),
    );
    lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
    let (mut pending, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let count = from.read(&mut buffer)?;
        pending.extend_from_slice(&buffer[..count]);
        let (mut shown, mut rest) = (Vec::new(), &pending[..]);
        while let Some(&byte) = rest.first() {
            let may_become_one = |line: &&[u8]| line.len() > rest.len() && line.starts_with(rest);
            if count > 0 && lines.iter().any(may_become_one) {
                break;
            }
            let found = lines.iter().find(|line| rest.starts_with(line));
            shown.extend_from_slice(found.map_or(&[byte], |_| MASK));
            rest = &rest[found.map_or(1, |line| line.len())..];
        }
        // The command must not block on a reader that has gone.
        let _ = to.write_all(&shown);
        pending = rest.to_vec();
        if count == 0 {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_the_reads_cut_it() {
        let text = b"token hf_abc123 and user=me\r\nhf_ab";
        for cut in 1..text.len() {
            let mut shown = Vec::new();
            let secrets: [&[u8]; 2] = [b"hf_abc123\n", b"[x]\n  user=me\n"];
            pass_on(text[..cut].chain(&text[cut..]), &mut shown, &secrets).unwrap();
            assert_eq!(shown, b"token *** and ***\r\nhf_ab");
        }
    }
}
