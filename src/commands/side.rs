//! One argument of `abi` or `index`: a library, a folder, a wheel or an environment.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::checks::binaries::Binary;
use crate::elf::{ElfError, Object};
use crate::error::{AtPath, Error, Result};
use crate::python::{Environment, Installation, Package, native};
use crate::source::{Kind, System, paths, wheel};
use crate::torch;

#[derive(Debug)]
pub struct Side {
    pub system: System,
    pub path: PathBuf,
    /// Whether the argument was one file, as opposed to all that a package ships.
    pub is_single_file: bool,
    /// For a wheel too, as what installing it would make.
    pub environment: Option<Environment>,
    /// Each shared object, with the name under which it is reported.
    pub files: Vec<(PathBuf, String)>,
}

impl Side {
    pub fn open(argument: &Path) -> Result<Self> {
        let live = System::open(None)?;
        let path = live.locate(argument);
        let is_folder = live.source.metadata(&path).at(argument)?.kind == Kind::Directory;
        if !is_folder && path.extension().is_some_and(|extension| extension == "whl") {
            let system = System::bare(wheel::open(argument)?);
            let environment = Environment::of(&system, Installation::bare("/".into()));
            return Ok(Self::of_environment(system, path, environment));
        }
        if let Ok(installation) = Installation::find(&live, Some(&path)) {
            let environment = Environment::of(&live, installation);
            return Ok(Self::of_environment(live, path, environment));
        }
        let found = if is_folder {
            native::walk_folder(&live.source, &path).found
        } else {
            vec![path.clone()]
        };
        let base = paths::folder_of(&path);
        let files = found
            .into_iter()
            .map(|file| (file.clone(), paths::text(file.strip_prefix(base).unwrap_or(&file))))
            .collect();
        let side =
            Self { system: live, path, is_single_file: !is_folder, environment: None, files };
        if side.is_single_file {
            side.read(&side.path).map_err(|error| Error::invalid(argument, error))?;
        }
        Ok(side)
    }

    fn of_environment(system: System, path: PathBuf, environment: Environment) -> Self {
        let files = environment
            .files
            .iter()
            .map(|file| (file.path.clone(), file.relative.clone()))
            .collect();
        Self { system, path, is_single_file: false, environment: Some(environment), files }
    }

    /// The package, if this is a wheel.
    pub fn package(&self) -> Option<&Package> {
        self.environment.as_ref().filter(|_| !self.system.is_live())?.packages.first()
    }

    pub fn title(&self) -> String {
        self.package().map_or_else(|| paths::file_name(&self.path).into_owned(), Package::to_string)
    }

    pub fn torch(&self) -> Option<torch::Build> {
        let source = &self.system.source;
        match &self.environment {
            Some(environment) => torch::Build::in_environment(source, environment),
            None => self.path.ancestors().take(3).find_map(|folder| {
                torch::Build::at(source, folder).filter(|_| folder.ends_with("torch"))
            }),
        }
    }

    /// Parses the files that are `wanted`, in parallel.
    pub fn binaries(
        &self,
        wanted: impl Fn(&Path) -> bool + Sync,
    ) -> Vec<Result<Binary, (String, ElfError)>> {
        let read = |(path, name): &(PathBuf, String)| match self.read(path) {
            Ok(object) => {
                Ok(Binary { path: path.clone(), name: name.clone(), object: Arc::new(object) })
            }
            Err(error) => Err((name.clone(), error)),
        };
        self.files.par_iter().with_max_len(1).filter(|(path, _)| wanted(path)).map(read).collect()
    }

    fn read(&self, path: &Path) -> Result<Object, ElfError> {
        Object::read(&self.system.source.open(path)?)
    }
}
