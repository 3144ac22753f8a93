//! How options are given, checked, carried and inherited.

use testbed::{Cluster, Tar};

use crate::common::*;

const WHERE: &str = "grep -s ^ID= /etc/os-release";

#[test]
fn help_lists_every_option() {
    for command in ["srun", "sbatch", "salloc"] {
        let help = user().run(&format!("{command} --help")).success();
        assert_eq!(help.matches("[pyxis]").count(), 25, "{help}");
    }
}

#[test]
fn the_library_exports_only_slurms_symbols() {
    let symbols = user()
        .run(&format!("nm -D --defined-only -j {}", Cluster::PLUGIN))
        .lines();
    assert!(symbols.contains(&"slurm_spank_task_init".to_owned()));
    let is_slurms =
        |name: &&String| name.starts_with("slurm_spank_") || name.starts_with("plugin_");
    assert_eq!(symbols.iter().find(|name| !is_slurms(name)), None);
}

#[test]
fn a_bad_option_fails_at_submission() {
    let user = user();
    let long_name = format!("--container-name={}", "n".repeat(255));
    for (option, message) in [
        (
            "--container-image=",
            "--container-image: the value is empty",
        ),
        ("--container-image=Team/Train", "upper case"),
        ("--container-image=team/train/", "slash"),
        ("--container-image=nvcr.io", "#"),
        ("--container-workdir=$'/work\\r'", "carriage return"),
        ("--container-mounts=/a:/b,", "empty item"),
        ("--container-mounts=data:/data", "mount source \"data\""),
        ("--container-mounts=/a:b", "mount target \"b\""),
        ("--container-mounts=/a:/b:rx", "unknown mount flag \"rx\""),
        ("--container-name=a/b", "must not contain /"),
        ("--container-name=a:join", "unknown mode \"join\""),
        (&long_name, "too long"),
        ("--container-save=out/", "is a directory"),
        ("--container-env=A,,B", "empty item"),
        ("--container-unshare=pid", "unknown namespace"),
        ("--container-writable --container-readonly", "contradict"),
        (
            "--no-container-remap-root --container-remap-root",
            "contradict",
        ),
    ] {
        for command in ["srun {} true", "sbatch {} --wrap true", "salloc {} true"] {
            let command = command.replace("{}", &format!("--container-image=busybox {option}"));
            let output = user.run(&command);
            assert_eq!(
                output.fails_with(message).stderr.lines().count(),
                1,
                "{output}"
            );
        }
    }
    user.env("PYXIS_CONTAINER_REMAP_ROOT", "maybe")
        .run(&format!("{BUSYBOX} true"))
        .fails_with("PYXIS_CONTAINER_REMAP_ROOT");
    assert_eq!(
        user.run("squeue --noheader --states=all --me").success(),
        ""
    );
}

#[test]
fn an_option_replaces_its_variable() {
    let user = (user().env("PYXIS_CONTAINER_IMAGE", "busybox"))
        .env("PYXIS_CONTAINER_REMAP_ROOT", "yes")
        .env("PYXIS_CONTAINER_READONLY", "1")
        .env("PYXIS_CONTAINER_MOUNTS", "tmpfs:/first");
    let script = "sh -c 'id -u; ls -d /first /second; touch /file && echo written; true'";
    assert_eq!(user.run(&format!("srun {script}")).lines(), ["0", "/first"]);
    let options = "--no-container-remap-root --container-writable --container-mounts=tmpfs:/second";
    assert_eq!(
        user.run(&format!("srun {options} {script}")).lines(),
        [&user.uid().to_string(), "/second", "written"]
    );
    assert_ne!(
        user.run(&format!("srun --no-container {WHERE}")).success(),
        "ID=busybox"
    );
}

#[test]
fn options_without_a_container_are_ignored_with_a_warning() {
    let output = user().run("srun --container-workdir=/nowhere pwd");
    assert!(
        output
            .says("ignoring --container-workdir")
            .success()
            .starts_with("/home/")
    );
}

#[test]
fn a_plain_job_gets_no_variable_of_the_plugin() {
    let count = "env | grep -ci ^[A-Z_]*pyxis";
    let job = user().sbatch("", &format!("{count}; srun {count}; true"));
    assert_eq!(job.wait().lines(), ["0", "0"]);
}

#[test]
fn no_way_of_exporting_loses_the_container() {
    let user = user();
    for export in ["NONE", "HOME", "ALL,X=1"] {
        assert_eq!(
            user.run(&format!("{BUSYBOX} --export={export} {WHERE}"))
                .lines(),
            ["ID=busybox"]
        );
        let job = user.sbatch(
            &format!("--export={export}"),
            &format!("#SBATCH --container-image=busybox\n{WHERE}; srun {WHERE}"),
        );
        assert_eq!(job.wait().lines(), ["ID=busybox"; 2], "{export}");
    }
    let by_variable = user.env("PYXIS_CONTAINER_IMAGE", "busybox");
    assert_eq!(
        by_variable.sbatch("--export=NONE", WHERE).wait().lines(),
        ["ID=busybox"]
    );
    user.write("variables", "X=1\0");
    let job = by_variable.sbatch("--export-file=variables", WHERE);
    assert_eq!(job.wait().lines(), ["ID=busybox"]);
    let job = user.sbatch(
        "--container-image=busybox",
        &format!("env -i $(which srun) -Q /bin/{WHERE}"),
    );
    assert_eq!(job.wait().lines(), ["ID=busybox"]);
}

#[test]
fn a_job_from_a_host_without_the_plugin_gets_its_container() {
    let elsewhere = without_plugin(&user());
    let passed = elsewhere.env(
        "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
        "busybox",
    );
    assert_eq!(
        passed
            .sbatch("", &format!("{WHERE}; srun {WHERE}"))
            .wait()
            .lines(),
        ["ID=busybox"; 2]
    );
    let by_variable = elsewhere.env("PYXIS_CONTAINER_IMAGE", "busybox");
    assert_eq!(
        by_variable.run(&format!("srun {WHERE}")).lines(),
        ["ID=busybox"]
    );
}

#[test]
fn steps_of_an_allocation_inherit_and_replace_its_options() {
    let user = user();
    user.write("data/mark", "");
    let lines = user
        .run(&format!(
            "salloc --container-image=busybox --container-mounts=./data:/data sh -ec '
            cd /
            srun sh -c \"{WHERE}; ls /data\"
            srun --container-image=debian sh -c \"{WHERE}; ls /data\"
            srun --no-container test ! -e /data/mark'"
        ))
        .lines();
    assert_eq!(lines, ["ID=busybox", "mark", "ID=debian", "mark"]);
}

#[test]
fn each_task_of_an_array_has_its_own_name_and_file() {
    let user = user();
    let options = "-w node1 --array=1-2 --container-image=busybox --container-name=part%a --container-save=%A_%a.%N.sqsh";
    let job = user.sbatch(options, "echo $SLURM_ARRAY_TASK_ID >/index");
    assert_eq!(job.wait().state, "COMPLETED");
    for index in ["1", "2"] {
        let saved = user.run(&format!(
            "unsquashfs -cat {}_{index}.node1.sqsh index",
            job.id
        ));
        assert_eq!(saved.success(), index);
        assert_eq!(
            user.run(&format!(
                "{ON_NODE1} --container-name=part{index} cat /index"
            ))
            .success(),
            index
        );
    }
}

#[test]
fn components_take_the_previous_options_and_may_give_their_own() {
    let user = user();
    srun_in(
        "other",
        &busybox_with(Tar::new().file("etc/os-release", "ID=other\n")),
    );
    let task = "sh -c '. /etc/os-release; echo $SLURM_PROCID $ID $(pwd)'";
    let step = format!(
        "srun -n1 --container-image=busybox --container-workdir=/etc {task} : -n1 --container-image other {task}"
    );
    let expected = ["0 busybox /etc", "1 other /etc"];
    assert_eq!(user.run(&step).sorted_lines(), expected);
    user.write("step", format!("#!/bin/sh\n{step}\n"));
    assert_eq!(user.run("salloc -N2 ./step").sorted_lines(), expected);
    assert_eq!(
        user.run("salloc -w node1 : -w node2 ./step").sorted_lines(),
        expected
    );

    user.write("step", format!("#!/bin/sh\nsrun --het-group=0,1 {task}\n"));
    let job = "--container-image=busybox --container-workdir=/etc -w node1 : --container-image=other -w node2";
    assert_eq!(
        user.run(&format!("salloc {job} ./step")).sorted_lines(),
        expected
    );
    let script = user.read("step");
    let directives = format!(
        "#SBATCH {}\n",
        job.replace(" : ", "\n#SBATCH hetjob\n#SBATCH ")
    );
    user.write(
        "directed",
        script.replace("srun", &format!("{directives}srun")),
    );
    for arguments in [&format!("{job} step"), "directed"] {
        let output = user.run(&format!(
            "sbatch -Q --wait -o out {arguments}; grep -v ^pyxis out"
        ));
        assert_eq!(output.sorted_lines(), expected);
    }
    user.run("sbatch <directed").fails_with("as a file");
}

#[test]
fn large_and_foreign_input_is_not_bad_input() {
    let user = user();
    user.write("données 数据/%s $(x)", "found\n");
    let mounts: Vec<_> = (0..1500)
        .map(|n| format!("./données 数据:/a/rather/long/path/of/données/number/{n}"))
        .collect();
    user.write("mounts", mounts.join(","));
    let script = "cat /a/rather/long/path/of/données/number/1499/*; echo ${#BIG}";
    let big = user.env("BIG", &"x".repeat(100_000));
    let options =
        "--container-image=busybox --container-env=BIG --container-mounts=\"$(cat mounts)\"";
    assert_eq!(
        big.run(&format!("srun {options} sh -c '{script}'")).lines(),
        ["found", "100000"]
    );
    assert_eq!(
        big.sbatch(options, &format!("srun sh -c '{script}'"))
            .wait()
            .lines(),
        ["found", "100000"]
    );
}

#[test]
fn the_programs_arguments_are_not_sruns() {
    let user = user();
    let steps = format!(
        "srun sh -c '{WHERE}' name --het-group 1 --pack 2-1; srun --het-group=1 ls -d /usr/local/lib/slurm"
    );
    let output = user.run(&format!(
        "salloc -w node1 --container-image=busybox : -w node2 --no-container sh -ec \"{steps}\""
    ));
    assert_eq!(output.lines(), ["ID=busybox", "/usr/local/lib/slurm"]);
    user.run(&format!("{BUSYBOX} --no-container true"))
        .fails_with("contradicts");
}

#[test]
fn components_that_cannot_be_told_apart_run_only_if_they_are_alike() {
    let user = user();
    let step = "srun --container-image=busybox echo ran : --no-container echo ran";
    let forged = "export SLURM_JOB_ID_{HET,PACK}_GROUP_{0,1}=1";
    let output = user.run(&format!("{forged}; {step}"));
    assert_eq!(output.fails_with("cannot tell which component").stdout, "");

    let alike = "srun --container-image=busybox cat /etc/os-release : cat /etc/os-release";
    assert_eq!(
        user.run(&format!("{forged}; {alike}")).lines(),
        ["ID=busybox"; 2]
    );
}

#[test]
#[ignore = "needs Slurm 24.11: make test-releases"]
fn since_24_11_scrontab_refuses_the_options_that_it_would_drop() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .slurm_conf("ScronParameters=enable"),
    );
    let alice = cluster.user("alice");
    alice.write(
        "table",
        "#SCRON --container-image=busybox\n0 0 1 1 * hostname\n",
    );
    alice
        .run("scrontab table")
        .fails_with("make the job's command `srun --container-image ...`");
    assert_eq!(alice.run("squeue --noheader").success(), "");

    alice.write(
        "table",
        "0 0 1 1 * srun --container-image=busybox cat /etc/os-release\n",
    );
    let output = alice.run("scrontab table; squeue --noheader --format=%j");
    assert_eq!(output.success(), "srun");
}
