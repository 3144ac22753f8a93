//! OpenSSH's clients on the login host, against containers on node2 that have no sshd running.

use testbed::{Cluster, Running, Shell, fixtures, wait_for, wait_until};

use crate::common::*;

/// A user with the stanza, their running step, and its host's name.
fn connect(srun: &str, first: &str) -> (Shell, Running, String) {
    let user = user();
    user.run("mkdir -m 700 .ssh; pyxis ssh-config >>.ssh/config")
        .success();
    let login = "XDG_RUNTIME_DIR=/run/user/1 SSH_TTY=/dev/pts/9";
    let (step, job) = hold_job(&user, &format!("{login} {srun} -w node2"), first);
    (user, step, format!("{job}.pyxis"))
}

#[test]
fn commands_run_in_busybox_remapped_or_not_and_under_a_read_only_root() {
    for options in [
        "",
        "--container-readonly",
        "--container-remap-root --container-readonly",
    ] {
        let (user, step, host) = connect(&format!("{BUSYBOX} {options} --container-env=A=job"), "");
        let (uid, home) = match options.contains("remap") {
            true => (0, "/root".into()),
            false => (user.uid(), user.home()),
        };
        let task = "'echo $(hostname; grep ID /etc/os-release; id -u; pwd) $A $B $LANG $XDG_RUNTIME_DIR $SSH_TTY; echo said >&2; exit 3'";
        let output = user.run(&format!(
            "LANG=xx ssh -o SendEnv=LANG -o SetEnv=B=sent {host} {task} || echo $?"
        ));
        assert_eq!(
            output.lines(),
            [&format!("node2 ID=busybox {uid} {home} job sent"), "3"]
        );
        assert_eq!(output.stderr, "said\n");
        user.run(&format!(
            "head -c 8000000 /dev/urandom >sent; ssh {host} cat <sent | cmp - sent
            scp sent {host}:/tmp/; scp {host}:/tmp/sent back; cmp sent back"
        ))
        .success();
        if options.contains("readonly") {
            user.run(&format!("scp sent {host}:/"))
                .fails_with("Permission denied");
        }
        // This is how VS Code installs its server.
        assert_eq!(
            user.run(&format!("echo 'echo $A' | ssh -T {host} sh"))
                .success(),
            "job"
        );
        step.wait().success();
        cluster().assert_nothing_left_of(&user);
    }
}

#[test]
fn a_command_may_write_much_before_it_reads_its_input() {
    let (user, step, host) = connect(BUSYBOX, "");
    // The second input comes while the first waits, behind all of the client's window adjustments.
    let input = "head -c 200000 /dev/zero; until (($(stat -c %s out) > 30000000)); do sleep 0.01; done; echo";
    let command = "head -c 90000000 /dev/zero; cat";
    let count = user.run(&format!(
        ": >out; ({input}) | ssh {host} '{command}' >out; wc -c <out; rm out"
    ));
    assert_eq!(count.success(), "90200001");
    step.wait().success();
}

#[test]
fn a_shell_has_a_terminal() {
    let (user, step, host) = connect(&format!("{BUSYBOX} --container-env=PS1=prompt:"), "");
    let shown = on_terminal(&user, &format!("ssh {host}"), &SHELL_DIALOGUE);
    assert!(shown.ends_with("exit 5"), "{shown}");
    step.wait().success();
}

#[test]
fn scp_and_sftp_keep_trees_modes_times_and_links() {
    let (user, step, host) = connect(BUSYBOX, "");
    user.run(&format!(
        "mkdir -p 'tree/a b/é'; for n in $(seq 250); do echo $n >tree/$n; done; : >tree/empty
        chmod 750 tree/1; chmod 444 tree/2; touch -d 2020-02-02 tree/3
        scp -rp tree {host}:; scp -rp {host}:~/tree back; diff -r tree back
        list() {{ (cd $1; stat -c '%n %a %Y' * */*); }}; diff <(list tree) <(list back)
        echo longer than the next >file; scp file {host}:; echo short >file; scp file {host}:"
    ))
    .success();
    let batch = "mkdir d\nput file d/a\nput tree/1 d/b\nrename d/a d/b\nchmod 600 d/b\nsymlink b d/link\nreget d/link got\n\
        put file old\nrm old\nmkdir gone\nrmdir gone\n-put file tree/2\ncd d\nls -l\npwd\nls -1";
    user.write("batch", batch);
    let output = user.run(&format!("sftp -b batch {host} | grep -v '^sftp>'"));
    output.says("Permission denied");
    assert!(output.stdout.contains("\nlrwxrwxrwx "), "{}", output.stdout);
    assert!(
        output
            .stdout
            .ends_with(&format!("{}/d\nb\nlink\n", user.home())),
        "{}",
        output.stdout
    );
    let inside = "'cat file d/link tree/2; stat -c %a d/b; readlink d/link; ls'";
    assert_eq!(
        user.run(&format!("cat got; ssh {host} {inside}")).lines(),
        [
            "short", "short", "short", "2", "600", "b", "d", "file", "tree"
        ]
    );
    user.run(&format!("scp {host}:none ."))
        .fails_with("No such file");
    user.run(&format!("scp file {host}:$'\\xff'"))
        .fails_with("scp: ");
    step.wait().success();
}

#[test]
fn rsync_and_the_agent_work() {
    let (user, step, host) = connect(&srun_in("with-rsync", &fixtures::servers()), "");
    user.run(&format!(
        "mkdir -p tree/sub; head -c 3000000 /dev/urandom >tree/sub/file; ln -s sub tree/link
        rsync -a tree/ {host}:copy; echo more >>tree/sub/file; rsync -az tree/ {host}:copy
        rsync -a {host}:copy/ back; diff -r tree back"
    ))
    .success();
    let listed = user.run(&format!(
        "ssh-keygen -q -t ed25519 -N '' -C mine -f key; ssh-agent sh -c 'ssh-add -q key; ssh -A {host} ssh-add -l'"
    ));
    assert!(listed.success().ends_with("mine (ED25519)"));
    step.wait().success();
}

#[test]
fn ports_are_forwarded_and_none_is_opened_unasked() {
    // The cluster's hosts share a network, so only the container's own shows that ssh has carried this.
    let serve =
        "mkdir /tmp/www; echo notebook >/tmp/www/index.html; httpd -p 127.0.0.1:8888 -h /tmp/www";
    let (user, step, host) = connect(&format!("{BUSYBOX} --container-unshare=net"), serve);
    let port = 20000 + user.uid() % 4000 * 3;
    let (local, socks, served) = (port, port + 1, port + 2);
    user.write("www/index.html", "laptop");
    let mut ssh = user.spawn(&format!(
        "busybox httpd -f -p 127.0.0.1:{served} -h www & trap 'kill $!' EXIT
        ssh -o ExitOnForwardFailure=yes -L {local}:localhost:8888 -L ./closed:localhost:1 -D {socks} \
            -R 9999:127.0.0.1:{served} {host} 'echo ready; cat'"
    ));
    ssh.wait_for_output("ready");
    let get = |words: &str| user.run(&format!("curl -sS {words}"));
    get("--unix-socket closed localhost").fails_with("curl: ");
    assert_eq!(get(&format!("localhost:{local}")).success(), "notebook");
    assert_eq!(
        get(&format!(
            "--noproxy '' --socks5-hostname localhost:{socks} localhost:8888"
        ))
        .success(),
        "notebook"
    );
    wait_until("the client's server answers", || {
        get(&format!("localhost:{served}")).stdout == "laptop"
    });
    let inside = |command: &str| user.run(&format!("ssh {host} '{command}'"));
    assert_eq!(inside("wget -qO- 127.0.0.1:9999").success(), "laptop");
    let listening = inside("netstat -ltn | grep LISTEN | cut -c21-34");
    assert_eq!(
        listening.sorted_lines(),
        ["127.0.0.1:8888", "127.0.0.1:9999"]
    );
    ssh.wait().success();
    step.wait().success();
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn a_connection_ends_with_the_job_and_another_users_job_is_refused() {
    let (user, step, host) = connect(&format!("{BUSYBOX} -J Dev"), "");
    let other = crate::common::user();
    other.run("pyxis ssh-config >config").success();
    other
        .run(&format!("ssh -F config {host} true"))
        .fails_with("is another user's");
    let job = host.trim_end_matches(".pyxis");
    // Slurm refuses too, whatever program asks.
    (other.run(&format!(
        "srun --jobid={job} --overlap pyxis in-job ssh {job}.0"
    )))
    .fails_with("srun: error: ");

    assert_eq!(
        user.run("ssh Dev.0.node2.pyxis hostname").success(),
        "node2"
    );
    // A laptop reaches the login host by ssh, for which a script stands in here.
    user.write(
        "bin/ssh",
        "#!/bin/sh\n[ \"$1 $2\" = '-T me@login' ] && shift 2 && exec sh -c \"$*\"",
    );
    let via = format!(
        "pyxis ssh-config --via me@login >laptop; ssh=$(which ssh); PATH=~/bin:$PATH $ssh -F laptop {host} hostname"
    );
    assert_eq!(user.run(&via).success(), "node2");
    user.run("pyxis ssh-config --via 'a;b'")
        .fails_with("cannot stand in a ProxyCommand");

    let mut ssh = user.spawn(&format!("ssh {host} 'echo ready; cat'"));
    ssh.wait_for_output("ready");
    let own_step = format!("squeue -hs -j {job} -o %i | sort -V | tail -n1");
    user.run(&format!("scancel --signal=USR1 $({own_step})"))
        .success();
    ssh.send("outlasts a checkpoint\n");
    ssh.wait_for_output("outlasts a checkpoint");
    step.wait().success();
    wait_until("ssh has ended", || ssh.has_ended());
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn the_manuals_recipe_saves_a_session_that_has_no_name() {
    let (user, step, host) = connect(BUSYBOX, "echo work >/result");
    let recipe = example("session.sqsh").replace("1234", host.trim_end_matches(".pyxis"));
    user.run(&recipe).success();
    assert_eq!(
        user.run("unsquashfs -cat session.sqsh result").success(),
        "work"
    );
    step.wait().success();
}

#[test]
#[ignore = "installs JupyterLab from PyPI: `make test-heavy` runs it"]
fn heavy_the_manuals_recipe_reaches_jupyter() {
    let image = fixtures::debian().layer(fixtures::python_package("jupyterlab", "4.4.10"));
    let cluster = Cluster::builder().nodes(1).start();
    cluster.registry().push("team/lab", &image);
    let alice = cluster.user("alice");
    // The cluster's hosts share a network, and both ends of the recipe have one port.
    alice.write(
        ".edf/torch.toml",
        "image = 'registry.example/team/lab'\nunshare = 'net'",
    );
    alice.write("notes.txt", "");
    let recipe = example("jupyter lab");
    let (submit, forward) = recipe.split_once('\n').unwrap();
    alice
        .run(&format!(
            "mkdir -m 700 .ssh; pyxis ssh-config >.ssh/config; {submit}"
        ))
        .success();
    let token = wait_for("Jupyter's token", || {
        let token = alice.run("grep -o -m1 'token=[0-9a-f]*' slurm-*.out");
        (token.code == 0).then(|| token.success())
    });
    let ssh = alice.spawn(forward);
    let get = |path: &str| {
        alice
            .run(&format!("curl -sf 'localhost:8888/{path}?{token}'"))
            .stdout
    };
    wait_until("Jupyter answers", || {
        get("api/contents").contains("notes.txt")
    });
    assert!(get("lab").contains("<title>JupyterLab</title>"));
    alice.run("scancel --me").success();
    wait_until("ssh has ended", || ssh.has_ended());
    cluster.assert_clean();
}
