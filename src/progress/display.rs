//! Shows how long work is going: a bar on a terminal, or a line now and then in a log.

use std::io::IsTerminal;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};
use tracing::info;

use crate::progress::Progress;

const BAR_DELAY: Duration = Duration::from_millis(500);
const BAR_INTERVAL: Duration = Duration::from_millis(100);
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Style {
    /// A bar if standard error is a terminal, and lines if not.
    Auto,
    Lines,
    Hidden,
}

/// Runs `work`, and shows its progress under `label` unless it is quick.
pub fn show<T>(label: &str, style: Style, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    let draw = match style {
        Style::Hidden => return work(progress),
        Style::Auto if std::io::stderr().is_terminal() => draw_bar,
        Style::Auto | Style::Lines => write_lines,
    };
    thread::scope(|scope| {
        let (_running, end) = channel();
        // The work matters more than its display.
        let _ = thread::Builder::new().spawn_scoped(scope, move || draw(label, progress, &end));
        work(progress)
    })
}

fn is_running(end: &Receiver<()>, pause: Duration) -> bool {
    end.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
}

fn draw_bar(label: &str, progress: &Progress, end: &Receiver<()>) {
    let start = Instant::now();
    if !is_running(end, BAR_DELAY) {
        return;
    }
    let style = ProgressStyle::with_template("{prefix} [{wide_bar}] {msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    let bar = ProgressBar::new(1).with_style(style);
    let mut meter = Meter::default();
    while is_running(end, BAR_INTERVAL) {
        bar.set_prefix(progress.phase().unwrap_or(label).to_owned());
        bar.set_length(progress.total().max(1));
        bar.set_position(progress.done());
        bar.set_message(meter.read(progress, start.elapsed()));
    }
    bar.finish_and_clear();
}

fn write_lines(label: &str, progress: &Progress, end: &Receiver<()>) {
    let (start, mut meter) = (Instant::now(), Meter::default());
    // An hour's wait must not fill the job's log.
    while is_running(end, LINE_INTERVAL.max(start.elapsed() / 20)) {
        let state = meter.read(progress, start.elapsed());
        info!("{}: {state}", meter.phase.unwrap_or(label));
    }
}

/// Measures the rate over the last few seconds.
#[derive(Default)]
struct Meter {
    /// Two earlier readings of time and bytes, the older first.
    readings: [(Duration, u64); 2],
    phase: Option<&'static str>,
}

impl Meter {
    fn read(&mut self, progress: &Progress, now: Duration) -> String {
        let (phase, done) = (progress.phase(), progress.done());
        if phase != self.phase || done < self.readings[1].1 {
            (self.phase, self.readings) = (phase, [(self.readings[1].0, 0); 2]);
        }
        self.describe(done, progress.total(), now)
    }

    fn describe(&mut self, done: u64, total: u64, now: Duration) -> String {
        if now - self.readings[1].0 >= LINE_INTERVAL {
            self.readings = [self.readings[1], (now, done)];
        }
        let (then, before) = self.readings[0];
        let rate = (done.saturating_sub(before) as f64 / (now - then).as_secs_f64()) as u64;
        let amount = format!("{} of {}", HumanBytes(done.min(total)), HumanBytes(total));
        match total.saturating_sub(done) {
            _ if total == 0 => format!("waiting for {}", HumanDuration(now)),
            0 => format!("{amount}, finishing"),
            _ if rate == 0 => format!("{amount}, stalled"),
            rest => {
                let left = HumanDuration(Duration::from_secs(rest.div_ceil(rate).min(1 << 32)));
                format!("{amount}, {}/s, {left} left", HumanBytes(rate))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_phase_has_a_name_and_a_total_of_its_own() {
        let (progress, mut meter) = (Progress::default(), Meter::default());
        let mut line = |seconds| meter.read(&progress, Duration::from_secs(seconds));
        progress.expect(100);
        progress.advance(100);
        assert_eq!(line(5), "100 B of 100 B, finishing");
        progress.restart(Some("writing"));
        progress.expect(300);
        progress.advance(50);
        assert_eq!(line(10), "50 B of 300 B, 10 B/s, 25 seconds left");
        assert_eq!(meter.phase, Some("writing"));
    }

    #[test]
    fn a_line_has_bytes_rate_and_time_left() {
        let mut meter = Meter::default();
        for (seconds, done, total, expected) in [
            (5, 0, 0, "waiting for 5 seconds"),
            (
                10,
                50,
                200,
                "50.00 MiB of 200.00 MiB, 10.00 MiB/s, 15 seconds left",
            ),
            (
                15,
                75,
                200,
                "75.00 MiB of 200.00 MiB, 5.00 MiB/s, 25 seconds left",
            ),
            (20, 75, 200, "75.00 MiB of 200.00 MiB, stalled"),
            (25, 200, 200, "200.00 MiB of 200.00 MiB, finishing"),
        ] {
            let now = Duration::from_secs(seconds);
            assert_eq!(meter.describe(done << 20, total << 20, now), expected);
        }
    }
}
