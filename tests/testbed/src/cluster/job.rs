//! Batch jobs.

use std::fs;

use super::Shell;
use crate::process::{PATIENCE, poll_for};

/// A submitted job, whose output goes to the default `slurm-ID.out`.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: u32,
    owner: Shell,
}

/// How a job ended.
#[must_use = "check how the job ended"]
#[derive(Clone, Debug)]
pub struct JobEnd {
    /// Such as `COMPLETED`. Of an array or a heterogeneous job, the first other state if there is one.
    pub state: String,
    /// Stdout and stderr.
    pub output: String,
}

impl Job {
    pub(super) fn new(owner: Shell, id: u32) -> Self {
        Self { id, owner }
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        let output = fs::read(self.owner.path(format!("slurm-{}.out", self.id)));
        String::from_utf8_lossy(&output.unwrap_or_default()).into_owned()
    }

    /// Waits until it has printed `text`, and returns its output so far.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) -> String {
        poll_for(PATIENCE, || {
            (self.output().contains(text) || self.final_state().is_some()).then_some(())
        });
        let output = self.output();
        assert!(
            output.contains(text),
            "job {} never printed {text:?}:\n{output}",
            self.id
        );
        output
    }

    /// Waits until it has ended and its nodes have finished with it.
    #[track_caller]
    pub fn wait(&self) -> JobEnd {
        let Some(state) = poll_for(PATIENCE, || self.final_state()) else {
            panic!(
                "job {} is still {:?}:\n{}",
                self.id,
                self.states(),
                self.output()
            );
        };
        JobEnd {
            state,
            output: self.output(),
        }
    }

    /// The state of each of its parts.
    pub fn states(&self) -> Vec<String> {
        self.owner
            .run(&format!(
                "squeue --noheader --states=all --format=%T --jobs={}",
                self.id
            ))
            .lines()
    }

    fn final_state(&self) -> Option<String> {
        const FINAL: [&str; 6] = [
            "FAILED",
            "CANCELLED",
            "TIMEOUT",
            "NODE_FAIL",
            "OUT_OF_MEMORY",
            "COMPLETED",
        ];
        let ranks: Option<Vec<_>> = self
            .states()
            .iter()
            .map(|state| FINAL.iter().position(|name| name == state))
            .collect();
        Some(FINAL[ranks?.into_iter().min()?].to_owned())
    }
}

fn is_sruns_note(line: &str) -> bool {
    const NOTES: [&str; 7] = [
        // A step had to wait for the one before it.
        "Step created for ",
        " step creation temporarily disabled",
        // srun got the port of another user's srun that has just ended, and a message meant for that one.
        "Unauthorized credential for client",
        "auth/munge: _print_cred: ",
        " has authentication error: ",
        "Protocol authentication error",
        "eio_message_socket_accept: ",
    ];
    line.starts_with("srun: ") && NOTES.iter().any(|note| line.contains(note))
}

impl JobEnd {
    /// Asserts that it completed, and returns its output less the plugin's own lines, and less
    /// srun's notes on what happens around the job.
    #[track_caller]
    pub fn lines(&self) -> Vec<String> {
        assert!(
            self.state == "COMPLETED",
            "the job ended as {}:\n{}",
            self.state,
            self.output
        );
        self.output
            .lines()
            .filter(|line| !line.starts_with("pyxis: "))
            .filter(|line| !is_sruns_note(line))
            .map(str::to_owned)
            .collect()
    }

    /// Asserts that it failed, with `text` in its output.
    #[track_caller]
    pub fn fails_with(&self, text: &str) -> &Self {
        let Self { state, output } = self;
        assert!(
            state == "FAILED" && output.contains(text),
            "expected a failure with {text:?}, got {state}:\n{output}"
        );
        self
    }
}
