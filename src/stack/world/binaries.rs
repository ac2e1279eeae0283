//! Shared objects that are looked at with no system around them, as `abi` and `index` take them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::error::{AtPath, Error, Result};
use crate::native::ObjectReader;
use crate::native::elf::{ElfError, Object};
use crate::python::inspect::{Inspector, Package, Unread};
use crate::python::torch::Build;
use crate::python::{Environment, Installation, native, variants};
use crate::source::{Kind, System, paths, wheel};

/// The shared objects in a file, a folder, a wheel or an environment.
#[derive(Debug)]
pub struct Binaries {
    pub inspector: Inspector,
    pub path: PathBuf,
    /// Whether the argument was one file, as opposed to all that a package ships.
    pub is_single_file: bool,
    /// For a wheel too, as what installing it would make.
    pub environment: Option<Environment>,
    /// Each shared object, with the name under which it is reported.
    pub files: Vec<(PathBuf, String)>,
}

/// One of some [`Binaries`], parsed.
#[derive(Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// The path as it is reported.
    pub name: String,
    /// The same for each of its variants.
    pub family: String,
    pub object: Arc<Object>,
}

impl Binaries {
    pub fn open(argument: &Path) -> Result<Self> {
        let inspector = Inspector::new(System::open(None)?);
        let path = inspector.system.locate(argument);
        let is_folder =
            inspector.system.source.metadata(&path).at(argument)?.kind == Kind::Directory;
        if !is_folder && path.extension().is_some_and(|extension| extension == "whl") {
            let inspector = Inspector::new(System::bare(wheel::open(argument, is_wanted)?));
            return Self::of_environment(inspector, path, Installation::bare("/".into()));
        }
        if let Ok(installation) = Installation::find(&inspector.system, Some(&path)) {
            return Self::of_environment(inspector, path, installation);
        }
        let found = if is_folder {
            native::walk_folder(&inspector, &path)
        } else {
            inspector.object(&path).map_err(|error| Error::invalid(argument, error))?;
            vec![path.clone()]
        };
        let base = paths::folder_of(&path);
        let named =
            |file: PathBuf| (file.clone(), paths::text(file.strip_prefix(base).unwrap_or(&file)));
        let files = found.into_iter().map(named).collect();
        Ok(Self { inspector, path, is_single_file: !is_folder, environment: None, files })
    }

    fn of_environment(
        inspector: Inspector,
        path: PathBuf,
        installation: Installation,
    ) -> Result<Self> {
        let environment = Environment::list(&inspector, installation)?;
        let files = environment
            .files
            .iter()
            .map(|file| (file.path.clone(), file.relative.clone()))
            .collect();
        Ok(Self { inspector, path, is_single_file: false, environment: Some(environment), files })
    }

    pub fn is_wheel(&self) -> bool {
        !self.inspector.system.is_live()
    }

    /// The package, if this is a wheel.
    pub fn package(&self) -> Option<&Package> {
        Some(self.environment.as_ref().filter(|_| self.is_wheel())?.packages.first()?)
    }

    pub fn title(&self) -> String {
        let file_name = || paths::file_name(&self.path).into_owned();
        self.package().map_or_else(file_name, |package| package.id().to_string())
    }

    /// The torch that they hold or lie in, after its folder.
    pub fn torch(&self) -> Option<(PathBuf, Build)> {
        if let Some(environment) = &self.environment {
            return environment.torch.clone();
        }
        let folder = self.path.ancestors().take(3).find(|folder| folder.ends_with("torch"))?;
        Some((folder.to_owned(), self.inspector.module(&folder.join("version.py"))?.torch_build()?))
    }

    /// What could not be read of them, as [`Inspector::take_unread`] gives it.
    pub fn take_unread(&self) -> Result<Vec<Unread>> {
        let listed = self.environment.iter().flat_map(|environment| environment.unread.clone());
        Ok(listed.chain(self.inspector.take_unread()?).collect())
    }

    /// Parses the files that are `wanted`, in parallel. An error comes after its file's name.
    pub fn parse(
        &self,
        wanted: impl Fn(&Path) -> bool + Sync,
    ) -> Vec<Result<Binary, (String, ElfError)>> {
        let parse = |(path, name): &(PathBuf, String)| {
            let (_, object) = self.inspector.object(path).map_err(|error| (name.clone(), error))?;
            Ok(Binary {
                path: path.clone(),
                name: name.clone(),
                family: variants::family(name),
                object,
            })
        };
        self.files.par_iter().with_max_len(1).filter(|(path, _)| wanted(path)).map(parse).collect()
    }
}

impl Binary {
    pub fn is_library(&self) -> bool {
        paths::file_name(&self.path).starts_with("lib")
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.object.soname.as_deref().is_some_and(|soname| soname == name)
            || self.path.ends_with(name)
    }
}

fn is_wanted(member: &str) -> bool {
    paths::is_shared_object(member.as_bytes())
        || member.ends_with(".dist-info/METADATA")
        || member.ends_with(".dist-info/RECORD")
        || member == "torch/version.py"
}
