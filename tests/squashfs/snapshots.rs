//! A snapshot shows what the kernel's overlay shows of the same layers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use spank_pyxis::progress::Progress;
use spank_pyxis::store::{Edit, Snapshot};

use crate::listing::{Listing, paths};
use crate::random::Random;
use crate::sandbox::{Sandbox, assert_fails, snapshot};

/// Makes random changes through an overlay. Returns its upper directory, and what it showed.
fn run_container(sandbox: &Sandbox, random: &mut Random, lower: &[&Path]) -> (PathBuf, Listing) {
    let upper = sandbox.directory();
    let overlay = sandbox.overlay(lower, &upper);
    random.change(&overlay.path, 30);
    (upper, Listing::of_overlay(&overlay.path).with_user_xattrs())
}

fn copy(sandbox: &Sandbox, snapshot: &Snapshot) -> PathBuf {
    let copy = sandbox.directory();
    snapshot.copy_into(&copy, &Progress::default()).unwrap();
    copy
}

fn holds(image: &Path, text: &[u8]) -> bool {
    fs::read(image)
        .unwrap()
        .windows(text.len())
        .any(|part| part == text)
}

#[test]
fn layers_with_whiteouts_and_opaque_directories_are_merged() {
    for case in 0..4 {
        let (sandbox, mut random) = (Sandbox::new(), Random::new(case));
        let bottom = sandbox.tree(&mut random, 100);
        let (middle, _) = run_container(&sandbox, &mut random, &[&bottom]);
        let (top, expected) = run_container(&sandbox, &mut random, &[&bottom, &middle]);
        let snapshot = snapshot(&[&bottom, &middle, &top]);
        // The kernel would list any attribute of the overlay's that got into the image.
        let mount = sandbox.kernel_mount(&sandbox.save(&snapshot, "", None).unwrap());
        Listing::of(&mount.path).assert_is(&expected, "the image");
        Listing::of(&copy(&sandbox, &snapshot)).assert_is(&expected.without_devices(), "the copy");
    }
}

#[test]
fn a_container_on_a_served_image_is_saved() {
    let cases = [
        ("-comp zstd -Xcompression-level 1", ""),
        (
            "-comp zstd -Xcompression-level 1 -b 16K -always-use-fragments",
            "",
        ),
        ("-comp lzo -noD", ""),
        ("-comp lzo -noD -always-use-fragments -b 8K", ""),
        ("-comp lzo -noD", "compressor = 'zstd'"),
        ("-comp lz4 -b 1M", ""),
        ("-comp lz4", "compressor = 'lz4'\nblock_size = '64K'"),
    ];
    for (case, (options, settings)) in cases.into_iter().enumerate() {
        let (sandbox, mut random) = (Sandbox::new(), Random::new(case));
        let base = sandbox.mksquashfs(&sandbox.tree(&mut random, 100), options);
        let (upper, expected) = run_container(&sandbox, &mut random, &[&sandbox.serve(&base).path]);
        let snapshot = snapshot(&[&base, &upper]);
        let saved = sandbox.save(&snapshot, settings, None).unwrap();
        let mount = sandbox.kernel_mount(&saved);
        for tree in [&mount.path, &sandbox.unsquashfs(&saved)] {
            Listing::of(tree)
                .usable()
                .assert_is(&expected.clone().usable(), "the image");
        }
        Listing::of(&copy(&sandbox, &snapshot)).assert_is(&expected.without_devices(), "the copy");
    }
}

#[test]
fn saving_again_keeps_modes_and_unchanged_blocks() {
    let sandbox = Sandbox::new();
    let tree = sandbox.tree(&mut Random::new(0), 60);
    let text: String = (0..30_000).map(|number| format!("{number}\n")).collect();
    fs::write(tree.join("text"), text).unwrap();
    let first = sandbox
        .save(&snapshot(&[&tree]), "level = 12", Some(1 << 31))
        .unwrap();
    let save = |layer: &Path| {
        sandbox
            .save(&snapshot(&[layer]), "level = 1", Some(1 << 31))
            .unwrap()
    };
    let (again, afresh) = (save(&first), save(&tree));
    sandbox.assert_all_read(&again, &Listing::of(&tree).with_user_xattrs());
    // The superblock has the start of the tables, which is the end of the data.
    let data = |image: &Path| {
        let bytes = fs::read(image).unwrap();
        bytes[96..u64::from_le_bytes(bytes[64..72].try_into().unwrap()) as usize].to_vec()
    };
    assert!(data(&again) == data(&first));
    assert!(data(&afresh) != data(&first));
}

#[test]
fn what_was_deleted_is_not_left_in_a_saved_image() {
    let (sandbox, mut random) = (Sandbox::new(), Random::new(0));
    let (tree, small, large) = (sandbox.directory(), random.noise(40), random.noise(200_000));
    fs::write(tree.join("key"), &small).unwrap();
    fs::write(tree.join("large"), &large).unwrap();
    fs::write(tree.join("neighbour"), "stays").unwrap();
    let base = sandbox.mksquashfs(&tree, "-comp zstd -noD -noF");
    assert!(holds(&base, &small) && holds(&base, &large[..40]));
    let mut snapshot = snapshot(&[&base]);
    snapshot.edits = vec![("/key".into(), Edit::Omit), ("/large".into(), Edit::Omit)];
    let saved = sandbox.save(&snapshot, "", None).unwrap();
    assert!(!holds(&saved, &small) && !holds(&saved, &large[..40]));
    assert_eq!(
        fs::read(sandbox.unsquashfs(&saved).join("neighbour")).unwrap(),
        b"stays"
    );
}

#[test]
fn edits_follow_links_inside_the_container() {
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    for directory in ["usr/lib", "etc", "mnt/point/below", "data"] {
        fs::create_dir_all(tree.join(directory)).unwrap();
    }
    for (file, content) in [
        ("usr/lib/driver", "x"),
        ("etc/passwd", "x"),
        ("etc/hosts", ""),
        ("data/work", "x"),
    ] {
        fs::write(tree.join(file), content).unwrap();
    }
    fs::hard_link(tree.join("etc/passwd"), tree.join("etc/passwd-")).unwrap();
    for (link, target) in [("lib", "/usr/lib"), ("up", "../../etc"), ("loop", "loop")] {
        symlink(target, tree.join(link)).unwrap();
    }
    let (content, mode, mtime) = (b"new".to_vec(), 0o640, 5);
    let replace = Edit::Replace {
        content,
        mode,
        mtime,
    };
    let target = "zone".into();
    let edits = [
        ("/lib/driver", Edit::Omit),
        ("/missing/file", Edit::Omit),
        ("/loop/file", Edit::Omit),
        ("/mnt/point", Edit::OmitIfEmpty),
        ("/mnt/point/below", Edit::OmitIfEmpty),
        ("/etc/hosts", Edit::OmitIfEmpty),
        ("/data", Edit::OmitIfEmpty),
        ("/data/work", Edit::OmitIfEmpty),
        ("/up/passwd", replace.clone()),
        ("/new/localtime", Edit::Symlink { target, mtime }),
    ];
    let mut snapshot = snapshot(&[&tree]);
    snapshot.edits = edits.map(|(path, edit)| (path.into(), edit)).to_vec();
    let saved = sandbox.unsquashfs(&sandbox.save(&snapshot, "", None).unwrap());

    let expected =
        " data data/work etc etc/passwd etc/passwd- lib loop mnt new new/localtime up usr usr/lib";
    assert_eq!(
        paths(&saved),
        expected.split(' ').map(PathBuf::from).collect()
    );
    let read = |name| fs::read_to_string(saved.join(name)).unwrap();
    assert_eq!([read("etc/passwd"), read("etc/passwd-")], ["new", "x"]);
    let passwd = &Listing::of(&saved).0[Path::new("etc/passwd")];
    assert_eq!((passwd.mode, passwd.mtime), (mode, mtime));
    assert_eq!(
        saved.join("new/localtime").read_link().unwrap(),
        Path::new("zone")
    );

    snapshot.edits = vec![("/loop/file".into(), replace)];
    assert_fails(sandbox.save(&snapshot, "", None), "cannot make /loop/file");
}

#[test]
fn a_tree_deeper_than_any_path_is_saved_and_copied() {
    use rustix::fs::{Mode, OFlags, mkdirat, openat};
    let sandbox = Sandbox::new();
    let (tree, name) = (sandbox.directory(), "d".repeat(200));
    let descend = |root: &Path, make: bool| {
        (0..30).fold(fs::File::open(root).unwrap(), |directory, _| {
            if make {
                mkdirat(&directory, &name, Mode::RWXU).unwrap();
            }
            openat(directory, &name, OFlags::CLOEXEC, Mode::empty())
                .unwrap()
                .into()
        })
    };
    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = openat(descend(&tree, true), "file", flags, Mode::RUSR).unwrap();
    rustix::io::write(file, b"deep").unwrap();
    let saved = sandbox.save(&snapshot(&[&tree]), "", None).unwrap();
    for root in [
        &sandbox.kernel_mount(&saved).path,
        &sandbox.unpack(&saved).unwrap(),
    ] {
        let file = openat(descend(root, false), "file", OFlags::CLOEXEC, Mode::empty());
        assert_eq!(
            std::io::read_to_string(fs::File::from(file.unwrap())).unwrap(),
            "deep"
        );
    }
}
