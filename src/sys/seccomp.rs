//! The filter that lets package managers run with a single user id.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCHITECTURE: u32 = 0xc000_00b7;

/// Calls that succeed without effect.
const PRETENDED: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
];

/// The same, except with the argument -1, which is how a program asks for the current id.
const PRETENDED_UNLESS_QUERY: [c_long; 2] = [libc::SYS_setfsuid, libc::SYS_setfsgid];

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

/// Installs the filter. The caller needs `CAP_SYS_ADMIN` in its user namespace.
pub fn pretend_id_changes() -> io::Result<()> {
    let mut instructions = program();
    let program = libc::sock_fprog {
        len: instructions.len() as u16,
        filter: instructions.as_mut_ptr(),
    };
    // Without SPEC_ALLOW, kernels before 5.16 turn on costly mitigations for a filtered process.
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
    );
    // SAFETY: the kernel copies the program, whose length matches its instructions.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn program() -> Vec<sock_filter> {
    let instruction = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip =
        |value, if_equal, if_not| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not);
    let allow = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
    let pretend = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO, 0, 0);

    let native = skip(NATIVE_ARCHITECTURE, 1, 0);
    let mut program = vec![load(ARCHITECTURE), native, allow, load(NUMBER)];
    for &call in PRETENDED {
        program.extend([skip(call as u32, 0, 1), pretend]);
    }
    for call in PRETENDED_UNLESS_QUERY {
        program.extend([skip(call as u32, 0, 4), load(FIRST_ARGUMENT)]);
        program.extend([skip(u32::MAX, 0, 1), allow, pretend]);
    }
    program.push(allow);
    program
}
