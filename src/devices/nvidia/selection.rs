//! `NVIDIA_VISIBLE_DEVICES`, which can only narrow the step's GPUs.

use tracing::warn;

use super::paths::{CAPABILITY_NODE, minor};
use super::procfs::Card;
use crate::devices::gpu::{StepGpu, Vendor};
use crate::devices::host::PciAddress;
use crate::devices::variables::{NVIDIA_DEVICES, parse_indexes};

/// Takes the NVIDIA GPUs that `selection` does not name out of the container.
pub fn narrow(members: &mut [StepGpu], cards: &[Card], selection: &str) {
    let members = members.iter_mut();
    let mut own: Vec<&mut StepGpu> = members.filter(|m| m.vendor == Vendor::Nvidia).collect();
    // Prologs often copy Slurm's node-wide list into the variable.
    let is_slurms_list = parse_indexes(selection) == Some(own.iter().map(|m| m.index).collect());
    if is_slurms_list || selection.split(',').any(|entry| entry == "all") {
        return;
    }
    own.sort_by_key(|member| Card::of(cards, &member.gpu).map(|card| card.address));
    let names = names(&own, cards);
    own.iter_mut().for_each(|m| m.in_container = false);
    let entries = selection.split(',').map(str::trim);
    for entry in entries.filter(|entry| !matches!(*entry, "" | "none" | "void")) {
        let spelling = PciAddress::parse(entry).map_or(entry.into(), |address| address.to_string());
        let mut is_known = false;
        for (member, names) in own.iter_mut().zip(&names) {
            if names.iter().any(|n| n.eq_ignore_ascii_case(&spelling)) {
                (member.in_container, is_known) = (true, true);
            }
        }
        if !is_known {
            warn!(
                "ignoring {entry:?} in {NVIDIA_DEVICES}: it names none of this step's {} GPUs, \
                 which are numbered from 0",
                own.len()
            );
        }
    }
}

/// What each GPU can be called, with numbers as `nvidia-smi` shows them when nothing is narrowed.
fn names(members: &[&mut StepGpu], cards: &[Card]) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    let (mut card_number, mut part_number) = (0, 0);
    for (position, member) in members.iter().enumerate() {
        if let Some(previous) = members[..position].last() {
            (card_number, part_number) = match minor(&previous.gpu) == minor(&member.gpu) {
                true => (card_number, part_number + 1),
                false => (card_number + 1, 0),
            };
        }
        let mut names = vec![card_number.to_string()];
        if member.gpu.node_numbers(CAPABILITY_NODE).next().is_some() {
            names.push(format!("{card_number}:{part_number}"));
        }
        names.extend(member.gpu.uuid.clone());
        if let Some(card) = Card::of(cards, &member.gpu) {
            names.push(card.address.to_string());
            names.extend(card.uuid.clone());
        }
        all.push(names);
    }
    all
}
