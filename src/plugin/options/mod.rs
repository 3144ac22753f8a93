//! The container options: as text with its origin, and as parsed values.

mod parsed;
mod pattern;
mod precedence;
mod table;
#[cfg(test)]
mod tests;

pub use self::parsed::Options;
pub(crate) use self::parsed::{FurtherOptions, check_text, check_variable_name};
pub use self::pattern::{JobFacts, Pattern};
pub use self::table::{CommandLineOption, Effect, FLAGS, Flag};
pub(super) use self::table::{ROWS, Row, SPECS, with_row};
#[allow(deprecated)]
pub use crate::deprecated::options::{Choice, Choices, Typed};
pub use crate::messages::{JobOptions, OptionValue, Rank, Setting};
