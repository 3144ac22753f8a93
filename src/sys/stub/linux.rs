//! The entry point and system calls, for each architecture.

use core::arch::{asm, global_asm};

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym crate::start);

#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym crate::start);

const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

pub const READ: usize = number(0, 63);
pub const WRITE: usize = number(1, 64);
pub const OPENAT: usize = number(257, 56);
pub const GETCWD: usize = number(79, 17);
pub const SOCKET: usize = number(41, 198);
pub const CONNECT: usize = number(42, 203);
pub const SENDMSG: usize = number(46, 211);
pub const SIGPROCMASK: usize = number(14, 135);
pub const SIGNALFD: usize = number(289, 74);
pub const PPOLL: usize = number(271, 73);
pub const GETPID: usize = number(39, 172);
pub const KILL: usize = number(62, 129);
pub const EXIT: usize = number(231, 94);

/// Makes a system call; an error comes back negative.
///
/// # Safety
///
/// The arguments must be what call `number` expects, and pointers valid for its use of them.
pub unsafe fn call(number: usize, a: usize, b: usize, c: usize, d: usize) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention; the caller answers for the arguments.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            out("rcx") _, out("r11") _, options(nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, options(nostack));
    }
    result
}
