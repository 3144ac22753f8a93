//! Generates the SPANK bindings.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    bindgen::builder()
        .header("../../include/bindings.h")
        .allowlist_function(
            "spank_(context|option_register|get_item|job_control_setenv|setenv|unsetenv)",
        )
        .allowlist_function("slurm_(error|info|spank_log)")
        .allowlist_var("pyxis_header_release")
        .prepend_enum_name(false)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(out.join("spank.rs"))?;
    Ok(())
}
