//! The options with which a step may get all of its job's GPUs on one node.
//!
//! A step without one repeats the job's request. That fails for `--gpus` on several nodes, and gives
//! too few for `--gpus-per-task` or `--exclusive`. Which of them Slurm accepts depends on the job's
//! request, and on Slurm's release.

use crate::plugin::gres::hostlist;

pub const NO_GPUS: &str = "--gres=none";

/// Takes the output of `scontrol --details show job`. There is no option for shares of a GPU, where
/// the job's request is the right one.
pub fn options(details: &str, job: u32, node: &str) -> Vec<String> {
    let start = format!("JobId={job} ");
    let mut lines = details.lines().skip_while(|line| !line.starts_with(&start));
    let allocated = lines.find_map(|line| {
        let (nodes, rest) = line.trim().strip_prefix("Nodes=")?.split_once(' ')?;
        Some(rest.split_once("GRES=")?.1).filter(|_| hostlist::contains(nodes, node))
    });
    if allocated == Some("") {
        return vec![NO_GPUS.into()];
    }
    // Each is `COUNT` or `TYPE:COUNT`.
    let typed = allocated
        .unwrap_or_default()
        .split(')')
        .filter_map(|item| Some(item.rsplit_once("gpu:")?.1.split_once("(IDX:")?.0));
    let typed = Vec::from_iter(typed);
    let counts = typed.iter().filter_map(|gpus| gpus.rsplit(':').next());
    let total: u32 = counts.flat_map(str::parse::<u32>).sum();
    let mut lists = vec![total.to_string(), typed.join(",")];
    lists.dedup();
    let forms = |list: String| {
        let per_node = format!("--gres=gpu:{}", list.replace(',', ",gpu:"));
        [per_node, format!("--gpus={list}")]
    };
    let lists = lists.into_iter().filter(|_| total > 0);
    lists.flat_map(forms).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_gpus_are_asked_for_in_each_form() {
        for (allocated, expected) in [
            ("nic(CNT:4),gpu:4(IDX:0-3)", "--gres=gpu:4 --gpus=4"),
            (
                "gpu:a:2(IDX:0,2),gpu:1g.5gb:1(IDX:3)",
                "--gres=gpu:3 --gpus=3 --gres=gpu:a:2,gpu:1g.5gb:1 --gpus=a:2,1g.5gb:1",
            ),
            ("", "--gres=none"),
            ("shard:2(2/8,0/8)", ""),
        ] {
            let details = format!(
                "JobId=11 JobName=x\n  Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)\n\
                 JobId=12 JobName=x\n  Nodes=n3 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)\n  \
                 Nodes=n[1-2] CPU_IDs=0,2 Mem=0 GRES={allocated}\n"
            );
            assert_eq!(options(&details, 12, "n1").join(" "), expected);
        }
    }
}
