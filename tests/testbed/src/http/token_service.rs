//! A token service whose tokens the real registry accepts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use serde_json::json;

use super::Message;
use super::server::Server;
use crate::{Auth, Certificates};

/// Lets all pull from the repositories under `public/`, and one login pull and push everywhere.
pub struct TokenService {
    server: Server,
    name: String,
    authority: PathBuf,
    signer: Arc<Signer>,
}

impl TokenService {
    pub const USER: &str = "$oauthtoken";
    pub const PASSWORD: &str = "s3cret:with#signs";
    /// What `docker login` keeps in place of the password, for OAuth 2.
    pub const IDENTITY_TOKEN: &str = "s3cret+identity/token=";

    /// `name` leads to 127.0.0.1, and `certificates` are valid for it.
    pub fn start(name: &str, certificates: &Certificates) -> Self {
        let signer = Arc::new(Signer::new(certificates));
        let shared = signer.clone();
        Self {
            server: Server::start(Some(certificates), move |request, client| {
                answer(&request, &shared).write_to(&mut client.stream)
            }),
            name: name.to_owned(),
            authority: certificates.authority.clone(),
            signer,
        }
    }

    /// The setting that sends a registry's clients here.
    pub fn auth(&self) -> Auth {
        Auth::Token {
            realm: format!("https://{}:{}/token", self.name, self.server.port()),
            certificate: self.authority.clone(),
        }
    }

    pub fn requests(&self) -> Vec<Message> {
        self.server.requests()
    }

    pub fn token(&self, repository: &str) -> String {
        self.signer.token(&[(repository, "pull")], now() + HOUR)
    }

    pub fn expired_token(&self, repository: &str) -> String {
        self.signer.token(&[(repository, "pull")], now() - HOUR)
    }
}

const HOUR: u64 = 3600;

fn now() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap().as_secs()
}

fn answer(request: &Message, signer: &Signer) -> Message {
    let query = request.target().split_once('?').unwrap_or_default().1;
    let form = format!("{query}&{}", String::from_utf8_lossy(&request.body));
    let fields = |name: &str| -> Vec<String> {
        let pairs = form.split('&').filter_map(|pair| pair.split_once('='));
        let decode = |value: &str| {
            percent_decode_str(&value.replace('+', " "))
                .decode_utf8_lossy()
                .into_owned()
        };
        pairs
            .filter(|pair| pair.0 == name)
            .map(|pair| decode(pair.1))
            .collect()
    };
    let field = |name: &str| fields(name).into_iter().next();
    let login = format!("{}:{}", TokenService::USER, TokenService::PASSWORD);
    let login = format!("Basic {}", BASE64_STANDARD.encode(login));
    let (is_known, key) = match (field("refresh_token"), request.header("authorization")) {
        _ if field("service").as_deref() != Some("testbed") => return Message::answer(404, ""),
        (Some(token), _) if token == TokenService::IDENTITY_TOKEN => (true, "access_token"),
        (Some(_), _) => return Message::answer(400, r#"{"error":"invalid_grant"}"#),
        (None, Some(given)) if given != login => return Message::answer(401, ""),
        (None, given) => (given.is_some(), "token"),
    };
    let scopes = fields("scope").join(" ");
    let grant = |scope| {
        let (name, actions) = str::strip_prefix(scope, "repository:")?.split_once(':')?;
        match is_known {
            true => Some((name, actions)),
            false => name.starts_with("public/").then_some((name, "pull")),
        }
    };
    let token = signer.token(
        &Vec::from_iter(scopes.split(' ').filter_map(grant)),
        now() + HOUR,
    );
    Message::answer(200, json!({ key: token }).to_string())
}

struct Signer {
    key: EcdsaKeyPair,
    certificate: String,
}

impl Signer {
    fn new(certificates: &Certificates) -> Self {
        let key = PrivatePkcs8KeyDer::from_pem_file(&certificates.key).unwrap();
        let certificate = CertificateDer::from_pem_file(&certificates.certificate).unwrap();
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        Self {
            key: EcdsaKeyPair::from_pkcs8(algorithm, key.secret_pkcs8_der(), &random).unwrap(),
            certificate: BASE64_STANDARD.encode(certificate),
        }
    }

    /// A JSON Web Token that lets its bearer do these actions in these repositories.
    fn token(&self, grants: &[(&str, &str)], expiry: u64) -> String {
        let grant = |&(name, actions): &(&str, &str)| json!({ "type": "repository", "name": name, "actions": Vec::from_iter(actions.split(',')) });
        let header = json!({ "typ": "JWT", "alg": "ES256", "x5c": [self.certificate] });
        let claims = json!({
            "iss": "testbed", "aud": "testbed", "exp": expiry,
            "access": Vec::from_iter(grants.iter().map(grant)),
        });
        let parts = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let signed = parts.join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes());
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signature.unwrap());
        format!("{signed}.{signature}")
    }
}
