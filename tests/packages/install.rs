//! `make install`, and the man pages and completions that come with it.

use crate::make::{VERSION, make, run_in, scratch};

#[test]
fn install_puts_each_file_in_its_place_and_uninstall_takes_it_away() {
    let root = scratch();
    let run = |script: &str| run_in(root.path(), script);
    make(root.path(), "install install-enroot DESTDIR=$OUT");
    let listing = "find usr/local ! -type d ! -name 'pyxis-*.1' ! -name '*.md' -printf '%m %P\n'";
    assert_eq!(
        run(&format!("{listing} | sort -k2")),
        "777 bin/enroot\n\
         755 bin/pyxis\n\
         644 lib/slurm/spank_pyxis.so\n\
         644 share/bash-completion/completions/enroot\n\
         644 share/bash-completion/completions/pyxis\n\
         644 share/fish/vendor_completions.d/pyxis.fish\n\
         644 share/man/man1/enroot.1\n\
         644 share/man/man1/pyxis.1\n\
         644 share/pyxis/apparmor\n\
         644 share/pyxis/pyxis.conf\n\
         644 share/pyxis/pyxis.toml\n\
         644 share/zsh/site-functions/_pyxis"
    );
    assert_eq!(run("find usr -type d ! -perm 755"), "");
    assert_eq!(
        run("usr/local/bin/enroot version"),
        format!("4.1.2+pyxis-rs.{VERSION}")
    );
    assert_eq!(
        run("cat usr/local/share/pyxis/pyxis.conf"),
        "required /usr/local/lib/slurm/spank_pyxis.so"
    );
    make(root.path(), "uninstall DESTDIR=$OUT");
    assert_eq!(run("find . ! -type d"), "");
}

#[test]
fn the_installed_files_name_their_prefix() {
    let root = scratch();
    make(
        root.path(),
        "install DESTDIR=$OUT prefix=/opt/p libdir=/opt/p/lib64",
    );
    assert_eq!(
        run_in(
            root.path(),
            "cd opt/p/share/pyxis; grep -ho '/opt[^ ]*' pyxis.conf apparmor"
        ),
        "/opt/p/lib64/slurm/spank_pyxis.so\n/opt/p/bin/pyxis"
    );
}

#[test]
fn every_command_has_a_man_page_and_completes() {
    let root = scratch();
    make(root.path(), "install install-enroot DESTDIR=$OUT prefix=");
    let run = |script: &str| run_in(root.path(), script);
    let commands =
        run("bin/pyxis --help | sed -n '/^Commands/,/^$/s/^  \\([a-z-]*\\).*/\\1/p' | sort");
    assert!(commands.contains("\nimport\n"), "{commands}");
    let pages =
        run("cd share/man/man1; (echo help; ls pyxis-* | sed 's/pyxis-//; s/.1$//') | sort");
    assert_eq!(pages, commands);
    assert!(run("cat share/man/man1/pyxis-pull.1").contains(r"\-\-arch"));

    for name in ["pyxis", "enroot"] {
        let complete = |words: &str| {
            run(&format!(
                ". share/bash-completion/completions/{name}
                COMP_WORDS=({name} {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
                _{name} {name} \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"
                printf '%s\\n' \"${{COMPREPLY[@]}}\" | grep -vx -e -. -e --help -e --version | sort"
            ))
        };
        assert_eq!(complete("''"), commands);
        assert_eq!(complete("pull --ar"), "--arch");
    }
}
