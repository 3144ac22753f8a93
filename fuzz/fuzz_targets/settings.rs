//! A site's `pyxis.toml` and `enroot.conf`.

#![no_main]

use std::path::Path;

use spank_pyxis::config::Settings;
use spank_pyxis::config::enroot::EnrootSettings;
use spank_pyxis::config::expand::expand;
use spank_pyxis::environment::Environment;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = Settings::parse(text, Path::new("pyxis.toml")) {
        assert!(error.to_string().starts_with("pyxis.toml:"));
    }
    let job = Environment::from_entries([&b"HOME=/home/user"[..], b"A=$A", b"B="]);
    let _ = expand(text, &job);

    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("enroot.conf"), text).unwrap();
    if let Ok(enroot) = EnrootSettings::load(directory.path()) {
        let _ = enroot.user_directory(&job);
        let _ = enroot.switch("ENROOT_REMAP_ROOT", &job, None);
    }
});
