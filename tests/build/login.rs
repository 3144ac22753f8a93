//! `pyxis login` and `pyxis logout`.

use testbed::{Auth, Registry, fixtures};

use crate::project::builder;
use crate::support::CLUSTER;

const FILE: &str = ".config/containers/auth.json";

fn private_registry() -> (Registry, String) {
    let (user, password) = ("me".into(), "s3cret: with@signs".into());
    let registry = CLUSTER.add_registry(Registry::builder().auth(Auth::Basic { user, password }));
    registry.push("app", &fixtures::busybox());
    let host = format!("registry.example:{}", registry.port());
    (registry, host)
}

#[test]
fn a_login_is_shared_with_skopeo_and_podman() {
    let ((_registry, host), user) = (private_registry(), builder());
    let login = |password: &str| {
        user.run(&format!(
            "printf '{password}' | pyxis login -u me --password-stdin {host}"
        ))
    };
    user.write(
        FILE,
        "\u{feff}{\"auths\": {\"other.example\": {\"auth\": \"YTpi\"}},\r\n\"credHelpers\": {}}",
    );
    assert!(
        !login("s3cret-wrong")
            .fails_with("access denied (401)")
            .stderr
            .contains("s3cret")
    );
    user.pull(&format!("{host}/app"))
        .fails_with("access denied");

    login("s3cret: with@signs\\r\\n").success();
    assert_eq!(user.run(&format!("stat -c %a {FILE}")).success(), "600");
    user.run(&format!(
        "pyxis push {host}/app {host}/copy; skopeo inspect docker://{host}/copy"
    ))
    .success();
    assert_eq!(
        user.run(&format!("podman login --get-login {host}"))
            .success(),
        "me"
    );

    user.run(&format!("pyxis logout https://{host}/v2/"))
        .success();
    let expected =
        serde_json::json!({ "auths": { "other.example": { "auth": "YTpi" } }, "credHelpers": {} });
    assert_eq!(user.json(&format!("cat {FILE}")), expected);
    user.run(&format!("pyxis logout {host}"))
        .fails_with("have no login to");

    let user = user.env("XDG_RUNTIME_DIR", &format!("{}/run", user.home()));
    user.run(&format!(
        "mkdir -m 700 run; skopeo login -u me -p 's3cret: with@signs' {host}"
    ))
    .success();
    user.run(&format!(
        "pyxis logout {host}; ! skopeo inspect docker://{host}/copy; pyxis logout --all"
    ))
    .success();
    assert_eq!(
        user.json(&format!("cat {FILE}"))["auths"],
        serde_json::json!({})
    );
}

#[test]
fn a_login_says_what_stands_in_its_way() {
    let ((_registry, host), user) = (private_registry(), builder());
    let login = format!("pyxis login -u me -p 's3cret: with@signs' {host}");
    user.run(&format!("pyxis login {host}"))
        .fails_with("give --username and --password-stdin");
    user.run(&format!("{login}/app:1"))
        .fails_with("leave out any tag");
    user.write(FILE, "{\"auths\": s3cret");
    assert!(
        !user
            .run(&login)
            .fails_with("not plain JSON")
            .stderr
            .contains("s3cret")
    );
    assert_eq!(user.read(FILE), "{\"auths\": s3cret");
    user.write(
        ".config/enroot/.credentials",
        "machine registry.example login me password old\n",
    );
    let output = user.run(&format!("{login} --authfile other/auth.json"));
    output
        .says("for the login in ~/.config/enroot/.credentials, which comes first")
        .success();
    assert!(user.read("other/auth.json").contains(&host));
}
