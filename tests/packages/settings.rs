//! Keeps plugstack/pyxis.toml true.

use spank_pyxis::config::Settings;
use testbed::{Cluster, fixtures};

const TEXT: &str = include_str!("../../plugstack/pyxis.toml");

fn parse(text: &str) -> anyhow::Result<Settings> {
    Settings::parse(text, "pyxis.toml".as_ref())
}

/// The file with the `#` taken from those of its settings that are `wanted`.
fn uncommented(wanted: impl Fn(&str) -> bool) -> String {
    let line = |line: &'static str| match line.strip_prefix('#') {
        Some(setting) if !setting.is_empty() && !setting.starts_with(' ') && wanted(line) => {
            setting
        }
        _ => line,
    };
    TEXT.lines().map(line).collect::<Vec<_>>().join("\n")
}

fn with_defaults() -> String {
    uncommented(|line| !line.ends_with("# example"))
}

/// The keys of a table, which the error for an unknown one lists.
fn keys_of(header: &str) -> Vec<String> {
    let error = parse(&format!("{header}\nunknown = 1"))
        .unwrap_err()
        .to_string();
    let (_, list) = error.split_once("expected").unwrap();
    let mut keys: Vec<String> = list.split('`').skip(1).step_by(2).map(Into::into).collect();
    keys.sort();
    keys
}

#[test]
fn it_shows_every_setting_with_a_valid_value() {
    let text = uncommented(|_| true);
    parse(&text).unwrap();
    let file: toml::Table = text.parse().unwrap();
    let shown = |table: &toml::Value| Vec::from_iter(table.as_table().unwrap().keys().cloned());
    assert_eq!(shown(&file.clone().into()), keys_of(""));
    for (name, table) in &file {
        assert_eq!(shown(table), keys_of(&format!("[{name}]")));
    }
    let host = &file["registries"]["hosts"]["registry.example.org:5000"];
    assert_eq!(shown(host), keys_of("[registries.hosts.a]"));
}

#[test]
fn its_defaults_are_the_built_in_ones() {
    let built_in = format!("{:?}", Settings::default());
    assert_eq!(format!("{:?}", parse(TEXT).unwrap()), built_in);

    // These are unset by default, and the next test looks at what jobs make of them.
    let mut stated = parse(&with_defaults()).unwrap();
    let container = &mut stated.container;
    container.copy_after_seconds = None;
    for switch in [
        &mut container.remap_root,
        &mut container.mount_home,
        &mut container.mount_cwd,
        &mut container.writable,
        &mut container.entrypoint,
        &mut container.slurm_commands,
    ] {
        *switch = None;
    }
    assert_eq!(stated.store.root(), Settings::default().store.root());
    assert_eq!(
        stated.save.compressor(),
        Settings::default().save.compressor()
    );
    assert_eq!(stated.save.block_size, Some(Default::default()));
    (
        stated.store.path,
        stated.save.compressor,
        stated.save.block_size,
    ) = (None, None, None);
    assert_eq!(format!("{stated:?}"), built_in);
}

#[test]
fn its_switches_change_nothing_for_a_job() {
    let cluster = Cluster::builder().nodes(1).start();
    let image = fixtures::busybox().entrypoint(&["env", "ENTERED=yes"]);
    cluster.registry().push("library/busybox", &image);
    let alice = cluster.user("alice");
    alice.write("mine", "");
    let observe = || {
        let script = "id -u; pwd; ls ~; touch /new && echo writable; echo $ENTERED; which srun";
        alice
            .sbatch("--container-image=busybox", script)
            .wait()
            .lines()
    };
    let without_a_file = observe();
    assert!(without_a_file.contains(&"writable".into()));
    for host in [cluster.login(), cluster.node(1)] {
        host.write("/etc/pyxis/pyxis.toml", with_defaults(), 0o644);
    }
    assert_eq!(observe(), without_a_file);
}
