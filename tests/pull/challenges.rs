//! How real registries challenge and refuse: expired tokens, gateways, and their own reasons.

use serde_json::json;
use testbed::{Compression, Fault, Image, Message};

use crate::credentials::{NETRC, PASSWORD, netrc};
use crate::support::{CLUSTER, Proxied, User, digest_of, noise, note};

#[test]
fn an_expired_token_is_renewed_from_the_first_challenge() {
    let (user, service) = (User::new(), CLUSTER.add_token_service());
    let server = Proxied::with_auth(service.auth());
    let layer = noise(1 << 20, Compression::Gzip);
    let image = server.publish("public/long", &Image::new().layer(layer.clone()));
    // As nvcr.io does, it then names a realm that refuses anonymous clients.
    let other_realm = format!(
        r#"Bearer realm="https://{}/authn",service="registry",error="invalid_token""#,
        server.host()
    );
    server.proxy.always("/authn", Fault::status(401));
    let expiries = [
        Message::answer(401, "").with_header("www-authenticate", &other_realm),
        Message::answer(401, ""),
        Message::answer(403, ""),
    ];
    let faults = expiries.map(|expiry| [Fault::CutAfter(200_000), Fault::Answer(expiry)]);
    server.proxy.inject(&layer.blob.digest, faults.concat());
    user.pull(&image).success();
    assert_eq!(service.requests().len(), 4);
    assert_eq!(server.proxy.requests("/authn").len(), 0);
}

#[test]
fn a_later_challenge_is_answered_if_the_first_no_longer_serves() {
    let (user, service) = (User::new(), CLUSTER.add_token_service());
    let server = Proxied::with_auth(service.auth());
    let image = server.publish("public/app", &note("moved on"));
    let first = format!(r#"Bearer realm="https://{}/retired""#, server.host());
    let first = Message::answer(401, "").with_header("www-authenticate", &first);
    let useless = Message::answer(200, r#"{"token":"useless"}"#);
    server.proxy.always("/retired", Fault::Answer(useless));
    server.proxy.inject("", [Fault::Answer(first)]);
    user.pull(&image).success();
    assert_eq!(service.requests().len(), 1);
}

#[test]
fn the_registry_behind_a_gateway_gets_its_own_login_and_no_other() {
    let (user, service, image) = (User::new(), CLUSTER.add_token_service(), note("behind"));
    let behind = Proxied::with_auth(service.auth());
    let redirect = Fault::Redirect(format!("https://nvcr.io:{}", behind.proxy.port()));
    for redirected in ["", "/blobs/"] {
        let gateway = Proxied::new();
        gateway.proxy.always(redirected, redirect.clone());
        let [public, private] = ["public/app", "team/app"].map(|name| {
            behind.publish(name, &image);
            gateway.publish(name, &image)
        });
        user.write(NETRC, netrc("registry.example", PASSWORD));
        let before = service.requests().len();
        assert_eq!(user.pull(&public).success(), digest_of(&image));
        assert_eq!(service.requests().len(), before + 1);
        user.empty_store();
        user.refused(&private, "add \"machine nvcr.io login USER");

        user.write(NETRC, netrc("nvcr.io", PASSWORD));
        assert_eq!(user.pull(&private).success(), digest_of(&image));
        assert_eq!(gateway.proxy.requests("authorization").len(), 0);
        user.empty_store();
    }
}

#[test]
fn a_refusal_comes_with_the_servers_own_reason() {
    let (user, server) = (User::new(), Proxied::new());
    let (image, host) = (server.publish("app", &note("barred")), server.host());
    let error = json!({ "errors": [{ "code": "DENIED", "message": "accept the\nlicence" }] });
    let store_error = "<Error><Message>Outside the region</Message></Error>";
    for (requests, body, reason) in [
        ("/manifests/", &*error.to_string(), "accept the licence"),
        ("/manifests/", "<title>Blocked</title>", "Blocked"),
        ("/blobs/", store_error, "Outside the region"),
    ] {
        let refusal = Fault::Answer(Message::answer(403, body));
        server.proxy.always(requests, refusal);
        user.refused(&image, &format!("(403) by {host}; {host} says: {reason}"));
        server.proxy.resume();
    }

    let challenge = format!(r#"Bearer realm="https://{host}/token""#);
    let challenge = Message::answer(401, "").with_header("www-authenticate", &challenge);
    let refusal = json!({ "details": format!("expired key {PASSWORD}") }).to_string();
    let refusal = Message::answer(403, refusal);
    server.proxy.always("/token", Fault::Answer(refusal));
    server.proxy.always("/v2/", Fault::Answer(challenge));
    user.write(NETRC, netrc("registry.example", PASSWORD));
    let said = user.refused(&image, "access denied (403) for the login in");
    assert!(said.ends_with("says: expired key\n"), "{said}");
}
