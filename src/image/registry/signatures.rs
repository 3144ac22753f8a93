//! The ECDSA signatures that OpenSSL and Go verify and `ring` does not: by P-521, or with SHA-512.

use std::sync::LazyLock;

use p256::ecdsa::signature::Error;
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use ring::digest;
use rustls::SignatureScheme;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

#[derive(Debug)]
struct Ecdsa(Curve, Hash);

#[derive(Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Debug)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

/// TLS 1.3 takes only a scheme's first algorithm, and TLS 1.2 any curve with the scheme's hash.
const WITH_SHA512: &[Algorithm] = &[
    &Ecdsa(Curve::P521, Hash::Sha512),
    &Ecdsa(Curve::P384, Hash::Sha512),
    &Ecdsa(Curve::P256, Hash::Sha512),
];
const OTHERS: &[Algorithm] = &[
    &Ecdsa(Curve::P521, Hash::Sha384),
    &Ecdsa(Curve::P521, Hash::Sha256),
];

/// `ring`'s provider with these signatures added.
pub fn provider() -> CryptoProvider {
    // Deprecated for its lack of post-quantum key exchange. Its successor, aws-lc-rs, costs a
    // process's first handshake 40 ms, and every start from a tag makes one.
    #[expect(deprecated)]
    const RING: fn() -> CryptoProvider = rustls::crypto::ring::default_provider;
    static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
        let ring = RING().signature_verification_algorithms;
        let added = [(SignatureScheme::ECDSA_NISTP521_SHA512, WITH_SHA512)];
        WebPkiSupportedAlgorithms {
            all: [ring.all, WITH_SHA512, OTHERS].concat().leak(),
            mapping: [ring.mapping, &added].concat().leak(),
        }
    });
    CryptoProvider {
        signature_verification_algorithms: *ALGORITHMS,
        ..RING()
    }
}

impl Ecdsa {
    fn verify(&self, key: &[u8], hash: &[u8], signature: &[u8]) -> Result<(), Error> {
        match self.0 {
            Curve::P256 => p256::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(hash, &p256::ecdsa::Signature::from_der(signature)?),
            Curve::P384 => p384::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(hash, &p384::ecdsa::Signature::from_der(signature)?),
            Curve::P521 => p521::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(hash, &p521::ecdsa::Signature::from_der(signature)?),
        }
    }
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let algorithm = match self.1 {
            Hash::Sha256 => &digest::SHA256,
            Hash::Sha384 => &digest::SHA384,
            Hash::Sha512 => &digest::SHA512,
        };
        let hash = digest::digest(algorithm, message);
        (self.verify(key, hash.as_ref(), signature)).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.0 {
            Curve::P256 => alg_id::ECDSA_P256,
            Curve::P384 => alg_id::ECDSA_P384,
            Curve::P521 => alg_id::ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.1 {
            Hash::Sha256 => alg_id::ECDSA_SHA256,
            Hash::Sha384 => alg_id::ECDSA_SHA384,
            Hash::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}
