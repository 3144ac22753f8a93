//! A throwaway certificate authority.

use std::path::{Path, PathBuf};

use crate::check;
use crate::process::script;

/// The PEM files of an authority and of one server that it vouches for.
#[derive(Clone, Debug)]
pub struct Certificates {
    pub authority: PathBuf,
    pub certificate: PathBuf,
    /// A P-256 key, as PKCS #8.
    pub key: PathBuf,
}

impl Certificates {
    /// Makes them in `directory`, valid for `localhost`, 127.0.0.1 and `names`.
    pub fn create(directory: &Path, names: &[&str]) -> Self {
        let names: String = names.iter().map(|name| format!(",DNS:{name}")).collect();
        let recipe = r#"
            set -e
            new="openssl req -x509 -days 7 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
            $new -subj '/CN=Testbed authority' -keyout ca.key -out ca.crt
            $new -subj /CN=localhost -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
                -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:localhost,IP:127.0.0.1$1"
        "#;
        check(script(recipe).arg(names).current_dir(directory));
        Self {
            authority: directory.join("ca.crt"),
            certificate: directory.join("server.crt"),
            key: directory.join("server.key"),
        }
    }
}
