//! What a failed TLS handshake means, and what mends it.

use rustls::{CertificateError, Error};

use super::failure::Kind;
use crate::config::SETTINGS_PATH;
use crate::config::registries::Host;

const UNSUPPORTED: &str = "its certificate is signed in a way that is not supported: have it made \
    with SHA-256, SHA-384 or SHA-512, by a key of RSA (2,048 to 8,192 bits), P-256, P-384, P-521 \
    or Ed25519";

/// None if another try may go better.
pub fn explain(error: &Error, registry: &Host) -> Option<(Kind, String)> {
    use CertificateError::*;
    let setting =
        |line| format!("{line} under [registries.hosts.\"{registry}\"] in {SETTINGS_PATH}");
    let problem = match error {
        Error::InvalidCertificate(problem) => problem,
        Error::InvalidMessage(_) => {
            let fix = setting("plain_http = true");
            let reason = format!("it does not speak TLS; to allow that, set {fix}");
            return Some((Kind::PlainHttp, reason));
        }
        _ => return None,
    };
    let reason = match problem {
        // A renewed authority keeps its name, so the old one seems to have signed badly.
        UnknownIssuer | BadSignature => format!(
            "its certificate is from an unknown authority; name that as {}",
            setting("ca = \"FILE\"")
        ),
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => UNSUPPORTED.into(),
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "its certificate names no host: have it made with a subjectAltName".into()
        }
        Other(other) if other.to_string() == "UnsupportedCertVersion" => {
            "its certificate is of X.509 version 1: have it made with a subjectAltName".into()
        }
        _ => error.to_string(),
    };
    Some((Kind::Unreachable, reason))
}
