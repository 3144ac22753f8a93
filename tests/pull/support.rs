//! The cluster that all tests share, and each test's own user and servers.

use std::ops::Deref;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use testbed::{
    Auth, Cluster, Compression, FaultyProxy, Image, Layer, Output, Plugin, Pushable, Registry,
    Shell, Tar,
};

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let unused = Plugin::Plugstack(String::new());
    Cluster::builder().nodes(1).plugin(unused).start()
});

/// A user with a store in `~/store`, and with `~/pyxis.toml` for the site's settings.
pub struct User(Shell);

impl Deref for User {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.0
    }
}

impl User {
    pub fn new() -> Self {
        let shell = CLUSTER.new_user();
        let home = shell.home();
        let user = Self(shell.env("PYXIS_CONFIG", &format!("{home}/pyxis.toml")));
        let user = user.env("PYXIS_STORE", &format!("{home}/store"));
        let user = user.env("ENROOT_SYSCONF_PATH", &format!("{home}/enroot.d"));
        user.settings("");
        user
    }

    pub fn env(&self, name: &str, value: &str) -> Self {
        Self(self.0.env(name, value))
    }

    #[allow(dead_code, reason = "the tests of builds use it")]
    pub fn on(&self, host: &testbed::Host) -> Self {
        Self(self.0.on(host))
    }

    /// `toml` continues the table `[registries]`.
    pub fn settings(&self, toml: &str) {
        // However full or busy this machine is, nothing is evicted or taken for an outage.
        let timeout = match toml.contains("check_timeout") {
            true => "",
            false => "check_timeout = 60",
        };
        let text = format!("[store]\nmin_free = '0'\n[registries]\n{toml}\n{timeout}\n");
        self.write("pyxis.toml", text);
    }

    /// Writes the site's enroot.conf.
    pub fn enroot_conf(&self, text: &str) {
        self.write("enroot.d/enroot.conf", text);
    }

    /// Prints the image's digest.
    #[track_caller]
    pub fn pull(&self, image: &str) -> Output {
        self.run(&format!("pyxis pull --quiet '{image}'"))
    }

    pub fn empty_store(&self) {
        self.run("rm -rf store").success();
    }

    /// Asserts that the pull fails with one line that holds `cause`, and leaves no image.
    /// Returns its stderr.
    #[track_caller]
    pub fn refused(&self, image: &str, cause: &str) -> String {
        let output = self.pull(image);
        output.fails_with("failed to import docker image: ");
        let is_error = |line: &&str| !line.starts_with("pyxis: warning: ");
        let errors: Vec<_> = output.stderr.lines().filter(is_error).collect();
        assert!(
            matches!(errors[..], [error] if error.contains(cause)),
            "no single error with {cause:?}\n{output}"
        );
        assert_eq!(self.entries("images"), [""; 0]);
        self.assert_store_is_sound();
        output.stderr
    }

    #[track_caller]
    pub fn assert_store_is_sound(&self) {
        assert_eq!(self.entries("scratch"), [""; 0]);
        self.run("pyxis verify").success();
    }

    /// The names in one of the store's directories.
    pub fn entries(&self, area: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path("store").join(area)).unwrap();
        let name = |entry: std::fs::DirEntry| entry.file_name().into_string().unwrap();
        entries.flatten().map(name).collect()
    }
}

/// Pushes to the shared registry under a new name, and returns the reference.
pub fn publish(image: &impl Pushable) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("image{}", COUNT.fetch_add(1, Relaxed));
    CLUSTER.registry().push(&name, image);
    format!("registry.example/{name}")
}

pub fn image_of(layers: impl IntoIterator<Item = Tar>) -> Image {
    (layers.into_iter().map(Tar::gzip)).fold(Image::new(), Image::layer)
}

/// An image of one file, `/note`.
pub fn note(text: &str) -> Image {
    image_of([Tar::new().file("note", text)])
}

/// A layer of one file, `/noise`, that does not compress.
pub fn noise(bytes: usize, compression: Compression) -> Layer {
    let mut content = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut content);
    Tar::new().file("noise", content).layer(compression)
}

/// A registry of the test's own, behind a proxy that can spoil its answers.
pub struct Proxied {
    pub registry: Registry,
    pub proxy: FaultyProxy,
}

impl Proxied {
    pub fn new() -> Self {
        Self::with_auth(Auth::Anonymous)
    }

    pub fn with_auth(auth: Auth) -> Self {
        let registry = CLUSTER.add_registry(Registry::builder().plain_http().auth(auth));
        let proxy = CLUSTER.add_faulty_proxy(&registry);
        Self { registry, proxy }
    }

    pub fn host(&self) -> String {
        format!("registry.example:{}", self.proxy.port())
    }

    /// Returns the reference that leads through the proxy.
    pub fn publish(&self, name: &str, image: &impl Pushable) -> String {
        self.registry.push(name, image);
        format!("{}/{name}", self.host())
    }

    /// The `Range` of each request for `layer`, or `all`.
    pub fn ranges(&self, layer: &Layer) -> Vec<String> {
        let requests = self.proxy.requests(&layer.blob.digest);
        let range = |request: &testbed::Message| request.header("range").unwrap_or("all").into();
        requests.iter().map(range).collect()
    }
}

pub fn digest_of(image: &impl Pushable) -> String {
    image.manifest().blob.digest
}
