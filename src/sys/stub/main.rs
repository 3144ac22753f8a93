//! A static program of a few kilobytes, which runs in any image because it needs no libc.
//!
//! Called as `pyxis-probe`, it writes its working directory and environment to a file. Called by
//! any other name, it stands in for the host's program of that name: it passes its standard
//! descriptors and signals to the keeper, which reads the rest from `/proc`, and ends as that
//! program ends. `helper::relay` is the other side.

#![no_std]
#![no_main]
#![no_builtins]

mod linux;

use core::mem::MaybeUninit;

use linux::*;

const PROBE_NAME: &[u8] = b"/pyxis-probe";
const PROBE_REPORT: &[u8] = b"/.pyxis/probe\0";
/// A `sockaddr_un`.
const RELAY_ADDRESS: &[u8] = b"\x01\0/.pyxis/relay\0";

/// Every signal but those of job control, which act on this process alone.
const RELAYED: u64 = !(bit(17) | bit(20) | bit(21) | bit(22));

const AT_FDCWD: usize = -100isize as usize;
const EINTR: isize = -4;

const fn bit(signal: u8) -> u64 {
    1 << ((signal - 1) & 63)
}

/// # Safety
///
/// `stack` must be the stack pointer that the kernel started the process with.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: the stack holds argc, argc pointers and a null, then the variables and a null.
    let (name, variables) = unsafe { (*stack.add(1), stack.add(*stack + 2)) };
    // SAFETY: a non-null argument is a C string that lasts as long as the process.
    if name != 0 && ends_with(unsafe { text(name) }, PROBE_NAME) {
        // SAFETY: see above.
        unsafe { probe(variables) }
    }
    relay()
}

/// # Safety
///
/// `variables` must be a list of C strings that ends in a null.
unsafe fn probe(mut variables: *const usize) -> ! {
    const WRITE_AND_TRUNCATE: usize = 0o1001;
    let mut directory = MaybeUninit::<[u8; 4096]>::uninit();
    let directory = directory.as_mut_ptr() as usize;
    let path = PROBE_REPORT.as_ptr() as usize;
    // SAFETY: the path is a C string, getcwd fills `length` bytes of the buffer, and each
    // variable is written with its own length and terminator.
    unsafe {
        let report = checked(call(OPENAT, AT_FDCWD, path, WRITE_AND_TRUNCATE, 0));
        let length = checked(call(GETCWD, directory, 4096, 0, 0));
        checked(call(WRITE, report, directory, length, 0));
        while *variables != 0 {
            checked(call(WRITE, report, *variables, text(*variables).len() + 1, 0));
            variables = variables.add(1);
        }
    }
    exit(0)
}

fn relay() -> ! {
    let mask = &RELAYED as *const u64 as usize;
    // SAFETY: the pointers name constants of the lengths given.
    let (signals, keeper) = unsafe {
        // A closed standard descriptor cannot be sent, so /dev/null fills the gaps.
        while matches!(call(OPENAT, AT_FDCWD, c"/dev/null".as_ptr() as usize, 2, 0), 0..=2) {}
        checked(call(SIGPROCMASK, 0, mask, 0, 8));
        let signals = checked(call(SIGNALFD, usize::MAX, mask, 8, 0));
        let keeper = checked(call(SOCKET, 1, 1, 0, 0));
        let address = RELAY_ADDRESS.as_ptr() as usize;
        checked(call(CONNECT, keeper, address, RELAY_ADDRESS.len(), 0));
        (signals, keeper)
    };
    send_standard_descriptors(keeper);
    loop {
        // Two `pollfd`: the descriptor, POLLIN, and room for the answer in the top 16 bits.
        let mut watched = [keeper as u64 | 1 << 32, signals as u64 | 1 << 32];
        let mut buffer = MaybeUninit::<[u8; 128]>::uninit();
        let buffer = buffer.as_mut_ptr().cast::<u8>();
        // SAFETY: each call gets a buffer at least as long as it is told, and only bytes that a
        // read has filled are used.
        unsafe {
            match call(PPOLL, watched.as_mut_ptr() as usize, 2, 0, 0) {
                EINTR => continue,
                result => checked(result),
            };
            if watched[0] >> 48 != 0 {
                if call(READ, keeper, buffer as usize, 2, 0) != 2 {
                    fail();
                }
                end_as(*buffer, *buffer.add(1));
            }
            // A `signalfd_siginfo` starts with the signal's number.
            checked(call(READ, signals, buffer as usize, 128, 0));
            call(WRITE, keeper, buffer as usize, 1, 0);
        }
    }
}

fn send_standard_descriptors(socket: usize) {
    // A `cmsghdr` of 28 bytes: SOL_SOCKET, SCM_RIGHTS, and descriptors 0, 1 and 2.
    static RIGHTS: [u64; 4] = [28, 1 | 1 << 32, 1 << 32, 2];
    let data = [b"\0".as_ptr() as usize, 1];
    let header = [0, 0, data.as_ptr() as usize, 1, RIGHTS.as_ptr() as usize, 32, 0];
    // SAFETY: `header` is laid out as a `msghdr`, and what it points to outlives the call.
    checked(unsafe { call(SENDMSG, socket, header.as_ptr() as usize, 0, 0) });
}

/// Ends this process the way that the host's program ended.
fn end_as(code: u8, signal: u8) -> ! {
    if signal == 0 {
        exit(code);
    }
    let mask = bit(signal);
    // SAFETY: the one pointer names a mask of 8 bytes.
    unsafe {
        call(KILL, call(GETPID, 0, 0, 0, 0) as usize, signal.into(), 0, 0);
        call(SIGPROCMASK, 1, &raw const mask as usize, 0, 8);
    }
    exit(128 | signal)
}

/// # Safety
///
/// `address` must be that of a C string which is never freed.
unsafe fn text(address: usize) -> &'static [u8] {
    let start = address as *const u8;
    let mut length = 0;
    // SAFETY: reading stops at the terminator. It is volatile so that it does not become a call
    // to a `strlen` that is not there.
    unsafe {
        while start.add(length).read_volatile() != 0 {
            length += 1;
        }
        core::slice::from_raw_parts(start, length)
    }
}

fn ends_with(text: &[u8], end: &[u8]) -> bool {
    text.len() >= end.len() && text.iter().rev().zip(end.iter().rev()).all(|(a, b)| a == b)
}

fn checked(result: isize) -> usize {
    if result < 0 {
        fail();
    }
    result as usize
}

fn fail() -> ! {
    const MESSAGE: &[u8] = b"pyxis: cannot reach the host: this step's keeper is not running\n";
    // SAFETY: the pointer and the length are the message's.
    unsafe { call(WRITE, 2, MESSAGE.as_ptr() as usize, MESSAGE.len(), 0) };
    exit(126)
}

fn exit(code: u8) -> ! {
    loop {
        // SAFETY: takes no pointer.
        unsafe { call(EXIT, code.into(), 0, 0, 0) };
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(126)
}
