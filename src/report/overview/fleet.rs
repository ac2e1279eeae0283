//! Describes a comparison of snapshots: how two differ, or how three or more group together.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::checks::Layer;
use crate::checks::fleet::{Difference, Fleet};
use crate::report::{Report, ReportSection, Table};
use crate::text::{count, list_first};

pub fn describe(fleet: &Fleet, report: &mut Report) {
    let Fleet { members, differences, .. } = fleet;
    let significant = differences.iter().filter(|it| fleet.is_significant(it)).collect_vec();
    let groups = group_members(members.len(), &significant);
    let snapshots = count(members.len(), "snapshot");
    report.set_layer(Layer::Fleet, format!("{snapshots} in {}", count(groups.len(), "group")));

    if let [first, second] = members {
        let row = |it: &Difference| vec![it.name.clone(), it.cell(0).into(), it.cell(1).into()];
        let table = Table::new(&["What", &first.name, &second.name], differences.iter().map(row));
        report.sections.extend(table.non_empty().map(ReportSection::Table));
    } else {
        let row = |group: &Vec<usize>| {
            let outliers = significant.iter().filter(|it| it.outliers.contains(&group[0]));
            let cells = outliers.map(|it| format!("{} {}", it.name, it.cell(group[0])));
            let differs_in = list_first(cells.pad_using(1, |_| "nothing".into()), 3);
            vec![group.len().to_string(), fleet.names(group), differs_in]
        };
        report.add_table(Table::new(&["Nodes", "Names", "Differ in"], groups.iter().map(row)));
    }
    let names = |group: &Vec<usize>| group.iter().map(|&it| &members[it].name).collect_vec();
    report.add_fact("groups", groups.iter().map(names).collect_vec());
}

/// Groups the indexes of the members that agree on all of `differences`, the largest group first.
fn group_members(member_count: usize, differences: &[&Difference]) -> Vec<Vec<usize>> {
    let values = |&member: &usize| {
        differences.iter().map(|it| it.values[member].as_ref().unwrap_or(&it.usual)).collect_vec()
    };
    let groups = (0..member_count).into_group_map_by(values).into_values();
    groups.sorted_by_key(|group| (Reverse(group.len()), group[0])).collect()
}
