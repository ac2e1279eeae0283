//! Compares snapshots: one machine before and after, or the nodes of a fleet.

mod traits;
mod wording;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use itertools::Itertools;

use self::traits::{Key, Traits};
use crate::checks::{Check, Layer, Severity};
use crate::machine::host::snapshot::Snapshot;
use crate::report::{Report, Section, Table};
use crate::text::{count, some};

#[derive(Debug)]
pub struct Member {
    /// No two are the same.
    pub name: String,
    pub file: PathBuf,
    pub snapshot: Snapshot,
}

/// One thing on which the snapshots do not agree.
struct Difference<'a> {
    key: &'a Key,
    /// Each member's value, where it has one.
    values: Vec<Option<&'a str>>,
    /// The commonest value or, of two, the first.
    usual: &'a str,
}

struct Fleet<'a> {
    members: &'a [Member],
    /// Whether the snapshots show one machine at different times.
    is_one_machine: bool,
}

pub fn check(members: &[Member], report: &mut Report) {
    let fleet = Fleet { members, is_one_machine: is_one_machine(members) };
    let traits = members.iter().map(|member| Traits::of(&member.snapshot)).collect_vec();
    let keys: BTreeSet<_> = traits.iter().flat_map(Traits::keys).collect();
    let differences = keys.into_iter().filter_map(|key| Difference::of(key, &traits)).collect_vec();

    // What differs on the same members under the same code has, most likely, one cause.
    let kind = |it: &Difference| (fleet.code_of(it), it.odd_members());
    for wanted in differences.iter().map(kind).unique() {
        let alike = differences.iter().filter(|it| kind(it) == wanted).collect_vec();
        report.add(fleet.finding(&alike, &differences));
    }
    fleet.describe(&differences, report);
    fleet.say_what_is_missing(report);
}

/// By the GPUs' UUIDs. Without those, two snapshots are taken for a before and an after.
fn is_one_machine(members: &[Member]) -> bool {
    let uuids = members.iter().map(|member| {
        member.snapshot.host.pci.cards.iter().flat_map(|card| &card.uuid).collect::<BTreeSet<_>>()
    });
    let uuids = uuids.collect_vec();
    match uuids.iter().any(BTreeSet::is_empty) {
        true => members.len() == 2,
        false => uuids.iter().all(|these| !these.is_disjoint(&uuids[0])),
    }
}

impl<'a> Difference<'a> {
    fn of(key: &'a Key, traits: &'a [Traits]) -> Option<Self> {
        let values = traits.iter().map(|traits| traits.value(key)).collect_vec();
        let counts = values.iter().flatten().copied().counts();
        let usual = values.iter().flatten().copied().min_by_key(|value| Reverse(counts[value]))?;
        (counts.len() > 1).then_some(Self { key, values, usual })
    }

    fn name(&self) -> &str {
        &self.key.1
    }

    fn odd_members(&self) -> Vec<usize> {
        self.values.iter().positions(|value| value.is_some_and(|it| it != self.usual)).collect()
    }

    fn cell(&self, member: usize) -> String {
        self.values[member].unwrap_or("not recorded").to_owned()
    }
}

impl Fleet<'_> {
    fn names(&self, members: &[usize]) -> String {
        some(members.iter().map(|&index| &self.members[index].name), 4)
    }

    fn describe(&self, differences: &[Difference], report: &mut Report) {
        let matters = |it: &&Difference| self.severity_of(it) > Severity::Note;
        let grave = differences.iter().filter(matters).collect_vec();
        let groups = self.groups(&grave);
        let found = format!(
            "{} in {}",
            count(self.members.len(), "snapshot"),
            count(groups.len(), "group")
        );
        report.layer(Layer::Fleet, found);

        if let [first, second] = self.members {
            let rows = differences.iter().map(|it| vec![it.name().into(), it.cell(0), it.cell(1)]);
            let table = Table::new(&["What", &first.name, &second.name], rows);
            report.sections.extend((!differences.is_empty()).then_some(Section::Table(table)));
        } else {
            let row = |group: &Vec<usize>| {
                let odd = grave.iter().filter(|it| it.odd_members().contains(&group[0]));
                let odd =
                    odd.map(|it| format!("{} {}", it.name(), it.cell(group[0]))).collect_vec();
                let odd = if odd.is_empty() { "nothing".into() } else { some(odd, 3) };
                vec![group.len().to_string(), self.names(group), odd]
            };
            report.table(Table::new(&["Nodes", "Names", "Differ in"], groups.iter().map(row)));
        }
        let names =
            |group: &Vec<usize>| group.iter().map(|&it| &self.members[it].name).collect_vec();
        report.fact("groups", groups.iter().map(names).collect_vec());
    }

    /// The members that agree on all that matters, the largest group first.
    fn groups(&self, differences: &[&Difference]) -> Vec<Vec<usize>> {
        let values = |&member: &usize| {
            differences.iter().map(|it| it.values[member].unwrap_or(it.usual)).collect_vec()
        };
        let groups = (0..self.members.len()).into_group_map_by(values).into_values();
        groups.sorted_by_key(|group| (Reverse(group.len()), group[0])).collect()
    }

    fn say_what_is_missing(&self, report: &mut Report) {
        let lacking = |lacks: fn(&Snapshot) -> bool| {
            let members = self.members.iter().positions(|it| lacks(&it.snapshot)).collect_vec();
            (!members.is_empty()).then(|| self.names(&members))
        };
        if let Some(names) = lacking(|snapshot| snapshot.host.probes.is_none()) {
            report.skip(Check::CudaInit, format!("no probe ran for {names}"));
        }
        if let Some(names) = lacking(|snapshot| snapshot.environment.is_none()) {
            report.skip(
                Check::Requirements,
                format!("`snapshot --env` recorded no packages for {names}"),
            );
        }
    }
}
