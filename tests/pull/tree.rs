//! An image's files as lines of text: ours through an overlay mount, and Docker's to compare.

use std::fs::File;
use std::io::Read;

use serde_json::Value;
use tar::EntryType;

use crate::support::{CLUSTER, User};

/// We write these into every image.
const SETTINGS_FILES: [&str; 4] = ["etc/", "etc/environment", "etc/fstab", "etc/rc"];

const MOUNT: &str = r#"
    layers=$(ls -d [0-9]* | sort -rn | paste -sd:)
    mount -t overlay -o "userxattr,volatile,lowerdir=$layers,upperdir=$1/upper,workdir=$1/work" image "$1/root"
    cd "$1/root"
    eval "$SCRIPT"
"#;

impl User {
    /// Pulls `image`, and runs `script` in an overlay mount of it.
    #[track_caller]
    pub fn inside(&self, image: &str, script: &str) -> String {
        let digest = self.pull(image).success();
        let listed = self.run("pyxis images --json").success();
        let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
        let entry = listed.iter().find(|entry| entry["digest"] == *digest);
        let id = entry.expect("the image is listed")["id"].as_str().unwrap();
        let shell = self.env("MOUNT", MOUNT).env("SCRIPT", script);
        let output = shell.run(&format!(
            r#"place=$(mktemp -d); mkdir $place/{{upper,work,root}}; cd store/images/{id}
            unshare --map-root-user --mount sh -ec "$MOUNT" mount $place"#
        ));
        output.success()
    }

    /// Pulls `image`, and lists it.
    #[track_caller]
    pub fn tree(&self, image: &str) -> Vec<String> {
        self.inside(image, "tar --sort=name -cf ~/tree.tar .");
        list(File::open(self.path("tree.tar")).unwrap(), |mode, _| mode)
    }

    /// What skopeo makes of `image` with its copy of Docker's code for applying layers, but with the
    /// rights that we give the owner. `None` if that code refuses the image.
    pub fn dockers_tree(&self, image: &str) -> Option<Vec<String>> {
        let home = self.home();
        let output = CLUSTER.login().run(&format!(
            r#"cd $(mktemp -d)
            skopeo --insecure-policy copy -q docker://{image} "containers-storage:[vfs@$PWD/root+$PWD/run]image"
            top=$(grep -oP '"layer":"\K\w+' root/vfs-images/images.json)
            tar --sort=name -C root/vfs/dir/$top -cf {home}/dockers.tar ."#
        ));
        if output.code != 0 {
            output.says("ApplyLayer");
            return None;
        }
        let opened = |mode: u32, kind: EntryType| match kind {
            EntryType::Directory => mode | 0o700,
            _ if mode & 0o111 != 0 => mode | 0o500,
            _ => mode | 0o400,
        };
        Some(list(File::open(self.path("dockers.tar")).unwrap(), opened))
    }
}

/// Lines such as `dir/ 755`, `file 644 content`, `symlink -> target` and `hard-link = file`.
fn list(archive: File, mode: impl Fn(u32, EntryType) -> u32) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in tar::Archive::new(archive).entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = String::from_utf8_lossy(&entry.path_bytes()[2..]).into_owned();
        let target = entry.link_name_bytes().unwrap_or_default();
        let target = String::from_utf8_lossy(&target).into_owned();
        let kind = entry.header().entry_type();
        let mode = mode(entry.header().mode().unwrap(), kind);
        let mut content = String::new();
        entry.read_to_string(&mut content).unwrap();
        lines.push(match kind {
            _ if path.is_empty() || SETTINGS_FILES.contains(&&*path) => continue,
            EntryType::Directory => format!("{path} {mode:o}"),
            EntryType::Regular => format!("{path} {mode:o} {content}"),
            EntryType::Symlink => format!("{path} -> {target}"),
            EntryType::Link => format!("{path} = {}", &target[2..]),
            other => format!("{path} {mode:o} {other:?}"),
        });
    }
    lines
}
