//! What every kind of problem is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use itertools::Itertools;

use crate::checks::{Cause, Code, Confidence};
use crate::python::inspect::PackageId;
use crate::stack::survey::{FileNeed, LoadFailure, SharedObject};

/// One thing that is wrong with one package. `T` is the evidence of its kind.
///
/// Faults with one cause make a `Problem`, from which a waiver can take one package's away.
#[derive(Debug, Clone)]
pub struct Fault<T: ?Sized> {
    pub code: Code,
    /// Whose fault it is, and so which package a waiver must name.
    pub package: Option<PackageId>,
    /// The other packages that have a part in it.
    pub also_touches: BTreeSet<String>,
    /// How much the file at fault is needed, where that decides the severity.
    pub need: Option<FileNeed>,
    /// The file whose load fails, by its path under `site-packages`.
    pub loaded_file: Option<String>,
    /// The package that would meet it, where that is not the one at fault.
    pub met_by: Option<String>,
    pub excuse: Option<Excuse>,
    pub confidence: Confidence,
    pub explains: Vec<Cause>,
    pub follows_from: Vec<Cause>,
    pub evidence: T,
}

/// What shows a fault to be less grave than its kind and its file make it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Excuse {
    Unreached,
    /// The real interpreter did what was predicted to fail.
    Disproved,
}

impl<T> Fault<T> {
    pub fn new(code: Code, evidence: T) -> Self {
        Self {
            code,
            package: None,
            also_touches: BTreeSet::new(),
            need: None,
            loaded_file: None,
            met_by: None,
            excuse: None,
            confidence: Confidence::Certain,
            explains: Vec::new(),
            follows_from: Vec::new(),
            evidence,
        }
    }

    pub fn of(self, package: impl Into<Option<PackageId>>) -> Self {
        Self { package: package.into(), ..self }
    }

    /// Makes it the fault of this file's package, and as grave as the file is needed.
    pub fn in_object(self, object: &SharedObject) -> Self {
        Self {
            need: object.need.clone(),
            loaded_file: Some(object.file.relative.clone()),
            ..self.of(object.package.clone())
        }
    }

    /// As [`Self::in_object`], for the file whose load fails.
    pub fn in_load(self, failure: &LoadFailure) -> Self {
        Self { need: Some(failure.need.clone()), ..self.in_object(failure.root) }
    }

    pub fn touching(mut self, packages: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.also_touches.extend(packages.into_iter().map(Into::into));
        self
    }

    pub fn likely_if(self, is_a_guess: bool) -> Self {
        Self { confidence: if is_a_guess { Confidence::Likely } else { self.confidence }, ..self }
    }

    /// The report folds into this one whatever follows from these causes.
    pub fn explains(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.explains.extend(causes);
        self
    }

    pub fn follows_from(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.follows_from.extend(causes);
        self
    }
}

impl<T: ?Sized> Fault<T> {
    pub fn package_name(&self) -> Option<&str> {
        self.package.as_ref().map(|package| package.name.as_str())
    }

    /// The package that has to be run for it to show.
    pub fn user(&self) -> Option<&str> {
        self.met_by.as_deref().or(self.package_name())
    }

    /// Its package as a sentence names it, with the version.
    pub fn title(&self) -> String {
        self.package.iter().join("")
    }

    /// The name of every package that it touches.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.package_name().into_iter().chain(self.also_touches.iter().map(String::as_str))
    }
}

impl<T> Deref for Fault<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.evidence
    }
}

/// The packages whose faults these are, each once.
pub fn packages<T>(faults: &[Fault<T>]) -> Vec<&PackageId> {
    faults.iter().flat_map(|fault| &fault.package).unique().collect()
}

pub fn package_names<T>(faults: &[Fault<T>]) -> Vec<&str> {
    faults.iter().filter_map(Fault::package_name).unique().collect()
}

/// Groups in the order of their keys, so that a report is the same on every run.
pub fn grouped<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups.into_values().collect()
}

/// What a check returns: each inner list has one cause, and becomes one problem.
pub type Groups<T> = Vec<Vec<Fault<T>>>;

/// One problem for each package.
pub fn by_package<T>(faults: impl IntoIterator<Item = Fault<T>>) -> Groups<T> {
    grouped(faults, |fault| fault.package.clone())
}

/// One problem for each fault.
pub fn separately<T>(faults: impl IntoIterator<Item = Fault<T>>) -> Groups<T> {
    faults.into_iter().map(|fault| vec![fault]).collect()
}
