//! The plugin is loaded into slurmstepd, so it links none of the code that fetches or unpacks
//! images. The linker drops that code only as long as no callback can reach it.

use std::process::Command;

use testbed::build_directory;

/// How the symbols of each library start: TLS, HTTP, FUSE, and then the compressors.
const FORBIDDEN: [&str; 13] = [
    "rustls::",
    "webpki::",
    "reqwest::",
    "hyper::",
    "tokio::",
    "fuser::",
    "flate2::",
    "zlib_rs::",
    "lz4_flex::",
    "lzma_rust2::",
    "lzokay::",
    "zstd_safe::",
    "ZSTD_",
];

#[test]
fn the_plugin_links_no_tls_http_fuse_or_compressor() {
    let symbols = symbols("deps/libspank_pyxis.so");
    assert!(first_of("pyxis_stepd::", &symbols).is_some());
    let found = FORBIDDEN.iter().filter_map(|p| first_of(p, &symbols));
    assert_eq!(found.collect::<Vec<_>>(), [""; 0]);
}

/// Shows that the check above would see each library.
#[test]
fn the_program_links_them_all() {
    let symbols = symbols("pyxis");
    let missing = FORBIDDEN.iter().filter(|p| first_of(p, &symbols).is_none());
    assert_eq!(missing.copied().collect::<Vec<_>>(), [""; 0]);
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

/// The first symbol that has a path with this prefix anywhere, as in `<a::B as c::D>::e`.
fn first_of<'a>(prefix: &str, symbols: &'a str) -> Option<&'a str> {
    symbols.lines().find(|symbol| {
        let mut paths = symbol.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        symbol.contains(prefix) && paths.any(|path| path.starts_with(prefix))
    })
}
