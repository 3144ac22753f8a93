//! Whether this process may run programs for its user.
//!
//! One that works outside the job's cgroups may not, because the user could trace the program.

use std::sync::atomic::{AtomicBool, Ordering};

static FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// From now on this process runs none of the user's programs, and what needs one fails.
pub fn forbid_programs() {
    FORBIDDEN.store(true, Ordering::SeqCst);
}

pub(crate) fn are_programs_forbidden() -> bool {
    FORBIDDEN.load(Ordering::SeqCst)
}
