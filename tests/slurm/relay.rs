//! Slurm's commands and task prologs inside a container.

use testbed::{Cluster, Compression, Image, Layer, Tar, fixtures};

use crate::common::*;

#[test]
fn slurms_commands_work_in_a_static_image() {
    let user = user();
    let script = "scontrol show hostnames $SLURM_JOB_NODELIST; squeue -h -j $SLURM_JOB_ID -o %u; sinfo -h -o %R; sacct --version | cut -c1-5
        echo piped | srun -N1 -n1 cat; srun -N1 -n1 sh -c 'exit 7' 2>/dev/null; echo $?; srun -N1 -n1 grep ID /etc/os-release
        scancel --no-such-option 2>/dev/null; echo $?";
    for remap in ["", "--container-remap-root --container-readonly"] {
        let job = user.sbatch(&format!("-N2 --container-image=busybox {remap}"), script);
        assert_eq!(
            job.wait().lines(),
            [
                "node1",
                "node2",
                user.name(),
                "main",
                "slurm",
                "piped",
                "7",
                "ID=busybox",
                "1"
            ]
        );
    }
    user.run(&format!("{BUSYBOX} sinfo"))
        .fails_with("No such file");
    assert_eq!(
        user.sbatch(
            "--container-image=busybox --container-unshare=net",
            "which srun || echo none"
        )
        .wait()
        .lines(),
        ["none"]
    );
}

#[test]
fn what_a_script_exports_and_where_it_is_reach_its_tasks() {
    let user = user();
    user.write(
        "project/sub/tool",
        "#!/bin/sh\necho $A $B $LD_LIBRARY_PATH ${GONE-gone} $(pwd) $(ulimit -n) $(umask)\n",
    );
    let srun = srun_in(
        "exporting",
        &fixtures::busybox()
            .env("A=image")
            .env("B=image")
            .env("LD_PRELOAD=/absent.so"),
    );
    let script = "export A=script PATH=/work/sub:$PATH LD_LIBRARY_PATH=/libs; unset GONE; cd sub; ulimit -n 500; umask 077
        srun -N2 tool
        srun -N1 --no-container sh -c 'echo $A $B $LD_LIBRARY_PATH$LD_PRELOAD $(pwd); which tool' 2>/dev/null || true
        srun -N1 --container-image=debian --container-workdir=/ sh -c 'echo $A $(pwd); ls /work'";
    let options = format!(
        "-N2 {} --container-mounts=./project:/work --container-workdir=/work",
        &srun[5..]
    );
    let (task, host) = (
        "script image /libs gone /work/sub 500 0077",
        format!("script {}/project/sub", user.home()),
    );
    assert_eq!(
        user.env("GONE", "1")
            .sbatch(&options, script)
            .wait()
            .lines(),
        [task, task, &host, "script /", "sub"]
    );
}

#[test]
fn a_scripts_save_and_create_are_not_inherited() {
    let user = user();
    let options = "-w node1 --container-image=busybox --container-name=box:create --container-save=out.sqsh --container-mounts=tmpfs:/m";
    let end = user.sbatch(options, "touch /m/mark; srun ls /m").wait();
    assert_eq!(end.lines(), ["mark"]);
    assert!(
        end.output.matches("exported").count() == 1 && !end.output.contains("warning"),
        "{}",
        end.output
    );
}

#[test]
fn sbatch_takes_a_script_that_only_the_container_has() {
    let user = user();
    let script = "printf '#!/bin/sh\\ngrep ID /etc/os-release; echo $1 $SLURM_JOB_NAME\\n' >/inner.sh; cd /; sbatch --wait -Q -o inner.out -J inner.sh inner.sh word; sbatch --wait -Q -o wrapped.out --wrap /inner.sh || true";
    user.sbatch("--container-image=busybox", script)
        .wait()
        .lines();
    assert!(
        user.read("inner.out")
            .ends_with("ID=busybox\nword inner.sh\n")
    );
    assert!(user.read("wrapped.out").contains(" /inner.sh: not found"));
}

#[test]
fn a_signal_reaches_the_hosts_command_once() {
    let user = user();
    user.write("count.py", "import signal, time\nseen = []\nsignal.signal(signal.SIGUSR1, lambda *_: seen.append(1))\nprint('ready', flush=True)\nwhile not seen: time.sleep(0.05)\ntime.sleep(1)\nprint(len(seen))\n");
    let script = "#!/bin/bash\ntrap '' USR1; mkfifo /tmp/out; srun python3 count.py >/tmp/out & exec </tmp/out; read; kill -USR1 0; cat
        srun --overlap sleep 600 & until squeue -hs -j $SLURM_JOB_ID | grep -q sleep; do sleep 0.1; done; kill -KILL $!; wait $! 2>/dev/null; echo $?";
    let end = user
        .sbatch("--container-image=debian --container-mount-cwd", script)
        .wait();
    assert_eq!(end.lines()[..2], ["1", "137"]);
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn an_interactive_step_has_the_commands() {
    let user = user();
    let mut shell = user
        .env("SHELL", "/bin/sh")
        .spawn("script -qec 'salloc -N2 --container-image=busybox' /dev/null");
    shell.send("srun sh -c 'echo $(hostname)-$(cat /etc/os-release)'; exit\n");
    shell.wait_for_output("node2-ID=busybox");
    shell.wait().success();
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn prologs_run_on_the_host_for_any_image_and_a_site_can_withhold_the_commands() {
    let prolog =
        "#!/bin/bash\necho export SITE=$SLURM_PROCID-$(id -un); echo export PATH=$PATH:/site\n";
    let builder = Cluster::builder()
        .nodes(1)
        .executable("/etc/slurm/task-prolog", prolog);
    let cluster = start(
        builder
            .slurm_conf("TaskProlog=/etc/slurm/task-prolog")
            .settings("[container]\nslurm_commands = false\n"),
    );
    let files = Tar::new().executable("opt/env", fixtures::busybox_program());
    let image = Image::new().layer(Layer::from_tar(&files.into_bytes(), Compression::Gzip));
    cluster
        .registry()
        .push("library/lone", &image.env("PATH=/opt"));
    let alice = cluster.user("alice");
    alice.write("own", "#!/bin/bash\necho export OWN=$SITE\n");
    for own in ["--task-prolog=$HOME/own", "--task-prolog $HOME/own"] {
        let output = alice.run(&format!("srun -n2 --container-image=lone --container-remap-root {own} env | grep '^OWN\\|^PATH='"));
        assert_eq!(
            output.sorted_lines(),
            [
                "OWN=0-alice",
                "OWN=1-alice",
                "PATH=/opt:/site",
                "PATH=/opt:/site"
            ]
        );
    }
    let job = alice.sbatch(
        "--container-image=busybox",
        "echo $SITE; which srun; /etc/slurm/task-prolog; true",
    );
    let end = job.wait();
    assert_eq!(end.lines(), ["0-alice"]);
    assert!(
        end.output
            .contains("a task prolog runs only when its task starts")
    );
}

#[test]
fn exports_reach_steps_that_have_options_of_their_own() {
    let user = user();
    srun_in("other-path", &fixtures::busybox().env("PATH=/other:/bin"));
    let script = "export PATH=/venv:$PATH A=script HOME=/root; cd /etc; task='echo $(echo $PATH | cut -c1-10) $A $HOME $(pwd)'
        for own in --container-name=box --container-image=busybox --chdir=/var --container-image=other-path --container-env=A=own; do
            srun $own sh -c \"$task\"
        done
        srun --export=B=1 /bin/pwd";
    let options =
        "-w node1 --container-image=busybox --container-env=A=option --container-mount-home";
    let expected = [
        "/venv:/usr script /root /etc",
        "/venv:/usr script /root /etc",
        "/venv:/usr script /root /var",
        "/venv:/oth script /root /",
        "/venv:/usr own /root /etc",
        "/etc",
    ];
    assert_eq!(user.sbatch(options, script).wait().lines(), expected);
}

#[test]
fn a_task_prolog_also_runs_for_the_later_components() {
    let user = user();
    user.write("prolog", "#!/bin/bash\necho export OWN=yes\n");
    let task = "sh -c 'echo $OWN'";
    let output = user.run(&format!(
        "{BUSYBOX} --task-prolog=$HOME/prolog {task} : {task}"
    ));
    assert_eq!(output.lines(), ["yes"; 2]);
}

#[test]
fn an_ordinary_step_has_slurms_commands_on_request() {
    let user = user();
    let task = "sh -c 'squeue -h -j $SLURM_JOB_ID -o %u 2>/dev/null || echo none'";
    let (with, without) = (
        "--container-slurm-commands",
        "--no-container-slurm-commands",
    );
    let by_variable = user.env("PYXIS_CONTAINER_SLURM_COMMANDS", "yes");
    for (user, options, expected) in [
        (&user, "", "none"),
        (&user, with, user.name()),
        (&by_variable, "", user.name()),
        (&by_variable, without, "none"),
    ] {
        let lines = user
            .run(&format!("{BUSYBOX} -N2 -n4 {options} {task}"))
            .lines();
        assert_eq!(lines, [expected; 4], "{options}");
    }
    let script = format!("{task}; ! which srun >/dev/null || srun {task}");
    for (options, expected) in [
        ("", &[user.name(), "none"][..]),
        (with, &[user.name(); 2]),
        (without, &["none"]),
    ] {
        let job = user.sbatch(&format!("--container-image=busybox {options}"), &script);
        assert_eq!(job.wait().lines(), expected, "{options}");
    }
}

#[test]
fn what_such_a_step_starts_runs_in_its_image() {
    let user = user();
    let inner = "srun --overlap grep ^ID= /etc/os-release; sbatch -Q --wait -o inner.out --wrap \"grep ^ID= /etc/os-release\"";
    let step =
        format!("{BUSYBOX} --container-slurm-commands sh -c '{inner}' && tail -n1 inner.out");
    assert_eq!(user.run(&step).lines(), ["ID=busybox"; 2]);
    let job = user.sbatch("--container-image=debian --container-mount-cwd", &step);
    assert_eq!(job.wait().lines(), ["ID=busybox"; 2]);
}

#[test]
fn a_site_that_forbids_slurms_commands_is_named() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .settings("container.slurm_commands = false"),
    );
    let srun = format!("{BUSYBOX} --container-slurm-commands sinfo");
    (cluster.user("alice").run(&srun))
        .fails_with("No such file")
        .says("ignoring --container-slurm-commands: the site has set slurm_commands = false");
}
