//! `--environment`. The rules of the files have unit tests beside their code.

use testbed::gpus::{Distribution, Tree, elf};
use testbed::{Cluster, fixtures};

use crate::common::*;

const SHOW: &str = "sh -c 'echo $(grep -h ID /etc/os-release) $(pwd) $A'";

#[test]
fn the_manuals_environment_works_in_srun_sbatch_salloc_and_by_variable() {
    let user = user();
    let user = user.env("SCRATCH", &format!("{}/scratch", user.home()));
    let image = fixtures::busybox()
        .env("PATH=/opt/conda/bin:/bin")
        .env("NCCL_DEBUG=image");
    cluster().registry().push("team/torch:v2", &image);
    user.write(".edf/torch.toml", example("[env]"));
    user.write("scratch/project/file", "there");
    let task = "sh -c 'echo $(cat file) $PATH $HF_HOME ${NCCL_DEBUG-unset}'";
    let expected = "there /opt/conda/bin:/bin:/scratch/bin /scratch/hf unset";
    for command in [
        "srun --environment=torch",
        "srun --environment=./.edf/torch.toml --export=NONE",
        "PYXIS_ENVIRONMENT=torch srun",
        "salloc -Q --environment=torch srun",
    ] {
        let output = user.run(&format!("{command} /bin/{task}"));
        assert_eq!(output.success(), expected, "{command}");
    }
    let script = format!("#SBATCH --environment=torch\n{task}; srun {task}");
    assert_eq!(user.sbatch("", &script).wait().lines(), [expected; 2]);
    let job = without_plugin(&user)
        .env("PYXIS_ENVIRONMENT", "torch")
        .sbatch("", task);
    assert_eq!(job.wait().lines(), [expected]);
}

#[test]
fn an_edit_changes_neither_a_queued_job_nor_its_steps() {
    let user = user();
    user.write(".edf/base.toml", "env.A = '${WHEN}'");
    user.write(
        ".edf/e.toml",
        "base_environment = 'base'\nimage = 'busybox'\nworkdir = '/bin'",
    );
    let script = format!("{SHOW}; srun {SHOW}; export A=exported; srun --export=ALL {SHOW}");
    let submitter = user.env("WHEN", "early");
    let jobs = [
        submitter.sbatch("--hold --export=NONE --environment=e", &script),
        (submitter.env("PYXIS_ENVIRONMENT", "e")).sbatch("--hold", &script),
    ];
    user.write(".edf/e.toml", "no longer TOML");
    user.run("rm .edf/base.toml").success();
    for job in jobs {
        user.run(&format!("scontrol release {}", job.id)).success();
        let expected = ["early", "early", "exported"].map(|a| format!("ID=busybox /bin {a}"));
        assert_eq!(job.wait().lines(), expected);
    }
}

#[test]
fn options_outrank_the_file_and_a_step_may_name_another() {
    let user = user();
    user.write("one/file", "one");
    user.write("t:w,o/file", "two");
    user.write(
        ".edf/e.toml",
        "image = 'busybox'\nremap_root = true\nwritable = false\nmounts = ['./one:/a', '${ODD}:/b']\nenv.A = 'file'",
    );
    user.write(".edf/other.toml", "image = 'debian'\nenv.A = 'other'");
    let user = user.env("ODD", "./t:w,o");
    let task =
        "sh -c 'echo $(id -u) $(cat /a/file /b/file) $A $(touch /x 2>/dev/null && echo writable)'";
    let run = |options| {
        user.run(&format!("srun --chdir=/ --environment=e {options} {task}"))
            .success()
    };
    assert_eq!(run(""), "0 onetwo file");
    assert_eq!(
        run(
            "--no-container-remap-root --container-writable --container-mounts=~/one:/b --container-env=A=option"
        ),
        format!("{} oneone option writable", user.uid())
    );
    let script = format!("export A=exported; srun --environment=other {SHOW}");
    let lines = user.sbatch("--environment=e", &script).wait().lines();
    assert!(lines.concat().ends_with("ID=debian / other"), "{lines:?}");

    user.write(
        "elsewhere.toml",
        "image = 'busybox'\nworkdir = '/bin'\nmounts = ['tmpfs:/home', './one:./inner']",
    );
    let here = "srun --environment=elsewhere.toml --container-mount-cwd cat one/file inner/file";
    assert_eq!(user.run(here).success(), "oneone");

    let each = "sh -c 'echo $A'";
    let srun = format!("srun -N1 --environment=e {each} : -N1 --environment=other {each}");
    assert_eq!(user.run(&srun).sorted_lines(), ["file", "other"]);
    user.write("het.sh", format!(
        "#!/bin/sh\n#SBATCH --environment=e\n#SBATCH hetjob\n#SBATCH --environment=other\nsrun --het-group=0,1 {each} | sort"
    ));
    let output =
        user.run("sbatch -Q --wait -o het.out het.sh; grep -v '^pyxis: \\|^srun: ' het.out");
    assert_eq!(output.lines(), ["file", "other"]);
}

#[test]
fn a_bad_file_fails_at_submission_and_text_stays_text() {
    let user = user();
    user.write(".edf/bad.toml", "image = 'busybox'\r\n\r\nmount = []\r\n");
    let file = format!("{}/.edf/bad.toml:3: unknown key \"mount\"", user.home());
    for command in ["sbatch --wrap=true", "salloc", "srun"] {
        let run = |name| {
            user.run(&format!(
                "{command} --environment={name} $([ '{command}' != srun ] || echo true)"
            ))
        };
        run("bad").fails_with(&file);
        run("none").fails_with("/.edf/none.toml\", \"/etc/pyxis/environments/none.toml\"");
    }
    user.run("srun --environment=bad --no-container true")
        .fails_with("contradicts --environment");
    assert_eq!(user.run("squeue -h --me --states=all").success(), "");

    user.write(
        ".edf/text.toml",
        "\u{feff}image = 'busybox'\r\nenv.A = '$(touch ran) `touch ran` $${A}'\r\n",
    );
    let output = user.run("srun --environment=text sh -c 'echo \"$A\"'; test ! -e ran");
    assert_eq!(output.success(), "$(touch ran) `touch ran` ${A}");
    user.write(".edf/imageless.toml", "mounts = ['/shared']");
    user.run("PYXIS_ENVIRONMENT=imageless srun true")
        .says("ignoring PYXIS_ENVIRONMENT: there is neither");
    user.run("srun --environment=imageless true")
        .says("ignoring --environment: there is neither --container-image nor --container-name");
}

#[test]
fn a_site_offers_libraries_and_handles_annotations() {
    let fabric = "libraries = ['/opt/fabric/lib', '/opt/net/libnet.so']\nannotations.com.hooks.fabric.mode = 'fast'\n";
    let hook = "#!/bin/sh\necho MODE=$OCI_ANNOTATION_com__hooks__fabric__mode >>$ENROOT_ENVIRON";
    let cluster = Cluster::builder()
        .file("/etc/pyxis/environments/fabric.toml", fabric)
        .file("/etc/pyxis/environments/job.toml", "the user's comes first")
        .file(
            "/opt/fabric/lib/libown.so.1.9",
            elf::library("libown.so.1", "site"),
        )
        .file("/opt/fabric/lib/libscript.so", "INPUT(libown.so.1)")
        .file("/opt/net/libnet.so", elf::library("libnet.so.2", "plugin"))
        .executable("/etc/enroot/hooks.d/50-fabric.sh", hook)
        .start();
    let alice = cluster.user("alice");
    let load = "load libown.so.1 libnet.so libnet.so.2";
    for (name, distribution) in [
        ("rhel", Distribution::Rhel),
        ("debianlike", Distribution::Debian),
    ] {
        cluster.registry().push(
            &format!("library/{name}"),
            &distribution.image(&Tree::default()),
        );
        let own = format!(
            "base_environment = 'fabric'\nimage = '{name}'\n[annotations]\ncom.hooks.ssh.enabled = 'true'"
        );
        alice.write(".edf/job.toml", own);
        let output = alice.run(&format!(
            "srun -N2 --environment=job sh -c 'echo $MODE $({load})'"
        ));
        assert_eq!(output.lines(), ["fast site plugin plugin"; 2]);
        output.says("no hook on this node handles these annotations, so they have no effect: \"com.hooks.ssh.enabled\"\n");
        assert_eq!(output.stderr.matches("annotations").count(), 1);
    }

    // A step that joins has them too, and neither a later start nor a saved image does.
    let first = hold(
        &alice,
        &format!("{ON_NODE1} --environment=job --container-name=box --container-save=box.sqsh"),
        "",
        "",
    );
    let loaded = |options| alice.run(&format!("{ON_NODE1} {options} {load}")).lines();
    assert_eq!(loaded("--container-name=box"), ["site", "plugin", "plugin"]);
    first.wait().success();
    let plain = loaded("--container-image=debianlike");
    assert_eq!(plain[1..], ["absent"; 2]);
    assert_ne!(plain[0], "site");
    assert_eq!(loaded("--container-name=box"), plain);
    assert_eq!(loaded("--container-image=./box.sqsh"), plain);

    assert_eq!(
        alice.run("pyxis environment").lines(),
        [
            "fabric  /etc/pyxis/environments/fabric.toml",
            "job     /home/alice/.edf/job.toml"
        ]
    );
    let printed = alice.run("pyxis environment job | tee copy.toml").success();
    assert!(
        printed.starts_with("image = \"debianlike\"\nlibraries = [\n    \"/opt/fabric/lib\","),
        "{printed}"
    );
    assert_eq!(
        alice.run("pyxis environment ./copy.toml").success(),
        printed
    );
    for (path, cause) in [
        ("/opt/none.so", "No such file"),
        ("/etc/passwd", "it is not a shared library"),
    ] {
        alice.write(
            "bad.toml",
            format!("image = 'debianlike'\nlibraries = '{path}'"),
        );
        (alice.run("srun --environment=bad.toml true"))
            .fails_with(&format!("cannot add the library \"{path}\": {cause}"));
    }
    cluster.assert_clean();
}
