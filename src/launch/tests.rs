//! The exact plans of starts, for images that are directories.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::mount::MountFlags;
use tempfile::TempDir;

use super::host_programs::{HostPrograms, Prolog, stub_at};
use super::plan::{self, ContainerInputs, StepInputs};
use super::request::{ContainerRequest, Request, StartupMode, Switches, UserNamespace};
use super::setup_op::SetupOp;
use super::startup::Startup;
use super::variables::Variables;
use crate::config::fstab::FstabEntry;
use crate::config::site::Site;
use crate::devices::Allocation;
use crate::environment::Environment;
use crate::progress::display::Style;
use crate::runtime::accounts::{Account, AccountEntries};
use crate::runtime::namespaces::Isolation;
use crate::runtime::plan::{FileSystem, Mount, Operation, Source};
use crate::runtime::root::Root;
use crate::runtime::standard;

const NOSUID_NODEV: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const DATA_ONLY: MountFlags = NOSUID_NODEV.union(MountFlags::NOEXEC);

/// A start's inputs, which each row of a table changes.
struct Case {
    request: Request<'static>,
    image: TempDir,
    terminal: Option<&'static Path>,
    tmp: Mount,
    joined_mounts_in_dev: Option<Vec<PathBuf>>,
}

/// A row's name, its change to the inputs, and the expected value.
type Row<T> = (&'static str, fn(&mut Case), T);

impl Case {
    fn with(change: fn(&mut Self)) -> Self {
        static NO_GPUS: LazyLock<Allocation> = LazyLock::new(Allocation::default);
        let request = Request {
            image: None,
            container: ContainerRequest::Unnamed("1.0".into()),
            switches: Switches {
                remap_root: false,
                mount_home: false,
                writable: true,
            },
            user_namespace: UserNamespace::New,
            unshare: Vec::new(),
            unshares_pids: false,
            allocation: &NO_GPUS,
            gpu_binding: Default::default(),
            step_mounts: vec![Mount::mirror("/spool/script").into()],
            mounts: vec![SetupOp::UserMount(Mount::bind("/data", "/dev/data").into())],
            tmp: None,
            libraries: Vec::new(),
            file_variables: Default::default(),
            has_explicit_mounts: true,
            host_programs: HostPrograms::default(),
            workdir: None,
            workdir_candidates: Vec::new(),
            inherited_variables: Environment::default(),
            protected_prefixes: &[],
            explicit_variables: Environment::default(),
            search_paths: Vec::new(),
            hook_variables: Environment::default(),
            config_script: None,
            rc: None,
            startup: StartupMode::WithoutEntrypoint,
            progress: Style::Hidden,
            job: None,
            spool: None,
        };
        let mut case = Self {
            request,
            image: tempfile::tempdir().unwrap(),
            terminal: None,
            tmp: standard::tmp_in_memory(None),
            joined_mounts_in_dev: None,
        };
        case.add_file("etc/apt/apt.conf.d/70debconf", "");
        change(&mut case);
        case
    }

    fn add_file(&self, path: &str, content: &str) {
        let path = self.image.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn add_host_programs(&mut self) {
        self.request.host_programs = HostPrograms {
            commands: vec!["/opt/bin/srun".into()],
            prologs: vec![Prolog {
                path: "/etc/prolog".into(),
                tasks: 2,
            }],
        };
    }

    fn root(&self) -> Root {
        Root::open(self.image.path()).unwrap()
    }

    fn variables(&self) -> Environment {
        let job = Environment::default();
        let identity = Account::alice().variables(&self.root(), self.request.switches.remap_root);
        let variables = Variables::read(&self.request, &self.root(), &identity, &site(), &job);
        variables.unwrap().merged().clone()
    }

    fn container_plan(&self) -> Vec<SetupOp> {
        let inputs = ContainerInputs {
            request: &self.request,
            root: &self.root(),
            account: &Account::alice(),
            variables: &self.variables(),
            terminal: self.terminal,
            tmp: self.tmp.clone(),
            time_zone: Some(symlink("/etc/localtime", "/zone")),
            isolated: &self.request.unshare,
            site_mounts: vec![SetupOp::Fstab(site_mount())],
        };
        plan::new_container(inputs).unwrap()
    }

    fn step_plan(&self) -> Vec<SetupOp> {
        let (request, variables) = (&self.request, &self.variables());
        let startup = Startup::read(&self.root(), request.startup, variables, variables);
        plan::step(StepInputs {
            request,
            startup: &startup.unwrap(),
            variables,
            cgroups: vec![Mount::bind("/cgroup/step", "/cgroup")],
            devices: vec![Mount::mirror("/dev/nvidia0").into()],
            config_mounts: Vec::new(),
            joined_mounts_in_dev: self.joined_mounts_in_dev.as_deref(),
            has_own_network: request.unshare.contains(&Isolation::Network),
            writable: request.switches.writable,
        })
    }
}

fn site() -> Site {
    Site {
        paths: Default::default(),
        settings: Default::default(),
        enroot: Default::default(),
    }
}

fn site_mount() -> FstabEntry {
    FstabEntry::parse("/site /site").unwrap()
}

fn basic(operation: impl Into<Operation>) -> SetupOp {
    SetupOp::Basic(operation.into())
}

fn mirror(path: &str) -> SetupOp {
    basic(Mount::mirror(path))
}

fn optional(path: &str) -> SetupOp {
    basic(Mount::mirror(path).optional())
}

fn tmpfs(target: &str, options: &str) -> Mount {
    Mount::file_system(FileSystem::Tmpfs, target, options).with(NOSUID_NODEV)
}

fn symlink(path: &str, target: &str) -> Operation {
    let (path, target) = (path.into(), target.into());
    Operation::Symlink { path, target }
}

fn file(path: &str, content: &str) -> SetupOp {
    basic(Operation::File {
        path: path.into(),
        content: content.into(),
        mode: 0o644,
    })
}

fn accounts(path: &'static str, lines: &[&str], fallbacks: &[&str]) -> SetupOp {
    let owned = |lines: &[&str]| lines.iter().map(ToString::to_string).collect();
    SetupOp::AddAccounts(AccountEntries {
        path,
        lines: owned(lines),
        fallbacks: owned(fallbacks),
    })
}

fn users(shell: &str) -> SetupOp {
    let root = format!("root:x:0:0::/root:{shell}");
    let alice = format!("alice:x:7:8::/home/alice:{shell}");
    let nobody = "nobody:x:98:99::/:/sbin/nologin";
    accounts("/etc/passwd", &[&root, &alice], &[nobody])
}

fn groups() -> SetupOp {
    accounts(
        "/etc/group",
        &["root:x:0:", "staff:x:8:"],
        &["nogroup:x:99:"],
    )
}

fn host_bind(source: &str, target: &str) -> SetupOp {
    SetupOp::HostMount(Mount::bind(source, target).into())
}

fn workdir(candidates: &[&str], fallback: &str) -> SetupOp {
    SetupOp::FindWorkdir {
        candidates: candidates.iter().map(Into::into).collect(),
        fallback: fallback.into(),
    }
}

/// The operations that give a step `/.pyxis` and `/dev`.
fn per_step() -> Vec<SetupOp> {
    vec![
        basic(tmpfs("/.pyxis", "mode=755")),
        basic(tmpfs("/dev", "mode=755")),
        mirror("/dev/null"),
        mirror("/dev/zero"),
        mirror("/dev/urandom"),
        optional("/dev/full"),
        optional("/dev/random"),
        optional("/dev/tty"),
        optional("/dev/fuse"),
        optional("/dev/log"),
        optional("/dev/hugepages"),
        basic(symlink("/dev/fd", "/proc/self/fd")),
        basic(symlink("/dev/stdin", "/proc/self/fd/0")),
        basic(symlink("/dev/stdout", "/proc/self/fd/1")),
        basic(symlink("/dev/stderr", "/proc/self/fd/2")),
        basic(symlink("/dev/ptmx", "pts/ptmx")),
    ]
}

fn default_container() -> Vec<SetupOp> {
    let of_host = |path| basic(Mount::mirror(path).read_only().optional());
    let terminals = "newinstance,ptmxmode=0666,mode=0620";
    let system = vec![
        mirror("/proc"),
        basic(Mount::mirror("/sys").read_only()),
        basic(tmpfs("/tmp", "mode=1777")),
        basic(tmpfs("/var/run", "mode=755")),
        basic(tmpfs("/var/lock", "mode=1777")),
        of_host("/etc/hosts"),
        of_host("/etc/hostname"),
        of_host("/etc/resolv.conf"),
        of_host("/etc/machine-id"),
    ];
    let rest = vec![
        basic(Mount::file_system(
            FileSystem::Devpts,
            "/dev/pts",
            terminals,
        )),
        optional("/dev/shm"),
        optional("/dev/mqueue"),
        basic(symlink("/etc/localtime", "/zone")),
        users("/bin/sh"),
        groups(),
        SetupOp::CreateHome("/home/alice".into()),
        SetupOp::Fstab(site_mount()),
    ];
    [system, per_step(), rest].concat()
}

/// The default container's plan, with `new` in place of the `count` operations from `index` on.
fn replacing(index: usize, count: usize, new: &[SetupOp]) -> Vec<SetupOp> {
    let mut plan = default_container();
    plan.splice(index..index + count, new.iter().cloned());
    plan
}

#[test]
fn a_new_containers_plan() {
    let position = |op| default_container().iter().position(|o| *o == op).unwrap();
    let shm = position(optional("/dev/shm"));
    let passwd = position(users("/bin/sh"));
    let home = position(SetupOp::CreateHome("/home/alice".into()));
    let as_root = |home| {
        let apt = "/etc/apt/apt.conf.d/99pyxis-sandbox";
        [
            file(apt, "APT::Sandbox::User \"root\";\n"),
            users("/bin/sh"),
            groups(),
            SetupOp::CreateHome("/home/alice".into()),
            home,
        ]
    };
    let new = |kind, target| Mount::file_system(kind, target, "").with(DATA_ONLY);
    let own_sys = [
        basic(new(FileSystem::Sysfs, "/sys").read_only()),
        basic(Mount::mirror("/sys/fs/cgroup").read_only().optional()),
    ];
    let own_ipc = [
        basic(tmpfs("/dev/shm", "mode=1777").optional()),
        basic(new(FileSystem::Mqueue, "/dev/mqueue").optional()),
    ];
    let console = basic(Mount::bind("/dev/pts/3", "/dev/console").optional());
    let volume = basic(Mount::new(Source::Container("/etc".into()), "/etc").optional());
    const FSTAB: &str = "${ENROOT_ROOTFS}/etc /etc none bind\n/home /loot none bind\n";
    let rows: [Row<Vec<SetupOp>>; _] = [
        ("default", |_| {}, default_container()),
        (
            "remapped root",
            |case| case.request.switches.remap_root = true,
            replacing(passwd, 3, &as_root(SetupOp::CreateHome("/root".into()))),
        ),
        (
            "mounted home",
            |case| case.request.switches.mount_home = true,
            replacing(home, 1, &[host_bind("/home/alice", "/home/alice")]),
        ),
        (
            "remapped root and mounted home",
            |case| {
                case.request.switches.remap_root = true;
                case.request.switches.mount_home = true;
            },
            replacing(passwd, 3, &as_root(host_bind("/home/alice", "/root"))),
        ),
        (
            "the image's HOME",
            |case| case.add_file("etc/environment", "HOME=/app\n"),
            replacing(home + 1, 0, &[SetupOp::CreateHome("/app".into())]),
        ),
        (
            "an image that has bash, and lacks the user's shell",
            |case| case.add_file("bin/bash", ""),
            replacing(passwd, 1, &[users("/bin/bash")]),
        ),
        (
            "an image that has /etc/gshadow",
            |case| case.add_file("etc/gshadow", ""),
            replacing(
                home,
                0,
                &[accounts(
                    "/etc/gshadow",
                    &[],
                    &["root:*::", "staff:*::", "nogroup:*::"],
                )],
            ),
        ),
        (
            "unshare=net",
            |case| case.request.unshare = vec![Isolation::Network],
            replacing(1, 1, &own_sys),
        ),
        (
            "unshare=ipc,uts",
            |case| case.request.unshare = vec![Isolation::Ipc, Isolation::Uts],
            replacing(shm, 2, &own_ipc),
        ),
        (
            "/tmp on disk",
            |case| case.tmp = Mount::bind("/store/tmp", "/tmp"),
            replacing(2, 1, &[basic(Mount::bind("/store/tmp", "/tmp"))]),
        ),
        (
            "/tmp under a memory limit",
            |case| case.tmp = standard::tmp_in_memory(Some(1 << 30)),
            replacing(2, 1, &[basic(tmpfs("/tmp", "mode=1777,size=1073741824"))]),
        ),
        (
            "a terminal",
            |case| case.terminal = Some(Path::new("/dev/pts/3")),
            replacing(position(optional("/dev/hugepages")) + 1, 0, &[console]),
        ),
        (
            "a volume in a writable container",
            |case| case.add_file("etc/fstab", FSTAB),
            default_container(),
        ),
        (
            "a volume in a read-only container",
            |case| {
                case.add_file("etc/fstab", FSTAB);
                case.request.switches.writable = false;
            },
            replacing(0, 0, &[volume]),
        ),
    ];
    for (name, change, expected) in rows {
        assert_eq!(Case::with(change).container_plan(), expected, "{name}");
    }
}

#[test]
fn a_joining_step_saves_the_containers_mounts_before_it_covers_them() {
    let shared = ["/dev/pts", "/dev/shm", "/dev/mqueue"];
    let others = [
        "/dev/data",
        "/.pyxis/nvidia",
        "/.pyxis/host",
        "/.pyxis/libraries",
    ];
    let rows: [Row<Vec<SetupOp>>; _] = [
        (
            "the same PID namespace",
            |case| case.add_file("proc/self/stat", ""),
            vec![],
        ),
        ("another PID namespace", |_| {}, vec![mirror("/proc")]),
    ];
    for (name, change, proc) in rows {
        let expected = [
            shared.map(|path| SetupOp::SaveMount(path.into())).into(),
            others.map(|path| SetupOp::SaveMount(path.into())).into(),
            vec![SetupOp::Attempt(Operation::Detach {
                target: "/proc/driver/nvidia".into(),
            })],
            proc,
            per_step(),
            shared.map(|path| SetupOp::RestoreMount(path.into())).into(),
        ];
        let case = Case::with(change);
        let plan = plan::joined_container(&case.root(), None, &["/dev/data".into()]);
        assert_eq!(plan, expected.concat(), "{name}");
    }
}

#[test]
fn a_steps_plan_has_the_users_mounts_after_all_others_but_the_prologs() {
    let script = || host_bind("/spool/script", "/spool/script");
    let users = || SetupOp::UserMount(Mount::bind("/data", "/dev/data").into());
    let in_root = || workdir(&[], "/");
    let srun = |link: Option<&str>| SetupOp::Command {
        program: "/opt/bin/srun".into(),
        stub: "/.pyxis/bin/srun".into(),
        link: link.map(Into::into),
    };
    let prolog = || SetupOp::Prolog {
        program: "/etc/prolog".into(),
        stub: "/.pyxis/prolog0".into(),
        runs: 2,
    };
    let rc_local = Source::Container("/.pyxis/rc.local".into());
    fn add_edited_rc(case: &mut Case) {
        case.add_file("bin/sh", "");
        case.add_file("etc/rc", "cd \"/app\"\necho edited\nexec \"$@\"\n");
    }
    let rows: [Row<Vec<SetupOp>>; _] = [
        ("default", |_| {}, vec![script(), users(), in_root()]),
        (
            "read-only",
            |case| case.request.switches.writable = false,
            vec![script(), users(), in_root(), SetupOp::RemountReadOnly],
        ),
        (
            "a working directory",
            |case| case.request.workdir = Some("/work".into()),
            vec![script(), users()],
        ),
        (
            "candidates for the working directory",
            |case| case.request.workdir_candidates = vec!["/a".into(), "/b".into()],
            vec![script(), users(), workdir(&["/a", "/b"], "/")],
        ),
        (
            "commands and a prolog",
            Case::add_host_programs,
            vec![
                script(),
                srun(Some("/usr/bin/srun")),
                users(),
                in_root(),
                prolog(),
            ],
        ),
        (
            "a PATH without the usual directories",
            |case| {
                case.add_host_programs();
                case.add_file("etc/environment", "PATH=/opt\n");
            },
            vec![script(), srun(None), users(), in_root(), prolog()],
        ),
        (
            "unshare=net withholds the commands",
            |case| {
                case.add_host_programs();
                case.request.unshare = vec![Isolation::Network];
            },
            vec![script(), users(), in_root(), prolog()],
        ),
        (
            "an edited /etc/rc runs in the image's directory",
            |case| {
                add_edited_rc(case);
                case.request.workdir = Some("/work".into());
            },
            vec![
                script(),
                basic(stub_at("/.pyxis/pyxis-probe".as_ref())),
                file("/.pyxis/probe", ""),
                file("/.pyxis/rc.local", "exec \"$@\""),
                basic(Mount::new(rc_local, "/etc/rc.local")),
                users(),
                basic(Operation::Directory {
                    path: "/app".into(),
                    mode: 0o755,
                }),
            ],
        ),
        (
            "a step that joins gets the container's mounts, and not its own",
            |case| {
                add_edited_rc(case);
                case.add_file("etc/rc.local", "exec \"$@\"");
                case.request.startup = StartupMode::LeftToCaller;
                case.joined_mounts_in_dev = Some(vec!["/dev/theirs".into()]);
            },
            vec![
                SetupOp::RestoreIfAllMissing(vec!["/.pyxis/nvidia".into(), "/.pyxis/host".into()]),
                SetupOp::RestoreIfAllMissing(vec!["/.pyxis/libraries".into()]),
                script(),
                SetupOp::RestoreMount("/dev/theirs".into()),
                workdir(&[], "/app"),
            ],
        ),
    ];
    for (name, change, rest) in rows {
        let cgroup = basic(Mount::bind("/cgroup/step", "/cgroup"));
        let expected = [vec![cgroup, mirror("/dev/nvidia0")], rest].concat();
        assert_eq!(Case::with(change).step_plan(), expected, "{name}");
    }
}

#[test]
fn the_image_replaces_neither_protected_nor_explicit_variables() {
    let case = Case::with(|case| {
        let names = ["PLAIN", "PMI_FD", "CUDA_VISIBLE_DEVICES", "EXPLICIT"];
        let of_image = names.map(|name| format!("{name}=image\n")).concat();
        case.add_file("etc/environment", &(of_image + "PMI_NEW=image\n"));
        case.request.inherited_variables = names.into_iter().map(|name| (name, "job")).collect();
        case.request.protected_prefixes = &["PMI"];
        case.request.explicit_variables.set("EXPLICIT", "option");
    });
    let expected = [
        ("PLAIN", "image"),
        ("PMI_FD", "job"),
        ("PMI_NEW", "image"),
        ("CUDA_VISIBLE_DEVICES", "job"),
        ("EXPLICIT", "option"),
        ("HOME", "/home/alice"),
        ("USER", "alice"),
        ("LOGNAME", "alice"),
        ("SHELL", "/bin/sh"),
    ];
    assert_eq!(case.variables(), expected.into_iter().collect());
}
