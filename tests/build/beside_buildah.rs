//! Each Dockerfile in `dockerfiles/` gives the files and the config that buildah makes of it, but for
//! owners and times. Root runs buildah, so that it has all ids, and umoci unpacks both images.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;
use testbed::Shell;

use crate::project::{builder, write_project};
use crate::support::CLUSTER;

/// buildah leaves these mount points in its layers.
const MOUNT_POINTS: [&str; 9] = [
    "dev",
    "proc",
    "sys",
    "run",
    "run/.containerenv",
    "run/secrets",
    "etc/hostname",
    "etc/hosts",
    "etc/resolv.conf",
];
const LIST: &str = r#"find . -mindepth 1 \( -type d -printf '%P\tdirectory %m\n' -o -printf '%P\t%y %m %n %l\n' \)
    find . -type f -size +0 -print0 | xargs -0 -r md5sum | sed -E 's|(.*)  ./(.*)|\2\t\1|'"#;

fn files(root: &Shell, layout: &str) -> BTreeSet<String> {
    let unpack =
        format!("umoci raw unpack --image {layout}:image {layout}.root; cd {layout}.root; {LIST}");
    root.run(&unpack).lines().into_iter().collect()
}

fn config(root: &Shell, image: &str) -> Value {
    let text = root
        .run(&format!("skopeo inspect --config --raw {image}"))
        .success();
    let whole: Value = serde_json::from_str(&text).unwrap();
    let mut config = whole["config"].clone();
    if let Some(labels) = config["Labels"].as_object_mut() {
        labels.remove("io.buildah.version");
    }
    // Docker replaces a variable in its place, and buildah moves it to the end.
    (config["Env"].as_array_mut().unwrap()).sort_by_key(Value::to_string);
    config["Author"] = whole["author"].clone();
    let is_empty =
        |value: &Value| ["null", "false", "\"\"", "[]", "{}"].contains(&&*value.to_string());
    let of_daemon = ["Hostname", "Image", "ArgsEscaped"];
    (config.as_object_mut().unwrap())
        .retain(|key, value| !is_empty(value) && !of_daemon.contains(&&**key));
    config
}

fn compare(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/build/dockerfiles")
        .join(name);
    let dockerfile = fs::read_to_string(path.with_extension("Dockerfile")).unwrap();
    let for_buildah =
        fs::read_to_string(path.with_extension("buildah")).unwrap_or(dockerfile.clone());
    let options = dockerfile
        .lines()
        .next()
        .unwrap()
        .strip_prefix("# options:")
        .unwrap_or_default();
    let (user, root, top) = (builder(), CLUSTER.user("root"), format!("/shared/{name}"));
    write_project(&user, &top);
    user.write(&format!("{top}/ours.Dockerfile"), dockerfile.as_bytes());
    user.write(&format!("{top}/theirs.Dockerfile"), for_buildah);
    user.run(&format!(
        "cd {top}; pyxis build {options} -f ours.Dockerfile -o oci:ours:image project"
    ))
    .success();
    // Only Docker's format has SHELL, HEALTHCHECK and ONBUILD.
    root.run(&format!(
        "cd {top}; export CONTAINERS_REGISTRIES_CONF=$PWD/registries.conf
        echo 'unqualified-search-registries = [\"docker.io\"]' >registries.conf
        buildah='buildah --root {top}/storage --runroot {top}/run --storage-driver vfs'
        $buildah bud -q --isolation chroot --format docker {options} -f $PWD/theirs.Dockerfile -t image project
        $buildah push -q --disable-compression image dir:theirs.docker
        skopeo copy -q --dest-oci-accept-uncompressed-layers dir:theirs.docker oci:theirs:image"
    ))
    .success();

    let (ours, theirs) = (
        files(&root, &format!("{top}/ours")),
        files(&root, &format!("{top}/theirs")),
    );
    let is_mount_point = |line: &&String| MOUNT_POINTS.contains(&line.split('\t').next().unwrap());
    let only_ours = Vec::from_iter(ours.difference(&theirs));
    let only_theirs = Vec::from_iter(
        theirs
            .difference(&ours)
            .filter(|line| !is_mount_point(line)),
    );
    assert!(ours.len() > 2);
    assert_eq!((only_ours, only_theirs), (vec![], vec![]));
    assert_eq!(
        config(&root, &format!("oci:{top}/ours:image")),
        config(&root, &format!("dir:{top}/theirs.docker"))
    );
    root.run(&format!("rm -r {top}")).success();
}

macro_rules! dockerfiles {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            compare(&stringify!($name).replace('_', "-"));
        })*

        #[test]
        fn every_dockerfile_is_compared() {
            let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/build/dockerfiles");
            let stem = |entry: fs::DirEntry| entry.path().file_stem().unwrap().to_string_lossy().replace('-', "_");
            let found = BTreeSet::from_iter(fs::read_dir(directory).unwrap().flatten().map(stem));
            assert_eq!(found, [$(stringify!($name).to_owned()),*].into());
        }
    };
}

dockerfiles! {
    apt_packages backtick_escape build_arguments clean_up conda_shell copy_from_image cuda_variables downloads
    exec_form here_documents ignored_files inference_server labels links_and_modes ngc_pip notebook_user
    onbuild_base reset_entrypoint scratch_weights secret_token source_archives target_stage temporary_files
    venv_stages wheel_mount wildcards
}
