//! Why a way to fix a flaw was given up.

use crate::checks::Problem;
use crate::python::inspect::PackageId;
use crate::python::requirements::Requirement;

/// A flaw that no plan fixes.
#[derive(Debug)]
pub struct Impasse {
    pub problem: Problem,
    /// In the order in which they were met, and so the nearest miss first.
    pub obstacles: Vec<Obstacle>,
    /// Whether a repository has the source of the release at fault.
    pub has_sdist: bool,
}

#[derive(Debug)]
pub enum Obstacle {
    /// `instead` is the release that it would have moved to.
    Held {
        package: PackageId,
        hold: Hold,
        instead: Option<String>,
    },
    NoRelease {
        package: String,
        /// The release of torch that it had to fit, if it links to torch.
        torch: Option<String>,
        /// Those whose first bytes were read, each with what ruled it out.
        ruled_out: Vec<(String, Misfit)>,
        /// How many were not read: their dates are too far off, or they lie past the limit.
        unread: usize,
    },
    /// No release of torch runs on the target and serves the package.
    NoTorch,
    /// It would leave `package` with no release that fits.
    WouldBreak {
        torch: String,
        package: String,
    },
    Unsolvable {
        attempt: String,
        reason: String,
    },
    /// The world after it still has this problem, or has it anew.
    Fails {
        attempt: String,
        problem: Problem,
    },
    /// The search ended at its limit of this many trials.
    Limit(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Kept,
    Conda,
    Editable,
    /// No index has the installed release, so any of that name may be a stranger's.
    Private,
}

/// What rules a release out before it is downloaded.
#[derive(Debug, Clone)]
pub enum Misfit {
    Requires(Requirement),
    /// One of torch's that it uses, and this torch lacks.
    Symbol(String),
    OtherCuda(u32),
    CudaTooNew(u32),
    /// It binds, and nothing shows that it was built for this torch.
    Unvouched,
    NoNativeCode,
}
