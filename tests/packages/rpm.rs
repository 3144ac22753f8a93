//! The RPM packages, in an empty root.

use crate::make::{VERSION, make, run_in, scratch};

#[test]
#[ignore = "`make test-packages`"]
fn the_packages_pass_rpmlint_install_and_upgrade() {
    let out = scratch();
    let run = |script: &str| {
        let rpm = r#"rpm() { command rpm --root "$PWD/root" --dbpath /db "$@"; }"#;
        run_in(out.path(), &format!("{rpm}\n{script}"))
    };
    make(out.path(), "rpm PACKAGES=$OUT");
    make(
        out.path(),
        &format!("rpm PACKAGES=$OUT/next VERSION={VERSION}.1"),
    );
    let verdict = run(r#"rpmlint --rpmlintrc "$CHECKOUT/packaging/rpmlintrc" *.rpm || true"#);
    assert!(
        verdict.contains("2 packages and 0 specfiles checked; 0 errors"),
        "{verdict}"
    );

    // The empty root has no libc.
    run("rpm --install --nodeps *.rpm; rpm --verify --all --nodeps --nouser --nogroup");
    assert_eq!(
        run("root/usr/bin/enroot version"),
        format!("4.1.2+pyxis-rs.{VERSION}")
    );
    assert_eq!(
        run(
            "cd root; cat usr/share/pyxis/pyxis.conf; ls usr/lib64/slurm usr/share/man/man1/pyxis.1*"
        ),
        "required /usr/lib64/slurm/spank_pyxis.so\nusr/share/man/man1/pyxis.1.gz\n\n\
         usr/lib64/slurm:\nspank_pyxis.so"
    );
    assert_eq!(
        run("rpm --query --file /usr/bin/enroot --qf '%{NAME}'"),
        "pyxis-rs-enroot"
    );
    assert_eq!(
        run("rpm --query --conflicts --obsoletes pyxis-rs"),
        "nvslurm-plugin-pyxis\nnvslurm-plugin-pyxis < 1"
    );
    let required = run("rpm --query --requires pyxis-rs");
    let of_libc = [
        "libc.so",
        "libm.so",
        "libgcc_s.so",
        "ld-linux",
        "rtld(",
        "rpmlib(",
        "config(",
    ];
    let is_libcs = |line: &str| of_libc.iter().any(|start| line.starts_with(start));
    assert!(
        required.contains("libc.so.6") && required.lines().all(is_libcs),
        "{required}"
    );

    let upgraded = run(
        "echo '# mine' >root/etc/pyxis/pyxis.toml; mkdir -p root/var/lib/pyxis/1000
        rpm --upgrade --nodeps next/*.rpm; cat root/etc/pyxis/pyxis.toml
        rpm --erase pyxis-rs pyxis-rs-enroot; find root/usr ! -type d; ls root/var/lib/pyxis",
    );
    assert_eq!(upgraded, "# mine\n1000");
}
