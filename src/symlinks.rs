//! Resolves the symbolic links of a path inside a tree, as the kernel would after a `chroot` to it.
//!
//! The tree may be a directory, a stack of layers, an archive or a structure in memory: the caller
//! looks up one name at a time. An absolute target starts at the tree's root and `..` stops there,
//! so no path leads outside.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// The kernel's limit on links in one path.
const MAX_LINKS: usize = 40;

/// One name to look up.
pub(crate) struct Lookup<'a, N> {
    /// The node that holds the name, or `None` for the root.
    pub parent: Option<&'a N>,
    pub name: &'a OsStr,
    /// The name's path from the root. It is relative, and has no link before its last name.
    pub path: &'a Path,
    /// Whether the path ends with this name.
    pub is_last: bool,
}

/// The result of a lookup.
pub(crate) enum Found<N> {
    /// A link to follow, with its target.
    Link(PathBuf),
    /// Anything else, which may stand for a name that does not exist.
    Node(N),
}

pub(crate) struct Resolved<N> {
    /// Relative to the root, which is the empty path.
    pub path: PathBuf,
    /// One node for each name of `path`.
    pub nodes: Vec<N>,
}

/// Walks `path` from the root. It fails with `lookup`'s first error, or with `ELOOP`.
pub(crate) fn walk<N, E: From<io::Error>>(
    path: &Path,
    mut lookup: impl FnMut(Lookup<N>) -> Result<Found<N>, E>,
) -> Result<Resolved<N>, E> {
    let mut pending: Vec<OsString> = reversed_names(path).collect();
    let (mut path, mut nodes, mut links) = (PathBuf::new(), Vec::new(), 0);
    while let Some(name) = pending.pop() {
        if name == ".." {
            path.pop();
            nodes.pop();
            continue;
        }
        path.push(&name);
        let found = lookup(Lookup {
            parent: nodes.last(),
            name: &name,
            path: &path,
            is_last: pending.is_empty(),
        })?;
        match found {
            Found::Node(node) => nodes.push(node),
            Found::Link(_) if links == MAX_LINKS => return Err(io::Error::from(Errno::LOOP).into()),
            Found::Link(target) => {
                links += 1;
                path.pop();
                if target.is_absolute() {
                    path.clear();
                    nodes.clear();
                }
                pending.extend(reversed_names(&target));
            }
        }
    }
    Ok(Resolved { path, nodes })
}

/// [`walk`] for a tree that is looked up by path. The result is relative, and need not exist.
pub(crate) fn resolve<E: From<io::Error>>(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> Result<Option<PathBuf>, E>,
) -> Result<PathBuf, E> {
    let resolved = walk(path, |lookup| {
        let target = read_link(lookup.path);
        target.map(|target| target.map_or(Found::Node(()), Found::Link))
    });
    Ok(resolved?.path)
}

fn reversed_names(path: &Path) -> impl Iterator<Item = OsString> {
    (path.components().rev())
        .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir))
        .map(|part| part.as_os_str().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINKS: [(&str, &str); 8] = [
        ("lib", "usr/lib"),
        ("usr/lib/absolute", "/etc"),
        ("usr/lib/sibling", "../share/./doc/"),
        ("usr/lib/top", "/"),
        ("usr/self", "."),
        ("up", "../../../etc"),
        ("ping", "pong"),
        ("pong", "/ping"),
    ];

    /// Besides [`LINKS`], each number above 0 is a link to the one before it.
    fn read_link(path: &Path) -> io::Result<Option<PathBuf>> {
        let text = path.to_str().unwrap();
        if text == "closed" {
            return Err(Errno::ACCESS.into());
        }
        let listed = LINKS.iter().find(|(link, _)| *link == text);
        let counted = || Some(text.parse::<u32>().ok()?.checked_sub(1)?.to_string().into());
        Ok(listed.map(|(_, target)| target.into()).or_else(counted))
    }

    #[test]
    fn links_resolve_inside_the_root() {
        for (path, expected) in [
            ("", Ok("")),
            ("/", Ok("")),
            ("/../..", Ok("")),
            ("./a//b/.", Ok("a/b")),
            ("a/../b", Ok("b")),
            ("/lib", Ok("usr/lib")),
            ("lib/..", Ok("usr")),
            ("lib/absolute/passwd", Ok("etc/passwd")),
            ("lib/sibling/x", Ok("usr/share/doc/x")),
            ("lib/top", Ok("")),
            ("lib/top/lib/top/..", Ok("")),
            ("usr/self/self/lib", Ok("usr/lib")),
            ("up/passwd", Ok("etc/passwd")),
            ("40", Ok("0")),
            ("41", Err(Errno::LOOP)),
            ("20/../21", Err(Errno::LOOP)),
            ("ping/x", Err(Errno::LOOP)),
            ("closed/x", Err(Errno::ACCESS)),
        ] {
            let resolved = resolve(path.as_ref(), read_link);
            let resolved = resolved.map_err(|error| Errno::from_io_error(&error).unwrap());
            assert_eq!(resolved, expected.map(PathBuf::from), "{path}");
        }
    }

    #[test]
    fn each_name_is_looked_up_in_its_parents_node() {
        for (path, expected) in [
            ("lib", &["/lib"][..]),
            ("lib/absolute", &["/usr", "/usr/lib", "/usr/lib/absolute"]),
            ("lib/absolute/x", &["/etc", "/etc/x"]),
            ("lib/../x", &["/usr", "/usr/x"]),
            ("lib/..", &["/usr"]),
        ] {
            // A node is its own absolute path, and a link in the last place is not followed.
            let resolved = walk(path.as_ref(), |lookup: Lookup<String>| {
                let parent = lookup.parent.map_or("", String::as_str);
                let node = format!("{parent}/{}", lookup.name.display());
                let target = read_link(lookup.path)?.filter(|_| !lookup.is_last);
                io::Result::Ok(target.map_or(Found::Node(node), Found::Link))
            });
            assert_eq!(resolved.unwrap().nodes, expected, "{path}");
        }
    }
}
