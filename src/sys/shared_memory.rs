//! Memory whose content outlasts the process that wrote it.

use std::fs::File;
use std::io;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// A writable mapping of a part of a memory file.
pub(crate) struct SharedMemory {
    start: *mut u8,
    length: usize,
}

impl SharedMemory {
    /// Grows the file as needed. The caller holds a lock that keeps all others from writing this part.
    pub fn map(file: &File, offset: u64, length: usize) -> io::Result<Self> {
        // Unlike `ftruncate`, this cannot undo another process's growth.
        let flags = rustix::fs::FallocateFlags::empty();
        rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, offset, length as u64))?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an address, so no other mapping is replaced.
        let start = unsafe { mmap(null_mut(), length, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self {
            start: start.cast(),
            length,
        })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping lasts as long as `self`, the file never shrinks, and other processes
        // only read this part, through the kernel.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no borrow of it is left.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}
