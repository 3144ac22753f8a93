//! A registry, and nodes that each have settings and a disk of their own.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use serde_json::Value;
use spank_pyxis::config::Settings;
use spank_pyxis::config::site::{Site, SitePaths};
use spank_pyxis::config::store::days;
use spank_pyxis::environment::Environment;
use spank_pyxis::store::Store;
use spank_pyxis::sys::process::CommandSetup;
use tempfile::TempDir;
use testbed::{Auth, Compression, Image, Layer, Output, Registry, Tar, check};

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 42001;
pub const BOB: u32 = 42002;

pub struct Lab {
    pub registry: Registry,
    root: TempDir,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_auth(Auth::Anonymous)
    }

    /// Moves the calling thread into a private mount namespace.
    pub fn with_auth(auth: Auth) -> Self {
        let registry = Registry::builder().plain_http().auth(auth).start();
        unshare(CloneFlags::CLONE_NEWNS).expect("these tests need root");
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change("/", private).unwrap();
        let root = TempDir::with_prefix_in("store-test-", "/tmp").unwrap();
        mount_disk(root.path(), "size=1g,mode=755");
        let lab = Self { registry, root };
        // The users may not be able to reach the build directory.
        File::create(lab.path("pyxis")).unwrap();
        mount::mount_bind(env!("CARGO_BIN_EXE_pyxis"), lab.path("pyxis")).unwrap();
        make_directory(&lab.path("cache"), ROOT, 0o1777);
        for user in [ROOT, ALICE, BOB] {
            make_directory(&lab.home(user), user, 0o700);
        }
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn home(&self, user: u32) -> PathBuf {
        self.path(&format!("home{user}"))
    }

    /// Returns the image's full name.
    pub fn push(&self, name: &str, layers: &[&Layer]) -> String {
        let add = |image: Image, layer: &&Layer| image.layer((*layer).clone());
        self.registry
            .push(name, &layers.iter().fold(Image::new(), add));
        format!("{}/{name}", self.registry.host())
    }

    pub fn log_in(&self, user: u32, password: &str) {
        let directory = self.home(user).join(".config/enroot");
        check(Command::new("mkdir").arg("-p").arg(&directory).uid(user));
        let line = format!("machine localhost login reader password {password}\n");
        fs::write(directory.join(".credentials"), line).unwrap();
    }

    /// A new node with `settings` in its `[store]` table.
    pub fn node(&self, settings: &str) -> Node<'_> {
        let directory = TempDir::with_prefix_in("node", self.root.path())
            .unwrap()
            .keep();
        let node = Node {
            lab: self,
            directory,
        };
        make_directory(&node.directory, ROOT, 0o755);
        node.make_stores();
        node.configure(settings);
        node
    }

    pub fn sharing_node(&self, settings: &str) -> Node<'_> {
        self.node(&format!(
            "shared_cache = {:?}\n{settings}",
            self.path("cache")
        ))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = mount::unmount(self.root.path(), UnmountFlags::DETACH);
    }
}

pub struct Node<'a> {
    lab: &'a Lab,
    directory: PathBuf,
}

impl Node<'_> {
    pub fn configure(&self, settings: &str) {
        let (stores, host) = (self.stores(), self.lab.registry.host());
        let text = format!(
            "[registries.hosts.{host:?}]\nplain_http = true\n[store]\npath = {stores:?}\n{settings}"
        );
        fs::write(self.directory.join("pyxis.toml"), text).unwrap();
    }

    /// `size` may go on with other options of a tmpfs.
    pub fn with_disk(self, size: &str) -> Self {
        mount_disk(&self.stores(), &format!("size={size}"));
        self.make_stores();
        self
    }

    /// Creates the users' stores, as the plugin does for a user's first job.
    fn make_stores(&self) {
        make_directory(&self.stores(), ROOT, 0o755);
        for user in [ALICE, BOB] {
            make_directory(&self.store(user), user, 0o700);
        }
    }

    pub fn stores(&self) -> PathBuf {
        self.directory.join("stores")
    }

    pub fn store(&self, user: u32) -> PathBuf {
        self.stores().join(user.to_string())
    }

    pub fn site(&self) -> Site {
        let mut variables = Environment::default();
        variables.set("PYXIS_CONFIG", self.directory.join("pyxis.toml"));
        variables.set("ENROOT_SYSCONF_PATH", self.directory.join("enroot"));
        Site::load(SitePaths::chosen_by(&variables)).unwrap()
    }

    /// Root's store, for the calls that only the plugin makes.
    pub fn open_store(&self) -> Store {
        let settings = Settings::load(&self.directory.join("pyxis.toml")).unwrap();
        Store::open(&self.store(ROOT), &settings).unwrap()
    }

    /// `line` is a command line of `pyxis`, which may start with variables.
    pub fn start(&self, user: u32, line: &str) -> Started {
        let mut command = Command::new(self.lab.path("pyxis"));
        command.env_clear().env("HOME", self.lab.home(user));
        command.env("PYXIS_CONFIG", self.directory.join("pyxis.toml"));
        command.env("ENROOT_SYSCONF_PATH", self.directory.join("enroot"));
        for word in line.split_whitespace() {
            match word.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        command.current_dir(self.lab.home(user)).uid(user).gid(user);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Started(
            command.dying_with_parent().spawn().unwrap(),
            line.to_owned(),
        )
    }

    pub fn run(&self, user: u32, line: &str) -> Output {
        self.start(user, line).wait()
    }

    /// Returns the digest. There must be no warning.
    #[track_caller]
    pub fn pull(&self, user: u32, image: &str) -> String {
        self.start(user, &format!("pull -q {image}"))
            .succeeds_quietly()
    }

    pub fn images(&self, user: u32) -> Vec<Value> {
        serde_json::from_str(&self.run(user, "images --json").success()).unwrap()
    }

    /// `KIND NAME` for each image, without the registry.
    pub fn listed(&self, user: u32) -> Vec<String> {
        let describe = |image: &Value| {
            let name = image["names"][0].as_str().unwrap_or("-");
            format!(
                "{} {}",
                image["kind"].as_str().unwrap(),
                name.rsplit('/').next().unwrap()
            )
        };
        self.images(user).iter().map(describe).collect()
    }

    /// The directory of a stored image.
    pub fn directory_of(&self, user: u32, name: &str) -> PathBuf {
        let images = self.images(user);
        let image = images
            .iter()
            .find(|image| image["names"][0] == name)
            .unwrap();
        self.store(user)
            .join("images")
            .join(image["id"].as_str().unwrap())
    }

    /// The content of a file in an image, as `unsquashfs` finds it in an import.
    #[track_caller]
    pub fn read(&self, user: u32, image: &str, file: &str) -> String {
        self.run(user, &format!("import -o read.sqsh {image}"))
            .success();
        let path = self.lab.home(user).join("read.sqsh");
        let content = cat(&path, file);
        fs::remove_file(path).unwrap();
        content
    }

    #[track_caller]
    pub fn assert_tidy(&self, user: u32) {
        for area in ["scratch", "trash", "locks"] {
            assert_eq!(names(&self.store(user).join(area)), [""; 0], "in {area}");
        }
        self.run(user, "verify").success();
    }
}

pub struct Started(pub Child, String);

impl Started {
    /// The pid of the command's only child.
    pub fn child(&self) -> Option<u32> {
        let children = format!("/proc/{0}/task/{0}/children", self.0.id());
        fs::read_to_string(children).ok()?.trim().parse().ok()
    }

    pub fn wait(mut self) -> Output {
        // What `pyxis` says fits into a pipe.
        let status = testbed::wait_for(&self.1, || self.0.try_wait().unwrap());
        Output {
            command: self.1.clone(),
            code: status.code().unwrap_or(-1),
            stdout: std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap(),
            stderr: std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap(),
        }
    }

    #[track_caller]
    pub fn succeeds_quietly(self) -> String {
        let output = self.wait();
        assert_eq!(output.stderr, "", "{output}");
        output.success()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Sends SIGSTOP as `user`, and returns whether that was permitted.
pub fn stop_as(user: u32, pid: u32) -> bool {
    let mut kill = Command::new("sh");
    kill.args(["-c", &format!("kill -STOP {pid}")]);
    kill.uid(user).gid(user).output().unwrap().status.success()
}

/// The registry's one user is `reader`.
pub fn password(password: &str) -> Auth {
    let (user, password) = ("reader".into(), password.into());
    Auth::Basic { user, password }
}

/// A layer with the file `/name`, which holds `name`, and `kib` KiB of noise.
pub fn layer(name: &str, kib: usize) -> Layer {
    let mut noise = vec![0; kib << 10];
    fastrand::Rng::with_seed(name.bytes().map(u64::from).sum()).fill(&mut noise);
    let tar = Tar::new()
        .file("name", name)
        .file(&format!("noise-{name}"), noise);
    tar.layer(Compression::Plain)
}

pub fn mount_disk(path: &Path, options: &str) {
    let options = CString::new(options).unwrap();
    mount::mount("test", path, "tmpfs", MountFlags::empty(), &*options).unwrap();
}

pub fn make_directory(path: &Path, user: u32, mode: u32) {
    fs::create_dir_all(path).unwrap();
    chown(path, Some(user), Some(user)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn cat(image: &Path, file: &str) -> String {
    check(Command::new("unsquashfs").arg("-cat").arg(image).arg(file))
}

pub fn names(directory: &Path) -> Vec<String> {
    let name =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(directory).unwrap().map(name).collect();
    names.sort();
    names
}

/// The files in a directory whose names have this ending.
pub fn files(directory: &Path, ending: &str) -> Vec<PathBuf> {
    let names = names(directory)
        .into_iter()
        .filter(|name| name.ends_with(ending));
    names.map(|name| directory.join(name)).collect()
}

pub fn backdate(file: &Path, count: u32) {
    File::open(file)
        .unwrap()
        .set_modified(SystemTime::now() - days(count))
        .unwrap();
}
