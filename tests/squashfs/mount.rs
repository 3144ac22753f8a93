//! Mounts of images, by the kernel and by our server, and overlays.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::mount::{MountFlags, UnmountFlags};
use spank_pyxis::squashfs::{Owner, Server};
use testbed::check;

use crate::sandbox::{Sandbox, open};

pub const OWNER: Owner = Owner { uid: 77, gid: 88 };
const IMAGE_VARIABLE: &str = "TEST_SERVER_IMAGE";
const COPY_VARIABLE: &str = "TEST_SERVER_COPY";

pub struct Mount {
    pub path: PathBuf,
    server: Option<(Child, PathBuf)>,
}

impl Sandbox {
    pub fn kernel_mount(&self, image: &Path) -> Mount {
        let path = self.directory();
        let options = ["-t", "squashfs", "-o", "loop,ro"];
        check(Command::new("mount").args(options).arg(image).arg(&path));
        Mount { path, server: None }
    }

    pub fn overlay(&self, lower: &[&Path], upper: &Path) -> Mount {
        let (path, work) = (self.directory(), self.directory());
        let lower = lower.iter().rev().map(|path| path.to_str().unwrap());
        let options = format!(
            "userxattr,lowerdir={},upperdir={},workdir={}",
            Vec::from_iter(lower).join(":"),
            upper.display(),
            work.display()
        );
        mount("overlay", &path, MountFlags::empty(), &options);
        Mount { path, server: None }
    }

    pub fn serve(&self, image: &Path) -> Mount {
        self.serve_with(&[(IMAGE_VARIABLE, image)])
    }

    /// The server opens `image`, and switches to `copy`.
    pub fn serve_from_copy(&self, image: &Path, copy: &Path) -> Mount {
        self.serve_with(&[(IMAGE_VARIABLE, image), (COPY_VARIABLE, copy)])
    }

    /// A process that reads a mount of its own cannot be killed, so the server is another run of
    /// this program.
    fn serve_with(&self, variables: &[(&str, &Path)]) -> Mount {
        let (path, log) = (self.directory(), self.path());
        let device = File::options().read(true).write(true).open("/dev/fuse");
        let device = device.unwrap();
        let fd = device.as_raw_fd();
        let options = format!("fd={fd},rootmode=40000,user_id=0,group_id=0");
        mount("fuse", &path, MountFlags::RDONLY, &options);
        let server = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "mount::a_server_ends_with_its_mount"])
            .envs(variables.iter().copied())
            .stdin(device)
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn();
        let server = Some((server.unwrap(), log));
        fs::metadata(&path).expect("the server has died");
        Mount { path, server }
    }
}

pub fn mount(kind: &str, path: &Path, flags: MountFlags, options: &str) {
    let options = CString::new(options).unwrap();
    rustix::mount::mount("test", path, kind, flags, &*options).unwrap();
}

impl Mount {
    /// What the server has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.server.as_ref().unwrap().1).unwrap()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.path, UnmountFlags::DETACH);
        if let Some((server, _)) = &mut self.server {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

/// Also the body of each test's server.
#[test]
fn a_server_ends_with_its_mount() {
    if let Some(image) = std::env::var_os(IMAGE_VARIABLE) {
        spank_pyxis::log::route_to(spank_pyxis::log::to_stderr);
        let server = Server::new(open(image.as_ref()).unwrap(), OWNER);
        if let Some(copy) = std::env::var_os(COPY_VARIABLE) {
            server.switch(File::open(copy).unwrap()).unwrap();
        }
        let device = std::io::stdin().as_fd().try_clone_to_owned();
        return server.serve(device.unwrap()).unwrap();
    }
    let sandbox = Sandbox::new();
    let mut mount = sandbox.serve(&sandbox.mksquashfs(&sandbox.directory(), ""));
    assert_eq!(fs::read_dir(&mount.path).unwrap().count(), 0);
    rustix::mount::unmount(&mount.path, UnmountFlags::DETACH).unwrap();
    let (server, _) = mount.server.as_mut().unwrap();
    let status = testbed::wait_for("the server's end", || server.try_wait().unwrap());
    assert!(status.success(), "{}", mount.log());
}
