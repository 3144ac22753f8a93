//! Turns a Dockerfile's instructions into the stages that the target needs. Nothing runs here.

mod base;
mod copy;
mod flags;
mod mount;
mod settings;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use self::flags::Flags;
use super::dockerfile::{Command, Dockerfile, Instruction, Line};
use super::files::Files;
use super::options::Options;
use super::run::PROXY_VARIABLES;
use super::stage::{
    Action, Base, From, Mount, Place, Process, Program, Run, Settings, Source, Stage, Step,
};
use super::words::{self, Expander, Variables};
use crate::image::Platform;

/// Stages are planned and built by recursion.
const MAX_STAGES: usize = 200;

struct Planner<'a> {
    options: &'a Options<'a>,
    file: &'a Dockerfile,
    /// The instructions of each stage, from its `FROM` on.
    sections: Vec<&'a [Line]>,
    /// The arguments that are declared before the first stage.
    globals: Variables,
    /// A stage is `None` while it is being planned.
    stages: HashMap<usize, Option<Rc<Stage>>>,
    /// The images that `--from` has named.
    images: HashMap<String, Rc<Stage>>,
    has_warned_of_owners: bool,
}

/// Returns the target's stage.
pub fn plan(options: &Options) -> Result<Rc<Stage>> {
    let file = &options.context.dockerfile;
    let is_from = |line: &Line| matches!(line.instruction, Instruction::From { .. });
    let (before, lines) = file
        .lines
        .split_at(file.lines.iter().position(is_from).unwrap_or_default());
    let mut planner = Planner {
        options,
        file,
        sections: lines.chunk_by(|_, next| !is_from(next)).collect(),
        globals: platform_arguments(),
        stages: HashMap::new(),
        images: HashMap::new(),
        has_warned_of_owners: false,
    };
    let count = planner.sections.len();
    ensure!(
        count <= MAX_STAGES,
        "{} has more than the limit of {MAX_STAGES} stages",
        file.name
    );
    for line in before {
        let mut globals = planner.globals.clone();
        planner
            .place(line)
            .blame(planner.declare(line, &mut globals))?;
        planner.globals = globals;
    }
    planner.warn_of_unused_arguments();
    let target = match &options.target {
        None => count - 1,
        Some(name) => planner.index_of(name, count).with_context(|| {
            let names = Vec::from_iter(planner.sections.iter().filter_map(|lines| name_of(lines)));
            format!(
                "{} has no stage {name:?}: --target takes one of {names:?}",
                file.name
            )
        })?,
    };
    planner.stage(target)
}

fn name_of(section: &[Line]) -> Option<&str> {
    match &section[0].instruction {
        Instruction::From { name, .. } => name.as_deref(),
        _ => None,
    }
}

fn platform_arguments() -> Variables {
    let platform = Platform::host();
    let (name, architecture) = (platform.to_string(), platform.architecture());
    let values = [
        ("PLATFORM", &*name),
        ("OS", "linux"),
        ("ARCH", architecture),
        ("VARIANT", ""),
    ];
    let of_side = |side| values.map(|(name, value)| (format!("{side}{name}"), value.into()));
    ["TARGET", "BUILD"].into_iter().flat_map(of_side).collect()
}

impl Planner<'_> {
    fn place(&self, line: &Line) -> Place {
        Place {
            file: self.file.name.clone(),
            line: line.number,
            text: line.text.clone(),
        }
    }

    fn expander<'v>(&self, variables: &'v Variables) -> Expander<'v> {
        let escape = self.file.escape;
        Expander { variables, escape }
    }

    /// The last stage of that name among the first `count`.
    fn index_of(&self, name: &str, count: usize) -> Option<usize> {
        let name = name.to_lowercase();
        (self.sections[..count].iter()).rposition(|lines| name_of(lines) == Some(&name))
    }

    /// That is most often a typing mistake, after which the build would use the default.
    fn warn_of_unused_arguments(&self) {
        let mut known = BTreeSet::from(PROXY_VARIABLES);
        for line in &self.file.lines {
            if let Instruction::Arg(text) = &line.instruction {
                let words = words::split(text, self.file.escape).into_iter();
                known.extend(words.filter_map(|word| word.split('=').next()));
            }
        }
        for name in self
            .options
            .arguments
            .keys()
            .filter(|name| !known.contains(name.as_str()))
        {
            warn!(
                "--build-arg {name} has no effect, since {} has no ARG {name}",
                self.file.name
            );
        }
    }

    /// Carries out an `ARG`.
    fn declare(&self, line: &Line, variables: &mut Variables) -> Result<()> {
        let Instruction::Arg(text) = &line.instruction else {
            return Ok(());
        };
        for word in words::split(text, self.file.escape) {
            let (name, default) = word
                .split_once('=')
                .map_or((word, None), |(name, value)| (name, Some(value)));
            ensure!(!name.is_empty(), "a name is missing before =");
            let value = match (self.options.arguments.get(name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(self.expander(variables).word(default)?),
                (None, None) => self.globals.get(name).cloned(),
            };
            variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(())
    }

    fn stage(&mut self, index: usize) -> Result<Rc<Stage>> {
        if let Some(known) = self.stages.get(&index) {
            return known
                .clone()
                .context("the stages need each other in a circle");
        }
        self.stages.insert(index, None);
        let lines = self.sections[index];
        for line in lines {
            self.place(line).blame(flags::check(line))?;
        }
        let place = self.place(&lines[0]);
        let (base, mut settings) = place.blame(self.base(index))?;
        let triggers = place.blame(take_triggers(&mut settings))?;
        let (mut steps, mut has_cmd) = (Vec::new(), false);
        let triggers = triggers.iter().map(|line| (line, lines[0].number));
        for (line, number) in triggers.chain(lines[1..].iter().map(|line| (line, line.number))) {
            let place = Place {
                line: number,
                ..self.place(line)
            };
            let action = place.blame(self.step(line, &mut settings, &mut has_cmd))?;
            steps.push(Step { place, action });
        }
        let stage = Rc::new(Stage {
            base,
            place,
            steps,
            settings,
        });
        self.stages.insert(index, Some(stage.clone()));
        Ok(stage)
    }

    fn base(&mut self, index: usize) -> Result<(Base, Settings)> {
        let (line, expander) = (&self.sections[index][0], self.expander(&self.globals));
        let Instruction::From { image, .. } = &line.instruction else {
            unreachable!("a stage starts with FROM");
        };
        if let Some(wanted) = Flags(&line.flags, expander).get("platform")? {
            ensure!(
                wanted.parse::<Platform>()?.architecture() == Platform::host().architecture(),
                "a build for {wanted} is not supported on {}: build on a node with such a processor",
                Platform::host()
            );
        }
        let name = expander.word(image)?;
        ensure!(
            !name.is_empty(),
            "{image} is empty: give it --build-arg, and an ARG before the first FROM"
        );
        match self.index_of(&name, index) {
            Some(earlier) => self
                .stage(earlier)
                .map(|stage| (Base::Stage(stage.clone()), stage.settings.clone())),
            None => base::open(self.options, &name),
        }
    }

    /// The stage or the image that `--from` names.
    fn source(&mut self, name: &str, line: &Line) -> Result<From> {
        if let Some(index) = self
            .index_of(name, self.sections.len())
            .or(name.parse().ok())
        {
            ensure!(
                index < self.sections.len(),
                "there is no stage {index}: the first is 0"
            );
            return self.stage(index).map(Some);
        }
        if !self.images.contains_key(name) {
            let opened = base::open(self.options, name);
            let (base, settings) =
                opened.with_context(|| format!("{name:?} is neither a stage nor an image"))?;
            let (place, steps) = (self.place(line), Vec::new());
            self.images.insert(
                name.into(),
                Rc::new(Stage {
                    base,
                    place,
                    steps,
                    settings,
                }),
            );
        }
        Ok(self.images.get(name).cloned())
    }

    fn step(
        &mut self,
        line: &Line,
        settings: &mut Settings,
        has_cmd: &mut bool,
    ) -> Result<Option<Action>> {
        let before = settings.variables.clone();
        let flags = Flags(&line.flags, self.expander(&before));
        self.declare(line, &mut settings.variables)?;
        settings.apply(&line.instruction, flags, has_cmd)?;
        let action = match &line.instruction {
            Instruction::Run(command) => Action::Run(self.run(line, command, flags, settings)?),
            Instruction::Workdir(_) => Action::MakeDirectory(settings.absolute(".")),
            Instruction::Copy(written) => {
                if flags.get("chown")?.is_some() {
                    self.warn_of_owners(line);
                }
                let from = flags
                    .get("from")?
                    .map_or(Ok(None), |name| self.source(&name, line))?;
                Action::Copy(copy::plan(written, flags, settings, from)?)
            }
            Instruction::User(_) => {
                if !matches!(
                    settings.config.text("User").split(':').next(),
                    Some("root" | "0")
                ) {
                    self.warn_of_owners(line);
                }
                return Ok(None);
            }
            _ => return Ok(None),
        };
        self.check_context(&action).map(|()| Some(action))
    }

    fn warn_of_owners(&mut self, line: &Line) {
        if !std::mem::replace(&mut self.has_warned_of_owners, true) {
            warn!(
                "{}:{}: a build has one user id, so root owns all of its files: --chown has no effect, \
                 nor has chown, and sudo does not work",
                self.file.name, line.number
            );
        }
    }

    fn run(
        &mut self,
        line: &Line,
        command: &Command,
        flags: Flags,
        settings: &Settings,
    ) -> Result<Run> {
        let (mut mounts, secrets) = (Vec::new(), &self.options.secrets);
        for text in flags.all("mount")? {
            mounts.push(mount::parse(&text, settings, secrets, |name| {
                self.source(name, line)
            })?);
        }
        let process = Process {
            program: match command {
                Command::Script(text) => Program::Script(text.clone()),
                other => Program::Words(settings.words(other)),
            },
            variables: settings.variables.clone(),
            directory: settings.absolute("."),
            user: settings.config.text("User").into(),
            has_network: match flags.get("network")?.as_deref() {
                None | Some("default" | "host") => true,
                Some("none") => false,
                Some(other) => bail!("--network={other} is none of default, host and none"),
            },
        };
        Ok(Run { process, mounts })
    }

    /// A file that the last step lacks should not show only after the hours of the others.
    fn check_context(&self, action: &Action) -> Result<()> {
        let files = Files::of_context(&self.options.context)?;
        match action {
            Action::Copy(copy) if copy.from.is_none() => {
                copy.sources.iter().try_for_each(|source| match source {
                    Source::Pattern(pattern) => files.select(pattern).map(drop),
                    _ => Ok(()),
                })
            }
            Action::Run(run) => run.mounts.iter().try_for_each(|mount| match mount {
                Mount::Bind {
                    from: None, source, ..
                } => files.named(source).map(drop),
                _ => Ok(()),
            }),
            _ => Ok(()),
        }
    }
}

/// The instructions that the base has left with `ONBUILD`. The new image does not keep them.
fn take_triggers(settings: &mut Settings) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for trigger in settings.config.words("OnBuild") {
        let parsed = Dockerfile::parse("the base's ONBUILD", &format!("FROM scratch\n{trigger}"))?;
        lines.extend(parsed.lines.into_iter().skip(1));
    }
    settings.config.set("OnBuild", [""; 0]);
    lines.iter().try_for_each(flags::check).map(|()| lines)
}
