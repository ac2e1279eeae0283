//! What an interpreter can import.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::{CondaPackage, Installation, NativeFile, Packages, conda, native, sites, torch};
use crate::error::Result;
use crate::matrix::libraries;
use crate::native::program::{self, Part};
use crate::python::inspect::{Inspector, Package, PackageId, Unread, normalise};
use crate::python::torch::Build;
use crate::source::paths;

/// What `python -m venv`, virtualenv and conda put into a new environment.
const SEED_PACKAGES: [&str; 3] = ["pip", "setuptools", "wheel"];

/// An interpreter, with the packages and shared objects on its import path.
#[derive(Debug)]
pub struct Environment {
    pub installation: Installation,
    /// The folders that are searched for imports, in order, without the standard library.
    pub import_path: Vec<PathBuf>,
    /// The packages that an editable install maps to a folder, each after its name.
    pub mapped_packages: Vec<(String, PathBuf)>,
    /// The entries of `PYTHONPATH`, made absolute.
    pub python_path: Vec<PathBuf>,
    pub packages: Packages,
    pub conda: Vec<CondaPackage>,
    /// The shared objects that an import can reach, sorted by path.
    pub files: Vec<NativeFile>,
    /// The folder that `import torch` finds, and the build in it.
    pub torch: Option<(PathBuf, Build)>,
    /// What may hold more of the above.
    pub unread: Vec<Unread>,
}

impl Environment {
    pub fn list(inspector: &Inspector, installation: Installation) -> Result<Self> {
        if let Some(executable) = installation.program() {
            let parts = program::parts(inspector, executable, &installation.prefix);
            return Self::of_program(inspector, installation, parts);
        }
        let roots = sites::import_roots(inspector, &installation)?;
        let ((packages, conda), found) = rayon::join(
            || (Packages::read(inspector, &roots), conda::read(inspector, &installation.prefix)),
            || native::walk(inspector, &roots),
        );
        let files = native::attribute(found, &roots, &packages);
        let mapped_packages = roots
            .iter()
            .filter_map(|root| Some((root.module.clone()?, root.path.clone())))
            .collect();
        let import_path = roots.into_iter().filter(|root| root.module.is_none());
        let import_path: Vec<_> = import_path.map(|root| root.path).collect();
        Ok(Self {
            torch: torch::installed::find(inspector, &import_path, &packages, &files),
            python_path: sites::python_path(&inspector.system),
            unread: inspector.take_unread()?,
            installation,
            import_path,
            mapped_packages,
            packages,
            conda,
            files,
        })
    }

    fn of_program(
        inspector: &Inspector,
        installation: Installation,
        parts: Vec<Part>,
    ) -> Result<Self> {
        let file = |Part { path, private_folder }| NativeFile {
            relative: paths::text(path.strip_prefix(&installation.prefix).unwrap_or(&path)),
            package_folder: private_folder.unwrap_or_else(|| path.clone()),
            owner: None,
            path,
        };
        Ok(Self {
            files: parts.into_iter().map(file).sorted_by(|a, b| a.path.cmp(&b.path)).collect(),
            packages: Packages::read(inspector, &[]),
            conda: conda::read(inspector, &installation.prefix),
            unread: inspector.take_unread()?,
            import_path: Vec::new(),
            mapped_packages: Vec::new(),
            python_path: Vec::new(),
            torch: None,
            installation,
        })
    }

    /// Whether nothing has been installed in it since it was made.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.packages.iter().all(|it| SEED_PACKAGES.contains(&&*it.name))
    }

    /// The name under which a file that no package owns is reported: its top-level folder, or its program.
    pub fn stand_in_owner(&self, file: &NativeFile) -> PackageId {
        let name = match self.installation.program() {
            Some(_) if libraries::cuda_library(file.name()).is_some() => {
                paths::library_stem(file.name()).to_owned()
            }
            Some(program) => normalise(&paths::file_name(program)),
            None => file.top_level().to_owned(),
        };
        PackageId { name, version: None }
    }

    pub fn owner_of(&self, file: &NativeFile) -> Option<&Arc<Package>> {
        file.owner.map(|index| &self.packages[index])
    }

    pub fn owner_at(&self, path: &Path) -> Option<&Arc<Package>> {
        let index = self.files.binary_search_by(|file| file.path.as_path().cmp(path));
        self.owner_of(&self.files[index.ok()?])
    }

    pub fn conda_owner(&self, path: &Path) -> Option<&CondaPackage> {
        self.conda.iter().find(|package| package.files.iter().any(|file| file == path))
    }

    /// The conda package that installed a Python package. `INSTALLER` does not tell: many say pip.
    pub fn conda_package(&self, name: &str) -> Option<&CondaPackage> {
        self.conda_owner(&self.packages.get(name)?.metadata)
    }

    /// A path as reports show it: from `site-packages` or a program's prefix on, if it lies there.
    pub fn short(&self, path: &Path) -> String {
        if self.installation.is_program {
            let path = paths::tidy(path);
            return paths::text(path.strip_prefix(&self.installation.prefix).unwrap_or(&path));
        }
        let inside = self.import_path.iter().find_map(|root| path.strip_prefix(root).ok());
        paths::text(inside.unwrap_or(path))
    }
}
