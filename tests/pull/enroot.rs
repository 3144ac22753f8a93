//! Enroot's settings for transfers, from enroot.conf or the environment, and `enroot digest`.

use std::fs;
use std::time::Duration;

use testbed::{
    Auth, Compression, Fault, FaultyProxy, Format, Index, Message, Registry, start_socks_proxy,
};

use crate::credentials::{NETRC, PASSWORD, netrc};
use crate::support::{CLUSTER, Proxied, User, digest_of, noise, note, publish};

#[test]
fn enroot_conf_names_authorities() {
    let registry = CLUSTER.on_network(|| Registry::builder().start());
    registry.push("app", &note("private"));
    let (user, name) = (User::new(), format!("{}/app", registry.host()));
    let authority = fs::read(&registry.certificates().authority).unwrap();
    user.write("certs/ca.pem", authority);
    user.enroot_conf("SSL_CERT_FILE /absent.pem");
    let said = user.refused(&name, "unknown authority");
    let warning = "ignoring SSL_CERT_FILE of enroot.conf: /absent.pem: No such file";
    assert!(said.contains(warning), "{said}");
    for line in [
        "SSL_CERT_FILE $HOME/certs/ca.pem",
        "SSL_CERT_DIR=${HOME}/certs",
    ] {
        user.enroot_conf(line);
        user.pull(&name).success();
        user.empty_store();
    }
}

#[test]
fn the_proxy_of_enroot_conf_ranks_below_the_jobs_and_that_of_pyxis_toml() {
    let (user, name) = (User::new(), publish(&note("far")));
    let tunnels = [(); 3].map(|()| CLUSTER.add_tunnel());
    let [jobs, sites, enroots] =
        [0, 1, 2].map(|n| format!("http://localhost:{}", tunnels[n].port()));
    let used = |user: &User| {
        let counts = || tunnels.each_ref().map(|tunnel| tunnel.requests().len());
        let before = counts();
        user.pull(&name).success();
        (0..3).find(|&n| counts()[n] > before[n])
    };
    let user = user.env("GATEWAY", &enroots);
    user.enroot_conf("https_proxy $GATEWAY\nno_proxy \"a .example\"");
    assert_eq!(used(&user), None);
    for key in ["all_proxy", "https_proxy"] {
        user.enroot_conf(&format!("{key} $GATEWAY"));
        assert_eq!(used(&user), Some(2));
    }
    user.settings(&format!("proxy = '{sites}'"));
    assert_eq!(used(&user), Some(1));
    assert_eq!(used(&user.env("https_proxy", &jobs)), Some(0));
}

#[test]
fn a_proxy_may_speak_socks() {
    let (user, server) = (User::new(), Proxied::new());
    server.publish("app", &note("through SOCKS"));
    // Only the proxy knows this name.
    let name = format!("hidden.invalid:{}/app", server.registry.port());
    let port = CLUSTER.on_network(start_socks_proxy);
    user.enroot_conf(&format!(
        "ENROOT_ALLOW_HTTP y\nall_proxy socks5h://localhost:{port}"
    ));
    user.pull(&name).success();
    user.empty_store();
    user.enroot_conf("all_proxy ftp://me:s3cret@localhost");
    user.refused(
        &name,
        "all_proxy is not of the form http://HOST:PORT or socks5h:",
    );
}

#[test]
fn allow_http_tries_port_80_whatever_port_443_does() {
    let (name, password) = (testbed::TokenService::USER.into(), PASSWORD.into());
    let server = Proxied::with_auth(Auth::Basic {
        user: name,
        password,
    });
    server.publish("app", &note("plain"));
    let (user, registry) = (User::new(), &server.registry);
    user.write(NETRC, netrc("127.0.3.1", PASSWORD));
    user.settings("retries = 0");
    let (image, allowed) = ("127.0.3.1/app", user.env("ENROOT_ALLOW_HTTP", "y"));
    let listen = |address, certificates| {
        CLUSTER.on_network(|| FaultyProxy::start_at(address, registry, certificates))
    };
    allowed.refused(image, "; over plain HTTP: cannot reach 127.0.3.1");

    let plain = listen("127.0.3.1:80", None);
    user.refused(image, "Connection refused");
    assert_eq!(plain.requests("").len(), 0);
    allowed.pull(image).success();
    user.empty_store();

    // Its certificate is for other names.
    let _secure = listen("127.0.3.1:443", Some(registry.certificates()));
    user.enroot_conf("ENROOT_ALLOW_HTTP yes");
    user.pull(image).success();
}

#[test]
fn allow_http_leaves_https_only_for_a_registry_that_answers_on_port_80() {
    let (user, server) = (User::new().env("ENROOT_ALLOW_HTTP", "y"), Proxied::new());
    server.publish("app", &note("either"));
    let plain =
        CLUSTER.on_network(|| FaultyProxy::start_at("127.0.0.1:80", &server.registry, None));
    let tunnel = CLUSTER.add_tunnel();
    tunnel.divert_to(server.proxy.port());
    let user = user.env("https_proxy", &format!("localhost:{}", tunnel.port()));

    server.proxy.inject("/blobs/", [Fault::Reset]);
    user.pull("nvcr.io/app").success();
    user.empty_store();
    user.refused("nvcr.io/absent", "not found (404)");
    assert_eq!(plain.requests("").len(), 0);

    let web_server = Message::answer(404, "<title>Not Found</title>");
    server.proxy.always("", Fault::Answer(web_server));
    user.pull("nvcr.io/app").success();
}

#[test]
fn enroots_retries_count_unless_pyxis_toml_has_its_own() {
    let (user, server) = (User::new(), Proxied::new());
    let name = server.publish("app", &note("down"));
    server.proxy.always("", Fault::status(502));
    user.enroot_conf("ENROOT_TRANSFER_RETRIES 2");
    user.refused(&name, "(tried 3 times)");
    let own = user.env("ENROOT_TRANSFER_RETRIES", "1");
    own.refused(&name, "(tried 2 times)");
    user.settings("retries = 3");
    own.refused(&name, "(tried 4 times)");
    user.enroot_conf("ENROOT_TRANSFER_RETRIES some");
    user.refused(
        &name,
        "ENROOT_TRANSFER_RETRIES is \"some\": set it to a number",
    );
}

#[test]
fn enroots_time_limits_are_obeyed_and_named() {
    let (user, server) = (User::new(), Proxied::new());
    let name = server.publish("app", &note("slow"));
    server.proxy.always("", Fault::Stall);
    user.enroot_conf("ENROOT_TRANSFER_TIMEOUT 0.5\nENROOT_TRANSFER_RETRIES 1");
    let cause = "in 0.5 s; to wait longer, raise ENROOT_TRANSFER_TIMEOUT (tried 2 times)";
    user.refused(&name, cause);

    // Nothing accepts its connections, so no handshake ends.
    let mute = CLUSTER.on_network(|| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    user.enroot_conf("ENROOT_CONNECT_TIMEOUT 0.5\nENROOT_TRANSFER_RETRIES 0");
    let cause = "no connection in 0.5 s; to wait longer, raise ENROOT_CONNECT_TIMEOUT";
    user.refused(&format!("{}/app", mute.local_addr().unwrap()), cause);

    // Enroot would wait for this cache, so its count of retries does not end the pull.
    server.proxy.resume();
    let fetching = Fault::Delay(Duration::from_millis(600));
    server.proxy.always("HEAD", fetching);
    user.settings("stall_timeout = 0.25");
    user.enroot_conf("ENROOT_TRANSFER_RETRIES 0\nENROOT_CONNECT_TIMEOUT 0");
    user.pull(&name).success();
}

#[test]
fn max_connections_holds_for_all_layers_and_their_parts() {
    let (user, server) = (User::new(), Proxied::new());
    let large = noise(20 << 20, Compression::Plain);
    let image = note("small").layer(noise(1000, Compression::Gzip));
    let name = server.publish("app", &image.layer(large.clone()));
    // The config comes first. The other layers must wait while one is asked for a second time.
    (server.proxy).inject("/blobs/", [Fault::None, Fault::status(502)]);
    (server.proxy).always(&large.blob.digest, Fault::Throttle(16 << 20));
    user.enroot_conf("ENROOT_MAX_CONNECTIONS 1");
    user.pull(&name).success();
    let requests = server.proxy.requests("/blobs/");
    assert_eq!(requests.len(), 5);
    assert_eq!(requests[1].target(), requests[2].target());

    user.empty_store();
    user.env("ENROOT_MAX_CONNECTIONS", "0")
        .pull(&name)
        .success();
}

#[test]
fn enroot_digest_gives_this_processors_manifest_and_pyxis_digest_the_index() {
    let (own, other) = (note("own"), note("other").platform("linux/s390x"));
    let index = Index::new(Format::Docker).image(&other).image(&own);
    let (user, name, single) = (User::new(), publish(&index), publish(&own));
    user.run("ln -s /usr/local/bin/pyxis enroot").success();
    let pinned = format!("{name}@{}", digest_of(&index));
    for (command, name, expected) in [
        ("./enroot digest", &name, digest_of(&own)),
        ("./enroot digest", &pinned, digest_of(&own)),
        ("./enroot digest", &single, digest_of(&own)),
        ("./enroot digest -a s390x", &name, digest_of(&other)),
        ("pyxis digest --arch s390x", &name, digest_of(&other)),
        ("pyxis digest", &name, digest_of(&index)),
        ("pyxis pull", &name, digest_of(&index)),
    ] {
        let output = user.run(&format!("{command} docker://{name}"));
        assert_eq!(output.success(), expected, "{command} {name}");
    }
    let lacking = user.run(&format!("./enroot digest -a riscv64 docker://{name}"));
    lacking.fails_with("no image for linux/riscv64");
    // Pyxis's caching importer appends the digest to the name that it was given.
    for name in [name, pinned] {
        let image = format!("{name}@{}", digest_of(&own));
        assert_eq!(user.tree(&image), ["note 644 own"]);
    }
}
