//! What `--container-image` and `--arch` take.

#![no_main]

use spank_pyxis::config::registries::RegistrySettings;
use spank_pyxis::image::{Digest, Platform, Source};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (text.parse::<Digest>(), text.parse::<Platform>());
    let settings = RegistrySettings::default();
    let Ok(source) = Source::parse(text, &settings) else {
        return;
    };
    assert!(!source.default_file_name().contains('/'));
    // The store and the messages go by the printed name, so it must mean the same image.
    let again = Source::parse(&source.to_string(), &settings).unwrap();
    assert_eq!(again.to_string(), source.to_string());
    assert_eq!(again.digest(), source.digest());
});
