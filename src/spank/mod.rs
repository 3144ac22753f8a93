//! The C boundary with Slurm.

mod handle;
pub mod log;
pub mod release;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use handle::{Context, OptionSpec, Spank};

#[allow(non_camel_case_types, non_upper_case_globals, dead_code, clippy::all)]
pub(crate) mod ffi {
    include!(concat!(env!("OUT_DIR"), "/spank.rs"));
}

/// What a callback's failure, or a panic in it, leads to.
#[derive(Clone, Copy)]
pub enum OnFailure {
    /// Slurm is told nothing, since it would drain the node.
    Log,
    /// A command such as srun exits. Returning an error would not stop it if the plugin is
    /// `optional`. In a daemon this is the same as `Log`.
    StopCommand,
    /// The task exits, for the same reason: it would go on to run on the host.
    StopTask,
    /// Slurm is told, and treats the option as a mistake of the user's.
    RefuseOption,
}

/// The failure has been reported already, by this process or another.
#[derive(Debug, thiserror::Error)]
#[error("reported already")]
pub struct Reported;

/// Runs a callback so that no panic crosses into Slurm.
pub fn guard(on_failure: OnFailure, work: impl FnOnce() -> anyhow::Result<()>) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        log::install();
        work()
    }));
    match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) if error.is::<Reported>() => {}
        Ok(Err(error)) => tracing::error!("{error:#}"),
        Err(_) => tracing::error!("internal error: please report the message above"),
    }
    match (on_failure, Context::current()) {
        (OnFailure::StopTask, _) => crate::sys::process::exit_now(1),
        (OnFailure::StopCommand, Context::Srun | Context::Allocator) => std::process::exit(1),
        (OnFailure::RefuseOption, _) => -1,
        _ => 0,
    }
}

/// Copies a C array of strings.
///
/// # Safety
///
/// `array` must be null, or hold `count` C strings, or fewer followed by a null.
pub unsafe fn strings<'a>(array: *const *const c_char, count: usize) -> Vec<&'a OsStr> {
    if array.is_null() {
        return Vec::new();
    }
    (0..count)
        // SAFETY: by the caller's promise, every slot up to the first null can be read.
        .map(|index| unsafe { *array.add(index) })
        .take_while(|text| !text.is_null())
        // SAFETY: by the caller's promise, each is a C string.
        .map(|text| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()))
        .collect()
}

/// Exports the symbols that make this library a SPANK plugin. Each callback is written
/// `symbol => function, OnFailure`, and the function takes a [`Spank`].
macro_rules! export_plugin {
    (name: $name:literal, $($symbol:ident => $function:path, $on_failure:ident;)*) => {
        #[allow(unsafe_code, non_upper_case_globals)]
        const _: () = {
            use std::ffi::{c_char, c_int};

            use $crate::spank::{OnFailure, Spank, ffi, guard};

            #[unsafe(no_mangle)]
            static plugin_name: [u8; $name.len()] = *$name;
            #[unsafe(no_mangle)]
            static plugin_type: [u8; 6] = *b"spank\0";
            $(
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $symbol(
                    handle: ffi::spank_t,
                    count: c_int,
                    arguments: *const *const c_char,
                ) -> c_int {
                    guard(OnFailure::$on_failure, || {
                        // SAFETY: Slurm passes a handle and the plugin's arguments, which stay
                        // valid until the callback returns.
                        $function(&unsafe { Spank::from_raw(handle, count, arguments) })
                    })
                }
            )*
        };
    };
}
pub(crate) use export_plugin;
