//! Slurm's handle behind safe functions, for the length of one callback.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use nix::unistd::Gid;
use pyxis_base::environment::{Change, Environment};
use pyxis_base::sys::Credentials;

use crate::ffi;
use crate::step_id::StepId;

/// The longest `NAME=value` that Slurm, and the kernel, pass to a program.
const LONGEST_VARIABLE: usize = 128 * 1024 - 2;

/// The program that has loaded the plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Srun,
    /// sbatch or salloc.
    Allocator,
    Stepd,
    Slurmd,
    /// A job's prolog or epilog, or something newer.
    Other,
}

impl Context {
    pub fn current() -> Self {
        // SAFETY: reads a global of Slurm's.
        match unsafe { ffi::spank_context() } {
            ffi::S_CTX_LOCAL => Self::Srun,
            ffi::S_CTX_ALLOCATOR => Self::Allocator,
            ffi::S_CTX_REMOTE => Self::Stepd,
            ffi::S_CTX_SLURMD => Self::Slurmd,
            _ => Self::Other,
        }
    }
}

pub struct RawHandle<'call> {
    pub handle: ffi::spank_t,
    arguments: Vec<&'call OsStr>,
}

impl RawHandle<'_> {
    /// # Safety
    ///
    /// The arguments must be those of a running SPANK callback, which outlives the result.
    pub unsafe fn new(handle: ffi::spank_t, count: c_int, list: *const *const c_char) -> Self {
        // SAFETY: Slurm passes `count` C strings.
        let arguments = unsafe { strings(list, count.try_into().unwrap_or(0)) };
        Self { handle, arguments }
    }

    /// The words after the plugin's path in plugstack.conf.
    pub fn words(&self) -> &[&OsStr] {
        &self.arguments
    }

    pub fn job_id(&self) -> Result<u32> {
        self.number(ffi::S_JOB_ID, "job id")
    }

    pub fn step_id(&self) -> Result<StepId> {
        Ok(StepId::new(
            self.job_id()?,
            self.number(ffi::S_JOB_STEPID, "step id")?,
        ))
    }

    pub fn node_count(&self) -> Result<u32> {
        self.number(ffi::S_JOB_NNODES, "node count")
    }

    /// This node's position in the step.
    pub fn node_index(&self) -> Result<u32> {
        self.number(ffi::S_JOB_NODEID, "node index")
    }

    pub fn local_task_count(&self) -> Result<u32> {
        self.number(ffi::S_JOB_LOCAL_TASK_COUNT, "number of tasks on this node")
    }

    pub fn task_count(&self) -> Result<u32> {
        self.number(ffi::S_JOB_TOTAL_TASK_COUNT, "task count")
    }

    pub fn task_pid(&self) -> Result<u32> {
        self.number(ffi::S_TASK_PID, "task's pid")
    }

    /// How the task ended, in `task_exit`.
    pub fn task_status(&self) -> Result<std::process::ExitStatus> {
        let status = self.number(ffi::S_TASK_EXIT_STATUS, "task's exit status")?;
        Ok(std::os::unix::process::ExitStatusExt::from_raw(
            status as i32,
        ))
    }

    /// The job's user. An epilog is not told the secondary groups, and gets none.
    pub fn user(&self) -> Result<Credentials> {
        let (mut list, mut count): (*const u32, c_int) = (std::ptr::null(), 0);
        let item = ffi::S_JOB_SUPPLEMENTARY_GIDS;
        // SAFETY: this item yields an array of gids that Slurm owns, and its length.
        let groups = unsafe {
            let status = ffi::spank_get_item(self.handle, item, &mut list, &mut count);
            match status == 0 && !list.is_null() && count > 0 {
                true => std::slice::from_raw_parts(list, count as usize),
                false => &[],
            }
        };
        Ok(Credentials {
            uid: self.number(ffi::S_JOB_UID, "user")?,
            gid: self.number(ffi::S_JOB_GID, "group")?,
            groups: groups.iter().copied().map(Gid::from_raw).collect(),
        })
    }

    /// The year, month and patch level of the Slurm that has loaded the plugin.
    pub fn slurm_version(&self) -> Result<[u32; 3]> {
        let mut text: *const c_char = std::ptr::null();
        // SAFETY: this item yields a C string that lasts as long as the process.
        let text = unsafe {
            let status = ffi::spank_get_item(self.handle, ffi::S_SLURM_VERSION, &mut text);
            ensure!(status == 0, "Slurm did not tell its version");
            strings(&text, 1)
                .pop()
                .unwrap_or_default()
                .to_string_lossy()
        };
        let mut parts = text.split(|c: char| !c.is_ascii_digit());
        Ok([(); 3].map(|()| parts.next().and_then(|n| n.parse().ok()).unwrap_or(0)))
    }

    /// The step's command line.
    pub fn command(&self) -> Result<Vec<OsString>> {
        let (mut count, mut list): (c_int, *const *const c_char) = (0, std::ptr::null());
        // SAFETY: this item yields a count and that many C strings, which are copied at once.
        unsafe {
            let status = ffi::spank_get_item(self.handle, ffi::S_JOB_ARGV, &mut count, &mut list);
            ensure!(status == 0, "Slurm did not tell the step's command");
            let words = strings(list, count.try_into()?);
            Ok(words.into_iter().map(OsStr::to_owned).collect())
        }
    }

    /// A copy of the job's variables, or in a task that task's.
    pub fn environment(&self) -> Result<Environment> {
        let mut list: *const *const c_char = std::ptr::null();
        // SAFETY: this item yields C strings up to a null, which are copied at once.
        unsafe {
            let status = ffi::spank_get_item(self.handle, ffi::S_JOB_ENV, &mut list);
            ensure!(status == 0, "Slurm did not tell the job's environment");
            let entries = strings(list, usize::MAX).into_iter();
            Ok(Environment::from_entries(entries.map(OsStr::as_bytes)))
        }
    }

    pub fn change_environment(&self, changes: &[Change]) -> Result<()> {
        for change in changes {
            let (Change::Set(name, _) | Change::Unset(name)) = change;
            let raw_name = CString::new(name.as_bytes())?;
            let status = match change {
                Change::Set(_, value) => {
                    // Slurm would drop it, and report success.
                    let fits = name.len() + value.len() <= LONGEST_VARIABLE;
                    ensure!(fits, "the variable {} is over 128 KiB", name.display());
                    let value = CString::new(value.as_bytes())?;
                    // SAFETY: Slurm copies both C strings.
                    unsafe { ffi::spank_setenv(self.handle, raw_name.as_ptr(), value.as_ptr(), 1) }
                }
                // SAFETY: Slurm only reads the C string.
                Change::Unset(_) => unsafe { ffi::spank_unsetenv(self.handle, raw_name.as_ptr()) },
            };
            ensure!(status == 0, "Slurm refused to change {}", name.display());
        }
        Ok(())
    }

    /// Has sbatch give its job the variable `SLURM_SPANK_{name}`, whatever else it exports.
    pub fn set_job_control_variable(&self, name: &[u8], value: &OsStr) -> Result<()> {
        let (name, value) = (CString::new(name)?, CString::new(value.as_bytes())?);
        // SAFETY: Slurm copies both C strings.
        let status =
            unsafe { ffi::spank_job_control_setenv(self.handle, name.as_ptr(), value.as_ptr(), 1) };
        ensure!(status == 0, "Slurm refused to pass the options to the job");
        Ok(())
    }

    fn number(&self, item: ffi::spank_item_t, what: &str) -> Result<u32> {
        let mut value = 0u32;
        // SAFETY: the callers above name only items that yield one 32-bit number.
        let status = unsafe { ffi::spank_get_item(self.handle, item, &mut value) };
        ensure!(status == 0, "Slurm did not tell the {what}");
        Ok(value)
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
