//! Other projects' packages, unpacked among the fixtures. None of their scripts is run.

use std::path::PathBuf;
use std::process::Command;

use crate::process::script;
use crate::{check, fixtures, image};

/// The files of `packages` of a Debian release, for this program's architecture, kept under `name`.
/// Dependencies are left out.
pub fn debian(name: &str, release: &str, packages: &str) -> PathBuf {
    fixtures::directory(name, |directory| {
        let mut unpack = script(include_str!("scripts/unpack-packages.sh"));
        unpack.arg(directory).args([release, image::architecture()]);
        check(unpack.args(packages.split_whitespace()));
    })
}

/// The files of one package from conda-forge.
pub fn conda_forge(package: &str, version: &str) -> PathBuf {
    let kept = fixtures::directory(&format!("{package}-{version}"), |directory| {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--quiet", "--yes", "--no-deps", "--always-copy"]);
        micromamba.args([
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        check((micromamba.arg(directory.join("files"))).arg(format!("{package}={version}")));
    });
    kept.join("files")
}
