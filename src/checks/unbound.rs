//! Words for symbols that do not bind: both signatures, with the difference marked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;
use serde_json::json;

use crate::elf::demangle::readable;
use crate::elf::near_miss::{self, NearMiss};
use crate::report::Finding;
use crate::report::words::count;
use crate::torch::releases::Releases;

/// Symbols shown in full. JSON has them all.
const SHOWN: usize = 2;

#[derive(Debug)]
pub struct Unbound {
    pub name: String,
    pub files: BTreeSet<String>,
    pub near_miss: Option<NearMiss>,
}

/// Merges `(symbol, file)` pairs and finds each symbol's near miss. The most telling come first.
pub fn gather<'a>(
    uses: impl IntoIterator<Item = (&'a str, String)>,
    exports: impl Iterator<Item = &'a [u8]>,
) -> Vec<Unbound> {
    let mut files: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    uses.into_iter().for_each(|(symbol, file)| _ = files.entry(symbol).or_default().insert(file));
    let near_misses = near_miss::find_all(&files.keys().copied().collect_vec(), exports);
    let symbols = files.into_iter().zip(near_misses);
    let symbols = symbols.map(|((name, files), near_miss)| Unbound {
        name: name.to_owned(),
        files,
        near_miss,
    });
    let rank = |it: &Unbound| {
        let changes = it.near_miss.as_ref().map_or(usize::MAX, |miss| miss.changes.len());
        (string_abi([it]).is_none(), changes, std::cmp::Reverse(it.files.len()), it.name.len())
    };
    symbols.sorted_by_key(rank).collect()
}

/// Whether the consumer wants the C++11 string ABI, if the two sides differ in it.
pub fn string_abi<'a>(symbols: impl IntoIterator<Item = &'a Unbound>) -> Option<bool> {
    symbols.into_iter().find_map(|symbol| symbol.near_miss.as_ref()?.string_abi())
}

/// Adds the symbols to a finding. With `releases`, says when each one changed.
pub fn describe(mut finding: Finding, symbols: &[Unbound], releases: Option<&Releases>) -> Finding {
    let names = symbols
        .iter()
        .flat_map(|it| [Some(&it.name), it.near_miss.as_ref().map(|miss| &miss.found)]);
    let exporters = releases.map(|it| it.exporters(&names.flatten().map(String::as_str).collect()));
    let exported_by = |name: &str| Some(releases?.describe(exporters.as_ref()?.get(name)?));

    for symbol in symbols.iter().take(SHOWN) {
        let wanted = readable(&symbol.name);
        finding = finding.detail("needs", &wanted);
        let history = exported_by(&symbol.name).map(|it| format!("torch {it} export it"));
        let Some(miss) = &symbol.near_miss else {
            let verdict = history.unwrap_or_else(|| "nothing of that name is exported".to_owned());
            finding = finding
                .detail("", verdict)
                .details("mangled", (wanted != symbol.name).then(|| symbol.name.clone()));
            continue;
        };
        let found = readable(&miss.found);
        let removed = miss.wanted_marks.len() > miss.found_marks.len();
        finding = finding
            .details("", removed.then(|| underline(&wanted, &miss.wanted_marks)))
            .detail("found", &found)
            .details(
                "",
                (!miss.found_marks.is_empty()).then(|| underline(&found, &miss.found_marks)),
            )
            .detail("", miss.changes.iter().join("; "))
            .details(
                "",
                history.map(|old| match exported_by(&miss.found) {
                    Some(new) => format!("{old}; the other form is in {new}"),
                    None => old,
                }),
            )
            .details("mangled", [symbol.name.clone(), miss.found.clone()]);
    }
    let rest = symbols.len().saturating_sub(SHOWN);
    let files: BTreeSet<_> = symbols.iter().flat_map(|symbol| &symbol.files).collect();
    let as_json = |it: &Unbound| {
        json!({
            "mangled": it.name,
            "demangled": readable(&it.name),
            "files": it.files,
            "exported_by": exported_by(&it.name),
            "found": it.near_miss.as_ref().map(|miss| json!({
                "mangled": miss.found,
                "demangled": readable(&miss.found),
                "exported_by": exported_by(&miss.found),
                "changes": miss.changes,
                "description": miss.changes.iter().join("; "),
            })),
        })
    };
    finding
        .details("and", (rest > 0).then(|| count(rest, "more symbol")))
        .details("in", files.iter().map(|file| file.to_string()))
        .evidence("symbols", symbols.iter().map(as_json).collect_vec())
        .evidence("files", files)
}

fn underline(text: &str, marks: &[Range<usize>]) -> String {
    let mark = |(at, _)| if marks.iter().any(|range| range.contains(&at)) { '^' } else { ' ' };
    text.char_indices().map(mark).collect::<String>().trim_end().to_owned()
}
