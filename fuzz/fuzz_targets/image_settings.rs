//! An image's `/etc/environment` and `/etc/rc`: any bytes, and those that we write.

#![no_main]

use std::ffi::OsString;

use spank_pyxis::environment::Environment;
use spank_pyxis::image::ImageConfig;
use spank_pyxis::image::settings_files::{parse_environment, parse_rc, render};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let job = Environment::from_entries([&b"A=${A}"[..], b"B="]);
    parse_environment(bytes, &job);
    parse_rc(bytes);

    let mut words = bytes
        .split(|&byte| byte == 0)
        .map(|word| String::from_utf8_lossy(word).into_owned());
    let (value, working_dir) = (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    );
    let config = ImageConfig {
        env: vec![format!("NAME={value}")],
        working_dir,
        entrypoint: words.by_ref().take(2).collect(),
        cmd: words.collect(),
        ..ImageConfig::default()
    };
    let files = render(&config, &value);
    let file = |name| &files.iter().find(|file| file.0 == name).unwrap().1;
    assert_eq!(
        parse_environment(file("etc/environment"), &job).text("NAME"),
        Some(&*value)
    );
    let rc = parse_rc(file("etc/rc"));
    assert!(rc.is_stock);
    assert_eq!(
        rc.entrypoint,
        Vec::from_iter(config.entrypoint.iter().map(OsString::from))
    );
    if !config.entrypoint.is_empty() {
        assert_eq!(
            rc.command,
            Vec::from_iter(config.cmd.iter().map(OsString::from))
        );
    }
});
