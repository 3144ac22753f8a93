use std::process::ExitCode;

fn main() -> ExitCode {
    spank_pyxis::cli::main()
}
