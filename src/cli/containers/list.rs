//! `list`.

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::lookup::running_unnamed;
use crate::cli::Context;
use crate::cli::output::print;
use crate::helper::join;
use crate::image::Digest;
use crate::store::Store;
use crate::store::container::ContainerId;

#[derive(Args)]
pub struct List {
    /// Show a process of each running step, also in unnamed containers
    #[arg(short, long)]
    fancy: bool,
    /// As --fancy, in JSON
    #[arg(long, conflicts_with = "fancy")]
    json: bool,
    /// Enroot ignores these too
    #[arg(hide = true)]
    _words: Vec<String>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    image: String,
    digest: Option<Digest>,
    /// The oldest process of each step that runs in the container.
    pids: Vec<i32>,
}

impl List {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.store()?;
        let names = store.container_names()?;
        if !self.fancy && !self.json {
            return names.iter().try_for_each(print);
        }
        let named = names
            .into_iter()
            .map(|name| (name.to_string(), ContainerId::Named(name)));
        let all = named.chain(running_unnamed(&store)?);
        let listed: Vec<_> = all.map(|(name, id)| describe(&store, name, &id)).collect();
        if self.json {
            return print(serde_json::to_string_pretty(&listed)?);
        }
        let width = listed
            .iter()
            .map(|container| container.name.len())
            .max()
            .unwrap_or(0)
            .max("NAME".len());
        print(format!("{:width$}  {:7}  COMMAND", "NAME", "PID"))?;
        for Listed { name, pids, .. } in listed {
            if pids.is_empty() {
                print(&name)?;
            }
            for pid in pids {
                let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
                let command = String::from_utf8_lossy(&command).replace(char::is_control, " ");
                print(format!("{name:width$}  {pid:<7}  {}", command.trim_end()))?;
            }
        }
        Ok(())
    }
}

fn describe(store: &Store, name: String, id: &ContainerId) -> Listed {
    let container = store.container(id);
    let record = container.record().ok().flatten().unwrap_or_default();
    let first =
        |reply: crate::messages::JoinReply| Some(reply.processes().first()?.as_raw_nonzero().get());
    Listed {
        name,
        image: record.image,
        digest: record.digest,
        pids: join::replies(&container).filter_map(first).collect(),
    }
}
