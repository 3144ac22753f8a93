//! A fake driver that answers as the real one does, for the acceptance run's own tests.

use super::{DRIVER_VERSION, Layout, Tree, elf};

/// What the model does wrong.
#[derive(Clone, Copy, Debug)]
pub enum DriverFault {
    None,
    DriverMismatch,
    KernelCrashes,
    WrongResult,
    WrongGpu,
    SeesHiddenGpu,
}

impl Tree {
    /// Replaces the `libcuda` and `nvidia-smi` of [`Tree::nvidia_driver`] by ones that work.
    pub fn nvidia_model(self, layout: Layout, fault: DriverFault) -> Self {
        let fault = format!("-DFAULT=\"{fault:?}\"");
        let build = |options: &[&str]| {
            elf::compile(include_str!("driver.c"), &[options, &[&fault]].concat())
        };
        let libcuda = format!("{}/libcuda.so.{DRIVER_VERSION}", layout.library_directory());
        let program = format!("{}/nvidia-smi", layout.program_directory());
        self.file(
            &libcuda,
            build(&["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]),
        )
        .executable(&program, build(&["-DPROGRAM"]))
    }
}
