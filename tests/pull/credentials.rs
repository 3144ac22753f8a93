//! Logins from Enroot's, Docker's and Podman's files, for Basic and for Bearer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use testbed::{Auth, Compression, Fault, Image, Message, TokenService};

use crate::support::{CLUSTER, Proxied, User, noise, note};

const NETRC: &str = ".config/enroot/.credentials";
const DOCKER: &str = ".docker/config.json";
const NAME: &str = TokenService::USER;
const PASSWORD: &str = TokenService::PASSWORD;

/// A user, and an image that only [`NAME`] with [`PASSWORD`] may pull.
struct Scene {
    user: User,
    server: Proxied,
    image: String,
}

impl Scene {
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

fn netrc(host: &str, password: &str) -> String {
    format!("machine {host} login {NAME} password {password}\n")
}

fn auth(password: &str) -> serde_json::Value {
    json!({ "auth": BASE64_STANDARD.encode(format!("{NAME}:{password}")) })
}

#[test]
fn a_denial_says_which_login_was_used_or_how_to_add_one() {
    let (bearer, _service) = Scene::bearer();
    for scene in [Scene::basic(), bearer] {
        let advice = "add \"machine registry.example login USER password SECRET\" to ~/.config/";
        scene.denies(NETRC, netrc("other.example", PASSWORD), advice);
        scene.denies(
            NETRC,
            format!("default login {NAME} password {PASSWORD}"),
            advice,
        );
        let wrong = netrc("registry.example", "s3cret-but-wrong");
        scene.denies(
            NETRC,
            wrong,
            "for the login in ~/.config/enroot/.credentials",
        );
        let wrong = scene.auth_file(auth("s3cret-but-wrong"));
        scene.denies(DOCKER, wrong, "for the login in ~/.docker/config.json");
        scene.admits(NETRC, netrc("registry.example", PASSWORD));
        scene.admits(DOCKER, scene.auth_file(auth(PASSWORD)));
    }
}

#[test]
fn a_public_image_needs_no_login_and_survives_broken_files() {
    let (scene, service) = Scene::bearer();
    let image = scene.server.publish("public/app", &note("public"));
    scene.user.write(DOCKER, "{ broken");
    scene.user.write(NETRC, "machine registry.example login me");
    scene.user.pull(&image).success();
    assert_eq!(service.requests().len(), 1);
    let output = scene.user.pull(&scene.image);
    output.fails_with(".credentials: line 1: write machine HOST login USER password SECRET");
    output.says("config.json: line 1: not the JSON");
}

fn utf16(text: &str) -> Vec<u8> {
    let units = [0xfeff].into_iter().chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let scene = Scene::basic();
    let spread = format!("machine registry.example\n\tlogin {NAME}\n\n\tpassword\n{PASSWORD}\n");
    for (path, clean) in [
        (NETRC, netrc("registry.example", PASSWORD)),
        (NETRC, netrc("other", "x") + &spread),
        (DOCKER, scene.auth_file(auth(PASSWORD))),
    ] {
        scene.admits(path, clean.replace('\n', "\r\n"));
        scene.admits(path, clean.replace('\n', "\r"));
        scene.admits(path, clean.replace('\n', " \t\n\n"));
        scene.admits(path, format!("\u{feff}{}", clean.trim_end()));
        scene.admits(path, format!("# machine of mine\n\n{clean}\n# password x"));
        scene.admits(path, utf16(&clean));
    }
}

#[test]
fn an_auth_file_may_hold_nulls_and_its_bad_line_is_named() {
    let scene = Scene::basic();
    let nulls = json!({
        "auths": { scene.server.host(): auth(PASSWORD), "gcr.io": null },
        "credHelpers": { "gcr.io": null },
        "credsStore": null,
    });
    scene.admits(DOCKER, nulls.to_string());
    let clean = scene.auth_file(auth(PASSWORD));
    scene.denies(
        DOCKER,
        format!("```json\n{clean}\n```"),
        "line 1: not the JSON",
    );
    scene.denies(DOCKER, clean.replacen('}', "},", 1), "line 6: not the JSON");
}

#[test]
fn a_netrc_entry_may_name_the_token_service_and_a_reference_its_user() {
    let (mut scene, _service) = Scene::bearer();
    scene.admits(NETRC, netrc("auth.docker.io", PASSWORD));
    scene.admits(
        NETRC,
        netrc(&scene.server.host(), &format!("\"{PASSWORD}\" # mine")),
    );
    let two = "machine registry.example login other password x\n".to_owned()
        + &netrc("registry.example", PASSWORD);
    scene.denies(NETRC, &two, "(401)");
    scene.image = format!("{NAME}@{}", scene.image);
    scene.admits(NETRC, two);
}

#[test]
fn docker_hub_goes_by_all_of_its_names() {
    let mut scene = Scene::basic();
    scene.server.publish("library/hidden", &note("on the hub"));
    let tunnel = CLUSTER.add_tunnel();
    tunnel.divert_to(scene.server.proxy.port());
    scene
        .user
        .settings(&format!("proxy = 'http://localhost:{}'", tunnel.port()));
    scene.image = "hidden".into();
    for host in ["docker.io", "index.docker.io", "registry-1.docker.io"] {
        scene.admits(NETRC, netrc(host, PASSWORD));
    }
    for key in ["docker.io", "https://index.docker.io/v1/"] {
        scene.admits(
            DOCKER,
            json!({ "auths": { key: auth(PASSWORD) } }).to_string(),
        );
    }
}

#[test]
fn a_secret_is_expanded_by_the_shell_and_stays_out_of_the_process_list() {
    let mut scene = Scene::basic();
    scene.user = scene.user.env("KEY", PASSWORD);
    scene.admits(NETRC, netrc("registry.example", "$KEY"));
    let words = format!("$(command='echo {PASSWORD}'; $command) # in two words");
    scene.admits(NETRC, netrc("registry.example", &words));
    let spy = format!("$(cat /proc/[0-9]*/cmdline >seen; echo '{PASSWORD}')");
    scene.admits(NETRC, netrc("registry.example", &spy));
    let seen = scene.user.read("seen");
    assert!(seen.contains(&scene.image) && !seen.contains(&spy[..20]));
    let failing = netrc("registry.example", "$(s3cret-program)");
    scene.denies(NETRC, failing, "line 1: the password expands to nothing");
}

#[test]
fn every_place_of_dockers_and_podmans_is_read() {
    let mut scene = Scene::basic();
    let home = scene.user.home();
    for (name, path) in [
        ("XDG_RUNTIME_DIR", "run"),
        ("DOCKER_CONFIG", "docker"),
        ("REGISTRY_AUTH_FILE", "named.json"),
    ] {
        scene.user = scene.user.env(name, &format!("{home}/{path}"));
    }
    let file = scene.auth_file(auth(PASSWORD));
    for path in [
        "run/containers/auth.json",
        ".config/containers/auth.json",
        "docker/config.json",
    ] {
        scene.admits(path, &file);
    }
    let host = scene.server.host();
    let entries = json!({
        format!("https://{host}/v1/"): auth("wrong"),
        format!("{host}/team"): { "username": NAME, "password": PASSWORD },
        format!("{host}/team/apples"): auth("wrong"),
    });
    scene.admits("named.json", json!({ "auths": entries }).to_string());

    let login = format!("skopeo login --username '{NAME}' --password '{PASSWORD}' {host}");
    scene.user.run(&login).success();
    scene.user.pull(&scene.image).success();
}

#[test]
fn helpers_and_tokens_are_used() {
    let (mut scene, service) = Scene::bearer();
    let identity = json!({ "identitytoken": TokenService::IDENTITY_TOKEN });
    scene.admits(DOCKER, scene.auth_file(identity));
    let revoked = scene.auth_file(json!({ "identitytoken": "s3cret-revoked" }));
    scene.denies(DOCKER, revoked, "for the login in ~/.docker/config.json");
    let token = json!({ "registrytoken": service.token("team/app") });
    scene.admits(DOCKER, scene.auth_file(token));

    let (host, home) = (scene.server.host(), scene.user.home());
    scene.user = scene
        .user
        .env("PATH", &format!("{home}/bin:/usr/local/bin:/usr/bin"));
    for (name, user, secret) in [
        ("password", NAME, PASSWORD),
        ("token", "<token>", TokenService::IDENTITY_TOKEN),
    ] {
        let answer = json!({ "Username": user, "Secret": secret });
        let script = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'");
        scene
            .user
            .write(&format!("bin/docker-credential-{name}"), script);
        scene.admits(DOCKER, json!({ "credsStore": name }).to_string());
        let own = json!({ "credsStore": "absent", "credHelpers": { &host: name } });
        scene.admits(DOCKER, own.to_string());
    }
    let failing = "#!/bin/sh\necho s3cret; echo s3cret >&2; exit 3";
    scene.user.write("bin/docker-credential-failing", failing);
    scene.denies(
        DOCKER,
        r#"{"credsStore": "failing"}"#,
        "docker-credential-failing failed",
    );
    scene.denies(
        DOCKER,
        r#"{"credsStore": "absent"}"#,
        "cannot run docker-credential-absent",
    );
}

#[test]
fn a_token_that_expires_in_mid_pull_is_renewed() {
    let (Scene { user, server, .. }, service) = Scene::bearer();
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
    let (bearer, service) = Scene::bearer();
    for scene in [Scene::basic(), bearer] {
        let storage = Proxied::new();
        storage.publish("team/app", &note("private"));
        let redirect = Fault::Redirect(format!("https://{}", storage.host()));
        scene.server.proxy.always("/blobs/", redirect);
        storage.proxy.inject("", [Fault::None, Fault::CutAfter(20)]);
        let login = netrc("registry.example", PASSWORD);
        scene.admits(NETRC, &login);

        let Auth::Token { realm, .. } = service.auth() else {
            unreachable!()
        };
        let challenge = format!("Bearer realm=\"{realm}\",service=\"storage\"");
        let demand = Message::answer(401, "").with_header("www-authenticate", &challenge);
        storage.proxy.always("", Fault::Answer(demand));
        scene.denies(NETRC, login, &format!("by {}", storage.host()));
        let requests = storage.proxy.requests("");
        assert_eq!(requests.len(), 4);
        assert!(requests.iter().all(|r| r.header("authorization").is_none()));
    }
    let requests = service.requests();
    assert!(!requests.iter().any(|r| r.target().contains("storage")));
}

#[test]
fn a_login_goes_neither_in_the_clear_nor_to_a_mirror() {
    let (scene, mirror) = (Scene::basic(), Scene::basic().server);
    let (host, port) = (scene.server.host(), mirror.proxy.port());
    let login = netrc("registry.example", PASSWORD);
    scene.user.write(NETRC, &login);
    scene
        .user
        .settings(&format!("hosts.'{host}'.mirrors = ['nvcr.io:{port}']"));
    scene.user.pull(&scene.image).says("passing over").success();
    let requests = mirror.proxy.requests("");
    assert!(requests.iter().all(|r| r.header("authorization").is_none()));

    scene.user.settings("");
    let challenge = format!("Bearer realm=\"http://{}/token\"", mirror.registry.host());
    let demand = Message::answer(401, "").with_header("www-authenticate", &challenge);
    scene.server.proxy.always("", Fault::Answer(demand));
    let output = scene.user.pull(&scene.image);
    output.fails_with("wants the login over plain HTTP");
    assert_eq!(mirror.registry.count("/token"), 0);
}

#[test]
fn a_token_service_that_is_down_is_an_outage_and_a_revoked_login_is_not() {
    let (scene, service) = Scene::bearer();
    let Scene { user, image, .. } = &scene;
    user.write(NETRC, netrc("registry.example", PASSWORD));
    user.pull(image).success();
    user.write(NETRC, netrc("registry.example", "revoked"));
    user.pull(image).fails_with("access denied (401)");
    drop(service);
    user.pull(image).says("using the cached").success();
}
