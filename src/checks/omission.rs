//! What the checks could not look at. A pass means that it was checked, so each is reported.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::python::inspect::PackageId;
use crate::version::Version;

/// A check that was not made, or not in full, and why.
#[derive(Debug, Clone)]
pub enum Omission {
    NoInterpreter,
    /// Python has no standard library of its own, and may fall back on the one under this prefix.
    UncertainStandardLibrary(PathBuf),
    /// Files and folders, as reports show them, each with the reason.
    Unread(Vec<(String, String)>),
    UnknownTorchPreloads,
    /// The world is partial, and these libraries counted as present.
    AssumedLibraries(BTreeSet<String>),
    /// The world is partial, so a requirement that it lacks is no fault.
    AbsentRequirements,
    /// Each line, after the name of its package.
    UnparsedRequirements(Vec<(String, String)>),
    /// Releases that the table does not reach, and whose files do not tell what they open by name.
    UnknownOpeners(Vec<PackageId>),
    /// What a program opens by name outside its own folders.
    ProgramOpens,
    StructLayouts,
    StaticTls,
    NoDriver,
    NoDriverExports,
    UnindexedTorch,
    NoGpu,
    ImportNeedsDriver {
        module: String,
        library: String,
    },
    NothingToImport,
    ImportNotAsked,
    /// An image in which no Python environment was found.
    NoEnvironment,
    /// The image sets a requirement, and no driver is known.
    ImageRequiresDriver {
        variable: String,
    },
    /// The driver alone does not tell whether it is met.
    ImageRequiresMore {
        variable: String,
        driver: Version,
        knows_model: bool,
    },
}
