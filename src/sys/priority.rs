//! The priority of work that nobody waits for.

use std::ffi::c_long;

const IOPRIO_WHO_PROCESS: c_long = 1;
const IOPRIO_CLASS_IDLE: c_long = 3 << 13;

/// Gives this thread, and those that it starts, only the processor time and the disk time that no
/// other process wants. A refusal leaves the priority as it was.
pub(crate) fn become_idle() {
    let (this_thread, priority) = (0, libc::sched_param { sched_priority: 0 });
    // SAFETY: the pointer leads to a whole `sched_param` for the length of the call.
    unsafe { libc::sched_setscheduler(this_thread, libc::SCHED_IDLE, &priority) };
    let this_thread = c_long::from(this_thread);
    // SAFETY: the call takes only integers.
    unsafe {
        libc::syscall(
            libc::SYS_ioprio_set,
            IOPRIO_WHO_PROCESS,
            this_thread,
            IOPRIO_CLASS_IDLE,
        )
    };
}
