//! `images`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::Context;
use crate::cli::all_users::{AllUsers, Owned};
use crate::cli::output::print;
use crate::cli::table::{Table, ago};
use crate::config::site::Site;
use crate::store::built::Inventory;
use crate::store::{self, Kind, Listed, Placement, SiteScope, Store, StoreOwner};

const COLUMNS: [&str; 5] = ["NAME", "ID", "KIND", "SIZE", "USED"];

#[derive(Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    users: AllUsers,
}

/// One user's images.
#[derive(Default, Serialize, Deserialize)]
struct Images {
    /// Each with its kind, since a [`Kind`] does not tell a built image from a pulled one.
    listed: Vec<(Listed, String)>,
    /// The size and the last use of each store's build cache.
    build_caches: Vec<(u64, u64)>,
}

impl List {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(timeout) = self.users.timeout() {
            return self.run_for_all_users(&context.site, timeout);
        }
        let (store, mut images) = (context.store()?, Images::default());
        images.add_of_store(store::list_images(&store)?, &store)?;
        if self.json {
            return print(format_args!("{:#}", Value::from(images.json()?)));
        }
        let mut table = Table::new(COLUMNS);
        images.rows().into_iter().for_each(|row| table.add(row));
        table.print()
    }

    /// The site's images are root's.
    fn run_for_all_users(&self, site: &Site, timeout: Duration) -> Result<()> {
        let replies = StoreOwner::ask_all(site, timeout, || Images::of_account(site))?;
        let mut of_site = Images::default();
        of_site.add(store::list_site_images(
            &SiteScope::Cluster.site(site).settings.store,
        ));
        let by_owner = replies.by_owner.iter();
        let by_user = by_owner.map(|(owner, images)| (&*owner.name, owner.uid(), images));
        let (mut table, mut json) = (Table::new(["USER"].into_iter().chain(COLUMNS)), Vec::new());
        for (user, uid, images) in by_user.chain([("root", 0, &of_site)]) {
            for row in images.rows() {
                table.add([user.into()].into_iter().chain(row));
            }
            json.extend(
                images
                    .json()?
                    .into_iter()
                    .map(|entry| Owned { user, uid, entry }),
            );
        }
        match self.json {
            true => print(serde_json::to_string_pretty(&json)?)?,
            false => table.print()?,
        }
        replies.check_complete("list the images")
    }
}

impl Images {
    fn of_account(site: &Site) -> Result<Self> {
        let ((settings, stores), mut images) = (
            Placement::stores_of_account(site, |_| true),
            Self::default(),
        );
        for store in stores {
            let store = store?;
            images.add_of_store(store::list_stored(&store)?, &store)?;
        }
        images.add(store::list_own_shared(&settings.store));
        images
            .listed
            .sort_by(|(a, _), (b, _)| (a.kind, &a.names).cmp(&(b.kind, &b.names)));
        Ok(images)
    }

    fn add(&mut self, images: Vec<Listed>) {
        self.listed.extend(images.into_iter().map(|image| {
            let kind = format!("{:?}", image.kind).to_lowercase();
            (image, kind)
        }));
    }

    fn add_of_store(&mut self, images: Vec<Listed>, store: &Store) -> Result<()> {
        let built = Inventory::of(store)?;
        self.add(images);
        for (image, kind) in &mut self.listed {
            if image.kind == Kind::Pulled && built.images.contains(&image.id) {
                *kind = "built".into();
            }
        }
        (self.build_caches).extend(
            built
                .cache
                .map(|(bytes, time)| (bytes, store::seconds(time))),
        );
        Ok(())
    }

    fn json(&self) -> Result<Vec<Value>> {
        let entry = |(image, kind): &(Listed, String)| {
            let mut entry = serde_json::to_value(image)?;
            entry["kind"] = kind.as_str().into();
            Ok(entry)
        };
        self.listed.iter().map(entry).collect()
    }

    /// One row for each of an image's names. An image whose tag has moved is shown by its digest.
    fn rows(&self) -> Vec<[String; 5]> {
        let row = |name: &str, id: &str, kind: &str, (bytes, time)| {
            let id = id.chars().take(Listed::SHORT_ID).collect();
            [
                name.into(),
                id,
                kind.into(),
                HumanBytes(bytes).to_string(),
                ago(time),
            ]
        };
        let mut rows = Vec::new();
        for (image, kind) in &self.listed {
            let digest = image
                .digest
                .as_ref()
                .map_or("-".into(), ToString::to_string);
            let names = image
                .names
                .iter()
                .chain(image.names.is_empty().then_some(&digest));
            rows.extend(
                names.map(|name| row(name, &image.id, kind, (image.bytes, image.last_used))),
            );
        }
        rows.extend(
            (self.build_caches.iter()).map(|&cache| row("(build cache)", "-", "cache", cache)),
        );
        rows
    }
}
