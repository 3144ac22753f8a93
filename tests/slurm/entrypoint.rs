//! The image's entrypoint, and an `/etc/rc` that its user has edited.

use testbed::{Compression, Image, Layer, Tar, fixtures};

use crate::common::*;

fn with_entrypoint(name: &str, script: &str) -> String {
    let image = busybox_with(Tar::new().executable("entry", format!("#!/bin/sh\n{script}\n")));
    srun_in(
        name,
        &image
            .env("OF_IMAGE=image")
            .workdir("/root")
            .entrypoint(&["/entry", "it's"]),
    )
}

#[test]
fn the_entrypoint_runs_once_and_its_outcome_goes_to_every_task() {
    let script = "echo banner; echo run >>/runs; export SEEN=\"$1 $PWD $OF_IMAGE $KEPT $OF_JOB\"; unset OF_IMAGE; shift; cd /etc; exec \"$@\"";
    let (user, srun) = (
        user().env("KEPT", "kept").env("OF_JOB", "job"),
        with_entrypoint("entered", script),
    );
    let task = "sh -c 'echo $SEEN/ $OF_IMAGE $OF_JOB $(pwd) $(cat /runs)'";
    assert_eq!(
        user.run(&format!("{srun} {task}")).success(),
        "/ image job /root"
    );
    let output = user.run(&format!(
        "{srun} -N1 -n3 --container-entrypoint --container-env=KEPT {task}"
    ));
    assert_eq!(output.lines(), ["it's /root image kept / job /etc run"; 3]);
    assert!(!output.stderr.contains("banner"));
    let logged = user.run(&format!(
        "{srun} --container-entrypoint --container-entrypoint-log --container-workdir=/bin pwd"
    ));
    assert_eq!(logged.says("banner").success(), "/bin");

    let named = format!("{srun} -w node1 --container-name=box --container-entrypoint");
    let _first = hold(&user, &named, "", "");
    assert_eq!(
        user.run(&format!("{named} sh -c 'echo $SEEN; cat /runs'"))
            .lines(),
        ["it's /root image", "run"]
    );
}

#[test]
fn a_failing_entrypoint_shows_its_output_and_leaves_no_container() {
    let user = user();
    for (name, script) in [
        ("failing", "echo the reason; exit 3"),
        ("selfish", "echo the reason"),
    ] {
        let srun = with_entrypoint(name, script);
        let output = user.run(&format!(
            "{srun} -w node1 --container-name=box --container-entrypoint echo ran"
        ));
        assert_eq!(
            output
                .fails_with("without running its arguments")
                .says("the reason")
                .stdout,
            ""
        );
        assert_eq!(user.run(&format!("{ON_NODE1} pyxis list")).success(), "");
    }
}

#[test]
fn an_entrypoint_needs_no_shell() {
    let files = Tar::new().executable("env", fixtures::busybox_program());
    let image = Image::new().layer(Layer::from_tar(&files.into_bytes(), Compression::Gzip));
    let srun = srun_in("shell-less", &image.entrypoint(&["/env", "ENTERED=yes"]));
    assert!(
        user()
            .run(&format!("{srun} --container-entrypoint /env"))
            .lines()
            .contains(&"ENTERED=yes".into())
    );
}

#[test]
fn an_edited_rc_takes_effect_and_is_saved() {
    let (user, srun) = (
        user(),
        with_entrypoint("edited", "export ENTERED=yes; shift; exec \"$@\""),
    );
    user.run(&format!(
        "{srun} --container-save=out.sqsh sed -i '2i export ADDED=$((6*7))' /etc/rc"
    ))
    .success();
    let task = "sh -c 'echo $ADDED $ENTERED $(pwd) $(cat /etc/rc.local 2>/dev/null)'";
    assert_eq!(
        user.run(&format!("srun --container-image=out.sqsh {task}"))
            .success(),
        "42 /root"
    );
    assert_eq!(
        user.run(&format!(
            "srun --container-image=out.sqsh --container-entrypoint {task}"
        ))
        .success(),
        "42 yes /root"
    );
}

#[test]
fn a_login_profile_runs_only_when_asked() {
    let srun = srun_in(
        "profile",
        &busybox_with(Tar::new().file("etc/profile", "export PROFILE=read\n")),
    );
    let (user, command) = (user(), format!("{srun} sh -c 'echo $PROFILE'"));
    assert_eq!(user.run(&command).success(), "");
    assert_eq!(
        user.env("ENROOT_LOGIN_SHELL", "y").run(&command).success(),
        "read"
    );
}

#[test]
fn the_login_shell_is_the_users_so_that_bash_env_is_read() {
    let files = Tar::new().file("etc/bash.bashrc", "export STARTUP=read\n");
    let layer = testbed::Layer::from_tar(&files.into_bytes(), testbed::Compression::Gzip);
    let image = testbed::fixtures::debian().layer(layer);
    let image = image.env("BASH_ENV=/etc/bash.bashrc");
    let user = user().env("ENROOT_LOGIN_SHELL", "y");
    let srun = srun_in("bash-env", &image);
    let with_shell = srun_in("bash-env-shell", &image.env("SHELL=/bin/sh"));
    let chosen = format!("{srun} --container-env=SHELL");
    for (srun, shell, expected) in [
        (&srun, "/bin/sh", "read"),
        (&chosen, "/bin/sh", ""),
        (&with_shell, "/bin/bash", ""),
        // The image lacks the first, and the second cannot run a command line.
        (&chosen, "/bin/zsh", "read"),
        (&chosen, "/bin/false", "read"),
    ] {
        let command = format!("{srun} sh -c 'echo $STARTUP'");
        let output = user.env("SHELL", shell).run(&command);
        assert_eq!(output.success(), expected, "{shell}");
    }
}
