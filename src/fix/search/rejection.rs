//! The reasons for which the search rejects a proposal or a release.

use crate::checks::Finding;
use crate::fix::choices::Hold;
use crate::python::inspect::PackageId;
use crate::python::requirements::Requirement;

/// A problem that no plan fixes.
#[derive(Debug)]
pub struct Unfixed {
    pub finding: Finding,
    /// The rejections, in the order in which the proposals were tried.
    pub rejections: Vec<Rejection>,
    /// Whether an index has a source distribution of the release at fault.
    pub has_sdist: bool,
}

#[derive(Debug)]
pub enum Rejection {
    /// The package may not move. `candidate` is the version to which it would have moved.
    Held { package: PackageId, hold: Hold, candidate: Option<String> },
    /// No release of the package is compatible.
    NoRelease {
        package: String,
        /// The version of torch that the package has to work with, if it links to torch.
        torch: Option<String>,
        ruled_out: Vec<(String, Incompatibility)>,
        /// The number of releases that were skipped because of their dates or a limit.
        unchecked: usize,
    },
    /// Bisection met no release of the package that suits a failing line. `goal` starts with "that".
    NoBoundary { package: String, goal: String },
    /// No release of torch both runs on the target and works with the package.
    NoTorch,
    /// No release of `package` is compatible with this version of torch.
    WouldBreak { torch: String, package: String },
    /// The draft that `attempt` describes cannot be installed.
    Unsolvable { attempt: String, reason: String },
    /// The resulting world still has the problem, or has a new error.
    CheckFailed { attempt: String, message: String },
    /// The search reached a limit after this many trials for the problem.
    TrialLimit(usize),
}

/// The reason for which a release is ruled out before it is downloaded.
#[derive(Debug, Clone)]
pub enum Incompatibility {
    Requires(Requirement),
    /// The release imports a symbol that this torch does not export.
    MissingSymbol(String),
    OtherCuda(u32),
    CudaTooNew(u32),
    /// The symbols bind, but the release's date suggests that it was built for another torch.
    ReleaseDate,
    NoNativeCode,
}
