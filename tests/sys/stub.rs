//! The stub's system calls, with the test in the keeper's place. It needs root for its `chroot`.

use std::fs::{self, File};
use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, Signal, kill_process};
use spank_pyxis::sys::library::STUB;
use tempfile::TempDir;
use testbed::check;

/// A root that holds nothing but the stub, as `name`.
fn root_with(name: &str) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join(".pyxis")).unwrap();
    fs::write(root.path().join("stub"), STUB).unwrap();
    // Another thread's child may hold the file open for writing, so that it cannot be run.
    check(
        Command::new("install")
            .args(["stub", name])
            .current_dir(&root),
    );
    root
}

fn stub(root: &TempDir, name: &str) -> Command {
    let mut command = Command::new("chroot");
    command.arg(root.path()).arg(format!("/{name}"));
    command
}

/// Starts the stub, and takes its connection and its standard descriptors.
fn connect() -> (Child, UnixStream, Vec<File>) {
    let root = root_with("squeue");
    let listener = UnixListener::bind(root.path().join(".pyxis/relay")).unwrap();
    let child = stub(&root, "squeue")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (stream, _) = listener.accept().unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let data = &mut [IoSliceMut::new(&mut byte)];
    recvmsg(&stream, data, &mut control, RecvFlags::CMSG_CLOEXEC).unwrap();
    let Some(RecvAncillaryMessage::ScmRights(rights)) = control.drain().next() else {
        panic!("the stub sent no descriptors");
    };
    (child, stream, rights.map(File::from).collect())
}

#[test]
fn the_probe_reports_its_directory_and_variables() {
    let root = root_with("pyxis-probe");
    let report = root.path().join(".pyxis/probe");
    fs::write(&report, [b'x'; 1 << 20]).unwrap();
    check(stub(&root, "pyxis-probe").env("GREETING", "grüß\ndich"));
    let report = String::from_utf8_lossy(&fs::read(report).unwrap()).into_owned();
    assert!(report.starts_with("/\0") && report.ends_with('\0'));
    assert!(report.contains("\0GREETING=grüß\ndich\0"));
}

#[test]
fn descriptors_and_signals_go_to_the_keeper_and_a_status_comes_back() {
    let (child, mut keeper, mut descriptors) = connect();
    assert_eq!(descriptors.len(), 3);
    descriptors[1].write_all(b"from the host").unwrap();
    drop(descriptors);
    kill_process(Pid::from_child(&child), Signal::USR1).unwrap();
    let mut signal = [0];
    keeper.read_exact(&mut signal).unwrap();
    assert_eq!(i32::from(signal[0]), libc::SIGUSR1);
    keeper.write_all(&[7, 0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(output.stdout, b"from the host");
}

#[test]
fn the_stub_dies_of_the_signal_that_ended_the_hosts_program() {
    let (mut child, mut keeper, _) = connect();
    keeper.write_all(&[0, libc::SIGTERM as u8]).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn without_a_keeper_the_stub_says_so() {
    let output = stub(&root_with("squeue"), "squeue").output().unwrap();
    assert_eq!(output.status.code(), Some(126));
    assert!(output.stderr.ends_with(b"keeper is not running\n"));
}
