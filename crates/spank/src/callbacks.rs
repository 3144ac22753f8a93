//! Routes each of Slurm's calls to the code for the process that it comes in.

use std::ffi::{c_char, c_int, c_void};

use anyhow::Result;
use pyxis_base::event;

use crate::guard::{OnFailure, guard};
use crate::handles::{Root, Submit, Task};
use crate::log::log_event;
use crate::raw::{Context, RawHandle};

pub struct Plugin {
    /// slurmd logs it when it loads the plugin.
    pub version: &'static str,
    pub submit: SubmitCallbacks,
    pub root: RootCallbacks,
    pub task_init: fn(&Task) -> Result<()>,
}

/// A failure ends the command.
pub struct SubmitCallbacks {
    pub init: fn(&Submit) -> Result<()>,
    pub init_post_opt: fn(&Submit) -> Result<()>,
    pub local_user_init: fn(&Submit) -> Result<()>,
}

/// A failure is only logged.
pub struct RootCallbacks {
    pub init: fn(&Root) -> Result<()>,
    pub init_post_opt: fn(&Root) -> Result<()>,
    pub task_post_fork: fn(&Root) -> Result<()>,
    pub task_init_privileged: fn(&Root) -> Result<()>,
    pub task_exit: fn(&Root) -> Result<()>,
    pub exit: fn(&Root) -> Result<()>,
    pub job_epilog: fn(&Root) -> Result<()>,
}

/// The functions that Slurm looks for in a plugin.
#[derive(Clone, Copy)]
pub enum Event {
    Init,
    InitPostOpt,
    LocalUserInit,
    TaskPostFork,
    TaskInitPrivileged,
    TaskInit,
    TaskExit,
    Exit,
    JobEpilog,
}

impl Plugin {
    /// # Safety
    ///
    /// The last three arguments must be those of a running SPANK callback.
    pub unsafe fn call(
        &self,
        event: Event,
        handle: *mut c_void,
        count: c_int,
        arguments: *const *const c_char,
    ) -> c_int {
        // SAFETY: by the caller's promise, they stay valid until this returns.
        let raw = || unsafe { RawHandle::new(handle.cast(), count, arguments) };
        let submit = |run: fn(&Submit) -> _| guard(OnFailure::StopCommand, || run(&Submit(raw())));
        let root = |run: fn(&Root) -> _| guard(OnFailure::Log, || run(&Root(raw())));
        match (event, Context::current()) {
            (Event::Init, Context::Srun | Context::Allocator) => submit(self.submit.init),
            (Event::InitPostOpt, Context::Srun | Context::Allocator) => {
                submit(self.submit.init_post_opt)
            }
            (Event::LocalUserInit, _) => submit(self.submit.local_user_init),
            (Event::Init, Context::Stepd) => root(self.root.init),
            (Event::Init, Context::Slurmd) => guard(OnFailure::Log, || {
                log_event(&event::Event::new("load").with("version", self.version));
                Ok(())
            }),
            (Event::InitPostOpt, Context::Stepd) => root(self.root.init_post_opt),
            (Event::TaskPostFork, _) => root(self.root.task_post_fork),
            (Event::TaskInitPrivileged, _) => root(self.root.task_init_privileged),
            (Event::TaskInit, _) => guard(OnFailure::StopTask, || (self.task_init)(&Task(raw()))),
            (Event::TaskExit, _) => root(self.root.task_exit),
            (Event::Exit, Context::Stepd) => root(self.root.exit),
            (Event::JobEpilog, _) => root(self.root.job_epilog),
            (Event::Init | Event::InitPostOpt | Event::Exit, _) => 0,
        }
    }
}

/// Exports the symbols that make a library the SPANK plugin `$name`, which runs the [`Plugin`] `$plugin`.
#[macro_export]
macro_rules! export_plugin {
    ($name:literal, $plugin:path) => {
        $crate::export_plugin! {
            $name, $plugin,
            slurm_spank_init => Init,
            slurm_spank_init_post_opt => InitPostOpt,
            slurm_spank_local_user_init => LocalUserInit,
            slurm_spank_task_post_fork => TaskPostFork,
            slurm_spank_task_init_privileged => TaskInitPrivileged,
            slurm_spank_task_init => TaskInit,
            slurm_spank_task_exit => TaskExit,
            slurm_spank_exit => Exit,
            slurm_spank_job_epilog => JobEpilog
        }
    };
    ($name:literal, $plugin:path, $($symbol:ident => $event:ident),*) => {
        #[allow(unsafe_code, non_upper_case_globals)]
        const _: () = {
            use std::ffi::{c_char, c_int, c_void};

            #[unsafe(no_mangle)]
            static plugin_name: [u8; $name.len()] = *$name;
            #[unsafe(no_mangle)]
            static plugin_type: [u8; 6] = *b"spank\0";
            $(
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $symbol(
                    handle: *mut c_void,
                    count: c_int,
                    arguments: *const *const c_char,
                ) -> c_int {
                    // SAFETY: these are the arguments that Slurm has passed.
                    unsafe { $plugin.call($crate::Event::$event, handle, count, arguments) }
                }
            )*
        };
    };
}
