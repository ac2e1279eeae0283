//! What the wheels leave to a base system.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::compilers::CompilerUse;
use super::object::SharedObject;
use crate::matrix::{CompilerTool, Need, libraries};
use crate::native::loader::{Load, Loader};
use crate::version::Version;

#[derive(Debug, Default)]
pub struct BaseNeeds {
    /// Those beyond the C and C++ runtimes, by name.
    pub libraries: BTreeMap<String, BaseNeed<Need>>,
    /// The newest symbol version of each family of the runtimes, such as `GLIBCXX`.
    pub versions: BTreeMap<String, BaseNeed<Version>>,
    /// The packages that run a C compiler.
    pub compiler_users: BTreeSet<String>,
}

/// The highest that any package asks for, and the packages that do.
#[derive(Debug)]
pub struct BaseNeed<T> {
    pub level: T,
    pub packages: BTreeSet<String>,
}

impl BaseNeeds {
    /// `None` where the base system is known.
    pub(super) fn find(
        loader: &Loader,
        objects: &[SharedObject],
        compilers: &[CompilerUse],
    ) -> Option<Self> {
        loader.assumed_base.as_ref()?;
        let of_c = compilers.iter().filter(|it| it.rule.tool == CompilerTool::CCompiler);
        let compiler_users = of_c.map(|it| it.package.name.clone()).collect();
        let mut needs = Self { compiler_users, ..Self::default() };
        for object in objects {
            let need = object.need_on_bare_base.or(object.need.as_ref().map(|need| need.level));
            let Some(load) = object.load().filter(|_| need != Some(Need::Optional)) else {
                continue;
            };
            let package = &object.package.name;
            for name in libraries_of(loader, load) {
                raise(&mut needs.libraries, name, need.unwrap_or(Need::Feature), package);
            }
            let versions = load
                .group
                .iter()
                .flat_map(|library| loader.tables(library).symbols.required_versions());
            for need in
                versions.filter(|it| it.library.to_str().is_some_and(libraries::is_runtime_library))
            {
                let text = String::from_utf8_lossy(need.name);
                let numbered = text
                    .split_once('_')
                    .and_then(|(family, number)| Some((family, number.parse().ok()?)));
                numbered.into_iter().for_each(|(family, version)| {
                    raise(&mut needs.versions, family, version, package)
                });
            }
        }
        Some(needs)
    }

    pub fn raise_glibc(&mut self, version: Version, package: &str) {
        raise(&mut self.versions, "GLIBC", version, package);
    }
}

/// What a load takes from an assumed base, beyond the C and C++ runtimes.
pub(super) fn libraries_of<'a>(loader: &Loader, load: &'a Load) -> Vec<&'a str> {
    let Some(base) = &loader.assumed_base else { return Vec::new() };
    let is_in_load = |name: &str| {
        load.group.iter().any(|library| {
            library.name() == name
                || loader.tables(library).soname.as_ref().is_some_and(|it| it == name)
        })
    };
    let needed = load.group.iter().flat_map(|library| library.needed()).unique();
    needed
        .filter(|name| {
            !libraries::is_runtime_library(name) && base.supplies(name) && !is_in_load(name)
        })
        .collect()
}

fn raise<T: Ord + Copy>(
    needs: &mut BTreeMap<String, BaseNeed<T>>,
    name: &str,
    level: T,
    package: &str,
) {
    let need = needs.entry(name.into()).or_insert(BaseNeed { level, packages: BTreeSet::new() });
    if level > need.level {
        *need = BaseNeed { level, packages: BTreeSet::new() };
    }
    if level == need.level {
        need.packages.insert(package.into());
    }
}
