//! Checks the files in hooks.d, mounts.d and environ.d.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::cli::doctor::report::{Finding, Topic::Enroot};
use crate::config::enroot::{DropIn, lines, read};
use crate::config::site::Site;
use crate::environment::Environment;

const STOCK_FILES: &str = include_str!("stock_files.txt");
/// A hook has `common.sh` and `enroot-mount`, but not these.
const ABSENT_PARTS: [&str; 6] = [
    "docker.sh",
    "runtime.sh",
    "enroot-aufs2ovlfs",
    "enroot-mksquashovlfs",
    "enroot-nsenter",
    "enroot-switchroot",
];

pub fn check(site: &Site, job: &Environment) -> Result<Vec<Finding>> {
    let (mut findings, mut built_in) = (Vec::new(), Vec::new());
    for kind in [DropIn::Hooks, DropIn::Mounts] {
        for file in site.enroot.all_drop_ins(kind, job)? {
            match stock_checksums(&file) {
                Some(known) if is_among(&file, known) => built_in.push(name_of(&file).to_owned()),
                Some(_) => findings.push(Enroot.warning(
                    format!(
                        "{} is skipped, as its work is built in, but it is not as any Enroot up to 4.1 had it",
                        file.display()
                    ),
                    "move the site's own lines in it to a file of another name, and delete it",
                )),
                None => findings.extend(check_own_file(&file)),
            }
        }
    }
    if !built_in.is_empty() {
        let names = built_in.join(" ");
        findings.push(Enroot.ok(format!(
            "these are skipped, as their work is built in: {names}"
        )));
    }
    let directory = site.enroot.site_directory(job)?;
    let folders = ["hooks.d", "mounts.d", "environ.d"].map(|name| directory.join(name));
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    findings.extend(entries.filter_map(|entry| check_link(&entry.path())));
    Ok(findings)
}

fn name_of(file: &Path) -> &str {
    (file.file_name().and_then(|name| name.to_str())).unwrap_or_default()
}

fn stock_checksums(file: &Path) -> Option<&'static str> {
    lines(STOCK_FILES).find_map(|(_, line)| line.strip_prefix(name_of(file))?.strip_prefix(' '))
}

fn is_among(file: &Path, checksums: &str) -> bool {
    fs::read(file)
        .is_ok_and(|bytes| checksums.contains(&format!("{:08x}", crc32fast::hash(&bytes))))
}

fn check_own_file(file: &Path) -> Option<Finding> {
    let text = match read(file) {
        Ok(text) => text,
        Err(error) => return Some(Enroot.fault(format!("{error:#}"), "let all users read it")),
    };
    let (line, part) = lines(&text).find_map(|(number, line)| {
        let mut words = line.split(|c: char| c.is_whitespace() || "/\"'(;|".contains(c));
        Some((number, words.find(|word| ABSENT_PARTS.contains(word))?))
    })?;
    Some(Enroot.warning(
        format!(
            "{}:{line} uses {part}, which only Enroot's own package has",
            file.display()
        ),
        "do without it, or keep a copy of it and name that by its path",
    ))
}

/// Sites link to the extra hooks of Enroot's package.
fn check_link(file: &Path) -> Option<Finding> {
    let target = fs::read_link(file).ok()?;
    (!file.exists() && stock_checksums(file).is_none()).then(|| {
        Enroot.warning(
            format!(
                "{} is skipped, as it is a link to {}, which is not there",
                file.display(),
                target.display()
            ),
            "put a copy of that file from Enroot's package in the link's place, or delete the link",
        )
    })
}
