//! The files of the packages that stay, which a new package would replace or an old one take along.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;

use super::resolution::Resolution;
use super::stack::Stack;
use crate::python::inspect::{Package, PackageId, recorded_files};
use crate::python::install_site;

#[derive(Debug)]
pub struct Overwrite {
    pub file: PathBuf,
    /// The name of the package that comes or goes.
    pub by: String,
    pub is_deletion: bool,
    pub owner: Option<PackageId>,
    /// Whether both have it empty, as the packages of one namespace have their `__init__.py`.
    pub is_empty: bool,
}

impl Resolution {
    /// Only modules and libraries are found, since a wheel's summary has no other files.
    pub fn overwrites(&self, stack: &Stack) -> Vec<Overwrite> {
        if self.arrivals.is_empty() && self.removals.is_empty() {
            return Vec::new();
        }
        let (source, packages) = (&stack.world.base().source, &stack.environment.packages);
        let files_of = |package: &Package| {
            let record = source.read(package.metadata.with_file_name("RECORD")).unwrap_or_default();
            recorded_files(&package.site, &record).into_iter().map(|file| file.path)
        };
        let site = install_site(stack.world.base(), &stack.environment.installation);
        let (mut found, mut deleted) = (HashMap::new(), HashMap::new());
        for (arrival, site) in self.arrivals.iter().cartesian_product(&site) {
            for (path, facts) in &arrival.summary.files {
                let file = site.join(path);
                let Ok(old) = source.metadata(&file) else { continue };
                let (by, is_empty) = (arrival.id.name.clone(), old.len == 0 && facts.size == 0);
                found.insert(
                    file.clone(),
                    Overwrite { file, by, is_deletion: false, owner: None, is_empty },
                );
            }
        }

        let leaving =
            self.arrivals.iter().map(|it| &it.id).chain(self.removals.iter().map(|it| &it.0));
        let leaving = leaving.map(|id| &id.name).collect_vec();
        let (gone, staying): (Vec<_>, Vec<_>) =
            packages.iter().partition(|it| leaving.contains(&&it.name));
        for package in gone {
            for file in files_of(package) {
                let is_module = file.extension().is_some_and(|ending| ending == "py");
                if found.remove(&file).is_none() && is_module {
                    let is_empty = source.metadata(&file).map_or(true, |it| it.len == 0);
                    let by = package.name.clone();
                    deleted.insert(
                        file.clone(),
                        Overwrite { file, by, is_deletion: true, owner: None, is_empty },
                    );
                }
            }
        }
        let is_rewritten = |name: &String| self.rewrites.iter().any(|it| it.id.name == *name);
        for package in staying {
            for file in files_of(package) {
                found.extend(deleted.remove_entry(&file).filter(|_| !is_rewritten(&package.name)));
                found.entry(file).and_modify(|it| it.owner = Some(package.id()));
            }
        }
        found.into_values().sorted_by(|a, b| a.file.cmp(&b.file)).collect()
    }
}
