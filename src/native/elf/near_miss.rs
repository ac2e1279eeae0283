//! Finds the export that a missing symbol most likely became, and describes what changed.

use std::fmt;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use similar::{Algorithm, DiffTag};

use super::Symbols;
use super::demangle::{self, Signature};

/// The most exports to compare with one symbol. Only a heavily instantiated template has more.
const MAX_CANDIDATES: usize = 256;

/// An export with the same name as a missing symbol, but a different signature.
#[derive(Debug, Clone)]
pub struct NearMiss {
    pub found: String,
    pub changes: Vec<SignatureChange>,
    /// The ranges that differ in the demangled missing symbol, and below in the demangled export.
    pub wanted_ranges: Vec<Range<usize>>,
    pub found_ranges: Vec<Range<usize>>,
}

/// One difference between two C++ signatures. Parameter positions count from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum SignatureChange {
    ParameterChanged { position: usize, from: String, to: String },
    ParameterAdded { position: usize, r#type: String },
    ParameterRemoved { position: usize, r#type: String },
    ParameterQualifiers { position: usize, from: String, to: String },
    TypeMoved { from: String, to: String },
    Qualifiers { from: String, to: String },
    StringAbi { wanted_cxx11: bool },
    TemplateArguments,
}

/// Exports that have the same name as a missing symbol, whatever their parameters, keyed by stem.
#[derive(Debug)]
pub struct Overloads(FxHashMap<Vec<u8>, Vec<String>>);

impl Overloads {
    pub fn find<'a>(symbols: impl Iterator<Item = &'a str>, libraries: &[&Symbols]) -> Self {
        let stems = symbols.map(|symbol| demangle::stem(symbol.as_bytes()));
        let stems: FxHashSet<_> = stems.filter(|stem| !stem.is_empty()).collect();
        let searched = if stems.is_empty() { &[] } else { libraries };
        let in_library = |it: &&Symbols| it.exports(|name| stems.contains(demangle::stem(name)));
        let found: Vec<_> = searched.par_iter().with_max_len(1).flat_map_iter(in_library).collect();
        let mut by_stem: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for name in found {
            by_stem.entry(demangle::stem(name.as_bytes()).to_vec()).or_default().push(name);
        }
        Self(by_stem)
    }

    pub fn get(&self, symbol: &str) -> impl Iterator<Item = &str> {
        self.0.get(demangle::stem(symbol.as_bytes())).into_iter().flatten().map(String::as_str)
    }
}

/// Returns the candidate that has the same name as `symbol` and the most similar signature.
pub fn closest<'a>(symbol: &str, candidates: impl Iterator<Item = &'a str>) -> Option<NearMiss> {
    let wanted = Signature::parse(symbol)?;
    let shared_prefix =
        |other: &str| symbol.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by_key(|candidate| (std::cmp::Reverse(shared_prefix(candidate)), *candidate));
    let misses = candidates.into_iter().take(MAX_CANDIDATES).filter_map(|candidate| {
        let found = Signature::parse(candidate).filter(|found| found.name == wanted.name)?;
        Some(compare(&wanted, &found, candidate)).filter(|miss| !miss.changes.is_empty())
    });
    misses.min_by_key(|miss| miss.changes.iter().map(SignatureChange::cost).sum::<u32>())
}

fn compare(wanted: &Signature, found: &Signature, mangled: &str) -> NearMiss {
    let mut miss = NearMiss {
        found: mangled.to_owned(),
        changes: Vec::new(),
        wanted_ranges: Vec::new(),
        found_ranges: Vec::new(),
    };
    let (old, new) = (wanted.part(&wanted.head), found.part(&found.head));
    if old != new {
        let change =
            abi_or_namespace_change(old, new).unwrap_or(SignatureChange::TemplateArguments);
        miss.record(change, Some(&wanted.head), Some(&found.head));
    }
    compare_parameters(wanted, found, &mut miss);
    let (from, to) = (wanted.part(&wanted.qualifiers), found.part(&found.qualifiers));
    if from != to {
        let change = SignatureChange::Qualifiers { from: from.to_owned(), to: to.to_owned() };
        miss.record(change, Some(&wanted.qualifiers), Some(&found.qualifiers));
    }
    miss
}

fn compare_parameters(wanted: &Signature, found: &Signature, miss: &mut NearMiss) {
    let old: Vec<_> = wanted.parameters.iter().map(|range| wanted.part(range)).collect();
    let new: Vec<_> = found.parameters.iter().map(|range| found.part(range)).collect();
    // Compare equally long lists by position, since a diff could misalign repeated types.
    let runs = if old.len() == new.len() {
        vec![(0..old.len(), 0..new.len())]
    } else {
        let diff = similar::capture_diff_slices(Algorithm::Myers, &old, &new);
        let runs = diff.iter().map(|op| op.as_tag_tuple()).filter(|op| op.0 != DiffTag::Equal);
        runs.map(|(_, old, new)| (old, new)).collect()
    };
    for (mut old_run, mut new_run) in runs {
        loop {
            let (before, after) = (old_run.next(), new_run.next());
            let change = match (before, after) {
                (None, None) => break,
                (Some(i), Some(j)) if old[i] == new[j] => continue,
                (Some(i), Some(j)) => parameter_change(i + 1, old[i], new[j]),
                (Some(i), None) => {
                    SignatureChange::ParameterRemoved { position: i + 1, r#type: old[i].to_owned() }
                }
                (None, Some(j)) => {
                    SignatureChange::ParameterAdded { position: j + 1, r#type: new[j].to_owned() }
                }
            };
            let wanted_range = before.map(|i| &wanted.parameters[i]);
            miss.record(change, wanted_range, after.map(|j| &found.parameters[j]));
        }
    }
}

fn parameter_change(position: usize, old: &str, new: &str) -> SignatureChange {
    let unqualified =
        |text: &str| text.replace(" const", "").replace(" volatile", "").replace('&', "");
    let (from, to) = (old.to_owned(), new.to_owned());
    abi_or_namespace_change(old, new).unwrap_or_else(|| {
        if unqualified(old) == unqualified(new) {
            SignatureChange::ParameterQualifiers { position, from, to }
        } else {
            SignatureChange::ParameterChanged { position, from, to }
        }
    })
}

/// Returns the change if two texts name the same types in a different string ABI or namespace.
fn abi_or_namespace_change(old: &str, new: &str) -> Option<SignatureChange> {
    let (old_plain, new_plain) = (without_cxx11(old), without_cxx11(new));
    let (wanted_cxx11, found_cxx11) = (old.contains("cxx11"), new.contains("cxx11"));
    if old_plain == new_plain && wanted_cxx11 != found_cxx11 {
        return Some(SignatureChange::StringAbi { wanted_cxx11 });
    }
    let (old_names, new_names) = (type_names(&old_plain), type_names(&new_plain));
    let last = |name: &str| name.rsplit("::").next().map(str::to_owned);
    let pairs = || old_names.iter().zip(&new_names);
    if old_names.len() != new_names.len() || pairs().any(|(a, b)| last(a) != last(b)) {
        return None;
    }
    let (from, to) = pairs().find(|(a, b)| a != b)?;
    Some(SignatureChange::TypeMoved { from: (*from).to_owned(), to: (*to).to_owned() })
}

fn without_cxx11(text: &str) -> String {
    text.replace("[abi:cxx11]", "").replace("__cxx11::", "")
}

fn type_names(text: &str) -> Vec<&str> {
    text.split(['<', '>', ',', ' ', '&', '(', ')']).filter(|name| !name.is_empty()).collect()
}

impl NearMiss {
    fn record(
        &mut self,
        change: SignatureChange,
        wanted: Option<&Range<usize>>,
        found: Option<&Range<usize>>,
    ) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
        self.wanted_ranges.extend(wanted.filter(|range| !range.is_empty()).cloned());
        self.found_ranges.extend(found.filter(|range| !range.is_empty()).cloned());
    }

    pub fn wanted_cxx11_abi(&self) -> Option<bool> {
        self.changes.iter().find_map(|change| match change {
            SignatureChange::StringAbi { wanted_cxx11 } => Some(*wanted_cxx11),
            _ => None,
        })
    }
}

impl SignatureChange {
    /// Returns how unlikely the change is. The overload with the lowest total is the near miss.
    fn cost(&self) -> u32 {
        match self {
            Self::StringAbi { .. } | Self::TypeMoved { .. } => 1,
            Self::Qualifiers { .. } | Self::ParameterQualifiers { .. } => 2,
            Self::ParameterAdded { .. } => 3,
            Self::ParameterChanged { .. } | Self::ParameterRemoved { .. } => 4,
            Self::TemplateArguments => 8,
        }
    }
}

impl fmt::Display for SignatureChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ParameterChanged { position, from, to } => {
                write!(f, "parameter {position} changed from {from} to {to}")
            }
            Self::ParameterAdded { position, r#type } => {
                write!(f, "parameter {position} ({type}) was added")
            }
            Self::ParameterRemoved { position, r#type } => {
                write!(f, "parameter {position} ({type}) was removed")
            }
            Self::ParameterQualifiers { position, from, to } => {
                write!(f, "the qualifiers of parameter {position} changed from {from} to {to}")
            }
            Self::TypeMoved { from, to } => write!(f, "{from} moved to {to}"),
            Self::Qualifiers { from, to } if from.is_empty() => write!(f, "the method became {to}"),
            Self::Qualifiers { from, to } if to.is_empty() => {
                write!(f, "the method is no longer {from}")
            }
            Self::Qualifiers { from, to } => write!(f, "the method changed from {from} to {to}"),
            Self::StringAbi { wanted_cxx11 } => write!(
                f,
                "the string ABI differs: needs _GLIBCXX_USE_CXX11_ABI={}, found {}",
                u8::from(*wanted_cxx11),
                u8::from(!wanted_cxx11)
            ),
            Self::TemplateArguments => write!(f, "the template arguments or return type differ"),
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const CXX11: &str = "_ZN3c101fERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

    fn describe(wanted: &str, exports: &[&str]) -> Option<String> {
        let stem = demangle::stem(wanted.as_bytes());
        let overloads = exports.iter().copied().filter(|it| demangle::stem(it.as_bytes()) == stem);
        Some(closest(wanted, overloads)?.changes.iter().join("; "))
    }

    #[test]
    fn describes_each_kind_of_change() {
        let needs_cxx11 = "the string ABI differs: needs _GLIBCXX_USE_CXX11_ABI=1, found 0";
        let needs_old_abi = "the string ABI differs: needs _GLIBCXX_USE_CXX11_ABI=0, found 1";
        let rows = [
            ("_ZN3c101fEiib", "_ZN3c101fEijb", "parameter 2 changed from int to unsigned int"),
            ("_ZN3c101AC1EPKcii", "_ZN3c101AC1EPKciib", "parameter 4 (bool) was added"),
            ("_ZN3c101fEidb", "_ZN3c101fEib", "parameter 2 (double) was removed"),
            ("_ZN3c101fEv", "_ZN3c101fEi", "parameter 1 (int) was added"),
            ("_ZN3c101A1fEv", "_ZNK3c101A1fEv", "the method became const"),
            ("_ZNK3c101A1fEv", "_ZN3c101A1fEv", "the method is no longer const"),
            (
                "_ZN3c101fERi",
                "_ZN3c101fERKi",
                "the qualifiers of parameter 1 changed from int& to int const&",
            ),
            (
                "_ZN2at1fEN3c108optionalIiEENS1_IbEE",
                "_ZN2at1fESt8optionalIiES0_IbE",
                "c10::optional moved to std::optional",
            ),
            (CXX11, "_ZN3c101fERKSs", needs_cxx11),
            ("_ZN3c101fERKSs", CXX11, needs_old_abi),
            ("_ZN3c104nameB5cxx11Ev", "_ZN3c104nameEv", needs_cxx11),
        ];
        for (wanted, found, expected) in rows {
            assert_eq!(describe(wanted, &[found]).as_deref(), Some(expected), "{wanted}");
        }
    }

    #[test]
    fn chooses_closest_overload() {
        let overloads = ["_ZN3c101fEddd", "_ZN3c101fEijb", "_ZN3c101fEv"];
        let expected = "parameter 2 changed from int to unsigned int";
        assert_eq!(describe("_ZN3c101fEiib", &overloads).as_deref(), Some(expected));
    }

    #[test]
    fn ignores_functions_with_other_names() {
        assert_eq!(describe("_ZN3c101fEi", &["_ZN3c101gEi", "_ZN2at1fEi"]), None);
        assert_eq!(describe("_ZN3c101AC1Ei", &["_ZN3c101AD1Ev"]), None);
        assert_eq!(describe("ncclCommRegister", &["ncclCommInitAll"]), None);
    }
}
