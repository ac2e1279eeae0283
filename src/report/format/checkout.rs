//! GitHub looks for a finding's file from the root of the repository, wherever the step ran.

use std::env;
use std::path::{Path, PathBuf};

use crate::source::{Location, paths};

pub(super) struct Checkout {
    /// `None` outside GitHub Actions.
    root: Option<PathBuf>,
}

impl Checkout {
    pub fn of_this_run() -> Self {
        let root = env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
        Self { root: root.and_then(|root| root.canonicalize().ok()) }
    }

    /// What is no file of the repository, such as an image's reference, stays as it is.
    pub fn locate(&self, place: Location) -> Location {
        Location { path: self.inside(place.path.as_ref()).unwrap_or(place.path), ..place }
    }

    fn inside(&self, path: &Path) -> Option<String> {
        let root = self.root.as_ref().filter(|_| path.exists())?;
        let whole = paths::tidy(&std::path::absolute(path).ok()?);
        let inside = whole.strip_prefix(root).ok().filter(|it| !it.as_os_str().is_empty())?;
        Some(paths::text(inside))
    }
}
