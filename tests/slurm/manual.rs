//! The examples of the README and the manual that no test of their own topic runs.

use std::sync::LazyLock;

use testbed::gpus::{Distribution, Layout, Tree, elf};
use testbed::{Auth, Cluster, Image, Message, Shell, Tar, example, fixtures, wait_until};

use crate::common::*;

const NGC: &str = "nvidia/pytorch:25.01-py3";
/// Installs nothing, and leaves its arguments.
const PIP: &str = "#!/bin/sh\necho \"$@\" >/pip-arguments\n";
const LOGIN: [&str; 2] = ["Username: =>alice\n", "Password: =>secret\n"];

fn python() -> Image {
    let programs = Tar::new().executable("usr/bin/pip", PIP);
    fixtures::debian().layer(programs.symlink("usr/bin/python", "python3").gzip())
}

/// A site with the GPUs, directories and images that the examples name.
static SITE: LazyLock<Cluster> = LazyLock::new(|| {
    let machine = Tree::new().nvidia_gpus().nvidia_driver(Layout::Ubuntu);
    let library = |name| elf::library(name, "site");
    let cluster = (machine.install(Cluster::builder()))
        .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
        .host_setup("ln -s /shared /data; ln -s $(which pyxis) /usr/bin/pyxis")
        .file(
            "/etc/pyxis/environments/slingshot.toml",
            example("FI_PROVIDER"),
        )
        .file(
            "/opt/cray/libfabric/lib64/libfabric.so.1",
            library("libfabric.so.1"),
        )
        .file("/usr/lib64/libcxi.so.1", library("libcxi.so.1"))
        .file(
            "/opt/aws-ofi-nccl/lib/libnccl-net.so",
            library("libnccl-net.so"),
        )
        .start();
    let registry = cluster.registry();
    registry.push("library/debian:12", &fixtures::debian());
    registry.push("library/loader", &Distribution::Debian.image(&Tree::new()));
    registry.push("team/train:v2", &python().workdir("/data"));
    cluster
});

/// As [`SITE`], with a registry that wants a login.
static PRIVATE: LazyLock<Cluster> = LazyLock::new(|| {
    let (user, password) = ("alice".into(), "secret".into());
    let cluster = (Cluster::builder().nvidia_gpus(2))
        .registry_auth(Auth::Basic { user, password })
        .start();
    cluster.registry().push(NGC, &python());
    let script = Tar::new().file("train.py", "print('trained')");
    cluster
        .registry()
        .push("team/train:v2", &python().layer(script.gzip()));
    cluster
});

fn user_with_ngc_login() -> Shell {
    let user = PRIVATE.new_user();
    user.run("echo secret | pyxis login -u alice --password-stdin nvcr.io")
        .success();
    user
}

#[test]
fn the_first_job_has_its_gpus_and_its_data() {
    let user = SITE.new_user();
    user.write(
        "/shared/train.py",
        "import glob, os\nprint(len(glob.glob('/dev/nvidia?')), os.access('.', os.W_OK))\n",
    );
    assert_eq!(
        user.run(&example("--container-mounts=/data:/data:ro"))
            .success(),
        "2 False"
    );
    // The fake nvidia-smi takes its arguments for libraries, and finds no `-L`.
    assert_eq!(user.run(&example("nvidia-smi -L")).success(), "absent");
}

#[test]
fn an_interactive_step_is_in_the_container() {
    let user = SITE.new_user().env("SHELL", "/bin/sh");
    let dialogue = [
        "$ =>echo $SLURM_STEP_ID $(ls /dev/nvidia? >/tmp/gpus; wc -l </tmp/gpus) ${PYXIS_IMAGE_DIGEST%:*}; exit\n",
    ];
    let shown = on_terminal(&user, &example("salloc --gres"), &dialogue);
    assert!(
        shown.contains(" 1 sha256\n") && shown.ends_with("exit 0"),
        "{shown}"
    );
}

#[test]
fn images_are_pulled_imported_traced_and_pruned() {
    let user = SITE.new_user();
    let pulled = user.run(&example("srun --nodes=2 pyxis pull")).success();
    assert!(
        pulled.contains("removed docker.io/library/debian:12"),
        "{pulled}"
    );
    assert!(
        user.run("srun -w node2 pyxis images")
            .success()
            .contains("debian:12")
    );
    assert!(
        user.run(&example("pyxis import -o debian.sqsh"))
            .success()
            .contains("ID=debian")
    );
    let traced = user.run(&example("PYXIS_DEBUG=1"));
    assert!(
        traced
            .says("pyxis: debug: pivot_root took")
            .success()
            .contains("ok       plugin")
    );
}

#[test]
fn a_configuration_script_starts_its_container() {
    let user = SITE.new_user().env("DISPLAY", ":7");
    make_sqsh(&user, "ubuntu.sqsh", "");
    user.write("script", example("#ENROOT_ROOTFS="));
    let run =
        "chmod +x script; ./script sh -c 'echo $(id -u) $DISPLAY $(pwd) $(ls script /started)'";
    assert_eq!(user.run(run).success(), "0 :7 /mnt /started script");
}

#[test]
fn a_sites_libraries_are_loaded() {
    let user = SITE.new_user();
    let task = "sh -c 'echo $FI_PROVIDER $(load libfabric.so.1 libcxi.so.1 libnccl-net.so)'";
    let output = user.run(&format!(
        "srun --environment=slingshot --container-image=loader {task}"
    ));
    assert_eq!(output.success(), "cxi site site site");
}

#[test]
fn a_running_job_is_entered_with_attach_and_ssh() {
    let user = SITE.new_user();
    let srun = "srun -w node2 --gres=gpu:1 --container-image=debian:12";
    let (step, job) = hold_job(&user, srun, "");
    let in_job = |block: String| block.replace("1234", &job).replace("node7", "node2");
    user.write("data/file", "sent");
    user.write("results.csv", "a,b");
    let attached = user.run(&format!(
        "echo 'echo shell' | (\n{})",
        in_job(example("# A pipe."))
    ));
    assert!(
        attached.success().starts_with("shell\nlibnvidia-ml"),
        "{attached}"
    );
    let connected = user.run(&format!(
        "mkdir -m 700 .ssh; echo hostname | (\n{})",
        in_job(example("scp results.csv"))
    ));
    assert_eq!(connected.success(), "node2");
    let read = user.run(&format!(
        "pyxis attach {job} sh -c 'cat data/file ~/results.csv'"
    ));
    assert_eq!(read.success(), "senta,b");
    step.wait().success();
}

#[test]
fn a_machine_outside_the_cluster_reaches_a_development_job() {
    let user = SITE.new_user();
    user.write(".edf/torch.toml", "image = 'debian:12'");
    // The cluster has no sshd, so this stands for the way to the login host.
    user.write(
        "bin/ssh",
        "#!/bin/sh\n[ $1 != -T ] || shift\n[ $1 = me@login.example ] && shift && exec sh -c \"$*\"",
    );
    let (stanza, job) = (example("--via me@login.example"), example("--job-name=dev"));
    user.run(&format!(
        "chmod +x bin/ssh; mkdir -m 700 .ssh; (PATH=~/bin:$PATH; {stanza}); {job}"
    ))
    .success();
    let connect = "ssh=$(which ssh); PATH=~/bin:$PATH $ssh dev.batch.pyxis ls .edf";
    wait_until("the job answers", || {
        user.run(connect).stdout == "torch.toml\n"
    });
    user.run("scancel --me").success();
}

#[test]
fn a_login_lets_jobs_pull_and_a_logout_ends_that() {
    let user = PRIVATE.new_user();
    let shown = on_terminal(&user, &example("train:v2 python train.py"), &LOGIN);
    assert!(shown.ends_with("trained\nexit 0"), "{shown}");
    user.write("token", "secret\n");
    let shown = on_terminal(
        &user,
        &format!("set -e\n{}", example("pyxis logout")),
        &LOGIN,
    );
    assert!(shown.ends_with("exit 0"), "{shown}");
    user.run(&format!("pyxis digest nvcr.io/{NGC}")).success();
    user.run("pyxis digest registry.example/team/train:v2")
        .fails_with("401");
}

#[test]
fn an_image_is_built_pushed_and_saved() {
    let user = user_with_ngc_login();
    user.write("project/Dockerfile", example("COPY requirements.txt"));
    user.write("project/requirements.txt", "");
    user.write(
        "project/train.py",
        "print(open('/pip-arguments').read().strip())",
    );
    let shown = on_terminal(
        &user,
        &format!("set -e; cd project\n{}", example("--push .")),
        &LOGIN,
    );
    assert_eq!(
        shown.matches("\ninstall -r /tmp/requirements.txt").count(),
        2,
        "{shown}"
    );
    assert!(shown.ends_with("exit 0"), "{shown}");

    user.run("pyxis build -t train:v3 -o train.sqsh project")
        .success();
    user.run(&example("pyxis push train:v3")).success();
    for (image, installed) in [
        ("registry.example/team/train:v3", "-r /tmp/requirements.txt"),
        ("oci-archive:train.tar", "-r /tmp/requirements.txt"),
        ("registry.example/team/train:v4", "transformers"),
    ] {
        let output = user.run(&format!(
            "srun --container-image={image} cat /pip-arguments"
        ));
        assert_eq!(output.success(), format!("install {installed}"));
    }
}

#[test]
fn a_shared_cache_and_site_images_serve_all_nodes() {
    let builder = Cluster::builder().settings(&example("shared_cache = \"/shared/pyxis\""));
    let cluster = start(builder.host_setup(&example("install -d -m 1777 /shared/pyxis")));
    cluster
        .registry()
        .push(NGC, &fixtures::busybox().env("A=1"));
    cluster
        .node(1)
        .run(&example("pyxis pull --site --shared"))
        .success();
    let (alice, downloads) = (cluster.user("alice"), || {
        cluster.registry().count("/blobs/")
    });
    alice
        .run(&format!("{ON_NODE1} --container-image=busybox true"))
        .success();
    let before = downloads();
    alice
        .run(&format!(
            "{BUSYBOX} -N2 true; srun -N2 --container-image=nvcr.io/{NGC} true"
        ))
        .success();
    assert_eq!(downloads(), before);
}

#[test]
fn the_settings_of_a_typical_site_work() {
    // The examples' hosts are the cluster's own registry, or nothing.
    let local = |block: String| {
        block
            .replace("cache.example.org", "registry.example")
            .replace("registry.example.org", "registry.example")
    };
    let directories =
        "mkdir -p /scratch /raid /lustre; ln -s /shared /lustre/pyxis; touch /scratch/mounted";
    let builder = Cluster::builder().nodes(1).host_setup(directories);
    let cluster = start(builder.settings(&local(example("path = \"/raid/pyxis\""))));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    alice.write("mine", "");
    let output = alice.run(&format!("{BUSYBOX} sh -c 'ls ~/mine /scratch/mounted'"));
    assert_eq!(output.lines(), ["/home/alice/mine", "/scratch/mounted"]);
    node.run("ls /raid/pyxis/42001/images/* /shared/42001/*.sqsh")
        .success();

    let tunnel = cluster.add_tunnel();
    let settings = local(example("no_proxy = [")).replace("*.example.org", "*.example");
    let settings = settings.replace(
        "proxy.example.org:3128",
        &format!("127.0.0.1:{}", tunnel.port()),
    );
    let settings = settings.replace("no_proxy = [\".example.org\"]", "no_proxy = [\".example\"]");
    node.write("/etc/pyxis/pyxis.toml", settings, 0o644);
    node.write(
        "/etc/pyxis/ca.pem",
        std::fs::read(&cluster.registry().certificates().authority).unwrap(),
        0o644,
    );
    let digest = cluster.registry().push(
        "dockerhub/library/mirrored",
        &fixtures::busybox().env("A=1"),
    );
    cluster.registry().push(NGC, &fixtures::busybox());
    let resolve = |name: &str| alice.on(node).run(&format!("pyxis digest {name}"));
    assert_eq!(resolve("dockerhub/library/mirrored").success(), digest);
    assert_eq!(resolve("docker.io/mirrored").success(), digest);
    resolve(&format!("nvcr.io/{NGC}")).success();
    resolve("nvcr.io/other/app").fails_with("this site allows images only from");
    let requests = tunnel.requests();
    let is_for_ngc = |request: &Message| request.first_line.contains("nvcr.io:443");
    assert!(!requests.is_empty() && requests.iter().all(is_for_ngc));
}
