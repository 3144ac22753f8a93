//! Sites' lines in plugstack.conf, and the plugins that come before ours.

use testbed::gpus::elf;
use testbed::{Cluster, Plugin};

use crate::common::*;

#[test]
fn an_empty_value_takes_back_an_earlier_one() {
    let arguments = "importer=/absent runtime_path=/proc/absent importer= runtime_path= \
        execute_entrypoint=no container_scope=global sbatch_support=y use_squashfuse=false use_enroot_load=true";
    let cluster = start(Cluster::builder().nodes(1).plugin_arguments(arguments));
    let output = (cluster.user("alice")).run(&format!("{BUSYBOX} cat /etc/os-release"));
    assert_eq!(output.says("imported docker image").success(), "ID=busybox");
}

#[test]
fn containers_run_after_another_plugin_has_changed_the_root() {
    // The jail has the plugin, for a script's srun, and not the program.
    let make_jail = format!(
        "mkdir /jail; mount --rbind / /jail; mount --make-rslave /jail
        mount -t tmpfs -o mode=755 empty /jail/usr/local/lib/slurm; cp {0} /jail{0}",
        Cluster::PLUGIN
    );
    let plugstack = format!(
        "required /opt/jail.so\nrequired {} importer=\n",
        Cluster::PLUGIN
    );
    let ours = format!("-DPLUGIN={:?}", Cluster::PLUGIN);
    let plugin = elf::compile(include_str!("jail.c"), &["-shared", "-fPIC", &ours]);
    let cluster = start(
        Cluster::builder()
            .plugin(Plugin::Plugstack(plugstack))
            .executable("/opt/jail.so", plugin)
            .node_setup(&make_jail),
    );
    let alice = cluster.user("alice");
    let script = format!(
        "set -e; ls /usr/local/lib/slurm
        {BUSYBOX} --container-save=out.sqsh sh -c 'echo saved >/file'
        srun --container-image=./out.sqsh cat /file"
    );
    let lines = alice.sbatch("-N2", &script).wait().lines();
    assert_eq!(lines, ["spank_pyxis.so", "saved", "saved"]);
    let in_container = alice.sbatch("--container-image=./out.sqsh", "srun cat /file");
    assert_eq!(in_container.wait().lines(), ["saved"]);
    cluster.assert_clean();
}
