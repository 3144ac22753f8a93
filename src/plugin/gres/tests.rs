use testbed::gpus::Tree;

use super::*;

/// The last names of the nodes of the GPUs that node `n7` gives a step with these indexes.
fn granted(slurm_conf: &str, gres_conf: &str, indexes: &str) -> Result<String> {
    let top = tempfile::tempdir()?;
    let machine = (Tree::new().nvidia_gpus().mig().amd_gpus(1, 2))
        .link("/dev/first", "nvidia0")
        .file(
            "/etc/slurm.conf",
            "ClusterName=Big\nInclude %c.conf\nInclude *.d\n",
        )
        .file("/etc/cgroup.conf", "ConstrainDevices=yes\n")
        .file("/etc/big.conf", slurm_conf)
        .file("/etc/gres.conf", gres_conf);
    machine.write_to(top.path());
    let host = Host::at(top.path().canonicalize()?);
    let job = Environment::from_iter([("SLURM_STEP_GPUS", indexes), ("SLURM_JOB_GPUS", "0,1,2,3")]);
    let (conf, settings) = (host.path("/etc/slurm.conf"), DeviceSettings::default());
    let allocation = allocated(
        &host,
        &job,
        Holder::Step,
        GresFiles::read(&conf),
        Some("n7"),
        &settings,
    )?;
    let nodes = allocation.gpus().flat_map(|gpu| &gpu.nodes);
    let names = nodes.filter_map(|node| node.file_name()?.to_str());
    Ok(Vec::from_iter(names).join(" "))
}

#[test]
fn indexes_lead_to_the_files_that_slurmd_numbers_so() {
    let typed = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
    let by_node = "NodeName=n[1-6] Name=gpu File=/dev/nvidia0\n\
        nodename=n[7-9] name=gpu \\\n file=\"/dev/nvidia3,/dev/first\" # File=/dev/nvidia1";
    let mig = "Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[147-148]";
    let instance = "nvidia1 nvidia-cap147 nvidia-cap148";
    for (gres, gres_conf, indexes, expected) in [
        ("gpu:4", typed, "1,2", "nvidia1 nvidia2"),
        ("gpu:4", typed, "", ""),
        ("gpu:b:1(S:0),gpu:a:2", typed, "0,1", "nvidia2 nvidia0"),
        ("gpu:2", by_node, "0,1", "nvidia3 nvidia0"),
        ("gpu:1", mig, "0", instance),
        (
            "gpu:5",
            "AutoDetect=nvml",
            "0,3",
            &format!("nvidia2 {instance}"),
        ),
        ("gpu:4", "AutoDetect=nvidia", "0,3", "nvidia0 nvidia3"),
        ("gpu:2", "AutoDetect=rsmi", "1", "renderD129"),
        ("gpu:4", "Name=gpu Count=4", "0", ""),
        ("fpga:1", typed, "0", ""),
    ] {
        let slurm_conf = format!(
            "TaskPlugin=task/cgroup\nGresTypes=gpu\nNodeName=DEFAULT Gres={gres}\nNodeName=n[1-9]"
        );
        let found = granted(&slurm_conf, gres_conf, indexes).unwrap();
        assert_eq!(found, expected, "{gres}: {gres_conf}");
    }
}

#[test]
fn the_variable_counts_only_where_slurm_manages_it() {
    let gres_conf = "Name=gpu File=/dev/nvidia[0-3]";
    assert_eq!(granted("NodeName=n7", gres_conf, "0").unwrap(), "");
    let error = granted("GresTypes=gpu\nNodeName=n7 Gres=gpu:2", gres_conf, "2").unwrap_err();
    assert!(
        error.to_string().contains("give this node 2 GPUs"),
        "{error}"
    );
}
