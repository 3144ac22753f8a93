//! Sends our crates' `tracing` events to one function, as finished lines.

use std::fmt::{Debug, Write};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};

/// How their names start.
const OUR_CRATES: [&str; 2] = ["spank_pyxis", "pyxis_"];

/// Receives a line that starts with `pyxis: ` and has no newline at its end.
pub type Sink = fn(Level, &str);

/// Routes events to `sink` from now on. Only the first call has an effect.
pub fn route_to(sink: Sink) {
    let _ = tracing::subscriber::set_global_default(Lines(sink));
}

/// Writes a line in one call, so that those of several nodes do not mix.
pub fn to_stderr(_: Level, line: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}

struct Lines(Sink);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= Level::INFO
            && OUR_CRATES
                .iter()
                .any(|name| metadata.target().starts_with(name))
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        let mut line = Line(String::from("pyxis: "));
        if level == Level::WARN {
            line.0.push_str("warning: ");
        }
        event.record(&mut line);
        (self.0)(level, &line.0);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

struct Line(String);

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}
