//! Bad input to a build.

use crate::project::builder;

#[test]
fn what_is_wrong_or_unsupported_is_named_with_its_line_before_anything_runs() {
    let user = builder();
    user.write("outside", "private");
    user.write("context/ignored.bin", "");
    user.write("context/.dockerignore", "*.bin");
    user.run("ln -s ../outside context/up; ln -s ~ context/home")
        .success();
    for (line, cause) in [
        ("FORM busybox", "unknown instruction"),
        (
            "RUN --mount=type=ssh git clone x",
            "--mount=type=ssh is not supported",
        ),
        (
            "RUN --security=insecure true",
            "--security is not supported",
        ),
        (
            "RUN --mount=type=cache,from=x,target=/c true",
            "the field \"from\" is not supported",
        ),
        ("RUN --mount=type=cache true", "--mount needs target=PATH"),
        (
            "RUN --mount=type=secret,id=key,required true",
            "give --secret id=key,src=FILE",
        ),
        (
            "RUN --mount=source=../outside,target=/up true",
            "\"../outside\" is outside the context",
        ),
        ("RUN python3 <<EOF", "no line ends the here-document EOF"),
        ("COPY --parents a /b", "--parents is not supported"),
        (
            "ADD https://git.example/team/train.git /src",
            "a Git repository as a source is not supported",
        ),
        ("COPY missing.py /", "the context has no \"missing.py\""),
        (
            "COPY ignored.bin /",
            ".dockerignore excludes \"ignored.bin\"",
        ),
        ("COPY ../outside /", "\"../outside\" is outside the context"),
        ("COPY a/../../out* /", "is outside the context"),
        (
            "COPY up /",
            "the link \"up\" leads to nothing within the context",
        ),
        (
            "COPY home/outside /",
            "the link \"home\" leads to nothing within the context",
        ),
        (
            "COPY --chmod=rwx Dockerfile /",
            "--chmod=rwx is neither like 755",
        ),
        (
            "COPY --from=biulder /a /b",
            "\"biulder\" is neither a stage nor an image",
        ),
        (
            "COPY --from=0 /a /b",
            "the stages need each other in a circle",
        ),
        ("ENV A=\"open", "a closing \" is missing"),
        ("ENV A=b c", "\"c\" has no ="),
        ("EXPOSE http", "\"http\" is not like 80"),
        ("FROM $BASE", "$BASE is empty"),
        (
            "FROM --platform=linux/s390x busybox",
            "a build for linux/s390x is not supported",
        ),
        (
            "FROM absent:1",
            "failed to import docker image: docker.io/library/absent:1",
        ),
        ("FROM ./absent.sqsh", "absent.sqsh"),
    ] {
        let output = user.build(
            "",
            &format!("FROM busybox\nRUN cat <<EOF\nit has run\nEOF\n\n{line}\n"),
        );
        let error = output.fails_with(cause).stderr.lines().last().unwrap();
        assert!(error.starts_with("pyxis: Dockerfile:6: "), "{output}");
        assert!(!output.stderr.contains("it has run"), "{output}");
    }
    user.assert_store_is_sound();
}

#[test]
fn a_link_in_a_copied_directory_stays_a_link() {
    let user = builder();
    user.write("private/key", "private");
    user.run("mkdir context; ln -s ~/private context/absolute; ln -s ../private context/relative")
        .success();
    user.build(
        "-t links:1",
        "FROM busybox\nCOPY . /all\nCOPY */key /keys/\n",
    )
    .says("\"*/key\" matches no file")
    .success();
    let listing = user.inside(
        "links:1",
        "find /all /keys -type f || true; readlink /all/relative",
    );
    assert_eq!(listing, ["/all/Dockerfile", "../private"]);
}

#[test]
fn an_archive_cannot_write_outside_the_image() {
    let user = builder();
    let home = user.home();
    let through_link = testbed::Tar::new()
        .symlink("link", &home)
        .file("link/planted", "x");
    user.write("context/link.tar", through_link.into_bytes());
    user.write(
        "context/up.tar",
        testbed::Tar::new().file("../../planted", "x").into_bytes(),
    );
    user.build("-t archive:1", "FROM busybox\nADD link.tar /opt/\n")
        .success();
    assert_eq!(
        user.inside("archive:1", &format!("cat {home}/planted")),
        ["x"]
    );
    user.build("", "FROM busybox\nADD up.tar /opt/\n")
        .fails_with("the path leads outside the image");
    assert!(!user.path("planted").exists());
}

#[test]
fn a_failed_step_shows_its_line_and_output_and_keeps_the_steps_before_it() {
    let user = builder();
    let dockerfile = "FROM busybox AS first\nRUN touch /done\nRUN echo out; \\\n echo err >&2; exit 3\nFROM busybox\nCOPY --from=first /done /\n";
    let output = user.build("-t failed:1", dockerfile);
    output.fails_with("out\nerr\npyxis: Dockerfile:3: RUN echo out; echo err >&2; exit 3: the command failed (exit status: 3)\n");
    user.build("", dockerfile)
        .fails_with("RUN touch /done (cached)");
    assert!(!user.run("pyxis images").success().contains("failed:1"));
    for (lines, cause) in [
        ("RUN [\"absent\"]", "cannot run absent: No such file"),
        (
            "USER nobody\nRUN true",
            "USER names \"nobody\", which /etc/passwd lacks",
        ),
        (
            "COPY --from=busybox /absent /",
            "the stage has no \"absent\"",
        ),
        (
            "COPY Dockerfile Dockerfile /file",
            "several files need a directory to go to: write /file/",
        ),
        (
            "COPY Dockerfile /bin/busybox/",
            "/bin/busybox is a file, and cannot become a directory",
        ),
    ] {
        user.build("", &format!("FROM busybox\n{lines}\n"))
            .fails_with(cause);
    }
    user.assert_store_is_sound();
}

#[test]
fn a_bad_command_line_is_refused_before_the_build() {
    let user = builder();
    for (options, cause) in [
        (
            "--target=dev",
            "has no stage \"dev\": --target takes one of [\"only\"]",
        ),
        ("-t Train", "no upper case"),
        ("-t oci:layout", "give it to --output"),
        ("--push", "--tag"),
        ("-o /absent/image.sqsh", "cannot open the directory /absent"),
        ("-o type=local,dest=out", "--output takes no type="),
        ("--secret hf_s3cret", "write id=ID,src=FILE"),
        ("--secret id=a,src=absent", "cannot read absent for a"),
        ("-f absent", "cannot read absent"),
        ("-f /dev/zero", "larger than the limit of 1 MiB"),
    ] {
        let output = user.build(options, "FROM busybox AS only\nRUN echo it has run\n");
        let said = &output.fails_with(cause).stderr;
        assert!(
            !said.contains("it has run") && !said.contains("s3cret"),
            "{output}"
        );
    }
    user.run("pyxis build absent")
        .fails_with("the context \"absent\" is no directory");
    user.run("pyxis build .")
        .fails_with("has no Dockerfile or Containerfile");
    user.build("", "# nothing\n").fails_with("Dockerfile:");
    user.build("", &format!("FROM busybox\n{}", "LABEL a=b\n".repeat(2000)))
        .fails_with("limit of 2000 instructions");
}

#[test]
fn what_one_id_cannot_do_is_said_once_and_an_unused_stage_does_not_count() {
    let user = builder();
    let dockerfile = "FROM absent AS unused\nRUN --mount=type=ssh true
        FROM busybox\nCOPY --chown=1:1 Dockerfile /a\nCOPY --chown=2 Dockerfile /b\n";
    let output = user.build("--build-arg VERISON=2", dockerfile);
    output.says("--build-arg VERISON has no effect").success();
    assert_eq!(output.stderr.matches("--chown has no effect").count(), 1);
    let output = user.build("", "FROM busybox\nUSER root\nUSER 1000\n");
    output
        .says("Dockerfile:3: a build has one user id")
        .success();
}
