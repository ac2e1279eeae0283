//! Finds the properties on which snapshots disagree, and starts a finding for a group of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use super::properties::{Key, Properties, Topic};
use crate::checks::{Code, Finding, Fix, Severity, Step};
use crate::machine::host::snapshot::Snapshot;
use crate::text::{count, list_first};

#[derive(Debug)]
pub struct Member {
    /// A name that no other member has.
    pub name: String,
    pub file: PathBuf,
    pub snapshot: Snapshot,
}

pub struct Fleet<'a> {
    pub members: &'a [Member],
    pub differences: Vec<Difference>,
    /// Whether the snapshots show one machine at different times.
    pub is_one_machine: bool,
}

/// One property on which the snapshots disagree.
pub struct Difference {
    pub topic: Topic,
    pub name: String,
    /// Each member's value, if it recorded one.
    pub values: Vec<Option<String>>,
    /// The most common value or, in a tie, the first.
    pub usual: String,
    /// The indexes of the members that have another value.
    pub outliers: Vec<usize>,
}

#[derive(Serialize)]
struct Evidence<'a> {
    odd: Vec<&'a String>,
    values: BTreeMap<&'a String, BTreeMap<&'a String, &'a Option<String>>>,
}

impl<'a> Fleet<'a> {
    pub fn compare(members: &'a [Member]) -> Self {
        let all = members.iter().map(|it| Properties::from_snapshot(&it.snapshot)).collect_vec();
        let keys: BTreeSet<_> = all.iter().flat_map(Properties::keys).collect();
        let differences = keys.into_iter().filter_map(|key| Difference::find(key, &all)).collect();
        Self { members, differences, is_one_machine: is_one_machine(members) }
    }

    pub fn names(&self, members: &[usize]) -> String {
        list_first(members.iter().map(|&index| &self.members[index].name), 4)
    }

    /// Returns whether a difference is more than a note, and so splits the fleet into groups.
    pub fn is_significant(&self, difference: &Difference) -> bool {
        match difference.topic {
            Topic::UvmMajor | Topic::OtherMajor => self.is_one_machine,
            Topic::OtherSoftware | Topic::Setting => false,
            _ => true,
        }
    }

    /// Builds one finding for each group of differences in `topics` that have the same outliers,
    /// since those most likely have one cause.
    pub(super) fn check_groups(
        &self,
        topics: &[Topic],
        check: impl Fn(&[&Difference]) -> Finding,
    ) -> Vec<Finding> {
        let differences = || self.differences.iter().filter(|it| topics.contains(&it.topic));
        let group = |outliers| differences().filter(|it| it.outliers == outliers).collect_vec();
        differences()
            .map(|it| it.outliers.as_slice())
            .unique()
            .map(|it| check(&group(it)))
            .collect()
    }

    /// Starts the finding for a group of differences.
    pub(super) fn finding(&self, severity: Severity, code: Code, group: &[&Difference]) -> Finding {
        // torch brings its own NCCL, so the message names torch.
        let lead = group.iter().position(|it| it.name == "torch").unwrap_or(0);
        let mut sentences = group.iter().map(|it| self.describe(it)).collect_vec();
        let names = self.members.iter().map(|member| &member.name);
        let values = group.iter().map(|it| (&it.name, names.clone().zip(&it.values).collect()));
        let odd = group[0].outliers.iter().map(|&index| &self.members[index].name).collect();
        Finding::new(severity, code, sentences.remove(lead))
            .details("also", sentences)
            .evidence(Evidence { odd, values: values.collect() })
    }

    /// Returns the fix that runs `stackcheck host` on a member's snapshot.
    pub(super) fn diagnose(&self, member: usize, summary: &str) -> Fix {
        let command = ["stackcheck", "host", "--target"].map(AsRef::as_ref).into_iter();
        Fix::new(summary, [Step::run(command.chain([self.members[member].file.as_os_str()]))])
    }

    fn describe(&self, difference: &Difference) -> String {
        let Difference { name, usual, values, outliers, .. } = difference;
        if let [first, second] = self.members {
            let other = difference.cell(1);
            return format!("{name}: {usual} in {}, {other} in {}", first.name, second.name);
        }
        let by_value =
            outliers.iter().copied().into_group_map_by(|&member| difference.cell(member));
        let odd =
            by_value.iter().sorted().map(|(value, it)| format!("{value} on {}", self.names(it)));
        let agreeing = values.iter().flatten().filter(|value| *value == usual).count();
        format!("{name}: {}, but {usual} on {}", odd.format("; "), count(agreeing, "other node"))
    }
}

/// Compares the GPUs' UUIDs. Without those, two snapshots are taken for a before and an after.
fn is_one_machine(members: &[Member]) -> bool {
    let cards = members.iter().map(|member| &member.snapshot.host.pci.cards);
    let uuids: Vec<BTreeSet<_>> =
        cards.map(|it| it.iter().flat_map(|card| &card.uuid).collect()).collect();
    match uuids.iter().any(BTreeSet::is_empty) {
        true => members.len() == 2,
        false => uuids.iter().all(|these| !these.is_disjoint(&uuids[0])),
    }
}

impl Difference {
    fn find(key: &Key, members: &[Properties]) -> Option<Self> {
        let values = members.iter().map(|member| member.value(key).map(String::from)).collect_vec();
        let counts = values.iter().flatten().counts();
        let usual = values.iter().flatten().min_by_key(|value| Reverse(counts[value]))?.clone();
        let is_unusual = |value: &Option<String>| value.as_ref().is_some_and(|it| *it != usual);
        let outliers = values.iter().positions(is_unusual).collect_vec();
        let (topic, name) = key.clone();
        (!outliers.is_empty()).then_some(Self { topic, name, values, usual, outliers })
    }

    pub fn cell(&self, member: usize) -> &str {
        self.values[member].as_deref().unwrap_or("not recorded")
    }
}
