//! Finds the files of other packages that an installation would overwrite or a removal delete.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;

use super::request::Request;
use super::resolution::Resolution;
use crate::python::inspect::{Package, PackageId};
use crate::python::install_site;

/// A file that the plan overwrites or deletes, although it is not only the changed package's.
#[derive(Debug)]
pub struct Overwrite {
    pub file: PathBuf,
    /// The name of the package that is installed or removed.
    pub by: String,
    pub is_deletion: bool,
    /// The package that stays and also lists the file.
    pub owner: Option<PackageId>,
    /// Whether every copy of the file is empty, like the `__init__.py` of a namespace package.
    pub is_empty: bool,
}

impl Resolution {
    /// Returns the overwritten modules and libraries. A wheel's summary lists no other files.
    pub fn overwrites(&self, request: &Request) -> Vec<Overwrite> {
        if self.installs.is_empty() && self.removals.is_empty() {
            return Vec::new();
        }
        let source = &request.world.base().source;
        let files = |it: &Package| it.read_record(source).into_iter().flatten().map(|it| it.path);
        let site = install_site(request.world.base(), &request.choices.environment.installation);
        let (mut found, mut deleted) = (HashMap::new(), HashMap::new());
        for (wheel, site) in self.installs.iter().cartesian_product(&site) {
            for (path, facts) in &wheel.summary.files {
                let file = site.join(path);
                let Ok(old) = source.metadata(&file) else { continue };
                let (by, is_empty) = (wheel.id.name.clone(), old.len == 0 && facts.size == 0);
                let overwrite = Overwrite { file, by, is_deletion: false, owner: None, is_empty };
                found.insert(overwrite.file.clone(), overwrite);
            }
        }

        let changed =
            self.installs.iter().map(|it| &it.id).chain(self.removals.iter().map(|it| &it.0));
        let (leaving, staying): (Vec<_>, Vec<_>) =
            request.installed().iter().partition(|it| changed.clone().any(|id| id.name == it.name));
        for package in leaving {
            for file in files(package) {
                if found.remove(&file).is_none() && file.extension().is_some_and(|it| it == "py") {
                    let is_empty = source.metadata(&file).map_or(true, |it| it.len == 0);
                    let by = package.name.clone();
                    let deletion = Overwrite { file, by, is_deletion: true, owner: None, is_empty };
                    deleted.insert(deletion.file.clone(), deletion);
                }
            }
        }
        for package in staying {
            let is_reinstalled = self.reinstalls.iter().any(|it| it.id.name == package.name);
            for file in files(package) {
                found.extend(deleted.remove_entry(&file).filter(|_| !is_reinstalled));
                found.entry(file).and_modify(|it| it.owner = Some(package.id()));
            }
        }
        found.into_values().sorted_by(|a, b| a.file.cmp(&b.file)).collect()
    }
}
