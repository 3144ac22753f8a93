//! `prune`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::HumanBytes;
use tracing::warn;

use crate::cli::Context;
use crate::cli::all_users::AllUsers;
use crate::cli::output::print;
use crate::config::registries::RegistrySettings;
use crate::config::site::Site;
use crate::config::store::days;
use crate::image::Source;
use crate::store::{self, Pruned, Selection, SiteScope};

#[derive(Args)]
pub struct Prune {
    /// Remove all images that are not in use
    #[arg(short, long, group = "selection")]
    all: bool,
    /// Remove the images that nothing has used for this many days
    #[arg(long, value_name = "DAYS", group = "selection")]
    unused_for: Option<u32>,
    /// Work on the site's images (root only)
    #[arg(long, conflicts_with = "all_users")]
    site: bool,
    /// Work on the shared cache, where no node can tell what is in use
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    users: AllUsers,
    /// Remove these images, given by name, digest or id
    #[arg(value_name = "IMAGE", group = "selection")]
    images: Vec<String>,
}

impl Prune {
    pub fn run(self, context: &Context) -> Result<()> {
        let (site, selection) = (&context.site, self.selection(&context.site));
        if let Some(timeout) = self.users.timeout() {
            return self.run_for_all_users(site, &selection, timeout);
        }
        self.report(match (self.site, self.shared) {
            (true, true) => {
                let site = SiteScope::Cluster.site(site);
                store::prune_site(&selection, SiteScope::Cluster, &site.settings.store)?
            }
            (true, false) => store::prune_site(&selection, SiteScope::Node, &site.settings.store)?,
            (false, true) => store::prune_shared(&context.store()?, &selection)?,
            (false, false) => store::prune_with_containers(&context.store()?, &selection, site)?,
        })
    }

    fn selection(&self, site: &Site) -> Selection {
        // An image that the site no longer allows is one to remove.
        let registries = RegistrySettings {
            allowed: None,
            ..site.settings.registries.clone()
        };
        let directory = std::env::current_dir().unwrap_or_default();
        let name = |text: &String| {
            let source = Source::parse(text, &registries).ok();
            (
                text.clone(),
                source.map(|source| source.relative_to(&directory)),
            )
        };
        match self.unused_for.or(self.all.then_some(0)) {
            Some(count) => Selection::UnusedFor(days(count)),
            None if self.images.is_empty() => Selection::OverLimits,
            None => Selection::Named(self.images.iter().map(name).collect()),
        }
    }

    fn run_for_all_users(
        &self,
        site: &Site,
        selection: &Selection,
        timeout: Duration,
    ) -> Result<()> {
        let replies = match self.shared {
            true => store::prune_shared_of_all(site, selection, timeout)?,
            false => store::prune_stores_of_all(site, selection, timeout)?,
        };
        let (outcome, mut all) = (replies.check_pruned(selection), Pruned::default());
        for (owner, reply) in replies.by_owner {
            let mut pruned = reply.pruned;
            for label in pruned.removed.iter_mut().chain(&mut pruned.kept) {
                *label = format!("{} of {}", label.replace(char::is_control, "?"), owner.name);
            }
            all.include(pruned);
        }
        outcome.and(self.report(all))
    }

    fn report(&self, pruned: Pruned) -> Result<()> {
        (pruned.removed.iter()).try_for_each(|name| print(format_args!("removed {name}")))?;
        print(format_args!("freed {}", HumanBytes(pruned.bytes)))?;
        if !pruned.kept.is_empty() {
            let kept = format!("in use, or under a container: {}", pruned.kept.join(", "));
            ensure!(self.images.is_empty(), kept);
            warn!("{kept}");
        }
        Ok(())
    }
}
