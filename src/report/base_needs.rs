//! What a base system must have, as a table and as data.

use itertools::Itertools;
use serde::Serialize;

use crate::matrix::{Need, libraries};
use crate::report::{Report, Table};
use crate::stack::survey::base_needs::BaseNeeds;
use crate::text::some;

#[derive(Serialize)]
struct Row<'a> {
    /// A library's or a program's name, or a symbol version such as `GLIBC_2.28`.
    name: String,
    debian: Option<&'a str>,
    fedora: Option<&'a str>,
    /// False if only some feature needs it.
    required: bool,
    packages: Vec<&'a str>,
}

pub fn describe(needs: &BaseNeeds, report: &mut Report) {
    let families = [
        ("GLIBC", "libc6", "glibc"),
        ("GLIBCXX", "libstdc++6", "libstdc++"),
        ("CXXABI", "libstdc++6", "libstdc++"),
    ];
    let versions = families.into_iter().filter_map(|(family, debian, fedora)| {
        let need = needs.versions.get(family)?;
        Some(Row {
            name: format!("{family}_{}", need.level),
            debian: Some(debian),
            fedora: Some(fedora),
            required: true,
            packages: need.packages.iter().map(String::as_str).collect(),
        })
    });
    let named = needs.libraries.iter().map(|(name, need)| {
        let known = libraries::system_library(name);
        Row {
            name: name.clone(),
            debian: known.map(|library| library.debian.as_str()),
            fedora: known.map(|library| library.fedora.as_str()),
            required: need.level == Need::Required,
            packages: need.packages.iter().map(String::as_str).collect(),
        }
    });
    let compiler = (!needs.compiler_users.is_empty()).then(|| Row {
        name: "cc".into(),
        debian: Some("build-essential"),
        fedora: Some("gcc"),
        required: false,
        packages: needs.compiler_users.iter().map(String::as_str).collect(),
    });
    let rows =
        versions.chain(named).chain(compiler).sorted_by_key(|row| !row.required).collect_vec();
    let groups = rows.iter().into_group_map_by(|row| group_of(row));
    let line = |first: &Row| {
        let group = &groups[&group_of(first)];
        let packages = some(group.iter().flat_map(|row| &row.packages).unique(), 2);
        let scope = if first.required { "" } else { "a feature of " };
        let [debian, fedora] =
            [first.debian, first.fedora].map(|name| name.unwrap_or("-").to_owned());
        vec![
            some(group.iter().map(|row| &row.name), 2),
            debian,
            fedora,
            format!("{scope}{packages}"),
        ]
    };
    let lines = rows.iter().unique_by(|row| group_of(row)).map(line).collect_vec();
    if !lines.is_empty() {
        report.table(Table::new(&["The system must have", "Debian", "Fedora", "For"], lines));
    }
    report.fact("base_needs", &rows);
}

/// One line for each system package, or else for each set of users.
fn group_of<'a>(row: &'a Row) -> (bool, Result<&'a str, &'a [&'a str]>) {
    (row.required, row.debian.ok_or(&row.packages))
}
