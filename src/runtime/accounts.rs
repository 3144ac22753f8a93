//! The user's account entries and home directory, which an image lacks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::{Gid, Group, Uid, User};
use rustix::fs::FileType;

use super::plan::Operation;
use super::root::Root;
use super::rootfs::Rootfs;
use super::tree_copy::{Files, copy_tree};
use super::user_namespace::Ids;
use crate::environment::Environment;

const MAX_LIST_SIZE: u64 = 64 << 20;
pub(crate) const ROOT_HOME: &str = "/root";
/// The kernel's default for the id that stands for every unmapped one.
const OVERFLOW_ID: u32 = 65534;

pub struct Account {
    ids: Ids,
    pub name: String,
    group: String,
    /// The caller's `HOME`, which is the one that is mounted.
    pub home: PathBuf,
    /// The home that the host's name service gives.
    pub(crate) listed_home: PathBuf,
    shell: PathBuf,
    /// What other users' files and the secondary groups show in a user namespace.
    overflow: Ids,
}

/// Lines for one of the account files in `/etc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AccountEntries {
    pub path: &'static str,
    /// These win a look-up over the image's entries.
    pub lines: Vec<String>,
    /// These answer only the look-ups that the image's entries do not.
    pub fallbacks: Vec<String>,
}

impl AccountEntries {
    /// Adds those of the lines that the container's file lacks.
    pub fn add_to(&self, rootfs: &Rootfs) -> Result<()> {
        let list = rootfs.root().read(self.path, MAX_LIST_SIZE)?;
        let (mut list, mut lines) = (list.unwrap_or_default(), self.lines.clone());
        lines.retain(|line| insert(&mut list, line));
        let fallbacks = self.fallbacks.iter().cloned();
        lines.extend(fallbacks.filter(|line| append(&mut list, line)));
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
        let listed_home = user.as_ref().map(|user| &*user.dir);
        let listed_home = listed_home.filter(|home| home.is_absolute());
        let home = environment.path("HOME").or(listed_home);
        let home = home.map_or_else(|| Path::new("/home").join(&name), Path::to_owned);
        Self {
            ids,
            group: group.map_or_else(|| name.clone(), |group| group.name),
            listed_home: listed_home.unwrap_or(&home).to_owned(),
            home,
            shell: user.map(|user| user.shell).unwrap_or_default(),
            name,
            overflow: Ids {
                uid: overflow_id("/proc/sys/kernel/overflowuid"),
                gid: overflow_id("/proc/sys/kernel/overflowgid"),
            },
        }
    }

    /// Whether the calling process has entered a user namespace in which the user appears as root.
    pub(crate) fn is_remapped(&self) -> bool {
        Ids::current().uid != self.ids.uid
    }

    /// The variables that a login would set for the id inside the container.
    pub(crate) fn variables(&self, root: &Root, remap_root: bool) -> Environment {
        let (user, home) = match remap_root {
            true => ("root", Path::new(ROOT_HOME)),
            false => (&*self.name, &*self.listed_home),
        };
        let mut variables = Environment::from_iter([("USER", user), ("LOGNAME", &self.name)]);
        variables.extend([("HOME", home), ("SHELL", self.shell_in(root))]);
        variables
    }

    /// The lines for the user, root and nobody. An image without shadow files gets none.
    pub(crate) fn entries(&self, root: &Root) -> Vec<AccountEntries> {
        let text = |path: &Path| field(&path.to_string_lossy());
        let (home, shell) = (text(&self.listed_home), text(self.shell_in(root)));
        let (Ids { uid, gid }, name, group) = (self.ids, field(&self.name), field(&self.group));
        let (nobody, nogroup) = (self.overflow.uid, self.overflow.gid);
        let users = AccountEntries {
            path: "/etc/passwd",
            lines: vec![
                format!("root:x:0:0::{ROOT_HOME}:{shell}"),
                format!("{name}:x:{uid}:{gid}::{home}:{shell}"),
            ],
            fallbacks: vec![format!("nobody:x:{nobody}:{nogroup}::/:/sbin/nologin")],
        };
        let groups = AccountEntries {
            path: "/etc/group",
            lines: vec!["root:x:0:".into(), format!("{group}:x:{gid}:")],
            fallbacks: vec![format!("nogroup:x:{nogroup}:")],
        };
        // No password matches `*`. With `!`, sshd would take the account for a locked one.
        let shadows = [
            ("/etc/shadow", ["root", &name, "nobody"], ":*:::::::"),
            ("/etc/gshadow", ["root", &group, "nogroup"], ":*::"),
        ];
        let shadows = shadows.into_iter().filter(|(path, ..)| is_file(root, path));
        let shadows = shadows.map(|(path, names, rest)| AccountEntries {
            path,
            lines: Vec::new(),
            fallbacks: names.map(|name| format!("{name}{rest}")).into(),
        });
        [users, groups].into_iter().chain(shadows).collect()
    }

    /// The user's shell if the image has it, else bash, else `/bin/sh`.
    fn shell_in(&self, root: &Root) -> &Path {
        let mut shells = [&*self.shell, Path::new("/bin/bash")].into_iter();
        (shells.find(|shell| is_file(root, shell))).unwrap_or(Path::new("/bin/sh"))
    }

    #[cfg(test)]
    pub(crate) fn alice() -> Self {
        Self {
            ids: Ids { uid: 7, gid: 8 },
            name: "alice".into(),
            group: "staff".into(),
            home: "/home/alice".into(),
            listed_home: "/home/alice".into(),
            shell: "/bin/zsh".into(),
            overflow: Ids { uid: 98, gid: 99 },
        }
    }
}

fn overflow_id(file: &str) -> u32 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.trim().parse().unwrap_or(OVERFLOW_ID)
}

fn is_file(root: &Root, path: impl AsRef<Path>) -> bool {
    root.kind(path) == Some(FileType::RegularFile)
}

fn field(text: &str) -> String {
    text.replace([':', '\n'], "_")
}

/// An entry's name, and its third field, which is the id in the files that have ids.
fn key(line: &[u8]) -> (Option<&[u8]>, Option<&[u8]>) {
    let mut fields = line.split(|&b| b == b':');
    (fields.next(), fields.nth(1))
}

/// Puts `line` in a list unless that has the same name with the same id. The first match wins a
/// look-up, so it goes before any entry with its name or id, and the image's entries all stay.
fn insert(list: &mut Vec<u8>, line: &str) -> bool {
    let ours = key(line.as_bytes());
    let mut offset = 0;
    for entry in list.split_inclusive(|&b| b == b'\n') {
        match key(entry) {
            theirs if theirs == ours => return false,
            (name, id) if name == ours.0 || id == ours.1 => break,
            _ => offset += entry.len(),
        }
    }
    insert_at(list, offset, line);
    true
}

/// Puts `line` at the end of a list, unless that knows its name, and its id if it has one.
fn append(list: &mut Vec<u8>, line: &str) -> bool {
    let (name, id) = key(line.as_bytes());
    let keys = || list.split(|&b| b == b'\n').map(key);
    let knows_id = id == Some(b"") || keys().any(|theirs| theirs.1 == id);
    let is_needed = !(knows_id && keys().any(|theirs| theirs.0 == name));
    if is_needed {
        insert_at(list, list.len(), line);
    }
    is_needed
}

fn insert_at(list: &mut Vec<u8>, offset: usize, line: &str) {
    let separator = match list[..offset].last() {
        None | Some(b'\n') => "",
        Some(_) => "\n",
    };
    list.splice(offset..offset, format!("{separator}{line}\n").into_bytes());
}

/// The operations that make `home` from `/etc/skel`. There are none if `home` exists.
pub fn home(root: &Root, home: &Path) -> Vec<Operation> {
    if root.kind(home).is_some() {
        return Vec::new();
    }
    let directory = Operation::Directory {
        path: home.to_owned(),
        mode: 0o755,
    };
    let skeleton = copy_tree(root, "/etc/skel".as_ref(), home, Files::Copy);
    [vec![directory], skeleton].concat()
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

    #[test]
    fn a_fallback_is_added_only_if_a_look_up_would_fail() {
        for (list, line, is_added) in [
            ("nogroup:x:99:\n", "nogroup:x:99:", false),
            ("nogroup:x:98:\nnobody:x:99:\n", "nogroup:x:99:", false),
            ("nobody:x:99:\n", "nogroup:x:99:", true),
            ("nogroup:x:98:\n", "nogroup:x:99:", true),
            ("alice:hash:19000::::::\n", "alice:*:::::::", false),
            ("bob:*:::::::\n", "alice:*:::::::", true),
        ] {
            let mut changed = list.as_bytes().to_vec();
            assert_eq!(append(&mut changed, line), is_added, "{list}");
            let added = changed.strip_prefix(list.as_bytes()).unwrap();
            assert_eq!(added == format!("{line}\n").as_bytes(), is_added);
        }
    }
}
