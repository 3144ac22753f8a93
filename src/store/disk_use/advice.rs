//! Says what fills a disk, and gives only the advice that would free a real part of it.

use std::cmp::Reverse;

use indicatif::HumanBytes;

use super::measure::{Content, DiskUse, Share};
use crate::store::space::Usage;

/// How many containers or images are named for one kind of content.
const MOST_NAMED: usize = 3;

/// Who gets the advice, which decides what they can do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// A user whose pull, build or start has just failed for lack of room.
    FailedUser,
    /// The same, if their quota was the cause.
    UserOverQuota,
    User,
    Root,
}

impl DiskUse {
    /// Such as "your idle containers take 9.00 GiB (pyxis_a 8.00 GiB)", the largest share first.
    pub fn contents(&self, reader: Reader) -> Option<String> {
        let describe = |(content, amount): (Content, u64)| {
            let (subject, amount) = (self.subject(content, reader), self.show(amount));
            match self.largest(content).join(", ") {
                largest if largest.is_empty() => format!("{subject} take {amount}"),
                largest => format!("{subject} take {amount} ({largest})"),
            }
        };
        let parts: Vec<_> = self
            .large_shares(reader)
            .into_iter()
            .map(describe)
            .collect();
        (!parts.is_empty()).then(|| parts.join(", and "))
    }

    pub fn remedies(&self, reader: Reader) -> Vec<&'static str> {
        let shares = self.large_shares(reader).into_iter();
        let mut remedies: Vec<_> = shares
            .filter_map(|(content, _)| remedy(content, reader))
            .collect();
        if remedies.is_empty() {
            remedies.push(more_room(reader));
        }
        remedies
    }

    /// A share under the floor is left out, since freeing it might not even let a container start.
    fn large_shares(&self, reader: Reader) -> Vec<(Content, u64)> {
        let mut totals: Vec<(Content, u64)> = Vec::new();
        for share in &self.shares {
            let amount = self.amount(share.usage);
            match totals
                .iter_mut()
                .find(|(content, _)| *content == share.content)
            {
                Some((_, total)) => *total += amount,
                None => totals.push((share.content, amount)),
            }
        }
        if reader != Reader::UserOverQuota {
            let measured = self.shares.iter().map(|share| share.usage).sum();
            totals.push((Content::Other, self.amount(self.used - measured)));
        }
        totals.retain(|&(_, total)| total >= self.amount(self.space.floor()).max(1));
        totals.sort_by_key(|&(_, total)| Reverse(total));
        totals
    }

    fn largest(&self, content: Content) -> Vec<String> {
        let mut shares =
            Vec::from_iter(self.shares.iter().filter(|share| share.content == content));
        shares.sort_by_key(|share| Reverse(self.amount(share.usage)));
        let describe = |share: &Share| {
            let name = match (share.name.as_ref()?, &share.owner) {
                (name, Some(owner)) => format!("{name} of {owner}"),
                (name, None) => name.clone(),
            };
            let (name, amount) = (
                name.replace(char::is_control, "?"),
                self.amount(share.usage),
            );
            (amount > 0).then(|| format!("{name}: {}", self.show(amount)))
        };
        shares
            .into_iter()
            .filter_map(describe)
            .take(MOST_NAMED)
            .collect()
    }

    fn amount(&self, usage: Usage) -> u64 {
        if self.lacks_inodes {
            usage.inodes
        } else {
            usage.bytes
        }
    }

    fn show(&self, amount: u64) -> String {
        match self.lacks_inodes {
            true => format!("{amount} inodes"),
            false => HumanBytes(amount).to_string(),
        }
    }

    fn subject(&self, content: Content, reader: Reader) -> String {
        let whose = if reader == Reader::Root { "" } else { "your " };
        let what = match content {
            Content::IdleContainers => "idle containers",
            Content::RunningContainers => "running containers",
            Content::UnusedImages => "unused images",
            Content::NeededImages => "images that containers need",
            Content::UnfinishedWork => "unfinished pulls, copies and steps",
            Content::Ballast => "reserves for a full disk",
            Content::SiteImages => return "the site's images".into(),
            Content::Other => {
                let known = match reader {
                    Reader::Root => "files outside the stores",
                    _ => "other users and programs",
                };
                let uncounted = if self.is_partial {
                    " or files that could not be counted"
                } else {
                    ""
                };
                return format!("{known}{uncounted}");
            }
        };
        format!("{whose}{what}")
    }
}

/// No name of a user's choosing is part of a command, since root might paste that into a shell.
fn remedy(content: Content, reader: Reader) -> Option<&'static str> {
    Some(match (content, reader) {
        (Content::IdleContainers, Reader::Root) => "run `pyxis remove --user USER NAME`",
        (Content::IdleContainers, _) => "run `pyxis remove NAME` on this node",
        (Content::RunningContainers, Reader::Root) => {
            "cancel the jobs that `pyxis list --all-users` shows for them"
        }
        (Content::RunningContainers, _) => {
            "delete files in the running containers, or end their jobs"
        }
        // Not `--all`, since a built image cannot be fetched again.
        (Content::UnusedImages, Reader::Root) => "run `pyxis prune --all-users IMAGE`",
        (Content::UnusedImages, _) => "run `pyxis prune IMAGE` on this node",
        (Content::NeededImages, Reader::Root) => {
            "remove the containers that `pyxis list --all-users` shows with those images"
        }
        (Content::NeededImages, _) => {
            "remove the containers that `pyxis list --json` shows with those images"
        }
        (Content::UnfinishedWork, Reader::Root) => {
            "run `pyxis prune --all-users` if no job is at that work"
        }
        (Content::UnfinishedWork, Reader::User) => "run `pyxis prune` if no job is at that work",
        // That is the failed work itself, which would need the room again.
        (Content::UnfinishedWork, _) => more_room(reader),
        (Content::SiteImages, Reader::Root) => "run `pyxis prune --site IMAGE`",
        (Content::SiteImages | Content::Ballast, _) => return None,
        (Content::Other, Reader::Root) => "look for the other files with `du -x`",
        (Content::Other, _) => "ask the admin, to whom `pyxis doctor` shows all users' shares",
    })
}

fn more_room(reader: Reader) -> &'static str {
    match reader {
        Reader::UserOverQuota => "ask the admin for a larger quota",
        Reader::FailedUser | Reader::User | Reader::Root => {
            "have `path` under [store] in pyxis.toml name a larger disk"
        }
    }
}
