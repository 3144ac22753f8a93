//! Slurm's `namespace/linux`, which gives each job namespaces of its own.

use crate::common::*;

fn job_namespaces(flags: &str) -> Change {
    slurm_settings(&format!(
        "printf '%s\\n' NamespaceType=namespace/linux PrologFlags=Contain >>slurm.conf
        echo 'defaults: {{auto_base_path: true, base_path: /var/job-tmp, shared: true, clone_ns_flags: [{flags}]}}' \
            >namespace.yaml"
    ))
}

#[test]
#[ignore = "`make test-vm`"]
fn since_26_05_a_job_joins_a_container_in_another_pid_namespace() {
    let _site = job_namespaces("CLONE_NEWPID, CLONE_NEWNS");
    let named = format!("{BUSYBOX} --container-name=apart");
    let first = hold(
        &named,
        "echo shared >/tmp/file; readlink /proc/self/ns/pid >/tmp/namespace",
        "",
    );
    let joined = alice(
        "srun --quiet --container-name=apart:exec --container-save=apart.sqsh sh -ec 'cat /tmp/file /proc/$$/comm
            test $(readlink /proc/self/ns/pid) != $(cat /tmp/namespace)'",
    );
    assert_eq!(joined.says("exported container").lines(), ["shared", "sh"]);
    let listed = alice("pyxis list --fancy | grep pyxis_apart").success();
    assert!(listed.contains("sh -ec"), "{listed}");
    alice("srun --quiet pyxis remove --force pyxis_apart").success();
    first.release().success();
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn since_26_05_a_container_in_another_jobs_user_namespace_is_refused_with_the_cause() {
    let _site = job_namespaces("CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWNS");
    let named = format!("{BUSYBOX} --container-name=nested");
    let first = hold(
        &format!("{named} --container-save=nested.sqsh"),
        "echo kept >/file",
        "",
    );
    alice(&format!("{named} true")).fails_with("CLONE_NEWUSER");
    first.release().says("exported container").success();
    assert_eq!(alice(&format!("{named} cat /file")).success(), "kept");
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn since_26_05_a_command_attaches_within_its_jobs_namespaces() {
    let _site = job_namespaces("CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWNS");
    let step = hold(
        &format!("{BUSYBOX} -J held"),
        "echo work >/tmp/file; echo w >~/model",
        "",
    );
    assert_eq!(alice("pyxis attach held cat /tmp/file").success(), "work");
    step.release().says("2 B in 1 file under ").success();
    assert_clean();
}
