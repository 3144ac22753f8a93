//! The tables that the listing commands print.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use indicatif::HumanDuration;

use super::output::print;

/// A longer cell, such as a command line, moves the rest of its own row and no other.
const MAX_WIDTH: usize = 80;

pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        Self(vec![header.into_iter().map(Into::into).collect()])
    }

    /// A cell may be another user's text, which must not drive root's terminal or start a row.
    pub fn add(&mut self, row: impl IntoIterator<Item = String>) {
        let printable = |cell: String| cell.replace(char::is_control, " ");
        self.0.push(row.into_iter().map(printable).collect());
    }

    pub fn print(&self) -> Result<()> {
        let width = |column: usize| {
            let lengths = self
                .0
                .iter()
                .filter_map(|row| Some(row.get(column)?.chars().count()));
            lengths
                .filter(|&length| length <= MAX_WIDTH)
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.0[0].len()).map(width).collect();
        self.0.iter().try_for_each(|row| {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| format!("{cell:width$}  "));
            print(cells.collect::<String>().trim_end())
        })
    }
}

/// How long it is since `time`, which is in seconds since 1970.
pub fn age(time: u64) -> HumanDuration {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    HumanDuration(now.saturating_sub(Duration::from_secs(time)))
}

pub fn ago(time: u64) -> String {
    format!("{} ago", age(time))
}
