//! What a `RUN` sees, and what it leaves.

use testbed::wait_until;

use crate::project::builder;
use crate::support::{CLUSTER, User};

#[test]
fn a_layer_has_only_what_the_command_changed() {
    let user = builder();
    user.write("context/file", "bound");
    let mounts = "--mount=type=cache,target=/root/.cache/pip --mount=source=file,target=/in/file";
    let dockerfile = format!(
        "FROM python:3.11-slim\nRUN {mounts} true\nRUN {mounts} cp /in/file /srv; rm /etc/motd\n"
    );
    user.build("-o oci:../layout", &dockerfile).success();
    assert_eq!(
        user.last_layer("oci:layout"),
        ["etc/", "etc/.wh.motd", "srv/", "srv/file"]
    );
    assert_eq!(user.layers("oci:layout").len(), 4);
}

#[test]
fn a_command_gets_the_proxies_and_no_other_variable_of_the_host() {
    let user = builder()
        .env("HF_TOKEN", "private")
        .env("ftp_proxy", "http://proxy.example");
    let dockerfile =
        "FROM busybox\nRUN env | sort >/variables; ! grep -a private /proc/[0-9]*/environ\n";
    user.build("-t variables:1", dockerfile).success();
    let names = user.inside("variables:1", "cut -d= -f1 /variables");
    assert_eq!(names, ["HOME", "PATH", "PWD", "SHLVL", "ftp_proxy"]);
    assert!(
        !user
            .run("cat store/images/*/config.json")
            .success()
            .contains("proxy.example")
    );
}

#[test]
fn a_cache_mount_outlasts_its_build_and_a_bind_mount_changes_nothing() {
    let user = builder();
    user.write("context/src/a", "a\n");
    user.write("context/src/ignored", "");
    user.write("context/.dockerignore", "src/ignored");
    let dockerfile = "FROM busybox
        RUN --mount=type=cache,id=count,target=/c,sharing=locked echo run >>/c/log; cp /c/log /log
        RUN --mount=source=src,target=/src,rw echo b >>/src/a; cat /src/* >/seen; ls /src >>/seen
        RUN --mount=source=src,target=/src ! touch /src/b
        RUN --network=none test \"$(ls /proc/sys/net/ipv4/conf | xargs)\" = \"all default lo\" && wget https://127.0.0.1/ 2>&1 | grep refused\n";
    user.build("", dockerfile).success();
    let second = dockerfile.replace("echo run", "echo  run");
    user.build("-t mounts:1", &second).success();
    assert_eq!(
        user.inside("mounts:1", "cat /log /seen"),
        ["run", "run", "a", "b", "a"]
    );
    assert_eq!(user.read("context/src/a"), "a\n");
    user.build("--no-cache -t mounts:1", dockerfile).success();
    assert_eq!(user.inside("mounts:1", "cat /log"), ["run"]);
}

#[test]
fn a_secret_reaches_no_layer_history_or_log() {
    let user = builder().env("TOKEN", "s3cret-from-variable");
    user.write("netrc", "machine hub\r\npassword s3cret-from-file\r\n");
    let dockerfile = "FROM busybox
        RUN --mount=type=secret,id=netrc,target=/root/.netrc --mount=type=secret,id=TOKEN,env=HF_TOKEN \\
            set -x; cat /root/.netrc; echo \"is $HF_TOKEN\"; stat -c %a /root/.netrc >/mode; echo ${#HF_TOKEN} >/length\n";
    let output = user.build(
        "--secret id=netrc,src=~/netrc --secret id=TOKEN -t secret:1 -o oci:../layout",
        dockerfile,
    );
    assert!(
        !output.says("\nis ***\n").stderr.contains("s3cret"),
        "{output}"
    );
    assert_eq!(user.inside("secret:1", "cat /mode /length"), ["400", "20"]);
    assert_eq!(user.last_layer("oci:layout"), ["length", "mode"]);
    user.run("! grep -rs s3cret store layout").success();
}

#[test]
fn nothing_outlasts_a_command_or_a_cancelled_build() {
    let user = builder();
    user.build("", "FROM busybox\nRUN test $PPID = 1\n")
        .success();
    assert_nothing_outlasts(&user);
}

/// The kernel then allows no new `/proc`, as under lxcfs or in Kubernetes.
#[test]
fn the_same_holds_where_a_part_of_proc_is_covered() {
    CLUSTER
        .node(1)
        .run("mount -t tmpfs cover /proc/driver")
        .success();
    let user = builder().on(CLUSTER.node(1)).env("HF_TOKEN", "private");
    let check = "test $PPID != 1 && grep -a PPID /proc/$$/cmdline && ! grep -as private /proc/[0-9]*/environ";
    user.build("", &format!("FROM busybox\nRUN {check}\n"))
        .success();
    assert_nothing_outlasts(&user);
}

fn assert_nothing_outlasts(user: &User) {
    user.build(
        "",
        "FROM busybox\nRUN setsid sleep 1000 & echo started >/file\n",
    )
    .success();
    CLUSTER.assert_nothing_left_of(user);
    let images = user.entries("images");
    for signal in ["INT", "KILL"] {
        user.write(
            "context/Dockerfile",
            "FROM busybox\nRUN touch /partial; setsid sleep 1000 & echo go; wait\n",
        );
        let mut build = user
            .spawn("echo $$ >pid; exec env --default-signal pyxis build -t cancelled:1 context");
        build.wait_for_output("\ngo\n");
        user.run(&format!("kill -{signal} $(cat pid)")).success();
        assert_ne!(build.wait().code, 0);
        CLUSTER.assert_nothing_left_of(user);
        assert_eq!(user.entries("images"), images);
    }
    user.build("", "FROM busybox\n").success();
    wait_until("the trash is empty", || user.entries("trash").is_empty());
    user.assert_store_is_sound();
}

#[test]
fn a_command_is_stopped_before_it_fills_the_disk() {
    let user = builder();
    let mount = format!(
        "mount --mkdir -t tmpfs -o size=200m,uid={},mode=700 disk /srv/small",
        user.uid()
    );
    CLUSTER.user("root").run(&mount).success();
    let user = user.env("PYXIS_STORE", "/srv/small/store");
    let fill = "while head -c 500000 /dev/zero >>/big; do sleep 0.02; done; echo reached the end";
    let output = user.build("", &format!("FROM busybox\nRUN {fill}\n"));
    output
        .fails_with("the disk of /srv/small/store is full")
        .says("Dockerfile:2: RUN while");
    assert!(!output.stderr.contains("\nreached the end"), "{output}");
    user.build("", "FROM busybox\nRUN true\n").success();
}

#[test]
fn a_sqsh_is_a_base_and_an_output() {
    let user = builder();
    let first = "FROM busybox\nENV A=\"it's \\${x}\"\nWORKDIR /app\nRUN echo one >log\nENTRYPOINT [\"env\", \"B=b\"]\n";
    user.build("-o base.sqsh", first).success();
    user.build(
        "-o ../second.sqsh -t second:1",
        "FROM ./base.sqsh\nRUN echo \"$A\" >>log\n",
    )
    .success();
    for image in ["./second.sqsh", "second:1"] {
        assert_eq!(
            user.inside(image, "cat log; echo $PWD $B"),
            ["one", "it's ${x}", "/app b"]
        );
    }
    assert_eq!(
        user.run("unsquashfs -cat second.sqsh app/log | head -n 1")
            .success(),
        "one"
    );
}

#[test]
fn a_dockerfile_reads_the_same_as_any_editor_saves_it() {
    let user = builder().env("SOURCE_DATE_EPOCH", "1");
    let text = "# escape=\\\nFROM busybox\nENV A=1 \\\n  B=2\nRUN cat <<EOF >/file\n$A$B\nEOF\nCOPY . /src\n";
    user.write("context/kept", "");
    user.write("context/ignored", "");
    let build = |encode: &dyn Fn(&str) -> Vec<u8>| {
        user.write("context/Containerfile", encode(text));
        user.write("context/.dockerignore", encode("ignored\n*file\n.*\n"));
        user.run("pyxis build -t same:1 context").success()
    };
    let clean = build(&|text| text.into());
    assert_eq!(
        user.inside("same:1", "cat /file; ls -A /src"),
        ["12", "kept"]
    );
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(build(&|text| windows(text).into()), clean);
    assert_eq!(
        build(&|text| windows(text)
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()),
        clean
    );
    assert_eq!(build(&|text| text.trim_end().into()), clean);
    assert_eq!(
        user.run("pyxis build -f - context <context/Containerfile")
            .success(),
        clean
    );
}

#[test]
fn a_download_is_checked_against_its_checksum() {
    let user = builder();
    let sum = user
        .run("curl -s https://registry.example/v2/ | sha256sum | cut -c-64")
        .success();
    let add = |sum: &str| {
        format!(
            "FROM busybox\nADD --checksum=sha256:{sum} --chmod=+x https://registry.example/v2/ /file\n"
        )
    };
    user.build("-t download:1", &add(&sum)).success();
    assert_eq!(
        user.inside("download:1", "stat -c %a /file; cat /file"),
        ["711", "{}"]
    );
    user.build("", &add(&"0".repeat(64)))
        .fails_with(&format!("has the checksum sha256:{sum}"));
    user.build("", "FROM busybox\nADD https://registry.example/none.sh /\n")
        .fails_with("answered 404");
}

#[test]
fn a_stage_is_mounted_whole_and_keeps_its_files() {
    let user = builder();
    let dockerfile = "FROM busybox AS base
        FROM base AS base
        RUN echo built >/file; ln -s /file /link
        FROM busybox
        RUN --mount=from=base,target=/stage,rw cat /stage/file >/seen; echo changed >/stage/file
        RUN --mount=from=base,source=/link,target=/one cat /one >>/seen; ! echo changed >/one\n";
    user.build("-t stage:1", dockerfile).success();
    assert_eq!(user.inside("stage:1", "cat /seen"), ["built", "built"]);
}

#[test]
fn copy_stays_at_the_top_of_the_context_and_gives_a_new_directory_its_mode() {
    let user = builder();
    user.write("context/app/main.py", "");
    let dockerfile = "FROM busybox\nCOPY --chmod=777 ../app /srv/app\nCOPY --chmod=700 app /etc\n";
    user.build("-t modes:1", dockerfile).success();
    let modes = user.inside(
        "modes:1",
        "stat -c %a /srv /srv/app /srv/app/main.py /etc /etc/main.py",
    );
    assert_eq!(modes, ["755", "777", "777", "755", "700"]);
}
