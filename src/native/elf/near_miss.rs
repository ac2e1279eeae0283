//! For a symbol that nothing exports, the export that it most likely became, and what changed.

use std::fmt;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use similar::{Algorithm, DiffTag};

use super::Symbols;
use super::demangle::{self, Signature};

/// Exports compared with one symbol. Only a heavily instantiated template has more.
const CANDIDATE_LIMIT: usize = 256;

/// An export with the name of a missing symbol, and another signature.
#[derive(Debug, Clone)]
pub struct NearMiss {
    pub found: String,
    pub changes: Vec<Change>,
    /// What differs, as ranges of the demangled wanted and found names.
    pub wanted_marks: Vec<Range<usize>>,
    pub found_marks: Vec<Range<usize>>,
}

/// Positions count from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Change {
    ParameterChanged { position: usize, from: String, to: String },
    ParameterAdded { position: usize, r#type: String },
    ParameterRemoved { position: usize, r#type: String },
    ParameterQualifiers { position: usize, from: String, to: String },
    TypeMoved { from: String, to: String },
    Qualifiers { from: String, to: String },
    StringAbi { wanted_cxx11: bool },
    TemplateArguments,
}

/// What some libraries export under the same names as some symbols, whatever the parameters.
#[derive(Debug)]
pub struct Namesakes(FxHashMap<Vec<u8>, Vec<String>>);

impl Namesakes {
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

    pub fn of(&self, symbol: &str) -> impl Iterator<Item = &str> {
        self.0.get(demangle::stem(symbol.as_bytes())).into_iter().flatten().map(String::as_str)
    }
}

pub fn closest<'a>(symbol: &str, candidates: impl Iterator<Item = &'a str>) -> Option<NearMiss> {
    let wanted = Signature::parse(symbol)?;
    let shared_prefix =
        |other: &str| symbol.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by_key(|candidate| (std::cmp::Reverse(shared_prefix(candidate)), *candidate));
    candidates
        .into_iter()
        .take(CANDIDATE_LIMIT)
        .filter_map(|candidate| {
            let found = Signature::parse(candidate).filter(|found| found.name == wanted.name)?;
            Some(compare(&wanted, &found, candidate)).filter(|miss| !miss.changes.is_empty())
        })
        .min_by_key(|miss| miss.changes.iter().map(Change::cost).sum::<u32>())
}

fn compare(wanted: &Signature, found: &Signature, mangled: &str) -> NearMiss {
    let mut miss = NearMiss {
        found: mangled.to_owned(),
        changes: Vec::new(),
        wanted_marks: Vec::new(),
        found_marks: Vec::new(),
    };
    let (old, new) = (wanted.part(&wanted.head), found.part(&found.head));
    if old != new {
        let change = respelling(old, new).unwrap_or(Change::TemplateArguments);
        miss.record(change, Some(&wanted.head), Some(&found.head));
    }
    compare_parameters(wanted, found, &mut miss);
    let (from, to) = (wanted.part(&wanted.qualifiers), found.part(&found.qualifiers));
    if from != to {
        let change = Change::Qualifiers { from: from.to_owned(), to: to.to_owned() };
        miss.record(change, Some(&wanted.qualifiers), Some(&found.qualifiers));
    }
    miss
}

fn compare_parameters(wanted: &Signature, found: &Signature, miss: &mut NearMiss) {
    let old: Vec<_> = wanted.parameters.iter().map(|range| wanted.part(range)).collect();
    let new: Vec<_> = found.parameters.iter().map(|range| found.part(range)).collect();
    // Lists of one length are compared in place: a diff would align repeated types elsewhere.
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
                    Change::ParameterRemoved { position: i + 1, r#type: old[i].to_owned() }
                }
                (None, Some(j)) => {
                    Change::ParameterAdded { position: j + 1, r#type: new[j].to_owned() }
                }
            };
            let marks =
                (before.map(|i| &wanted.parameters[i]), after.map(|j| &found.parameters[j]));
            miss.record(change, marks.0, marks.1);
        }
    }
}

fn parameter_change(position: usize, old: &str, new: &str) -> Change {
    let bare = |text: &str| text.replace(" const", "").replace(" volatile", "").replace('&', "");
    let (from, to) = (old.to_owned(), new.to_owned());
    respelling(old, new).unwrap_or_else(|| {
        if bare(old) == bare(new) {
            Change::ParameterQualifiers { position, from, to }
        } else {
            Change::ParameterChanged { position, from, to }
        }
    })
}

/// The change, if two texts name the same things in another string ABI or another namespace.
fn respelling(old: &str, new: &str) -> Option<Change> {
    let (old_plain, new_plain) = (without_cxx11(old), without_cxx11(new));
    let (wanted_cxx11, found_cxx11) = (old.contains("cxx11"), new.contains("cxx11"));
    if old_plain == new_plain && wanted_cxx11 != found_cxx11 {
        return Some(Change::StringAbi { wanted_cxx11 });
    }
    let (old_names, new_names) = (names(&old_plain), names(&new_plain));
    let last = |name: &str| name.rsplit("::").next().map(str::to_owned);
    let pairs = || old_names.iter().zip(&new_names);
    if old_names.len() != new_names.len() || pairs().any(|(a, b)| last(a) != last(b)) {
        return None;
    }
    let (from, to) = pairs().find(|(a, b)| a != b)?;
    Some(Change::TypeMoved { from: (*from).to_owned(), to: (*to).to_owned() })
}

fn without_cxx11(text: &str) -> String {
    text.replace("[abi:cxx11]", "").replace("__cxx11::", "")
}

fn names(text: &str) -> Vec<&str> {
    text.split(['<', '>', ',', ' ', '&', '(', ')']).filter(|name| !name.is_empty()).collect()
}

impl NearMiss {
    fn record(
        &mut self,
        change: Change,
        wanted: Option<&Range<usize>>,
        found: Option<&Range<usize>>,
    ) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
        self.wanted_marks.extend(wanted.filter(|range| !range.is_empty()).cloned());
        self.found_marks.extend(found.filter(|range| !range.is_empty()).cloned());
    }

    pub fn string_abi(&self) -> Option<bool> {
        self.changes.iter().find_map(|change| match change {
            Change::StringAbi { wanted_cxx11 } => Some(*wanted_cxx11),
            _ => None,
        })
    }
}

impl Change {
    /// How unlikely the change is, to choose among overloads.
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

impl fmt::Display for Change {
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

    fn words(wanted: &str, exports: &[&str]) -> Option<String> {
        let is_namesake =
            |it: &&str| demangle::stem(it.as_bytes()) == demangle::stem(wanted.as_bytes());
        Some(
            closest(wanted, exports.iter().copied().filter(is_namesake))?.changes.iter().join("; "),
        )
    }

    #[test]
    fn each_kind_of_change_is_put_into_words() {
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
            (
                CXX11,
                "_ZN3c101fERKSs",
                "the string ABI differs: needs _GLIBCXX_USE_CXX11_ABI=1, found 0",
            ),
            (
                "_ZN3c101fERKSs",
                CXX11,
                "the string ABI differs: needs _GLIBCXX_USE_CXX11_ABI=0, found 1",
            ),
            (
                "_ZN3c104nameB5cxx11Ev",
                "_ZN3c104nameEv",
                "the string ABI differs: needs _GLIBCXX_USE_CXX11_ABI=1, found 0",
            ),
        ];
        for (wanted, found, expected) in rows {
            assert_eq!(words(wanted, &[found]).as_deref(), Some(expected), "{wanted}");
        }
    }

    #[test]
    fn the_closest_overload_is_chosen() {
        let overloads = ["_ZN3c101fEddd", "_ZN3c101fEijb", "_ZN3c101fEv"];
        let expected = "parameter 2 changed from int to unsigned int";
        assert_eq!(words("_ZN3c101fEiib", &overloads).as_deref(), Some(expected));
    }

    #[test]
    fn another_function_is_no_near_miss() {
        assert_eq!(words("_ZN3c101fEi", &["_ZN3c101gEi", "_ZN2at1fEi"]), None);
        assert_eq!(words("_ZN3c101AC1Ei", &["_ZN3c101AD1Ev"]), None);
        assert_eq!(words("ncclCommRegister", &["ncclCommInitAll"]), None);
    }
}
