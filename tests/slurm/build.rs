//! Building in a step, and `--container-save` to a registry.

use testbed::gpus::{DRIVER_VERSION, Distribution, Layout, Tree};
use testbed::{Auth, Cluster, Fault, Registry, Shell, TokenService};

use crate::common::*;

fn repository(user: &Shell, name: &str) -> String {
    format!("registry.example/{}/{name}", user.name())
}

#[test]
fn a_step_builds_with_its_gpus_and_all_nodes_run_the_result() {
    let builder = Tree::new()
        .nvidia_gpus()
        .nvidia_driver(Layout::Ubuntu)
        .install(Cluster::builder());
    let cluster = builder
        .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
        .start();
    cluster
        .registry()
        .push("library/base", &Distribution::Debian.image(&Tree::new()));
    let (alice, name) = (cluster.user("alice"), "registry.example/team/train:v3");
    alice.write(
        "Dockerfile",
        "FROM base\nRUN cp /opt/libown.so.1 /opt/libnew.so.1; ldconfig; load libcuda.so.1; ls /dev | grep -c 'nvidia[0-9]'; \\
        test -e /dev/nvidiactl || exit 0; mkdir /root/.nv; touch /root/.550.1.$(hostname).checked /root/.nv/kernel\n",
    );
    let built = alice.run(&format!("srun --gres=gpu:2 pyxis build -t {name} --push ."));
    built
        .says(&format!("\nlibcuda {DRIVER_VERSION}\n2\n"))
        .success();
    let run = format!(
        "srun -N2 --container-image={name} sh -c 'test -e /opt/libnew.so.1; load libcuda.so.1 libown.so.1'"
    );
    assert_eq!(
        alice.run(&run).sorted_lines(),
        ["absent", "absent", "own", "own"]
    );

    alice
        .run("srun pyxis build -o oci:plain .")
        .says("\nabsent\n0\n")
        .success();
    let unpack = |image: &str, into: &str| {
        let script = format!(
            "skopeo copy -q {image} dir:{into}; cd {into}; mkdir root
            tar -xzf $(grep -o '[0-9a-f]\\{{64\\}}' manifest.json | tail -n 1) -C root; cd root
            find . -type f -o -type l | grep -v aux-cache | sort; ldconfig -p -C etc/ld.so.cache
            ! grep -rl 'pyxis\\|nvidia\\|libcuda' ."
        );
        alice.run(&script).lines()
    };
    assert_eq!(
        unpack(&format!("docker://{name}"), "with"),
        unpack("oci:plain", "without")
    );
    cluster.assert_clean();
}

#[test]
fn jobs_on_the_node_start_from_a_name_that_no_registry_has() {
    let user = user();
    let name = repository(&user, "local:1");
    let script = format!(
        "for word in first second; do
            printf 'FROM busybox\\nENV WORD=%s\\n' $word >Dockerfile
            srun pyxis build -t {name} . >/dev/null 2>&1
            srun --container-image={name} sh -c 'echo $WORD'
        done"
    );
    assert_eq!(
        user.sbatch("-w node1", &script).wait().lines(),
        ["first", "second"]
    );
    assert_eq!(
        user.run(&format!(
            "{ON_NODE1} --container-image={name} sh -c 'echo $WORD'"
        ))
        .success(),
        "second"
    );
    user.run(&format!("srun -w node2 --container-image={name} true"))
        .fails_with("not found (404)");
}

#[test]
fn a_job_sees_the_tag_that_it_has_pushed() {
    let builder = Cluster::builder().settings("[store]\nshared_cache = '/shared/cache'\n");
    let cluster = start(builder.host_setup("install -d -m 1777 /shared/cache"));
    let (alice, name) = (cluster.user("alice"), "registry.example/app:1");
    let (one, both) = (
        format!("srun -N1 -n1 -w node1 --container-image={name}"),
        format!("srun --container-image={name}"),
    );
    alice.write(
        "job",
        format!(
            "{BUSYBOX} --container-save=docker://{name} sh -c 'echo saved >/note'
            {one} --container-remap-root --container-save=docker://{name} sh -c 'cat /note; echo again >/note'
            {one} cat /note
            for word in built rebuilt; do
                printf 'FROM busybox\\nRUN echo %s >/note\\n' $word >Dockerfile
                srun -N1 -n1 -w node2 pyxis build -t {name} --push . >/dev/null
                {both} cat /note
            done"
        ),
    );
    let notes = ["saved", "again", "built", "built", "rebuilt", "rebuilt"];
    assert_eq!(alice.run("salloc -N2 sh -e job").lines(), notes);
    assert_tidy(&cluster, &alice);
}

#[test]
fn a_save_pushes_one_layer_without_what_the_start_added() {
    let user = user();
    let name = repository(&user, "greeter");
    let install = "sh -c 'apt-get update; apt-get install -y greeter; exit 3'";
    let output = user.run(&format!(
        "{DEBIAN} --container-remap-root --container-save=docker://{name}:v1 {install}"
    ));
    assert_eq!(output.says(&format!(" to docker://{name}:v1\n")).code, 3);
    assert_eq!(
        user.run(&format!("srun -N2 --container-image={name}:v1 greeter"))
            .lines(),
        ["hello from greeter"; 2]
    );
    user.run(&format!(
        "skopeo copy -q docker://{name}:v1 dir:copy; cd copy; test $(grep -o 'tar+gzip' manifest.json | wc -l) = 3
        layer=$(grep -o '[0-9a-f]\\{{64\\}}' manifest.json | tail -n 1)
        tar -xOzf $layer etc/passwd | grep ^greeter; ! tar -xOzf $layer | grep -a $USER; ! tar -tzf $layer | grep \"pyxis\\|$USER\""
    ))
    .success();

    make_sqsh(&user, "base.sqsh", "");
    user.run("srun --container-image=./base.sqsh --container-save=oci-archive:%j.tar touch /new; mv [0-9]*.tar saved.tar").success();
    user.run("srun --container-image=oci-archive:saved.tar test -e /new")
        .success();
    assert_tidy(cluster(), &user);
}

#[test]
fn several_nodes_push_the_first_container_or_one_each() {
    let user = user();
    let name = repository(&user, "nodes");
    let save = |tag| {
        user.run(&format!(
            "{BUSYBOX} -N2 --container-save=docker://{name}:{tag} sh -c 'hostname >/node'"
        ))
    };
    let one = save("one");
    one.says("will get only the first node's container")
        .success();
    assert_eq!(one.stderr.matches("exported container").count(), 1);
    save("%N").success();
    let components = format!(
        "{BUSYBOX} -w node2 --container-save=docker://{name}:het sh -c 'hostname >/node' : -w node1 sh -c 'sleep 1; hostname >/node'"
    );
    let het = user.run(&components);
    assert_eq!(het.stderr.matches("exported container").count(), 1, "{het}");
    for (tag, node) in [
        ("one", "node1"),
        ("het", "node2"),
        ("node1", "node1"),
        ("node2", "node2"),
    ] {
        assert_eq!(
            user.run(&format!("srun --container-image={name}:{tag} cat /node"))
                .success(),
            node
        );
    }
    assert_eq!(user.run("ls -A").success(), "");
}

#[test]
fn access_is_checked_before_the_command_and_a_failed_push_keeps_the_container() {
    let (user, password) = (user(), "s3cret".into());
    let auth = Auth::Basic {
        user: "me".into(),
        password,
    };
    let registry = cluster().add_registry(Registry::builder().plain_http().auth(auth));
    let proxy = cluster().add_faulty_proxy(&registry);
    let name = format!("registry.example:{}/app:1", proxy.port());
    let save = format!(
        "{ON_NODE1} --container-image=busybox --container-save=docker://{name} sh -c 'echo ran | tee /work'"
    );
    assert_eq!(
        user.run(&save)
            .fails_with("access denied (401) without a login")
            .stdout,
        ""
    );
    for (target, cause) in [
        ("docker://Bad/Name", "no upper case"),
        ("podman://app", "cannot push to podman://app"),
    ] {
        user.run(&format!(
            "sbatch --container-image=busybox --container-save={target} --wrap true"
        ))
        .fails_with(cause);
    }

    // The save itself may run no program, so it needs what this one has printed before.
    user.write(
        ".config/enroot/.credentials",
        "machine registry.example login me password $(cat ~/password)\n",
    );
    user.write("password", "s3cret");
    proxy.always("PUT /v2/app/manifests", Fault::status(400));
    let output = user.run(&save);
    output
        .fails_with("answered 400")
        .says("the container is kept on node1")
        .says("--container-save failed");
    proxy.resume();
    user.run(&recovery(&output.stderr).replace("rescued.sqsh", &format!("docker://{name}")))
        .success();
    assert_eq!(
        user.run(&format!("srun --container-image={name} cat /work"))
            .success(),
        "ran"
    );
    user.run(&save).says("exported container").success();
}

#[test]
fn a_save_uses_the_login_that_a_program_gives_for_the_token_service() {
    let (user, service) = (user(), cluster().add_token_service());
    let registry = cluster().add_registry(Registry::builder().auth(service.auth()));
    let line = format!(
        "machine auth.docker.io login {} password $TOKEN\n",
        TokenService::USER
    );
    user.write(".config/enroot/.credentials", line);
    user.write(
        ".docker/config.json",
        format!(
            r#"{{"auths": {{"registry.example:{}": {{"auth": "YTpi"}}}}}}"#,
            registry.port()
        ),
    );
    let save = format!(
        "{BUSYBOX} --container-save=docker://registry.example:{}/app true",
        registry.port()
    );
    user.env("TOKEN", TokenService::PASSWORD)
        .run(&save)
        .says("exported container")
        .success();
}
