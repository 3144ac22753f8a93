//! The container options: as text with its origin, and as parsed values.

mod parsed;
mod pattern;
mod precedence;
mod table;
#[cfg(test)]
mod tests;

pub use self::parsed::Options;
pub use self::pattern::{JobFacts, Pattern};
pub(super) use self::table::SPECS;
pub use self::table::{CommandLineOption, Effect, FLAGS, Flag};
#[allow(deprecated)]
pub use crate::deprecated::options::{Choice, Choices, Typed};
pub use crate::messages::{JobOptions, OptionValue, Rank, Setting};
