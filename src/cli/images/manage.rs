//! `images`, `prune` and `verify`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use clap::Args;
use indicatif::{HumanBytes, HumanDuration};
use tracing::warn;

use crate::cli::Context;
use crate::cli::output::print;
use crate::config::store::days;
use crate::progress::display::{Style, show};
use crate::store::built::Inventory;
use crate::store::{self, Kind, Listed, Selection, SiteScope};

#[derive(Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.store()?;
        let (images, built) = (store::list_images(&store)?, Inventory::of(&store)?);
        let kind = |image: &Listed| match built.images.contains(&image.id) {
            true if image.kind == Kind::Pulled => "built".into(),
            _ => format!("{:?}", image.kind).to_lowercase(),
        };
        if self.json {
            let mut listed = serde_json::to_value(&images)?;
            for (index, image) in images.iter().enumerate() {
                listed[index]["kind"] = kind(image).into();
            }
            return print(format_args!("{listed:#}"));
        }
        let mut rows = vec![["NAME", "ID", "KIND", "SIZE", "USED"].map(String::from)];
        rows.extend(images.iter().flat_map(|image| rows_of(image, kind(image))));
        if let Some((bytes, last_use)) = built.cache {
            let size = HumanBytes(bytes).to_string();
            rows.push([
                "(build cache)".into(),
                "-".into(),
                "cache".into(),
                size,
                ago(last_use),
            ]);
        }
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [_; 5] = std::array::from_fn(|column| width(column).unwrap_or(0) + 2);
        rows.iter().try_for_each(|row| {
            let cells = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"));
            print(cells.collect::<String>().trim_end())
        })
    }
}

/// One row for each of the image's names. An image whose tag has moved is shown by its digest.
fn rows_of(image: &Listed, kind: String) -> Vec<[String; 5]> {
    let row = |name: &String| {
        [
            name.clone(),
            image.id.chars().take(Listed::SHORT_ID).collect(),
            kind.clone(),
            HumanBytes(image.bytes).to_string(),
            ago(UNIX_EPOCH + Duration::from_secs(image.last_used)),
        ]
    };
    match &image.names[..] {
        [] => vec![row(&image
            .digest
            .as_ref()
            .map_or("-".into(), ToString::to_string))],
        names => names.iter().map(row).collect(),
    }
}

fn ago(time: SystemTime) -> String {
    format!("{} ago", HumanDuration(time.elapsed().unwrap_or_default()))
}

#[derive(Args)]
pub struct Prune {
    /// Remove all images that are not in use
    #[arg(short, long, group = "selection")]
    all: bool,
    /// Remove the images that nothing has used for this many days
    #[arg(long, value_name = "DAYS", group = "selection")]
    unused_for: Option<u32>,
    /// Work on the site's images (root only)
    #[arg(long)]
    site: bool,
    /// Work on the shared cache, where no node can tell what is in use
    #[arg(long)]
    shared: bool,
    /// Work on every user's store on this node (root only)
    #[arg(long, conflicts_with_all = ["site", "shared", "images"])]
    all_users: bool,
    /// With --all-users, give up on a user's store after this long
    #[arg(long, value_name = "SECONDS", requires = "all_users")]
    #[arg(default_value_t = store::PRUNE_TIMEOUT.as_secs())]
    timeout: u64,
    /// Remove these images, given by name or id
    #[arg(value_name = "IMAGE", group = "selection")]
    images: Vec<String>,
}

impl Prune {
    pub fn run(self, context: &Context) -> Result<()> {
        let settings = &context.site.settings;
        let name = |text: &String| (text.clone(), context.parse_source(text).ok());
        let selection = match self.unused_for.or(self.all.then_some(0)) {
            Some(count) => Selection::UnusedFor(days(count)),
            None if self.images.is_empty() => Selection::OverLimits,
            None => Selection::Named(self.images.iter().map(name).collect()),
        };
        let pruned = match (self.site, self.shared) {
            _ if self.all_users => {
                let timeout = Duration::from_secs(self.timeout);
                return store::prune_all_users_within(&context.site, &selection, timeout);
            }
            (true, true) => {
                let site = SiteScope::Cluster.site(&context.site);
                store::prune_site(&selection, SiteScope::Cluster, &site.settings.store)?
            }
            (true, false) => store::prune_site(&selection, SiteScope::Node, &settings.store)?,
            (false, true) => store::prune_shared(&context.store()?, &selection)?,
            (false, false) => store::prune(&context.store()?, &selection)?,
        };
        pruned
            .removed
            .iter()
            .try_for_each(|name| print(format_args!("removed {name}")))?;
        print(format_args!("freed {}", HumanBytes(pruned.bytes)))?;
        if !pruned.kept.is_empty() {
            let kept = format!("in use, or under a container: {}", pruned.kept.join(", "));
            ensure!(self.images.is_empty(), kept);
            warn!("{kept}");
        }
        Ok(())
    }
}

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
