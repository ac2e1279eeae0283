//! The packages that nothing requires once others have moved, and which of them have to go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::draft::Reason;
use super::stack::Stack;
use crate::python::inspect::{Origin, Package, PackageId, Summary};
use crate::python::requirements::Requirement;

impl Stack<'_> {
    /// Of the packages that only a replaced release required, those that go. `closure` is what the new
    /// releases lead to.
    pub(super) fn orphans(
        &self,
        arrivals: &[&Summary],
        closure: &BTreeSet<String>,
    ) -> Vec<(PackageId, Reason)> {
        let packages = &self.environment.packages;
        let replaced = arrivals.iter().filter_map(|it| packages.get(&it.name));
        let mut orphans = &self.needed_by(replaced.map(Arc::as_ref), closure) - closure;
        let staying =
            packages.iter().filter(|it| !orphans.contains(&it.name) && !closure.contains(&it.name));
        orphans = &orphans - &self.needed_by(staying.map(Arc::as_ref).collect_vec(), closure);

        let site = orphans.iter().find_map(|name| Some(&packages.get(name)?.site));
        let mut writers = BTreeMap::new();
        for (site, arrival) in site.into_iter().cartesian_product(arrivals) {
            let files = arrival.package_in(site, Origin::Uv).native_files;
            writers.extend(files.into_iter().map(|file| (file.path, &arrival.name)));
        }
        let fate = |package: &Package| {
            let is_declared = self.declared.iter().flatten().any(|it| it.name == package.name);
            let sharer = package.native_files.iter().find_map(|file| writers.get(&file.path));
            // torch preloads the first of NVIDIA's wheels that it finds, even one of another CUDA.
            let goes = self.loses_orphans || package.name.starts_with("nvidia-");
            let unneeded = (goes && !is_declared).then_some(Reason::Orphaned);
            sharer.map(|name| Reason::SharesFilesWith(name.to_string())).or(unneeded)
        };
        // No installer removes a package that a virtual environment has from its base.
        let installation = &self.environment.installation;
        let is_own = |it: &&Arc<Package>| {
            !installation.is_virtual || it.site.starts_with(&installation.prefix)
        };
        let free = orphans
            .iter()
            .filter(|name| self.hold_on(name).is_none())
            .filter_map(|name| packages.get(name).filter(is_own));
        free.filter_map(|package| Some((package.id(), fate(package)?))).collect()
    }

    /// What these require, directly or not, with the extras that the user's file asks for. The packages
    /// `beyond` are not looked into.
    fn needed_by<'p>(
        &'p self,
        roots: impl IntoIterator<Item = &'p Package>,
        beyond: &BTreeSet<String>,
    ) -> BTreeSet<String> {
        let packages = &self.environment.packages;
        let (mut names, mut pending) = (BTreeSet::new(), roots.into_iter().collect_vec());
        while let Some(package) = pending.pop() {
            let asked = self
                .declared
                .iter()
                .flatten()
                .filter(|it| it.name == package.name && !it.extras.is_empty());
            let for_extras = asked.flat_map(|it| {
                package.requires.iter().filter_map(|line| self.markers.read(line, &it.extras))
            });
            for Requirement { name, .. } in
                self.markers.requirements(package, packages).into_iter().chain(for_extras)
            {
                let next = packages.get(&name).filter(|_| !beyond.contains(&name));
                pending.extend(next.filter(|_| names.insert(name)).map(Arc::as_ref));
            }
        }
        names
    }
}
