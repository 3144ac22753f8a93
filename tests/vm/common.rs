//! The machine that the tests share, and what they say again and again.

use std::sync::LazyLock;

use testbed::vm::{GuestCommand, Platform, Vm};
use testbed::{Output, fixtures};

pub const BUSYBOX: &str = "srun --quiet --container-image=busybox";

static SHARED: LazyLock<Vm> = LazyLock::new(|| {
    let package = std::env::var_os("PYXIS_TEST_DEB").expect("`make test-vm` names the package");
    let vm = Vm::start(Platform::chosen(), package.as_ref());
    vm.push("busybox", &fixtures::busybox());
    vm.run("alice", &format!("{BUSYBOX} true")).success();
    vm
});

#[track_caller]
pub fn alice(script: &str) -> Output {
    SHARED.run("alice", script)
}

#[track_caller]
pub fn root(script: &str) -> Output {
    SHARED.run("root", script)
}

pub fn spawn(script: &str) -> GuestCommand<'static> {
    SHARED.spawn("alice", script)
}

/// A step of alice's that waits between two scripts.
pub struct Held {
    step: GuestCommand<'static>,
    pipe: String,
}

/// Starts a step that runs `first`, stays until it is released, and then runs `last`.
#[track_caller]
pub fn hold(srun: &str, first: &str, last: &str) -> Held {
    let pipe = alice("pipe=$(mktemp -u /tmp/hold.XXXXXX); mkfifo $pipe; echo $pipe").success();
    let script =
        format!("cat {pipe} | {srun} sh -ec '{first}\necho ready; cat >/dev/null\n{last}'");
    let step = spawn(&script);
    step.wait_for_output("ready\n");
    Held { step, pipe }
}

impl Held {
    /// Lets the step go on, and waits for its end.
    #[track_caller]
    pub fn release(self) -> Output {
        alice(&format!(": >{}", self.pipe)).success();
        self.step.wait()
    }
}

impl Drop for Held {
    /// A failed test must not leave its step to the tests after it.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = alice("scancel --me");
        }
    }
}

/// Undoes a change of root's when it is dropped.
pub struct Change(String);

#[track_caller]
pub fn change(script: &str, undo: &str) -> Change {
    root(script).success();
    Change(undo.to_owned())
}

impl Drop for Change {
    fn drop(&mut self) {
        let undone = root(&self.0);
        assert!(undone.code == 0 || std::thread::panicking(), "{undone}");
    }
}

/// Adds a line to the `[store]` table of pyxis.toml.
pub fn store_setting(line: &str) -> Change {
    let add = format!("printf '%s\\n' '[store]' '{line}' >>/etc/pyxis/pyxis.toml");
    change(&add, "sed -i '/^.store.$/,$d' /etc/pyxis/pyxis.toml")
}

/// Runs `edit` in `/etc/slurm`, and starts Slurm anew.
pub fn slurm_settings(edit: &str) -> Change {
    let restart = "systemctl stop slurmd slurmctld; rm -rf /var/lib/slurm/slurmctld/node_state*
        systemctl start slurmctld slurmd
        until sinfo --noheader --format=%T | grep -qx idle; do sleep 1; done";
    assert_clean();
    change(
        &format!("cp -a /etc/slurm /etc/slurm.before; cd /etc/slurm; {edit}\n{restart}"),
        &format!("rm -r /etc/slurm; mv /etc/slurm.before /etc/slurm; {restart}"),
    )
}

/// Asserts that soon no job, helper or job's cgroup is left, and that the node is in service.
#[track_caller]
pub fn assert_clean() {
    let left = root(
        "set +e
        left() {
            squeue --noheader; pgrep --list-full --exact pyxis; sinfo --noheader --list-reasons
            find /sys/fs/cgroup/system.slice/*slurmstepd.scope -mindepth 1 -type d ! -name system
        }
        for attempt in $(seq 40); do [ \"$(left)\" ] || break; sleep 1; done
        left",
    );
    assert_eq!(left.success(), "");
}
