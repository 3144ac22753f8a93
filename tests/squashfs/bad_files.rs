//! Files that are no images, damaged images, and images that change while in use.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use spank_pyxis::squashfs::Server;
use testbed::Tar;

use crate::mount::OWNER;
use crate::random::Random;
use crate::sandbox::{Sandbox, assert_fails, open, snapshot};

const PLAIN_TABLES: &str = "-noI -noX -nopad -b 4K";

fn file_of(sandbox: &Sandbox, bytes: &[u8]) -> PathBuf {
    let path = sandbox.path();
    fs::write(&path, bytes).unwrap();
    path
}

fn patched(bytes: &[u8], offset: usize, patch: &[u8]) -> Vec<u8> {
    [&bytes[..offset], patch, &bytes[offset + patch.len()..]].concat()
}

fn position(bytes: &[u8], text: &[u8]) -> usize {
    bytes
        .windows(text.len())
        .position(|part| part == text)
        .unwrap()
}

/// An image whose file `text` takes several compressed blocks, and that file's content.
fn text_image(sandbox: &Sandbox) -> (PathBuf, String) {
    let (tree, text) = (
        sandbox.directory(),
        String::from_iter((0..99_999).map(|n| format!("{n}\n"))),
    );
    fs::write(tree.join("text"), &text).unwrap();
    // Its blocks have checksums.
    (
        sandbox.mksquashfs(&tree, "-comp gzip -Xcompression-level 1"),
        text,
    )
}

#[track_caller]
fn assert_unreadable(path: &Path) {
    assert_eq!(
        fs::read(path).map(drop).unwrap_err().raw_os_error(),
        Some(libc::EIO)
    );
}

#[test]
fn what_is_no_image_is_named() {
    let sandbox = Sandbox::new();
    let good = fs::read(text_image(&sandbox).0).unwrap();
    let (pipe, device) = (sandbox.path(), sandbox.path());
    rustix::fs::mknodat(CWD, &pipe, FileType::Fifo, Mode::RUSR, 0).unwrap();
    let urandom = rustix::fs::makedev(1, 9);
    rustix::fs::mknodat(CWD, &device, FileType::CharacterDevice, Mode::RUSR, urandom).unwrap();
    let file = |bytes: &[u8]| file_of(&sandbox, bytes);
    for (path, expected) in [
        (sandbox.path(), "No such file or directory"),
        (sandbox.directory(), "it is a directory"),
        (pipe, "it is a pipe"),
        (device, "it is a device"),
        (file(b""), "it is empty"),
        (file(b"#!/bin/sh\n"), "it is not a SquashFS file"),
        (file(&[0; 8192]), "still being written"),
        (
            file(&Tar::new().file("a", "").into_bytes()),
            "it is a tar archive",
        ),
        (
            file(&Tar::new().gzip().blob.bytes()),
            "it is a compressed file",
        ),
        (file(&good[..50]), "it is truncated (50 of 96 bytes)"),
        (file(&good[..5000]), "it is truncated (5000 of "),
        (file(&patched(&good, 12, &[1])), "impossible block size"),
        (file(&patched(&good, 20, &[2])), "obsolete lzma"),
        (file(&patched(&good, 20, &[9])), "unknown compressor 9"),
        (file(&patched(&good, 28, &[3])), "it is SquashFS 3.0"),
        (file(&patched(&good, 32, &[0xff; 8])), "it is corrupt"),
        (file(&patched(&good, 64, &[0xff; 8])), "it is corrupt"),
    ] {
        assert_fails(open(&path), expected);
        assert_fails(
            open(&path),
            &format!("cannot use the image {}: ", path.display()),
        );
    }
}

#[test]
fn a_damaged_block_is_an_error_and_never_short_data() {
    let sandbox = Sandbox::new();
    let (good, text) = text_image(&sandbox);
    let good = fs::read(good).unwrap();
    let image = file_of(&sandbox, &patched(&good, good.len() / 2, b"damage"));
    let mount = sandbox.serve(&image);
    assert_unreadable(&mount.path.join("text"));
    let (file, mut start) = (File::open(mount.path.join("text")).unwrap(), [0; 99]);
    file.read_exact_at(&mut start, 0).unwrap();
    assert_eq!(start, text.as_bytes()[..99]);
    assert_eq!(file.metadata().unwrap().len(), text.len() as u64);

    let cause = format!(
        "{}: it is corrupt (a block is not valid gzip)",
        image.display()
    );
    assert_eq!(mount.log().matches(&cause).count(), 1, "{}", mount.log());
    assert_fails(sandbox.unpack(&image), &cause);
    assert_fails(
        sandbox.save(&snapshot(&[&image]), "compressor = 'lz4'", None),
        &cause,
    );
}

#[test]
fn a_file_that_claims_more_than_its_blocks_hold_is_an_error() {
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    fs::write(tree.join("file"), [7; 0x3123]).unwrap();
    for options in [
        "-no-fragments",
        "-no-fragments -noD",
        "-always-use-fragments",
    ] {
        let good =
            fs::read(sandbox.mksquashfs(&tree, &format!("{PLAIN_TABLES} {options}"))).unwrap();
        let size = position(&good, &0x3123u32.to_le_bytes());
        let image = file_of(&sandbox, &patched(&good, size, &[0x24]));
        assert_unreadable(&sandbox.serve(&image).path.join("file"));
        assert_fails(sandbox.unpack(&image), "it is corrupt");
    }
}

#[test]
fn a_listing_cannot_lead_out_of_the_tree_or_in_a_circle() {
    let sandbox = Sandbox::new();
    let tree = sandbox.directory();
    for name in ["QQ", "RRRR", "SSSS"] {
        fs::create_dir(tree.join(name)).unwrap();
    }
    let good = fs::read(sandbox.mksquashfs(&tree, PLAIN_TABLES)).unwrap();
    let at = |name: &str| position(&good, name.as_bytes());
    // An entry starts with its inode's offset, and the superblock has the root's.
    let root = &good[32..34];
    for (offset, patch, expected) in [
        (at("QQ"), &b".."[..], "a file is named \"..\""),
        (at("RRRR"), b"R/..", "a file is named \"R/..\""),
        (at("SSSS"), b"RRRR", "names are repeated"),
        (at("SSSS") - 8, root, "a directory is in two places"),
    ] {
        assert_fails(
            sandbox.unpack(&file_of(&sandbox, &patched(&good, offset, patch))),
            expected,
        );
    }
}

#[test]
fn random_damage_is_read_or_refused_with_the_image_s_name() {
    let (sandbox, mut random) = (Sandbox::new(), Random::new(0));
    let tree = sandbox.directory();
    random.fill(&tree, 25);
    let good = fs::read(sandbox.mksquashfs(&tree, PLAIN_TABLES)).unwrap();
    let tables = u64::from_le_bytes(good[64..72].try_into().unwrap()) as usize;
    let mut refused = 0;
    for _ in 0..150 {
        let offset = random.0.usize(tables..good.len() - 2);
        let image = file_of(&sandbox, &patched(&good, offset, &random.noise(2)));
        let saved = open(&image).and_then(|_| sandbox.save(&snapshot(&[&image]), "", None));
        match saved {
            Ok(saved) => drop(sandbox.unpack(&saved).unwrap()),
            Err(_) => {
                assert_fails(saved, &format!("the image {}: it ", image.display()));
                refused += 1;
            }
        }
    }
    assert!((1..150).contains(&refused), "{refused} were refused");
}

#[test]
fn an_image_is_served_after_it_is_replaced_but_not_after_it_is_overwritten() {
    let sandbox = Sandbox::new();
    let ((replaced, text), (overwritten, _)) = (text_image(&sandbox), text_image(&sandbox));
    let other = sandbox.mksquashfs(&sandbox.tree(&mut Random::new(0), 50), "-noD");
    let mounts = [&replaced, &overwritten].map(|image| sandbox.serve(image));
    fs::copy(&other, overwritten).unwrap();
    fs::rename(&other, replaced).unwrap();
    assert!(fs::read_to_string(mounts[0].path.join("text")).unwrap() == text);
    assert_unreadable(&mounts[1].path.join("text"));
    assert!(mounts[1].log().contains("it was changed while in use"));
}

#[test]
fn a_server_goes_on_from_a_copy() {
    let sandbox = Sandbox::new();
    let ((image, text), copy) = (text_image(&sandbox), sandbox.path());
    let other = File::open(sandbox.mksquashfs(&sandbox.directory(), "")).unwrap();
    assert_fails(
        Server::new(open(&image).unwrap(), OWNER).switch(other),
        "it is another image",
    );
    fs::copy(&image, &copy).unwrap();
    let mount = sandbox.serve_from_copy(&image, &copy);
    fs::write(image, "gone").unwrap();
    assert!(fs::read_to_string(mount.path.join("text")).unwrap() == text);
}
