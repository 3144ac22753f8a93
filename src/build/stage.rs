//! A planned stage: what `plan` makes of the instructions, and `execute` carries out.

use std::rc::Rc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::chmod::Chmod;
use super::words::Variables;
use crate::image::{Digest, RunConfig};
use crate::store::Described;
use crate::store::container::Lower;

pub struct Stage {
    pub base: Base,
    /// The `FROM`, or the instruction that has named an image to copy from.
    pub place: Place,
    pub steps: Vec<Step>,
    /// What holds after the last step.
    pub settings: Settings,
}

pub enum Base {
    Scratch,
    /// The opened image keeps it from eviction.
    Image {
        image: Box<Described>,
        _opened: Lower,
    },
    /// A `.sqsh`, and its name.
    File(Lower, String),
    Stage(Rc<Stage>),
}

#[derive(Clone, Default)]
pub struct Settings {
    pub config: RunConfig,
    /// Those of `ENV` and `ARG` together. The later instruction wins.
    pub variables: Variables,
    pub author: Option<String>,
}

/// An instruction as messages name it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{file}:{line}: {}", shortened(text))]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub text: String,
}

impl Place {
    /// Names this instruction in an error, unless that names one of a stage that it has needed.
    pub fn blame<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match error.is::<Self>() {
            true => error,
            false => error.context(self.clone()),
        })
    }
}

fn shortened(text: &str) -> String {
    const MAX_CHARACTERS: usize = 100;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let text = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

pub struct Step {
    pub place: Place,
    /// `None` for an instruction that changes only the settings.
    pub action: Option<Action>,
}

pub enum Action {
    Run(Run),
    Copy(Copy),
    MakeDirectory(String),
}

/// Where files come from: a stage, or else the context.
pub type From = Option<Rc<Stage>>;

pub struct Run {
    pub process: Process,
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    pub program: Program,
    pub variables: Variables,
    pub directory: String,
    /// `USER[:GROUP]`, or nothing for root.
    pub user: String,
    pub has_network: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Program {
    Words(Vec<String>),
    /// The text of an executable file.
    Script(String),
}

pub enum Mount {
    Bind {
        from: From,
        source: String,
        target: String,
        is_writable: bool,
    },
    Cache {
        id: String,
        target: String,
        mode: u32,
        is_shared: bool,
        is_writable: bool,
    },
    Tmpfs {
        target: String,
    },
    Secret {
        id: String,
        target: Option<String>,
        variable: Option<String>,
        mode: u32,
    },
}

pub struct Copy {
    pub from: From,
    pub sources: Vec<Source>,
    /// An absolute path, which ends in a slash if it must be a directory.
    pub destination: String,
    pub chmod: Option<Chmod>,
    pub unpacks: bool,
}

#[derive(Serialize)]
pub enum Source {
    Pattern(String),
    Text {
        name: String,
        text: String,
    },
    Url {
        url: String,
        checksum: Option<Digest>,
    },
}
