//! Decides which servers' certificates to trust.
//!
//! rustls's own verifier checks each chain, its dates and the server's name. It is wrapped, which
//! rustls calls `dangerous`, for two things that it cannot do:
//!
//! - curl and Docker accept a server whose very certificate is trusted. rustls does not if another
//!   has issued it, or if it is marked as an authority, as `openssl req -x509` does.
//! - Reading all of a system's authorities takes longer than asking a nearby registry for a tag.
//!   So the trust stores are read one by one, only until one accepts the server.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use rustix::fs::{Access, access};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tracing::warn;

use super::authorities::{self, Certificates};
use super::context::Context;
use super::signatures;
use crate::config::registries::Host;

/// The bundles of Debian, Red Hat and SUSE, and then their directories.
const SYSTEM_STORES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
];

/// Trusts the site's `ca` for `registry`, the authorities that variables name, and the system's.
pub fn tls_config(registry: &Host, context: &Context) -> Result<ClientConfig> {
    let authority = (context.settings.hosts.get(registry)).and_then(|host| host.ca.as_ref());
    let site = authority.map(|ca| authorities::read_required(&ca.0));
    let mut stores = Vec::from_iter(site.transpose()?.map(TrustStore::loaded));
    stores.push(TrustStore::lazy(named_paths(context)));
    stores.extend(SYSTEM_STORES.map(|path| TrustStore::lazy(vec![path.into()])));
    let provider = Arc::new(signatures::provider());
    Ok(ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { stores, provider }))
        .with_no_client_auth())
}

/// The paths in the caller's variables, else those in enroot.conf.
fn named_paths(context: &Context) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"] {
        let own = context.environment.get(name).filter(|v| !v.is_empty());
        let value = own.or(context.enroot.get(name)).filter(|v| !v.is_empty());
        for path in value.into_iter().flat_map(std::env::split_paths) {
            // A job's own paths are often the login node's, but the site's are meant for this node.
            match own.is_none().then(|| access(&path, Access::READ_OK)) {
                Some(Err(error)) => {
                    warn!(
                        "ignoring {name} of enroot.conf: {}: {error}",
                        path.display()
                    );
                }
                _ => paths.push(path),
            }
        }
    }
    paths
}

/// Authorities whose files are read when they are first needed.
#[derive(Debug)]
struct TrustStore {
    paths: Vec<PathBuf>,
    certificates: OnceLock<Certificates>,
}

impl TrustStore {
    fn lazy(paths: Vec<PathBuf>) -> Self {
        let certificates = OnceLock::new();
        Self {
            paths,
            certificates,
        }
    }

    fn loaded(certificates: Certificates) -> Self {
        let (paths, certificates) = (Vec::new(), certificates.into());
        Self {
            paths,
            certificates,
        }
    }

    fn certificates(&self) -> &Certificates {
        (self.certificates).get_or_init(|| authorities::read_optional(&self.paths))
    }
}

#[derive(Debug)]
struct Verifier {
    stores: Vec<TrustStore>,
    provider: Arc<CryptoProvider>,
}

/// rustls reports this, like an unknown issuer, only after it has checked the certificate's dates.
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
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let unknown = Error::from(CertificateError::UnknownIssuer);
        let mut reason = unknown.clone();
        for certificates in self.stores.iter().map(TrustStore::certificates) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().map(|c| c.as_ref().into()));
            let builder =
                WebPkiServerVerifier::builder_with_provider(roots.into(), self.provider.clone());
            // rustls builds no verifier for an empty store.
            let Ok(verifier) = builder.build() else {
                continue;
            };
            match verifier.verify_server_cert(server, intermediates, name, ocsp_response, now) {
                Ok(verified) => return Ok(verified),
                Err(error) if error == unknown || is_marked_as_authority(&error) => {
                    if certificates.contains(server) {
                        verify_server_name(&ParsedCertificate::try_from(server)?, name)?;
                        return Ok(ServerCertVerified::assertion());
                    }
                }
                Err(error) if reason == unknown => reason = error,
                Err(_) => {}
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
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &self.provider.signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
