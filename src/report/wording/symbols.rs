//! Words for symbols that do not bind: both signatures, with the difference marked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;

use super::evidence::{self, Evidence, SymbolName};
use crate::checks::environment::symbols::MissingSymbols;
use crate::checks::{Fault, Finding};
use crate::native::elf::demangle::readable;
use crate::native::elf::near_miss::NearMiss;
use crate::python::torch::releases::Releases;
use crate::stack::survey::near_misses::UnboundSymbol;
use crate::text::count;

/// Symbols shown in full. JSON has them all.
const SHOWN: usize = 2;
/// Longer signatures are shortened, and longer mangled names left to JSON.
const WIDEST: usize = 140;

/// Symbols, each with the files that import it. The most telling come first.
pub struct Unbound<'a>(Vec<(&'a UnboundSymbol, BTreeSet<&'a str>)>);

pub fn missing(finding: Finding, faults: &[Fault<MissingSymbols>]) -> Finding {
    let unbound = Unbound::gather(
        faults.iter().flat_map(|fault| fault.symbols.iter().map(|symbol| (symbol, &*fault.file))),
    );
    let package = faults[0].package.as_ref().map_or("the interpreter".into(), ToString::to_string);
    let message = match unbound.symbols().find_map(|symbol| symbol.provider.as_ref()) {
        Some(provider) => format!("{package} was built for another {provider}"),
        None => format!(
            "{package} needs {} that nothing defines",
            count(unbound.symbols().len(), "symbol")
        ),
    };
    unbound.describe(finding.message(message), None).at(&faults[0].root, None)
}

impl<'a> Unbound<'a> {
    /// Takes each symbol with a file that imports it.
    pub fn gather(uses: impl IntoIterator<Item = (&'a UnboundSymbol, &'a str)>) -> Self {
        let mut by_name = BTreeMap::new();
        for (symbol, file) in uses {
            by_name.entry(&symbol.name).or_insert((symbol, BTreeSet::new())).1.insert(file);
        }
        let ranked = by_name.into_values().sorted_by_key(
            |(UnboundSymbol { name, near_miss, .. }, files)| {
                let changes = near_miss.as_ref().map_or(usize::MAX, |miss| miss.changes.len());
                (
                    near_miss.as_deref().and_then(NearMiss::string_abi).is_none(),
                    changes,
                    Reverse(files.len()),
                    name.len(),
                )
            },
        );
        Self(ranked.collect())
    }

    pub fn symbols(&self) -> impl ExactSizeIterator<Item = &'a UnboundSymbol> {
        self.0.iter().map(|(symbol, _)| *symbol)
    }

    /// `None` unless the two sides differ in their string ABI.
    pub fn wants_cxx11_strings(&self) -> Option<bool> {
        self.symbols().find_map(|symbol| symbol.near_miss.as_ref()?.string_abi())
    }

    /// Adds the symbols to a finding. With `releases`, says when each one changed.
    pub fn describe(&self, mut finding: Finding, releases: Option<&Releases>) -> Finding {
        let changed = self
            .symbols()
            .filter_map(|symbol| Some((&symbol.name, symbol.near_miss.as_ref()?)))
            .collect_vec();
        let names = self
            .symbols()
            .map(|symbol| &*symbol.name)
            .chain(changed.iter().map(|(_, miss)| &*miss.found));
        let exporters = releases.map(|releases| releases.exporters(&names.collect()));
        let exported_by = |name: &str| Some(releases?.describe(exporters.as_ref()?.get(name)?));

        for &(name, miss) in changed.iter().take(SHOWN) {
            let history = exported_by(name).map(|old| match exported_by(&miss.found) {
                Some(new) => format!("torch {old} export the first, and {new} the second"),
                None => format!("torch {old} export the first"),
            });
            let has_lost_parts = miss.wanted_marks.len() > miss.found_marks.len();
            let lost = if has_lost_parts { &miss.wanted_marks[..] } else { &[] };
            finding = finding
                .details("needs", marked(&readable(name), &miss.wanted_marks, lost))
                .details(
                    "found",
                    marked(&readable(&miss.found), &miss.found_marks, &miss.found_marks),
                )
                .detail("", miss.changes.iter().join("; "))
                .details("", history)
                .details(
                    "mangled",
                    [name, &miss.found].into_iter().filter(|name| name.len() <= WIDEST).cloned(),
                );
        }
        let rest = changed.len().saturating_sub(SHOWN);
        let absent = self.symbols().filter(|symbol| symbol.near_miss.is_none()).map(|symbol| {
            let history =
                exported_by(&symbol.name).map(|releases| format!(", which is in torch {releases}"));
            marked(&readable(&symbol.name), &[], &[]).concat() + &history.unwrap_or_default()
        });
        let spell = |mangled| SymbolName {
            mangled,
            demangled: readable(mangled),
            exported_by: exported_by(mangled),
        };
        let records = self.0.iter().map(|(symbol, files)| {
            let found = symbol.near_miss.as_deref().map(|NearMiss { found, changes, .. }| {
                evidence::NearMiss {
                    name: spell(found),
                    changes,
                    description: changes.iter().join("; "),
                }
            });
            evidence::Symbol { name: spell(&symbol.name), files, found }
        });
        let files = self
            .0
            .iter()
            .flat_map(|(_, files)| files)
            .sorted()
            .dedup()
            .map(|file| file.to_string())
            .collect_vec();
        finding
            .evidence(Evidence::Symbols { symbols: records.collect() })
            .evidence(Evidence::Files { files: &files })
            .details("and", (rest > 0).then(|| count(rest, "more changed symbol")))
            .details("absent", absent)
            .details("in", files)
    }
}

/// A signature, and carets under `underlined`. A long one keeps only its name and `kept` parts.
fn marked(text: &str, kept: &[Range<usize>], underlined: &[Range<usize>]) -> Vec<String> {
    let within = |ranges: &[Range<usize>], at| ranges.iter().any(|range| range.contains(&at));
    let name_end = text.find('(').filter(|_| text.len() > WIDEST).unwrap_or(text.len());
    let is_shown = |at: usize| at <= name_end || at + 1 == text.len() || within(kept, at);
    let (mut line, mut carets) = (String::new(), String::new());
    for (shown, run) in &text.char_indices().chunk_by(|(at, _)| is_shown(*at)) {
        if shown {
            for (at, c) in run {
                line.push(c);
                carets.push(if within(underlined, at) { '^' } else { ' ' });
            }
        } else {
            line += " ... ";
            carets += "     ";
        }
    }
    [line, carets.trim_end().to_owned()].into_iter().filter(|line| !line.is_empty()).collect()
}
