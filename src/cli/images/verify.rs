//! `verify`.

use anyhow::{Result, bail};
use clap::Args;

use crate::cli::Context;
use crate::cli::output::print;
use crate::progress::display::{Style, show};
use crate::store;

#[derive(Args)]
pub struct Verify {
    /// Remove what is damaged, so that the next job fetches it again
    #[arg(long)]
    repair: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.store()?;
        let report = show("verifying", Style::Auto, |progress| {
            store::verify(&store, self.repair, progress)
        })?;
        if self.json {
            print(serde_json::to_string_pretty(&report)?)?;
        } else {
            for damage in &report.damaged {
                let outcome = if damage.removed { " (removed)" } else { "" };
                print(format_args!("{}: {}{outcome}", damage.name, damage.problem))?;
            }
            let (checked, damaged) = (report.checked, report.damaged.len());
            print(format_args!("{checked} entries checked, {damaged} damaged"))?;
        }
        match report.damaged.iter().all(|damage| damage.removed) {
            true => Ok(()),
            false if self.repair => bail!(
                "damaged images are in use, or are the site's: end their jobs, remove their \
                 containers, and try again"
            ),
            false => bail!("the store is damaged: run `pyxis verify --repair`"),
        }
    }
}
