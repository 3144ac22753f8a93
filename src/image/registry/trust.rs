//! Which servers' certificates to trust.
//!
//! Reading all of a system's authorities takes longer than asking a nearby registry for a tag. So
//! the places that hold them are read one by one, only until one vouches for the server.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::environment::Environment;

/// Those of Debian, Red Hat and SUSE, and then the directories.
const SYSTEM_PLACES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
];

/// Trusts the site's `authority` for this registry, the user's authorities and the system's.
pub fn tls_config(authority: Option<&Path>, environment: &Environment) -> Result<ClientConfig> {
    let own = authority.map(Place::required).transpose()?;
    let variables = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"];
    let users =
        (variables.iter().filter_map(|name| environment.get(name))).flat_map(std::env::split_paths);
    let others = users.chain(SYSTEM_PLACES.map(PathBuf::from));
    // Deprecated for its lack of post-quantum key exchange. Its successor, aws-lc-rs, costs a
    // process's first handshake 40 ms, and every start from a tag makes one.
    #[expect(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let verifier = Verifier {
        places: own.into_iter().chain(others.map(Place::new)).collect(),
        algorithms: provider.signature_verification_algorithms,
    };
    Ok(ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// A PEM file, or a directory of them.
#[derive(Debug)]
struct Place {
    path: PathBuf,
    certificates: OnceLock<Vec<CertificateDer<'static>>>,
}

impl Place {
    fn new(path: PathBuf) -> Self {
        let certificates = OnceLock::new();
        Self { path, certificates }
    }

    fn required(path: &Path) -> Result<Self> {
        let name = path.display();
        std::fs::File::open(path).with_context(|| format!("cannot read the site's ca {name}"))?;
        let place = Self::new(path.into());
        ensure!(
            !place.certificates().is_empty(),
            "the site's ca {name} holds no certificate in PEM form"
        );
        Ok(place)
    }

    fn certificates(&self) -> &[CertificateDer<'static>] {
        self.certificates.get_or_init(|| {
            let files = match std::fs::read_dir(&self.path) {
                Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
                Err(_) => vec![self.path.clone()],
            };
            let mut certificates = Vec::new();
            for file in files.iter().filter(|file| file.is_file()) {
                let pem = std::fs::read(file).unwrap_or_default();
                let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
                certificates.extend(CertificateDer::pem_slice_iter(pem).flatten());
            }
            certificates
        })
    }
}

#[derive(Debug)]
struct Verifier {
    places: Vec<Place>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `openssl req -x509` marks a server's own certificate as an authority, which webpki refuses
/// once it has checked the dates.
fn is_marked_as_authority(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if other.to_string() == "CaUsedAsEndEntity")
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(server)?;
        let unknown = Error::from(CertificateError::UnknownIssuer);
        let mut reason = unknown.clone();
        for certificates in self.places.iter().map(Place::certificates) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().map(|c| c.as_ref().into()));
            let algorithms = self.algorithms.all;
            let is_trusted = match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                algorithms,
            ) {
                Ok(()) => true,
                Err(error) if is_marked_as_authority(&error) => certificates.contains(server),
                Err(error) => {
                    reason = if reason == unknown { error } else { reason };
                    false
                }
            };
            if is_trusted {
                verify_server_name(&parsed, name)?;
                return Ok(ServerCertVerified::assertion());
            }
        }
        Err(reason)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
