//! Compiles the stub that the library embeds.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const STUB_SOURCE: &str = "src/sys/stub/main.rs";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile_stub(&out)?;
    // Slurm unloads the plugin while its threads still run, and srun's exit handler is ours.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    Ok(())
}

fn compile_stub(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/sys/stub");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([STUB_SOURCE, "--edition=2024", "--crate-name=stub"]);
    rustc.arg("--target").arg(env::var("TARGET")?);
    rustc.arg("-o").arg(out.join("stub"));
    rustc.args([
        "-Copt-level=s",
        "-Cpanic=abort",
        "-Clto",
        "-Cstrip=symbols",
        "-Crelocation-model=static",
        "-Clink-arg=-static",
        "-Clink-arg=-nostdlib",
    ]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err(format!("cannot compile {STUB_SOURCE}").into());
    }
    Ok(())
}
