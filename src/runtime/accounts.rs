//! The user's account entries and home directory, which an image lacks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::{Gid, Group, Uid, User};
use rustix::fs::FileType;

use super::node::Node;
use super::plan::Operation;
use super::root::{Last, Root};
use super::rootfs::Rootfs;
use super::user_namespace::Ids;
use crate::environment::Environment;

const MAX_LIST_SIZE: u64 = 64 << 20;
const MAX_SKELETON_ENTRIES: usize = 1000;

pub struct Account {
    ids: Ids,
    pub name: String,
    group: String,
    pub home: PathBuf,
    shell: PathBuf,
}

/// Lines for `/etc/passwd` or `/etc/group`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AccountEntries {
    pub path: &'static str,
    pub lines: Vec<String>,
}

impl AccountEntries {
    /// Adds those of the lines that the container's file lacks.
    pub fn add_to(&self, rootfs: &Rootfs) -> Result<()> {
        let list = rootfs.root().read(self.path, MAX_LIST_SIZE)?;
        let (mut list, mut lines) = (list.unwrap_or_default(), self.lines.clone());
        lines.retain(|line| insert(&mut list, line));
        match lines.is_empty() {
            true => Ok(()),
            false => rootfs.add_lines(self.path.as_ref(), list, &lines),
        }
    }
}

impl Account {
    /// This asks the host's name service, so call it before entering a user namespace.
    pub fn current(environment: &Environment) -> Self {
        let ids = Ids::current();
        let user = User::from_uid(Uid::from_raw(ids.uid)).ok().flatten();
        let group = Group::from_gid(Gid::from_raw(ids.gid)).ok().flatten();
        let known = user.as_ref().map(|user| user.name.as_str());
        let name = known
            .or(environment.text("USER"))
            .unwrap_or("user")
            .to_owned();
        let home = environment
            .path("HOME")
            .or(user.as_ref().map(|user| &*user.dir));
        Self {
            ids,
            group: group.map_or_else(|| name.clone(), |group| group.name),
            home: home.map_or_else(|| Path::new("/home").join(&name), Path::to_owned),
            shell: user.map(|user| user.shell).unwrap_or_default(),
            name,
        }
    }

    /// The lines that `/etc/passwd` and `/etc/group` need for the user, and for root if the user
    /// appears as root.
    pub(crate) fn entries(&self, root: &Root, remap_root: bool) -> [AccountEntries; 2] {
        let shells = [&*self.shell, Path::new("/bin/bash")].into_iter();
        let mut shells = shells.filter(|s| root.kind(s) == Some(FileType::RegularFile));
        let shell = field(
            &shells
                .next()
                .unwrap_or(Path::new("/bin/sh"))
                .to_string_lossy(),
        );
        let (Ids { uid, gid }, name) = (self.ids, field(&self.name));
        let home = field(&self.home.to_string_lossy());
        let mut users = vec![format!("{name}:x:{uid}:{gid}::{home}:{shell}")];
        let mut groups = vec![format!("{}:x:{gid}:", field(&self.group))];
        if remap_root {
            users.insert(0, format!("root:x:0:0::/root:{shell}"));
            groups.insert(0, "root:x:0:".into());
        }
        [("/etc/passwd", users), ("/etc/group", groups)]
            .map(|(path, lines)| AccountEntries { path, lines })
    }

    #[cfg(test)]
    pub(crate) fn alice() -> Self {
        Self {
            ids: Ids { uid: 7, gid: 8 },
            name: "alice".into(),
            group: "staff".into(),
            home: "/home/alice".into(),
            shell: "/bin/zsh".into(),
        }
    }
}

fn field(text: &str) -> String {
    text.replace([':', '\n'], "_")
}

/// Puts `line` in a list unless that has the same name with the same id. The first match wins a
/// look-up, so it goes before any entry with its name or id, and the image's entries all stay.
fn insert(list: &mut Vec<u8>, line: &str) -> bool {
    fn key(line: &[u8]) -> (Option<&[u8]>, Option<&[u8]>) {
        let mut fields = line.split(|&b| b == b':');
        (fields.next(), fields.nth(1))
    }
    let ours = key(line.as_bytes());
    let mut offset = 0;
    for entry in list.split_inclusive(|&b| b == b'\n') {
        match key(entry) {
            theirs if theirs == ours => return false,
            (name, id) if name == ours.0 || id == ours.1 => break,
            _ => offset += entry.len(),
        }
    }
    let separator = if offset > 0 && list[offset - 1] != b'\n' {
        "\n"
    } else {
        ""
    };
    list.splice(offset..offset, format!("{separator}{line}\n").into_bytes());
    true
}

/// The operations that make `home` from `/etc/skel`. There are none if `home` exists.
pub fn home(root: &Root, home: &Path) -> Vec<Operation> {
    let mut operations = Vec::new();
    if root.kind(home).is_some() {
        return operations;
    }
    operations.push(Operation::Directory {
        path: home.to_owned(),
        mode: 0o755,
    });
    let mut directories = vec![(PathBuf::from("/etc/skel"), home.to_owned())];
    while let Some((from, to)) = directories.pop() {
        let limit = MAX_SKELETON_ENTRIES.saturating_sub(operations.len());
        for name in root.list(&from).unwrap_or_default().into_iter().take(limit) {
            let (source, path) = (from.join(&name), to.join(&name));
            operations.push(
                match root
                    .locate(&source, Last::Keep)
                    .and_then(|p| Node::read(&p))
                {
                    Ok(Node::File { content, mode, .. }) => Operation::File {
                        path,
                        content,
                        mode,
                    },
                    Ok(Node::Symlink { target, .. }) => Operation::Symlink { path, target },
                    Ok(Node::Directory { mode }) => {
                        directories.push((source, path.clone()));
                        Operation::Directory { path, mode }
                    }
                    Ok(Node::Absent) | Err(_) => continue,
                },
            );
        }
    }
    operations
}

/// Keeps apt from changing to the user `_apt`. apt checks that the change has worked, and it cannot
/// work in a user namespace that has one id.
pub fn keep_apt_root(root: &Root) -> Option<Operation> {
    let directory = Path::new("/etc/apt/apt.conf.d");
    (root.kind(directory) == Some(FileType::Directory)).then(|| Operation::File {
        path: directory.join("99pyxis-sandbox"),
        content: b"APT::Sandbox::User \"root\";\n".into(),
        mode: 0o644,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_entry_wins_and_the_images_entries_stay() {
        for (list, expected) in [
            ("", "alice:x:7:\n"),
            ("root:x:0:", "root:x:0:\nalice:x:7:\n"),
            (
                "root:x:0:\nubuntu:x:7:\n",
                "root:x:0:\nalice:x:7:\nubuntu:x:7:\n",
            ),
            ("alice:x:8:\n", "alice:x:7:\nalice:x:8:\n"),
            ("alice:*:7:bob\n", "alice:*:7:bob\n"),
        ] {
            let mut changed = list.as_bytes().to_vec();
            assert_eq!(insert(&mut changed, "alice:x:7:"), list != expected);
            assert_eq!(String::from_utf8(changed).unwrap(), expected);
        }
    }
}
