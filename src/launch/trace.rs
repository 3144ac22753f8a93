//! Prints the plan of a start and the time of each phase, under `PYXIS_DEBUG=1`.

use std::cell::Cell;
use std::fmt::Arguments;
use std::time::Instant;

use tracing::info;

use crate::environment::Environment;

pub struct Trace(Option<Cell<Instant>>);

impl Trace {
    pub fn new(job: &Environment) -> Self {
        let is_on = matches!(job.switch("PYXIS_DEBUG"), Ok(Some(true)));
        Self(is_on.then(|| Cell::new(Instant::now())))
    }

    /// Prints one line. A path in `text` may come from an image, so it must not start another line.
    pub fn print(&self, text: Arguments) {
        if self.0.is_some() {
            info!("debug: {}", escape_controls(&text.to_string()));
        }
    }

    /// Ends a phase, and begins the next.
    pub fn phase(&self, name: &str) {
        if let Some(start) = &self.0 {
            let milliseconds = start.get().elapsed().as_secs_f64() * 1000.0;
            info!("debug: {name} took {milliseconds:.2} ms");
            start.set(Instant::now());
        }
    }
}

fn escape_controls(text: &str) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}
