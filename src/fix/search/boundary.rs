//! The release at which a package starts or stops suiting a line of Python.

use pep440_rs::{Version, VersionSpecifier};

use crate::python::inspect::PackageId;
use crate::stack::survey::entry_imports::ImportFailure;

/// Where the suitable releases of a package begin, as seen from the installed one.
#[derive(Debug)]
pub struct Boundary {
    pub package: String,
    /// `<` the first later release that is not suitable, or `>=` the first that is.
    pub bound: VersionSpecifier,
    /// The suitable release that is nearest to the installed one.
    pub nearest: Version,
    /// What happened at the boundary, as a clause.
    pub description: String,
}

/// One of the two packages of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The package that lacks the name or the module, or whose version is refused.
    Provider,
    /// The package whose line fails.
    Consumer,
}

impl Side {
    pub fn of(self, failure: &ImportFailure) -> Option<&PackageId> {
        match self {
            Self::Provider => failure.provider.as_ref(),
            Self::Consumer => failure.consumer.as_ref(),
        }
    }
}
