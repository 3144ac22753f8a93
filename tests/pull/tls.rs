//! The kinds of certificate that sites' own authorities make.

use testbed::{Certificates, Registry};

use crate::support::{CLUSTER, User, note};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const NAMED: &str = "-addext subjectAltName=DNS:localhost";

fn create_authority(user: &User, key: &str) {
    let new = "openssl req -x509 -nodes -subj /CN=Authority -keyout ca.key -out ca.crt";
    user.run(&format!("{new} -newkey {key}")).success();
}

/// A registry with the image `app`, whose certificate the authority signs with these `options`.
fn start_registry(user: &User, key: &str, options: &str) -> (Registry, String) {
    user.run(&format!(
        "openssl req -x509 -nodes -subj /CN=localhost -keyout server.key -out server.crt \
         -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -newkey {key} {options}"
    ))
    .success();
    serve(user)
}

fn serve(user: &User) -> (Registry, String) {
    let builder = Registry::builder().certificates(Certificates {
        authority: user.path("ca.crt"),
        certificate: user.path("server.crt"),
        key: user.path("server.key"),
    });
    let registry = CLUSTER.on_network(|| builder.start());
    registry.push("app", &note("signed"));
    let image = format!("{}/app", registry.host());
    (registry, image)
}

#[test]
fn every_curve_and_hash_of_openssls_is_verified() {
    let user = User::new().env("SSL_CERT_FILE", "ca.crt");
    for (authority, hash, server) in [
        (P521, "-sha512", P521),
        (P521, "-sha384", P256),
        (P521, "-sha256", P256),
        (P384, "-sha512", P384),
        (P256, "-sha512", P256),
        ("rsa:2048", "-sha512", "rsa:2048"),
    ] {
        create_authority(&user, authority);
        let (_registry, image) = start_registry(&user, server, &format!("{hash} {NAMED}"));
        user.run(&format!("pyxis digest {image}")).success();
        // This one has the same name, so only the signature tells them apart.
        create_authority(&user, authority);
        let output = user.run(&format!("pyxis digest {image}"));
        output.fails_with("unknown authority");
    }
}

#[test]
fn the_servers_own_certificate_may_be_trusted_without_its_authority() {
    let user = User::new();
    create_authority(&user, P256);
    let (_registry, image) = start_registry(&user, P256, NAMED);
    let user = user.env("SSL_CERT_FILE", "server.crt");
    let other_name = image.replace("localhost", "nvcr.io");
    user.refused(&other_name, "not valid for name");
    user.pull(&image).success();
}

#[test]
fn a_certificate_that_cannot_be_verified_is_explained_in_words() {
    let user = User::new().env("SSL_CERT_FILE", "ca.crt");
    let unsupported = "is signed in a way that is not supported: have it made with SHA-256";
    let brainpool = "ec -pkeyopt ec_paramgen_curve:brainpoolP256r1";
    for (authority, options, cause) in [
        (P256, &*format!("-sha1 {NAMED}"), unsupported),
        (brainpool, NAMED, unsupported),
        (
            P256,
            "",
            "names no host: have it made with a subjectAltName",
        ),
    ] {
        create_authority(&user, authority);
        let (_registry, image) = start_registry(&user, P256, options);
        user.refused(&image, cause);
    }
    // Before OpenSSL 3.2 this common recipe makes a certificate of version 1.
    let sign = "openssl req -new -key server.key -subj /CN=localhost |
        openssl x509 -req -CA ca.crt -CAkey ca.key -out server.crt";
    user.run(sign).success();
    let (_registry, image) = serve(&user);
    user.refused(&image, "have it made with a subjectAltName");
}
