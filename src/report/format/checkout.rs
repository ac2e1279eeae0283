//! Makes paths relative to the repository's root, as GitHub expects in any working directory.

use std::env;
use std::path::{Path, PathBuf};

use crate::source::{Location, paths};

pub(super) struct Checkout {
    /// The repository's root, or `None` outside GitHub Actions.
    root: Option<PathBuf>,
}

impl Checkout {
    pub fn from_env() -> Self {
        let root = env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
        Self { root: root.and_then(|root| root.canonicalize().ok()) }
    }

    /// Makes the path of a file in the repository relative. Any other path or name is unchanged.
    pub fn relativise(&self, Location { path, line }: Location) -> Location {
        Location { path: self.relative_path(path.as_ref()).unwrap_or(path), line }
    }

    fn relative_path(&self, path: &Path) -> Option<String> {
        let root = self.root.as_ref().filter(|_| path.exists())?;
        let absolute = paths::normalise(&std::path::absolute(path).ok()?);
        absolute.strip_prefix(root).ok().filter(|it| !it.as_os_str().is_empty()).map(paths::text)
    }
}
