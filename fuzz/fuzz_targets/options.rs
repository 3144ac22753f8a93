//! The options of a command line, one a line as `NAME=VALUE`, and a job's variables among them.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use spank_pyxis::config::registries::RegistrySettings;
use spank_pyxis::environment::Environment;
use spank_pyxis::plugin::options::{CommandLineOption, FLAGS, JobFacts, JobOptions, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(parse(bytes)));

fn parse(bytes: &[u8]) -> Result<()> {
    let lines = bytes.split(|&byte| byte == b'\n');
    let typed = |line: &[u8]| {
        let mut parts = line.splitn(2, |&byte| byte == b'=');
        let (name, value) = (parts.next()?, parts.next().unwrap_or_default());
        let flag = FLAGS.iter().find(|flag| flag.name.as_bytes() == name)?;
        let value = OsStr::from_bytes(value).into();
        Some(CommandLineOption { flag, value })
    };
    let variables = Environment::from_entries(lines.clone());
    let mut choices =
        JobOptions::typed(lines.filter_map(typed))?.over(JobOptions::passed_by_slurm(&variables));
    choices.add_variables(&variables)?;
    let options = Options::parse(&choices, &RegistrySettings::default())?;
    for pattern in options
        .save
        .into_iter()
        .chain(options.name.map(|name| name.0))
    {
        pattern.expand(&JobFacts::default());
    }
    // What is good for a batch script must be good for its steps.
    Options::parse(
        &choices.for_inner_steps("/job".as_ref()),
        &RegistrySettings::default(),
    )
    .unwrap();
    Ok(())
}
