//! Real, tiny ELF files. A library has one function, `identity`, which returns a text.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use crate::check;

const TEXT_SIZE: usize = 64;
const NOTE_SIZE: usize = 256;

/// For the architecture of this program, which may be running under emulation.
pub fn compile(source: &str, options: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.c"), source).unwrap();
    let mut cc = Command::new(format!("{}-gcc", super::multiarch()));
    check(cc.current_dir(&directory).args(["-s", "a.c"]).args(options));
    fs::read(directory.path().join("a.out")).unwrap()
}

fn template(option: &str) -> Vec<u8> {
    let link = format!("-Wl,-z,noseparate-code,-soname,{}", "S".repeat(TEXT_SIZE));
    let options = ["-shared", "-fPIC", "-nostdlib", &link, option];
    compile(include_str!("library.c"), &options)
}

/// Replaces a run of `size` times `letter` by `text`, padded with `padding`.
fn patch(file: &mut [u8], letter: u8, size: usize, text: &str, padding: u8) {
    let mut windows = file.windows(size);
    let at = windows.position(|w| w.iter().all(|&b| b == letter));
    let place = &mut file[at.unwrap()..][..size];
    place.fill(padding);
    place[..text.len()].copy_from_slice(text.as_bytes());
}

fn named(template: &[u8], soname: &str, identity: &str) -> Vec<u8> {
    let mut file = template.to_vec();
    patch(&mut file, b'S', TEXT_SIZE, soname, 0);
    patch(&mut file, b'I', TEXT_SIZE, identity, 0);
    file
}

pub fn library(soname: &str, identity: &str) -> Vec<u8> {
    static TEMPLATE: LazyLock<Vec<u8>> = LazyLock::new(|| template("-O"));
    named(&TEMPLATE, soname, identity)
}

#[cfg(target_arch = "x86_64")]
pub fn library_32(soname: &str, identity: &str) -> Vec<u8> {
    static TEMPLATE: LazyLock<Vec<u8>> = LazyLock::new(|| template("-m32"));
    named(&TEMPLATE, soname, identity)
}

/// With the note by which a `libcuda` for forward compatibility tells what it works with.
pub fn library_with_note(soname: &str, identity: &str, json: &str) -> Vec<u8> {
    static TEMPLATE: LazyLock<Vec<u8>> = LazyLock::new(|| template("-DNOTE"));
    let mut file = named(&TEMPLATE, soname, identity);
    patch(&mut file, b'N', NOTE_SIZE, json, 0);
    file
}

/// A `libcuda` for forward compatibility, which offers `cuda` on the kernel modules of `branches`.
pub fn compat_library(identity: &str, cuda: &str, branches: &[u32]) -> Vec<u8> {
    let note = format!(
        r#"{{"format":1,"CUDA version":"{cuda}","driver":{branches:?},"device":[1,2,7,8]}}"#
    );
    library_with_note("libcuda.so.1", identity, &note)
}

/// A program that loads the libraries named as its arguments, and prints a line for each: its
/// identity, or `absent`. Without arguments it loads `libnvidia-ml.so.1`.
pub fn load_program() -> Vec<u8> {
    static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| compile(include_str!("load.c"), &[]));
    PROGRAM.clone()
}
