//! Logins from Enroot's, Docker's and Podman's files, for Basic and for Bearer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use testbed::{Auth, Compression, Fault, Image, Message, TokenService};

use crate::support::{CLUSTER, Proxied, User, noise, note};

pub const NETRC: &str = ".config/enroot/.credentials";
const DOCKER: &str = ".docker/config.json";
const NAME: &str = TokenService::USER;
pub const PASSWORD: &str = TokenService::PASSWORD;

/// A user, and an image that only [`NAME`] with [`PASSWORD`] may pull.
struct Fixture {
    user: User,
    server: Proxied,
    image: String,
}

impl Fixture {
    fn new(auth: Auth) -> Self {
        let (user, server) = (User::new(), Proxied::with_auth(auth));
        let image = server.publish("team/app", &note("private"));
        Self {
            user,
            server,
            image,
        }
    }

    fn basic() -> Self {
        let (user, password) = (NAME.into(), PASSWORD.into());
        Self::new(Auth::Basic { user, password })
    }

    fn bearer() -> (Self, TokenService) {
        let service = CLUSTER.add_token_service();
        (Self::new(service.auth()), service)
    }

    #[track_caller]
    fn admits(&self, path: &str, content: impl AsRef<[u8]>) {
        self.user.write(path, &content);
        let output = self.user.pull(&self.image);
        let content = String::from_utf8_lossy(content.as_ref());
        assert_eq!((output.code, &*output.stderr), (0, ""), "{content:?}");
        self.user.run(&format!("rm -r store {path}")).success();
    }

    #[track_caller]
    fn denies(&self, path: &str, content: impl AsRef<[u8]>, cause: &str) {
        self.user.write(path, content);
        let said = self.user.refused(&self.image, cause);
        assert!(
            said.contains("access denied") && !said.contains("s3cret"),
            "{said}"
        );
        self.user.run(&format!("rm {path}")).success();
    }

    fn auth_file(&self, entry: serde_json::Value) -> String {
        format!("{:#}", json!({ "auths": { self.server.host(): entry } }))
    }
}

pub fn netrc(host: &str, password: &str) -> String {
    format!("machine {host} login {NAME} password {password}\n")
}

fn auth(password: &str) -> serde_json::Value {
    json!({ "auth": BASE64_STANDARD.encode(format!("{NAME}:{password}")) })
}

#[test]
fn a_denial_says_which_login_was_used_or_how_to_add_one() {
    let (bearer, _service) = Fixture::bearer();
    for fixture in [Fixture::basic(), bearer] {
        let advice = "add \"machine registry.example login USER password SECRET\" to ~/.config/";
        fixture.denies(NETRC, netrc("other.example", PASSWORD), advice);
        fixture.denies(
            NETRC,
            format!("default login {NAME} password {PASSWORD}"),
            advice,
        );
        let wrong = netrc("registry.example", "s3cret-but-wrong");
        fixture.denies(
            NETRC,
            wrong,
            "for the login in ~/.config/enroot/.credentials",
        );
        let wrong = fixture.auth_file(auth("s3cret-but-wrong"));
        fixture.denies(DOCKER, wrong, "for the login in ~/.docker/config.json");
        fixture.admits(NETRC, netrc("registry.example", PASSWORD));
        fixture.admits(DOCKER, fixture.auth_file(auth(PASSWORD)));
    }
}

#[test]
fn a_public_image_needs_no_login_and_survives_broken_files() {
    let (fixture, service) = Fixture::bearer();
    let image = fixture.server.publish("public/app", &note("public"));
    fixture.user.write(DOCKER, "{ broken");
    fixture
        .user
        .write(NETRC, "machine registry.example login me");
    fixture.user.pull(&image).success();
    assert_eq!(service.requests().len(), 1);
    let output = fixture.user.pull(&fixture.image);
    output.fails_with(".credentials: line 1: write machine HOST login USER password SECRET");
    output.says("config.json: line 1: not the JSON");
}

#[test]
fn a_file_of_logins_is_bounded_and_no_device() {
    let Fixture { user, image, .. } = &Fixture::basic();
    user.run("mkdir -p .docker .config/enroot").success();
    for path in [NETRC, DOCKER] {
        for (make, cause) in [
            ("ln -s /dev/zero", "it is not a regular file"),
            ("truncate -s 5M", "it is larger than the limit of 4 MiB"),
        ] {
            user.run(&format!("{make} {path}")).success();
            user.refused(image, &format!("~/{path}: {cause}"));
            user.run(&format!("rm {path}")).success();
        }
    }
    let without_file = user.env("REGISTRY_AUTH_FILE", "/dev/null");
    without_file.refused(image, "without a login: check the name");
}

#[test]
fn logins_may_come_from_a_pipe_that_is_never_waited_for() {
    let fixture = Fixture::basic();
    let Fixture { user, image, .. } = &fixture;
    let piped = user.env("REGISTRY_AUTH_FILE", "fifo");
    user.run("mkfifo fifo").success();
    piped.refused(image, "without a login");
    let with_writer = piped.run(&format!("pyxis pull {image} 3<>fifo"));
    with_writer.fails_with("fifo: Resource temporarily unavailable");

    user.write("auth.json", fixture.auth_file(auth(PASSWORD)));
    let fill = "exec 3< <(cat auth.json); wait $!";
    let pull = format!("{fill}; REGISTRY_AUTH_FILE=/dev/fd/3 pyxis pull {image}");
    user.run(&pull).success();
}

fn utf16(text: &str) -> Vec<u8> {
    let units = [0xfeff].into_iter().chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let fixture = Fixture::basic();
    let spread = format!("machine registry.example\n\tlogin {NAME}\n\n\tpassword\n{PASSWORD}\n");
    for (path, clean) in [
        (NETRC, netrc("registry.example", PASSWORD)),
        (NETRC, netrc("other", "x") + &spread),
        (DOCKER, fixture.auth_file(auth(PASSWORD))),
    ] {
        fixture.admits(path, clean.replace('\n', "\r\n"));
        fixture.admits(path, clean.replace('\n', "\r"));
        fixture.admits(path, clean.replace('\n', " \t\n\n"));
        fixture.admits(path, format!("\u{feff}{}", clean.trim_end()));
        fixture.admits(path, format!("# machine of mine\n\n{clean}\n# password x"));
        fixture.admits(path, utf16(&clean));
    }
}

#[test]
fn an_auth_file_may_hold_nulls_and_its_bad_line_is_named() {
    let fixture = Fixture::basic();
    let nulls = json!({
        "auths": { fixture.server.host(): auth(PASSWORD), "gcr.io": null },
        "credHelpers": { "gcr.io": null },
        "credsStore": null,
    });
    fixture.admits(DOCKER, nulls.to_string());
    let clean = fixture.auth_file(auth(PASSWORD));
    fixture.denies(
        DOCKER,
        format!("```json\n{clean}\n```"),
        "line 1: not the JSON",
    );
    fixture.denies(DOCKER, clean.replacen('}', "},", 1), "line 6: not the JSON");
}

#[test]
fn a_netrc_entry_may_name_the_token_service_and_a_reference_its_user() {
    let (mut fixture, _service) = Fixture::bearer();
    fixture.admits(NETRC, netrc("auth.docker.io", PASSWORD));
    fixture.admits(
        NETRC,
        netrc(&fixture.server.host(), &format!("\"{PASSWORD}\" # mine")),
    );
    let two = "machine registry.example login other password x\n".to_owned()
        + &netrc("registry.example", PASSWORD);
    fixture.denies(NETRC, &two, "(401)");
    fixture.image = format!("{NAME}@{}", fixture.image);
    fixture.admits(NETRC, two);
}

#[test]
fn the_password_may_be_only_in_the_token_services_entry() {
    let (fixture, service) = Fixture::bearer();
    let own = netrc("auth.docker.io", PASSWORD);
    fixture.admits(
        NETRC,
        format!("machine registry.example login {NAME}\n{own}"),
    );
    let stale = netrc("registry.example", "s3cret-stale");
    fixture.admits(NETRC, stale.clone() + &own);

    let before = service.requests().len();
    let twice = stale + &netrc("auth.docker.io", "s3cret-stale");
    fixture.denies(NETRC, twice, "(401)");
    assert_eq!(service.requests().len(), before + 1);
}

#[test]
fn a_reference_may_hold_a_password_which_is_neither_shown_nor_kept() {
    let (bearer, _service) = Fixture::bearer();
    for Fixture { user, image, .. } in [Fixture::basic(), bearer] {
        let wrong = format!("{NAME}:s3cret/@wrong@{image}");
        let said = user.refused(&wrong, "for the password that was given for $oauthtoken");
        assert!(!said.contains("s3cret"), "{said}");
        let load = format!("pyxis load -n app 'docker://{NAME}:{PASSWORD}@{image}'");
        let output = user.run(&format!("{load}; ! grep -r s3cret store"));
        output
            .says(&format!("docker://{NAME}:***@{image}"))
            .success();
        assert!(!output.stderr.contains("s3cret"), "{output}");
    }
}

#[test]
fn enroot_asks_a_terminal_for_the_password_of_a_named_user() {
    let Fixture { user, image, .. } = &Fixture::basic();
    let user = user.env("URI", &format!("docker://{NAME}@{image}"));
    user.run("ln -s /usr/local/bin/pyxis enroot").success();
    let import = r#"./enroot import -o app.sqsh "$URI""#;
    user.run(import).fails_with("without a login");

    let at_terminal = format!("script -qec '{import}' /dev/null");
    let mut asking = user.spawn(&at_terminal);
    asking.wait_for_output(&format!("Password for {NAME} at registry.example:"));
    asking.send(&format!("{PASSWORD}\n"));
    asking.wait().success();

    user.write(NETRC, netrc("registry.example", PASSWORD));
    let unasked = user.run(&format!("rm -r app.sqsh store; {at_terminal}"));
    assert!(!unasked.success().contains("Password"));
}

#[test]
fn docker_hub_goes_by_all_of_its_names() {
    let mut fixture = Fixture::basic();
    fixture
        .server
        .publish("library/hidden", &note("on the hub"));
    let tunnel = CLUSTER.add_tunnel();
    tunnel.divert_to(fixture.server.proxy.port());
    fixture
        .user
        .settings(&format!("proxy = 'http://localhost:{}'", tunnel.port()));
    fixture.image = "hidden".into();
    for host in ["docker.io", "index.docker.io", "registry-1.docker.io"] {
        fixture.admits(NETRC, netrc(host, PASSWORD));
    }
    for key in ["docker.io", "https://index.docker.io/v1/"] {
        fixture.admits(
            DOCKER,
            json!({ "auths": { key: auth(PASSWORD) } }).to_string(),
        );
    }

    // A login through the browser writes three keys, with the secrets or for a helper.
    let hub = "https://index.docker.io/v1/";
    let [access, refresh] = ["access-token", "refresh-token"].map(|kind| format!("{hub}{kind}"));
    let tokens = json!({ &access: auth("s3cret-access"), &refresh: auth("s3cret-refresh") });
    let mut file = json!({ "auths": tokens });
    fixture.denies(DOCKER, file.to_string(), "without a login");
    file["auths"][hub] = auth(PASSWORD);
    fixture.admits(DOCKER, file.to_string());

    let answer = json!({ "Username": NAME, "Secret": PASSWORD });
    let helper = format!("#!/bin/sh\n[ \"$(cat)\" = {hub} ] && echo '{answer}'");
    fixture.user.write("bin/docker-credential-pass", helper);
    let path = format!("{}/bin:/usr/local/bin:/usr/bin", fixture.user.home());
    fixture.user = fixture.user.env("PATH", &path);
    let file = json!({ "auths": { hub: {}, access: {}, refresh: {} }, "credsStore": "pass" });
    fixture.admits(DOCKER, file.to_string());
}

#[test]
fn a_secret_is_expanded_by_the_shell_and_stays_out_of_the_process_list() {
    let mut fixture = Fixture::basic();
    fixture.user = fixture.user.env("KEY", PASSWORD);
    fixture.admits(NETRC, netrc("registry.example", "$KEY"));
    let words = format!("$(command='echo {PASSWORD}'; $command) # in two words");
    fixture.admits(NETRC, netrc("registry.example", &words));
    let quoted = format!("$(echo '\"{PASSWORD}\"')");
    fixture.admits(NETRC, netrc("registry.example", &quoted));
    let spy = format!("$(cat /proc/[0-9]*/cmdline >seen; echo '{PASSWORD}')");
    fixture.admits(NETRC, netrc("registry.example", &spy));
    let seen = fixture.user.read("seen");
    assert!(seen.contains(&fixture.image) && !seen.contains(&spy[..20]));
    let failing = netrc("registry.example", "$(s3cret-program)");
    fixture.denies(NETRC, failing, "line 1: the password expands to nothing");
}

#[test]
fn every_place_of_dockers_and_podmans_is_read() {
    let mut fixture = Fixture::basic();
    let home = fixture.user.home();
    for (name, path) in [
        ("XDG_RUNTIME_DIR", "run"),
        ("DOCKER_CONFIG", "docker"),
        ("REGISTRY_AUTH_FILE", "named.json"),
    ] {
        fixture.user = fixture.user.env(name, &format!("{home}/{path}"));
    }
    let file = fixture.auth_file(auth(PASSWORD));
    for path in [
        "run/containers/auth.json",
        ".config/containers/auth.json",
        "docker/config.json",
    ] {
        fixture.admits(path, &file);
    }
    let host = fixture.server.host();
    let entries = json!({
        format!("https://{host}/v1/"): auth("wrong"),
        format!("{host}/team"): { "username": NAME, "password": PASSWORD },
        format!("{host}/team/apples"): auth("wrong"),
    });
    fixture.admits("named.json", json!({ "auths": entries }).to_string());

    let login = format!("skopeo login --username '{NAME}' --password '{PASSWORD}' {host}");
    fixture.user.run(&login).success();
    fixture.user.pull(&fixture.image).success();
}

#[test]
fn helpers_and_tokens_are_used() {
    let (mut fixture, service) = Fixture::bearer();
    let identity = json!({ "identitytoken": TokenService::IDENTITY_TOKEN });
    fixture.admits(DOCKER, fixture.auth_file(identity));
    let revoked = fixture.auth_file(json!({ "identitytoken": "s3cret-revoked" }));
    fixture.denies(DOCKER, revoked, "for the login in ~/.docker/config.json");
    let token = json!({ "registrytoken": service.token("team/app") });
    fixture.admits(DOCKER, fixture.auth_file(token));

    let (host, home) = (fixture.server.host(), fixture.user.home());
    fixture.user = fixture
        .user
        .env("PATH", &format!("{home}/bin:/usr/local/bin:/usr/bin"));
    for (name, user, secret) in [
        ("password", NAME, PASSWORD),
        ("token", "<token>", TokenService::IDENTITY_TOKEN),
    ] {
        let answer = json!({ "Username": user, "Secret": secret });
        let script = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'");
        fixture
            .user
            .write(&format!("bin/docker-credential-{name}"), script);
        fixture.admits(DOCKER, json!({ "credsStore": name }).to_string());
        let own = json!({ "credsStore": "absent", "credHelpers": { &host: name } });
        fixture.admits(DOCKER, own.to_string());
    }
    let failing = "#!/bin/sh\necho s3cret; echo s3cret >&2; exit 3";
    fixture.user.write("bin/docker-credential-failing", failing);
    fixture.denies(
        DOCKER,
        r#"{"credsStore": "failing"}"#,
        "docker-credential-failing failed",
    );
    fixture.denies(
        DOCKER,
        r#"{"credsStore": "absent"}"#,
        "cannot run docker-credential-absent",
    );
}

#[test]
fn a_token_that_expires_in_mid_pull_is_renewed() {
    let (Fixture { user, server, .. }, service) = Fixture::bearer();
    let layer = noise(1 << 20, Compression::Gzip);
    let image = server.publish("long", &Image::new().layer(layer.clone()));
    user.write(NETRC, netrc("registry.example", PASSWORD));
    let expired = format!("Bearer {}", service.expired_token("long"));
    let expiry = || Fault::RequestHeader("authorization", Some(expired.clone()));
    let cut = || Fault::CutAfter(300_000);
    (server.proxy).inject(&layer.blob.digest, [cut(), expiry(), cut(), expiry()]);
    user.pull(&image).success();
    assert_eq!(service.requests().len(), 3);
    assert!(server.ranges(&layer)[4].starts_with("bytes=600000-"));
}

#[test]
fn a_host_that_blobs_are_redirected_to_never_gets_the_login() {
    let (bearer, service) = Fixture::bearer();
    for fixture in [Fixture::basic(), bearer] {
        let storage = Proxied::new();
        storage.publish("team/app", &note("private"));
        let other = format!("https://nvcr.io:{}", storage.proxy.port());
        let redirect = Fault::Redirect(other);
        fixture.server.proxy.always("/blobs/", redirect);
        storage.proxy.inject("", [Fault::None, Fault::CutAfter(20)]);
        let login = netrc("registry.example", PASSWORD);
        fixture.admits(NETRC, &login);

        let Auth::Token { realm, .. } = service.auth() else {
            unreachable!()
        };
        let challenge = format!("Bearer realm=\"{realm}\",service=\"testbed\",scope=\"storage\"");
        let demand = Message::answer(401, "").with_header("www-authenticate", &challenge);
        storage.proxy.always("", Fault::Answer(demand));
        let logins = login + &netrc("auth.docker.io", PASSWORD);
        fixture.denies(NETRC, logins, "add \"machine nvcr.io login USER");
        // Only the last carries a token: the one that the storage's own challenge led to.
        let requests = storage.proxy.requests("");
        let has_header = |request: &Message| request.header("authorization").is_some();
        let sent: Vec<_> = requests.iter().map(has_header).collect();
        assert_eq!(sent, [false, false, false, false, true]);
    }
    let mut requests = service.requests();
    requests.retain(|request| request.target().contains("storage"));
    assert_eq!(requests.len(), 2);
    assert!(requests.iter().all(|r| r.header("authorization").is_none()));
}

#[test]
fn a_login_goes_neither_in_the_clear_nor_to_a_mirror() {
    let (fixture, mirror) = (Fixture::basic(), Fixture::basic().server);
    let (host, port) = (fixture.server.host(), mirror.proxy.port());
    let login = netrc("registry.example", PASSWORD);
    fixture.user.write(NETRC, &login);
    fixture
        .user
        .settings(&format!("hosts.'{host}'.mirrors = ['nvcr.io:{port}']"));
    fixture
        .user
        .pull(&fixture.image)
        .says("passing over")
        .success();
    let requests = mirror.proxy.requests("");
    assert!(requests.iter().all(|r| r.header("authorization").is_none()));

    fixture.user.settings("");
    let challenge = format!("Bearer realm=\"http://{}/token\"", mirror.registry.host());
    let demand = Message::answer(401, "").with_header("www-authenticate", &challenge);
    fixture.server.proxy.always("", Fault::Answer(demand));
    let output = fixture.user.pull(&fixture.image);
    output.fails_with("wants the login over plain HTTP");
    assert_eq!(mirror.registry.count("/token"), 0);
}

#[test]
fn a_token_service_that_is_down_is_an_outage_and_a_revoked_login_is_not() {
    let (fixture, service) = Fixture::bearer();
    let Fixture { user, image, .. } = &fixture;
    user.write(NETRC, netrc("registry.example", PASSWORD));
    user.pull(image).success();
    user.write(NETRC, netrc("registry.example", "revoked"));
    user.pull(image).fails_with("access denied (401)");
    drop(service);
    user.pull(image).says("using the cached").success();
}
