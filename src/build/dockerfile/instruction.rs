//! The instructions of a Dockerfile, with their quotes and variables as they were written.

pub struct Line {
    /// The number of the instruction's first line.
    pub number: usize,
    /// The instruction on one line, without the text of its here-documents.
    pub text: String,
    pub flags: Vec<Flag>,
    pub instruction: Instruction,
}

pub struct Flag {
    pub name: String,
    pub value: Option<String>,
}

pub enum Instruction {
    From { image: String, name: Option<String> },
    Run(Command),
    Copy(Copy),
    Arg(String),
    Env(String),
    Label(String),
    Cmd(Command),
    Entrypoint(Command),
    Shell(Vec<String>),
    Workdir(String),
    User(String),
    Expose(Vec<String>),
    Volume(Vec<String>),
    StopSignal(String),
    Maintainer(String),
    Healthcheck(Option<Command>),
    OnBuild(String),
}

#[derive(Debug, PartialEq)]
pub enum Command {
    Exec(Vec<String>),
    /// Text for the shell.
    Shell(String),
    /// A here-document that starts with `#!`.
    Script(String),
}

pub struct Copy {
    pub is_add: bool,
    pub sources: Vec<CopySource>,
    pub destination: String,
}

pub enum CopySource {
    Path(String),
    HereDocument {
        name: String,
        text: String,
        has_variables: bool,
    },
}
