//! Times commands in turn, round after round, and prints them as a table.

use std::time::Duration;

use testbed::Shell;

pub struct Candidate {
    name: String,
    /// A command that runs before each timing, untimed.
    setup: String,
    command: String,
    /// A command that runs after each timing, untimed.
    ending: String,
    is_slow: bool,
}

impl Candidate {
    pub fn new(name: &str, command: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            setup: String::new(),
            command: command.into(),
            ending: String::new(),
            is_slow: false,
        }
    }

    /// Makes the candidate take part in the last round only.
    pub fn once(self) -> Self {
        Self {
            name: format!("{}, once", self.name),
            is_slow: true,
            ..self
        }
    }

    /// Times the command only until it has printed a line.
    pub fn until_output(self) -> Self {
        Self {
            command: format!("exec 3< <({}); read -ru 3", self.command),
            ending: format!("cat <&3; wait $!\n{}", self.ending),
            ..self
        }
    }

    pub fn before(mut self, ending: &str) -> Self {
        self.ending += &format!("{ending}\n");
        self
    }

    pub fn after(mut self, setup: &str) -> Self {
        self.setup += &format!("{setup}\n");
        self
    }
}

/// The first candidate is the floor, which the others are compared with.
pub struct Comparison<'a> {
    pub title: &'a str,
    pub candidates: Vec<Candidate>,
    pub rounds: usize,
    /// The command that the whole comparison runs under, such as `salloc`.
    pub within: &'a str,
}

impl Comparison<'_> {
    /// If there are many rounds, an uncounted warm-up round comes first.
    pub fn run(&self, user: &Shell) {
        let warm_up = usize::from(self.rounds > 3);
        let mut script = format!(
            "#!/bin/bash\nset -eo pipefail\nfor round in $(seq {}); do\n",
            self.rounds + warm_up
        );
        for (index, candidate) in self.candidates.iter().enumerate() {
            let Candidate {
                setup,
                command,
                ending,
                ..
            } = candidate;
            let first = if candidate.is_slow {
                self.rounds + warm_up
            } else {
                1
            };
            script += &format!(
                "if ((round >= {first})); then {{ :\n{setup}}} >&2\nstart=$EPOCHREALTIME\n{{ {command}\n}} >&2
                end=$EPOCHREALTIME; ((round <= {warm_up})) || echo {index} $start $end
                {{ :\n{ending}}} >&2; fi\n"
            );
        }
        user.write("timings", script + "done\n");
        let printed = user
            .patience(Duration::from_secs(7200))
            .run(&format!("{} ./timings", self.within))
            .lines();
        let seconds = |line: &String, index: usize| {
            let (start, end) = line.strip_prefix(&format!("{index} "))?.split_once(' ')?;
            Some(end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap())
        };

        println!(
            "\n| {} ({} rounds) | Median | Quartiles | Least | Ratio |\n|---|---|---|---|---|",
            self.title, self.rounds
        );
        let mut floor = None;
        for (index, candidate) in self.candidates.iter().enumerate() {
            let mut own: Vec<f64> = printed
                .iter()
                .filter_map(|line| seconds(line, index))
                .collect();
            own.sort_by(f64::total_cmp);
            let [low, median, high] = [1, 2, 3].map(|quarter| own[own.len() * quarter / 4]);
            let ratio = median / *floor.get_or_insert(median);
            let (scale, unit, digits) = if median < 1.0 {
                (1000.0, "ms", 1)
            } else {
                (1.0, "s", 2)
            };
            let [least, low, median, high] =
                [own[0], low, median, high].map(|time| format!("{:.digits$}", time * scale));
            println!(
                "| {} | {median} {unit} | {low} to {high} | {least} | {ratio:.2} |",
                candidate.name
            );
        }
    }
}
