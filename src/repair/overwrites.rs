//! The files of the packages that stay, which a new package would replace with its own.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;

use super::resolution::Resolution;
use super::stack::Stack;
use crate::inspect::{Package, PackageId, recorded_files};
use crate::python::install_site;

#[derive(Debug)]
pub struct Overwrite {
    pub file: PathBuf,
    /// The name of the new package.
    pub by: String,
    pub owner: Option<PackageId>,
    /// Whether both have it empty, as the packages of one namespace have their `__init__.py`.
    pub is_empty: bool,
}

impl Resolution {
    /// Only modules and libraries are found, since a wheel's summary has no other files.
    pub fn overwrites(&self, stack: &Stack) -> Vec<Overwrite> {
        let (source, packages) = (&stack.world.base().source, &stack.environment.packages);
        let files_of = |package: &Package| {
            let record = source.read(package.metadata.with_file_name("RECORD")).unwrap_or_default();
            recorded_files(&package.site, &record).into_iter().map(|file| file.path)
        };
        let site = install_site(stack.world.base(), &stack.environment.installation);
        let mut found = HashMap::new();
        for (arrival, site) in self.arrivals.iter().cartesian_product(&site) {
            for (path, facts) in &arrival.summary.files {
                let file = site.join(path);
                let Ok(old) = source.metadata(&file) else { continue };
                let (by, is_empty) = (arrival.id.name.clone(), old.len == 0 && facts.size == 0);
                found.insert(file.clone(), Overwrite { file, by, owner: None, is_empty });
            }
        }

        let leaving =
            self.arrivals.iter().map(|it| &it.id).chain(self.removals.iter().map(|it| &it.0));
        let leaving = leaving.map(|id| &id.name).collect_vec();
        let (gone, staying): (Vec<_>, Vec<_>) =
            packages.iter().partition(|it| leaving.contains(&&it.name));
        for file in gone.into_iter().flat_map(|package| files_of(package)) {
            found.remove(&file);
        }
        for package in staying.into_iter().filter(|_| !found.is_empty()).collect_vec() {
            for file in files_of(package) {
                found.entry(file).and_modify(|it| it.owner = Some(package.id()));
            }
        }
        found.into_values().sorted_by(|a, b| a.file.cmp(&b.file)).collect()
    }
}
