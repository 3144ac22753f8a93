//! The plugin's options, as Slurm registers and parses them.

use std::ffi::{CString, OsString, c_char, c_int};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, ensure};

use crate::ffi;
use crate::guard::{OnFailure, guard};
use crate::raw::{RawHandle, strings};

#[derive(Clone, Copy)]
pub struct OptionSpec {
    pub name: &'static str,
    /// What `--help` shows for the value; `None` for an option that takes none.
    pub value: Option<&'static str>,
    pub help: &'static str,
}

/// An option that Slurm has parsed.
#[derive(Clone, Debug)]
pub struct GivenOption {
    /// Its place among those that were registered.
    pub position: usize,
    pub value: OsString,
}

/// Decides whether the option at a position may be given at all.
pub(crate) type Check = fn(usize) -> Result<()>;

static CHECK: OnceLock<Check> = OnceLock::new();
static GIVEN: Mutex<Vec<GivenOption>> = Mutex::new(Vec::new());

fn given() -> MutexGuard<'static, Vec<GivenOption>> {
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The options that Slurm has parsed since the last call, in order.
pub(crate) fn take_given() -> Vec<GivenOption> {
    std::mem::take(&mut given())
}

pub(crate) fn register(raw: &RawHandle, options: &[OptionSpec], check: Check) -> Result<()> {
    CHECK.get_or_init(|| check);
    for (position, option) in (0..).zip(options) {
        let name = CString::new(option.name)?;
        let value = option.value.map(CString::new).transpose()?;
        let help = CString::new(option.help)?;
        let mut spec = ffi::spank_option {
            name: name.as_ptr().cast_mut(),
            arginfo: value.as_ref().map_or(std::ptr::null(), |v| v.as_ptr()) as _,
            usage: help.as_ptr().cast_mut(),
            has_arg: value.is_some().into(),
            val: position,
            cb: Some(on_option),
        };
        // SAFETY: Slurm copies the structure and its strings before it returns.
        let status = unsafe { ffi::spank_option_register(raw.handle, &mut spec) };
        ensure!(status == 0, "Slurm refused the option --{}", option.name);
    }
    Ok(())
}

unsafe extern "C" fn on_option(position: c_int, value: *const c_char, _remote: c_int) -> c_int {
    guard(OnFailure::RefuseOption, || {
        let position = position.try_into()?;
        CHECK.get().map_or(Ok(()), |check| check(position))?;
        // SAFETY: the value is null or a C string that lasts for this call.
        let value = unsafe { strings(&value, 1) }
            .pop()
            .unwrap_or_default()
            .into();
        given().push(GivenOption { position, value });
        Ok(())
    })
}
