//! The plugin is loaded into slurmstepd, so it links none of the code that fetches or unpacks
//! images. The linker drops that code only as long as no callback can reach it.

use std::collections::BTreeMap;
use std::process::Command;

use testbed::build_directory;

/// How the symbols of each library start: TLS, HTTP, SSH, FUSE, and then the compressors.
const FORBIDDEN: [&str; 16] = [
    "rustls::",
    "webpki::",
    "reqwest::",
    "hyper::",
    "tokio::",
    "russh::",
    "russh_sftp::",
    "spank_pyxis::squashfs::serve::filesystem::",
    "flate2::",
    "bzip2::",
    "zlib_rs::",
    "lz4_flex::",
    "lzma_rust2::",
    "lzokay::",
    "zstd_safe::",
    "ZSTD_",
];

#[test]
fn the_plugin_links_no_tls_http_ssh_fuse_or_compressor() {
    let symbols = symbols("deps/libspank_pyxis.so");
    assert!(symbols.contains("pyxis_stepd::"));
    assert_eq!(forbidden_in(&symbols), BTreeMap::new());
}

/// Shows that the check above would see each library.
#[test]
fn the_program_links_them_all() {
    let symbols = symbols("pyxis");
    let found = forbidden_in(&symbols);
    let missing = FORBIDDEN.into_iter().filter(|p| !found.contains_key(p));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}

fn symbols(file: &str) -> String {
    let output = Command::new("nm")
        .args(["--demangle", "--format=just-symbols"])
        .arg(build_directory().join(file))
        .output()
        .expect("nm, from binutils");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// The forbidden libraries that are linked, each with one of its symbols.
///
/// A library's type inside another's symbol does not count. A release build merges identical
/// functions, and may leave one of ours with a name like `drop_in_place<flate2::CompressError>`.
fn forbidden_in(symbols: &str) -> BTreeMap<&'static str, &str> {
    let first_of = |prefix| Some((prefix, symbols.lines().find(|s| s.starts_with(prefix))?));
    FORBIDDEN.into_iter().filter_map(first_of).collect()
}
