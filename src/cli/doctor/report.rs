//! What a check has found.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Containers run, but slower or less safely than they could.
    Warning,
    /// Containers fail.
    Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Settings,
    Kernel,
    Store,
    Slurm,
    Plugin,
    Gpus,
    Enroot,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub topic: Topic,
    state: String,
    fix: Option<String>,
}

impl Topic {
    pub fn ok(self, state: impl Into<String>) -> Finding {
        self.finding(Level::Ok, state.into(), None)
    }

    pub fn warning(self, state: impl Into<String>, fix: impl Into<String>) -> Finding {
        self.finding(Level::Warning, state.into(), Some(fix.into()))
    }

    pub fn fault(self, state: impl Into<String>, fix: impl Into<String>) -> Finding {
        self.finding(Level::Fault, state.into(), Some(fix.into()))
    }

    fn finding(self, level: Level, state: String, fix: Option<String>) -> Finding {
        Finding {
            level,
            topic: self,
            state,
            fix,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |name: &dyn fmt::Debug| format!("{name:?}").to_lowercase();
        write!(
            f,
            "{:9}{:10}{}",
            word(&self.level),
            word(&self.topic),
            self.state
        )?;
        (self.fix.iter()).try_for_each(|fix| write!(f, "\n{:19}fix: {fix}", ""))
    }
}
