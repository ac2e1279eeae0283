//! Finds the top-level modules that hold the Python files of two distributions, as `cv2` does after
//! two of OpenCV's wheels were installed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

use crate::python::Environment;
use crate::python::inspect::{Inspector, Origin, Package};

/// A module in which one package has overwritten another's Python files.
#[derive(Debug)]
pub struct MixedModule {
    pub name: String,
    pub writer: Arc<Package>,
    pub loser: Arc<Package>,
    pub overwritten: Vec<PathBuf>,
    /// The loser's Python files that the writer does not have, which now run with the writer's.
    pub leftovers: Vec<PathBuf>,
}

impl MixedModule {
    /// Returns whether both of its packages are among these.
    pub fn is_between(&self, packages: &[Arc<Package>]) -> bool {
        [&self.writer, &self.loser]
            .iter()
            .all(|it| packages.iter().any(|other| other.name == it.name))
    }
}

pub(super) fn find_all(inspector: &Inspector, environment: &Environment) -> Vec<MixedModule> {
    // conda rewrites files as it installs them, so their `RECORD` lines are wrong.
    let packages = environment.packages.iter().filter(|package| package.origin != Origin::Conda);
    let claims = packages.flat_map(|it| it.top_level_modules.iter().map(move |name| (name, it)));
    let shared = claims.into_group_map().into_iter().sorted_by_key(|(name, _)| *name);
    let mut mixed = Vec::new();
    for (name, claimants) in shared.filter(|(_, claimants)| claimants.len() > 1) {
        let claims = claimants.into_iter().map(|it| (it, recorded_sizes(inspector, it, name)));
        let claims = claims.collect_vec();
        let is_on_disk = |(file, size): (&PathBuf, &u64)| {
            inspector.system.source.metadata(file).is_ok_and(|found| found.len == *size)
        };
        let Some((writer, written)) = claims.iter().find(|(_, it)| it.iter().all(is_on_disk))
        else {
            continue;
        };
        // Two builds of one release have the same code.
        for (loser, lost) in claims.iter().filter(|(it, _)| it.version != writer.version) {
            let differs = |file: &&PathBuf| written.get(*file).is_some_and(|it| *it != lost[*file]);
            let overwritten = lost.keys().filter(differs).cloned().collect_vec();
            mixed.extend((!overwritten.is_empty()).then(|| MixedModule {
                name: name.clone(),
                writer: Arc::clone(writer),
                loser: Arc::clone(loser),
                overwritten,
                leftovers: lost.keys().filter(|it| !written.contains_key(*it)).cloned().collect(),
            }));
        }
    }
    mixed
}

/// Returns the size of each Python file that a package installs in a top-level module.
fn recorded_sizes(
    inspector: &Inspector,
    package: &Package,
    module: &str,
) -> BTreeMap<PathBuf, u64> {
    let folder = package.site.join(module);
    let files = inspector.python_files_with_sizes(package).into_iter();
    let inside = files.filter(|(file, _)| file.with_extension("").starts_with(&folder));
    inside.filter_map(|(file, size)| Some((file, size?))).collect()
}
