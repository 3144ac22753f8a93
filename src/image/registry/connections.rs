//! Shares `ENROOT_MAX_CONNECTIONS` out among the layers of a pull.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// A semaphore for the connections that may still be opened.
pub struct Connections {
    free: Mutex<usize>,
    freed: Condvar,
}

/// The connections that one layer may use, until it is dropped.
pub struct Share {
    held: AtomicUsize,
    pool: Arc<Connections>,
}

impl Connections {
    pub fn new(limit: Option<NonZeroUsize>) -> Self {
        Self {
            free: Mutex::new(limit.map_or(usize::MAX, usize::from)),
            freed: Condvar::new(),
        }
    }

    fn free(&self) -> MutexGuard<'_, usize> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until one connection is free, and takes it.
    pub fn share(self: &Arc<Self>) -> Share {
        let free = self.freed.wait_while(self.free(), |free| *free == 0);
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        Share {
            held: 1.into(),
            pool: self.clone(),
        }
    }
}

impl Share {
    /// Takes free connections until it has `wanted`, and returns how many of those it has.
    pub fn grow_to(&self, wanted: usize) -> usize {
        let mut free = self.pool.free();
        let taken = wanted.saturating_sub(self.held.load(Relaxed)).min(*free);
        *free -= taken;
        wanted.min(self.held.fetch_add(taken, Relaxed) + taken)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.pool.free() += *self.held.get_mut();
        self.pool.freed.notify_all();
    }
}
