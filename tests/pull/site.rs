//! The `[registries]` table: trust, plain HTTP, mirrors, proxies and what is allowed.

use std::fs;

use testbed::{Certificates, Compression, Fault, FaultyProxy, Image, Registry};

use crate::support::{CLUSTER, Proxied, User, digest_of, noise, note, publish};

#[test]
fn an_unknown_authority_is_refused_until_the_site_or_the_user_names_it() {
    let (user, registry) = (
        User::new(),
        CLUSTER.on_network(|| Registry::builder().start()),
    );
    registry.push("app", &note("private"));
    let (host, name) = (registry.host(), format!("{}/app", registry.host()));
    let advice = format!("name that as ca = \"FILE\" under [registries.hosts.\"{host}\"]");
    user.refused(&name, &advice);

    let authority = format!("{}/ca.pem", user.home());
    let trust = |host: &str| user.settings(&format!("hosts.'{host}'.ca = '{authority}'"));
    trust(&host);
    user.refused(&name, &format!("cannot read the site's ca {authority}"));
    user.write("ca.pem", "no certificate");
    user.refused(&name, "holds no certificate");
    let pem = fs::read_to_string(&registry.certificates().authority).unwrap();
    user.write("ca.pem", format!("\u{feff}{}", pem.replace('\n', "\r\n")));
    trust("other.example");
    user.refused(&name, "unknown authority");

    user.run("mkfifo fifo; truncate -s 5M large").success();
    let unusable = user
        .env("SSL_CERT_FILE", "fifo")
        .env("SSL_CERT_DIR", "missing:large");
    let output = unusable.env("CURL_CA_BUNDLE", &authority).pull(&name);
    output.says("ignoring certificates in fifo: it is not a regular file");
    output.says("ignoring certificates in large: it is larger than the limit of 4 MiB");
    assert!(!output.stderr.contains("missing"), "{output}");
    output.success();
    user.empty_store();

    user.env("SSL_CERT_FILE", &authority).pull(&name).success();
    user.empty_store();
    trust(&host);
    user.pull(&name).success();
    user.empty_store();
    let other_name = format!("nvcr.io:{}", registry.port());
    trust(&other_name);
    user.refused(&format!("{other_name}/app"), "not valid for name");
}

#[test]
fn a_self_signed_certificate_may_be_named_as_the_authority() {
    let (user, server) = (User::new(), Proxied::new());
    server.publish("app", &note("self-signed"));
    user.run(
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost \
         -addext subjectAltName=DNS:localhost -keyout key.pem -out own.pem",
    )
    .success();
    let certificates = Certificates {
        authority: user.path("own.pem"),
        certificate: user.path("own.pem"),
        key: user.path("key.pem"),
    };
    let front = CLUSTER.on_network(|| FaultyProxy::start(&server.registry, Some(&certificates)));
    let host = format!("localhost:{}", front.port());
    user.refused(&format!("{host}/app"), "unknown authority");
    user.settings(&format!("hosts.'{host}'.ca = '{}/own.pem'", user.home()));
    user.pull(&format!("{host}/app")).success();
    user.empty_store();
    let other = format!("registry.example:{}", front.port());
    user.settings(&format!("hosts.'{other}'.ca = '{}/own.pem'", user.home()));
    user.refused(&format!("{other}/app"), "not valid for name");
}

#[test]
fn plain_http_needs_the_sites_permission_or_enroots_switch() {
    let user = User::new();
    let registry = CLUSTER.add_registry(Registry::builder().plain_http());
    registry.push("app", &note("plain"));
    let (host, name) = (registry.host(), format!("{}/app", registry.host()));
    user.refused(
        &name,
        "does not speak TLS; to allow that, set plain_http = true",
    );
    user.env("ENROOT_ALLOW_HTTP", "y").pull(&name).success();
    user.empty_store();
    user.settings(&format!("hosts.'{host}'.plain_http = true"));
    user.pull(&name).success();
}

fn mirror(user: &User, origin: &str, mirrors: &[String]) {
    user.settings(&format!("hosts.'{origin}'.mirrors = {mirrors:?}"));
}

#[test]
fn a_mirror_spares_the_registry() {
    let (user, near, image) = (User::new(), Proxied::new(), note("mirrored"));
    near.publish("hub/library/mirrored", &image);
    let plain = format!("http://{}/hub/", near.registry.host());
    for address in [format!("{}/hub", near.host()), plain] {
        mirror(&user, "docker.io", &[address]);
        assert_eq!(user.pull("mirrored").success(), digest_of(&image));
        user.empty_store();
    }
    assert_eq!(CLUSTER.registry().count("mirrored"), 0);
}

#[test]
fn a_mirror_that_lacks_the_image_or_fails_falls_through_to_the_registry() {
    let (user, near, origin) = (User::new(), Proxied::new(), Proxied::new());
    let layer = noise(200_000, Compression::Gzip);
    let image = Image::new().layer(layer.clone());
    let name = origin.publish("app", &image);
    mirror(&user, &origin.host(), &[near.host()]);
    let lacking = user.pull(&name);
    assert_eq!((lacking.code, &*lacking.stderr), (0, ""));

    near.publish("app", &image);
    for (text, fault) in [
        ("", Fault::Reset),
        ("", Fault::status(401)),
        ("GET", Fault::WrongByteAt(20)),
        (&layer.blob.digest, Fault::CutAfter(100)),
        (&layer.blob.digest, Fault::WrongByteAt(100_000)),
    ] {
        user.empty_store();
        near.proxy.always(text, fault);
        let output = user.pull(&name);
        output.says(&format!("warning: passing over the mirror {}", near.host()));
        assert_eq!(output.success(), digest_of(&image));
        near.proxy.resume();
    }
    user.empty_store();
    near.proxy.always("", Fault::status(403));
    let both = format!(
        "not found (404) on {}; mirror {}",
        origin.host(),
        near.host()
    );
    user.refused(&format!("{name}:absent"), &both);
}

#[test]
fn the_jobs_proxy_outranks_the_sites() {
    let (user, name) = (User::new(), publish(&note("far")));
    let [sites, jobs] = [(); 2].map(|()| CLUSTER.add_tunnel());
    let setting = format!("proxy = 'http://me:s3cret@localhost:{}'", sites.port());
    let users = |user: &User| {
        let counts = || [sites.requests().len(), jobs.requests().len()];
        let before = counts();
        user.pull(&name).success();
        [0, 1].map(|n| counts()[n] > before[n])
    };
    user.settings(&setting);
    assert_eq!(users(&user), [true, false]);
    let request = &sites.requests()[0];
    assert_eq!(request.target(), "registry.example:443");
    assert_eq!(
        request.header("proxy-authorization"),
        Some("Basic bWU6czNjcmV0")
    );

    let own = user.env("HTTPS_PROXY", &format!("localhost:{}", jobs.port()));
    assert_eq!(users(&own), [false, true]);
    assert_eq!(users(&own.env("no_proxy", "a, *.example")), [false, false]);
    user.settings(&format!("{setting}\nno_proxy = ['registry.example']"));
    assert_eq!(users(&user), [false, false]);

    drop(sites);
    user.empty_store();
    user.settings(&format!("{setting}\nretries = 0"));
    let said = user.refused(&name, "(with a proxy set): Connection refused");
    assert!(!said.contains("s3cret"));
}

#[test]
fn the_site_chooses_the_default_registry_and_the_allowed_ones() {
    let (user, registry) = (User::new(), CLUSTER.registry());
    let digest = registry.push("approved/app", &note("approved"));
    let bare = registry.push("bare", &note("bare"));
    user.settings("default = 'nvcr.io'");
    assert_eq!(user.pull("bare").success(), bare);

    user.settings("allowed = ['nvcr.io/approved', '*.example']");
    assert_eq!(user.pull("nvcr.io/approved/app").success(), digest);
    assert_eq!(user.pull("registry.example/bare").success(), bare);
    let cached = format!("nvcr.io/bare@{bare}");
    for name in ["approved/app", "nvcr.io/approved-not/app", &cached] {
        let output = user.pull(name);
        output.fails_with("this site allows images only from nvcr.io/approved, *.example");
    }
}

#[test]
fn settings_read_the_same_from_a_windows_editor() {
    let user = User::new();
    let text = "\u{feff}# Zoë's\r\n\r\n[registries] \r\n\tallowed = [\"nvcr.io\"]";
    user.write("pyxis.toml", text);
    user.pull("app")
        .fails_with("allows images only from nvcr.io");
}

#[test]
fn a_bad_setting_is_named_with_its_file_and_line() {
    let user = User::new();
    for (line, cause) in [
        ("retrys = 3", "unknown field `retrys`"),
        ("retries = '3'", "invalid type: string"),
        ("connections = 0", "nonzero"),
        ("stall_timeout = -1", "not a number of seconds"),
        ("default = 'https://nvcr.io'", "write HOST or HOST:PORT"),
        ("hosts.'nvcr.io'.ca = 'ca.pem'", "not an absolute path"),
        ("hosts.'nvcr.io'.mirrors = ['ftp://a']", "not"),
        ("proxy = 'ftp://me:s3cret@a:1'", "write the proxy as"),
    ] {
        user.settings(line);
        let output = user.pull("app");
        output.fails_with("/pyxis.toml:4: ").says(cause);
        assert!(!output.stderr.contains("s3cret"));
    }
}
