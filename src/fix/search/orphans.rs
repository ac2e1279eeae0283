//! Finds the packages that nothing requires after a change, and decides which to remove.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::draft::Reason;
use super::request::Request;
use crate::python::inspect::{Origin, Package, PackageId, Summary};
use crate::python::requirements::Requirement;

impl Request<'_> {
    /// Returns the packages to remove, out of those that only a replaced release required.
    /// `resolved` names the new releases and their transitive dependencies.
    pub(super) fn orphans_to_remove(
        &self,
        installs: &[&Summary],
        resolved: &BTreeSet<String>,
    ) -> Vec<(PackageId, Reason)> {
        let (packages, installation) = (self.installed(), &self.choices.environment.installation);
        let replaced = installs.iter().filter_map(|it| packages.get(&it.name));
        let unused = &self.dependencies(replaced.collect(), resolved) - resolved;
        let staying =
            packages.iter().filter(|it| !unused.contains(&it.name) && !resolved.contains(&it.name));
        let orphans = &unused - &self.dependencies(staying.collect(), resolved);

        let site = orphans.iter().find_map(|name| Some(&packages.get(name)?.site));
        let mut new_owners = BTreeMap::new();
        for (site, wheel) in site.into_iter().cartesian_product(installs) {
            let files = wheel.to_package(site, Origin::Uv).native_files;
            new_owners.extend(files.into_iter().map(|file| (file.path, &wheel.name)));
        }
        let reason_to_remove = |package: &Package| {
            let is_declared = self.choices.declared_on(&package.name).next().is_some();
            let new_owner = package.native_files.iter().find_map(|file| new_owners.get(&file.path));
            // torch preloads the first NVIDIA wheel that it finds, even one for another CUDA major.
            let must_go = self.removes_orphans || package.name.starts_with("nvidia-");
            let orphaned = (must_go && !is_declared).then_some(Reason::Orphaned);
            new_owner.map(|name| Reason::SharesFilesWith(name.to_string())).or(orphaned)
        };
        orphans
            .iter()
            .filter(|name| self.choices.hold_on(name).is_none())
            .filter_map(|name| packages.get(name))
            // No installer removes a package that a virtual environment inherits from its base.
            .filter(|it| !installation.is_virtual || it.site.starts_with(&installation.prefix))
            .filter_map(|package| Some((package.id(), reason_to_remove(package)?)))
            .collect()
    }

    /// Returns the transitive dependencies of the `pending` packages, with the extras that the
    /// user's file enables. The packages in `excluded` are neither returned nor followed.
    fn dependencies<'p>(
        &'p self,
        mut pending: Vec<&'p Arc<Package>>,
        excluded: &BTreeSet<String>,
    ) -> BTreeSet<String> {
        let (packages, markers) = (self.installed(), &self.choices.markers);
        let mut names = BTreeSet::new();
        while let Some(package) = pending.pop() {
            let mut requirements = markers.requirements(package, packages);
            for Requirement { extras, .. } in self.choices.declared_on(&package.name) {
                let lines = package.requires.iter().filter(|_| !extras.is_empty());
                requirements.extend(lines.filter_map(|line| markers.read(line, extras)));
            }
            for Requirement { name, .. } in requirements {
                let next = packages.get(&name).filter(|_| !excluded.contains(&name));
                pending.extend(next.filter(|_| names.insert(name)));
            }
        }
        names
    }
}
