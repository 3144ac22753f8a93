//! `NVIDIA_REQUIRE_*`: what an image says that it needs of the driver.

use anyhow::{Result, bail};
use tracing::warn;

use super::version::Version;
use crate::environment::{Environment, parse_switch};

const PREFIX: &str = "NVIDIA_REQUIRE_";
const OVERRIDE: &str = "NVIDIA_DISABLE_REQUIRE";

/// Ordered so that "and" is the minimum and "or" the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    No,
    Unknown,
    Yes,
}

/// The versions of the driver and of CUDA that the container gets.
pub struct Versions<'a> {
    pub driver: &'a Version,
    /// The newest CUDA that its `libcuda` supports, which may be the image's own.
    pub cuda: Option<Version>,
}

impl Versions<'_> {
    /// Fails only if a requirement is unmet whatever the terms that cannot be evaluated come to.
    pub fn check(&self, container: &Environment) -> Result<()> {
        let switch = container.text(OVERRIDE).unwrap_or_default();
        if !switch.is_empty() && parse_switch(switch) != Some(false) {
            return Ok(());
        }
        let variables = container.iter();
        let texts = variables.filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        for (name, requirement) in texts.filter(|(name, _)| name.starts_with(PREFIX)) {
            // The later alternatives are a long list of the drivers that may do as well.
            let first = requirement.split_whitespace().next().unwrap_or_default();
            match self.meets(requirement) {
                Truth::No => bail!(
                    "the image needs a newer or different NVIDIA driver: its {name} asks for \
                     {first}, and {}. Use an image for an older CUDA, have the driver upgraded, \
                     or set {OVERRIDE}=1 to try anyway",
                    self.describe()
                ),
                Truth::Unknown if self.meets(first) == Truth::No => warn!(
                    "the image may need a newer NVIDIA driver: its {name} asks for {first}, and {}",
                    self.describe()
                ),
                _ => {}
            }
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let cuda = self.cuda.as_ref();
        let cuda = cuda.map_or(String::new(), |cuda| format!(", with CUDA {cuda}"));
        format!("this node has driver {}{cuda}", self.driver)
    }

    /// A space is "or", and a comma is "and".
    fn meets(&self, requirement: &str) -> Truth {
        let all = |terms: &str| terms.split(',').map(|term| self.term(term)).min();
        let alternatives = requirement.split_whitespace().filter_map(all);
        alternatives.max().unwrap_or(Truth::Yes)
    }

    fn term(&self, term: &str) -> Truth {
        match self.evaluate(term) {
            Some(true) => Truth::Yes,
            Some(false) => Truth::No,
            None => Truth::Unknown,
        }
    }

    /// Only the driver's own libraries can tell a GPU's `brand` and `arch`.
    fn evaluate(&self, term: &str) -> Option<bool> {
        let is_operator = |c| "<>=!".contains(c);
        let (key, rest) = term.split_at(term.find(is_operator)?);
        let (operator, wanted) = rest.split_at(rest.find(|c| !is_operator(c))?);
        let offered = match key {
            "cuda" => self.cuda.as_ref()?,
            "driver" => self.driver,
            _ => return None,
        };
        let order = offered.compare(&Version::parse(wanted)?);
        Some(match operator {
            "=" => order.is_eq(),
            "!=" => order.is_ne(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_evaluated_refuses() {
        let official = "cuda>=12.9 brand=tesla,driver>=535,driver<536";
        for (driver, requirement, expected) in [
            ("575.57.08", official, Truth::Yes),
            ("580.65", official, Truth::Yes),
            ("535.104.05", official, Truth::Unknown),
            ("550.127.05", official, Truth::No),
            ("999.1", official, Truth::Unknown),
            ("550.127.05", "cuda>=12.10", Truth::No),
            ("580.65", "cuda=13", Truth::Yes),
            ("550.127.05", "driver>550.54.15,driver!=551", Truth::Yes),
            ("550.127.05", "driver<=550", Truth::No),
            ("550.127.05", "arch>=9.0", Truth::Unknown),
            ("550.127.05", "csv-mounts=all", Truth::Unknown),
            ("550.127.05", "cuda=>99 cuda>= ,", Truth::Unknown),
            ("550.127.05", " ", Truth::Yes),
        ] {
            let driver = &Version::parse(driver).unwrap();
            let cuda = driver.cuda();
            let truth = Versions { driver, cuda }.meets(requirement);
            assert_eq!(truth, expected, "{driver}: {requirement}");
        }
    }
}
