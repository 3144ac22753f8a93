//! `list`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::lookup::running_unnamed;
use crate::cli::Context;
use crate::cli::all_users::{AllUsers, Owned};
use crate::cli::context::is_called_enroot;
use crate::cli::output::print;
use crate::cli::table::{Table, age, ago};
use crate::helper::join;
use crate::image::Digest;
use crate::messages::JoinReply;
use crate::store::container::{Container, ContainerId};
use crate::store::{Store, StoreOwner, own_stores, seconds};

#[derive(Args)]
pub struct List {
    /// Show sizes, ages and a process of each running step, also in unnamed containers
    #[arg(short, long)]
    fancy: bool,
    /// As --fancy, in JSON
    #[arg(long, conflicts_with = "fancy")]
    json: bool,
    #[command(flatten)]
    users: AllUsers,
    /// Enroot ignores these too
    #[arg(hide = true)]
    _words: Vec<String>,
}

/// Its times are in seconds since 1970.
#[derive(Serialize, Deserialize)]
struct Listed {
    name: String,
    image: String,
    digest: Option<Digest>,
    /// The oldest process of each step that runs in the container.
    pids: Vec<i32>,
    jobs: BTreeSet<u32>,
    /// The size of the container's own files.
    bytes: u64,
    created: Option<u64>,
    last_used: u64,
    in_use: bool,
}

impl List {
    pub fn run(self, context: &Context) -> Result<()> {
        if let Some(timeout) = self.users.timeout() {
            return self.run_for_all_users(context, timeout);
        }
        let store = context.store()?;
        let names = store.container_names()?;
        if !self.fancy && !self.json {
            return names.iter().try_for_each(print);
        }
        let ids = names
            .into_iter()
            .map(ContainerId::Named)
            .chain(running_unnamed(&store)?);
        if self.fancy && is_called_enroot() {
            return print_as_enroot(&store, ids);
        }
        let listed: Vec<_> = ids.map(|id| Listed::of(&store, &id)).collect();
        match self.json {
            true => print(serde_json::to_string_pretty(&listed)?),
            false => print_fancy(&listed),
        }
    }

    /// This also shows the containers of suspended steps, and those that dead steps have left.
    fn run_for_all_users(&self, Context { site, .. }: &Context, timeout: Duration) -> Result<()> {
        let replies = StoreOwner::ask_all(site, timeout, || {
            let mut listed = Vec::new();
            for store in own_stores(site)? {
                let named = store.container_names()?.into_iter().map(ContainerId::Named);
                let ids = named.chain(store.unnamed_containers()?);
                let existing = ids.filter(|id| store.container(id).exists());
                listed.extend(existing.map(|id| Listed::of(&store, &id)));
            }
            Ok(listed)
        })?;
        let mut all = Vec::new();
        for (owner, listed) in &replies.by_owner {
            let (user, uid) = (&*owner.name, owner.uid());
            all.extend(listed.iter().map(|entry| Owned { user, uid, entry }));
        }
        all.sort_by_key(|owned| Reverse(owned.entry.bytes));
        match self.json {
            true => print(serde_json::to_string_pretty(&all)?)?,
            false => print_owned(&all)?,
        }
        replies.check_complete("list the containers")
    }
}

impl Listed {
    fn of(store: &Store, id: &ContainerId) -> Self {
        let container = store.container(id);
        let record = container.record().ok().flatten().unwrap_or_default();
        let in_use = join::has_live_keeper(&container);
        let last_use = container.last_use().filter(|_| !in_use);
        Self {
            name: id.shown_name(),
            image: record.image,
            digest: record.digest,
            pids: first_pids(&container),
            jobs: join::jobs(&container),
            bytes: container.usage(None).bytes,
            created: container.created().map(seconds),
            last_used: seconds(last_use.unwrap_or_else(SystemTime::now)),
            in_use,
        }
    }

    fn size(&self) -> String {
        HumanBytes(self.bytes).to_string()
    }

    fn used(&self) -> String {
        if self.in_use {
            "now".into()
        } else {
            ago(self.last_used)
        }
    }
}

fn first_pids(container: &Container) -> Vec<i32> {
    let first = |reply: JoinReply| Some(reply.processes().first()?.as_raw_nonzero().get());
    join::replies(container).filter_map(first).collect()
}

/// The columns PID and COMMAND, for each process.
fn process_cells(pids: &[i32]) -> Vec<Vec<String>> {
    let cells = |pid: &i32| {
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let command = String::from_utf8_lossy(&command);
        vec![pid.to_string(), command.trim_end_matches('\0').into()]
    };
    pids.iter().map(cells).collect()
}

/// Scripts for Enroot take any second word of a row for a pid, and poll, so this measures nothing.
fn print_as_enroot(store: &Store, ids: impl Iterator<Item = ContainerId>) -> Result<()> {
    let mut table = Table::new(["NAME", "PID", "COMMAND"]);
    for id in ids {
        let mut processes = process_cells(&first_pids(&store.container(&id)));
        processes.resize(processes.len().max(1), Vec::new());
        for cells in processes {
            table.add([id.shown_name()].into_iter().chain(cells));
        }
    }
    table.print()
}

fn print_fancy(listed: &[Listed]) -> Result<()> {
    let mut table = Table::new(["NAME", "PID", "COMMAND", "SIZE", "AGE", "USED"]);
    for container in listed {
        let mut processes = process_cells(&container.pids);
        processes.resize(processes.len().max(1), vec!["-".into(); 2]);
        let age = container
            .created
            .map_or("-".into(), |time| age(time).to_string());
        for cells in processes {
            let last = [container.size(), age.clone(), container.used()];
            table.add(
                [container.name.clone()]
                    .into_iter()
                    .chain(cells)
                    .chain(last),
            );
        }
    }
    table.print()
}

fn print_owned(all: &[Owned<&Listed>]) -> Result<()> {
    let mut table = Table::new(["USER", "NAME", "JOBS", "SIZE", "USED", "IMAGE"]);
    for Owned { user, entry, .. } in all {
        let jobs = Vec::from_iter(entry.jobs.iter().map(u32::to_string)).join(",");
        table.add([
            (*user).into(),
            entry.name.clone(),
            if jobs.is_empty() { "-".into() } else { jobs },
            entry.size(),
            entry.used(),
            entry.image.clone(),
        ]);
    }
    table.print()
}
