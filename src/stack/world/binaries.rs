//! Reads the shared objects that are passed to `abi` and `index`, without a system around them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::error::{AtPath, Error, Result};
use crate::native::ObjectReader;
use crate::native::elf::{ElfError, Object};
use crate::python::inspect::{Inspector, Package, ReadFailure};
use crate::python::torch::TorchBuild;
use crate::python::{Environment, PythonInstall, native, variants};
use crate::source::{FileKind, System, paths, wheel};

/// The shared objects in a file, a folder, a wheel or an environment.
#[derive(Debug)]
pub struct Binaries {
    pub inspector: Inspector,
    pub path: PathBuf,
    /// Whether the argument was one file, as opposed to all that a package ships.
    pub is_single_file: bool,
    /// The environment that holds the files. For a wheel, the result of installing it.
    pub environment: Option<Environment>,
    /// The path of each shared object, and the name under which it is reported.
    pub files: Vec<(PathBuf, String)>,
}

/// A parsed shared object.
#[derive(Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// The path as it is reported.
    pub name: String,
    /// The key that this file shares with its variants.
    pub family: String,
    pub object: Arc<Object>,
}

impl Binaries {
    pub fn open(argument: &Path) -> Result<Self> {
        let inspector = Inspector::new(System::open(None)?);
        let path = inspector.system.locate(argument);
        let is_folder =
            inspector.system.source.metadata(&path).at(argument)?.kind == FileKind::Directory;
        if !is_folder && path.extension().is_some_and(|extension| extension == "whl") {
            let inspector =
                Inspector::new(System::from_source(wheel::open(argument, is_needed_member)?));
            return Self::from_environment(
                inspector,
                path,
                PythonInstall::from_bare_site("/".into()),
            );
        }
        if let Ok(installation) = PythonInstall::find(&inspector.system, Some(&path)) {
            return Self::from_environment(inspector, path, installation);
        }
        let found = if is_folder {
            native::walk_folder(&inspector, &path)
        } else {
            inspector.object(&path).map_err(|error| Error::invalid(argument, error))?;
            vec![path.clone()]
        };
        let base = paths::parent(&path);
        let report_name = |file: &Path| paths::text(file.strip_prefix(base).unwrap_or(file));
        let files = found.iter().map(|file| (file.clone(), report_name(file))).collect();
        Ok(Self { inspector, path, is_single_file: !is_folder, environment: None, files })
    }

    fn from_environment(
        inspector: Inspector,
        path: PathBuf,
        runtime: PythonInstall,
    ) -> Result<Self> {
        let environment = Environment::list(&inspector, runtime)?;
        let files = environment.files.iter();
        let files = files.map(|file| (file.path.clone(), file.relative.clone())).collect();
        Ok(Self { inspector, path, is_single_file: false, environment: Some(environment), files })
    }

    pub fn is_wheel(&self) -> bool {
        !self.inspector.system.is_live()
    }

    /// Returns the wheel's package, or `None` if the input is not a wheel.
    pub fn package(&self) -> Option<&Package> {
        Some(self.environment.as_ref().filter(|_| self.is_wheel())?.packages.first()?)
    }

    pub fn title(&self) -> String {
        let file_name = || paths::file_name(&self.path).into_owned();
        self.package().map_or_else(file_name, |package| package.id().to_string())
    }

    /// Returns the folder and build of the torch that these files contain or belong to.
    pub fn torch(&self) -> Option<(PathBuf, TorchBuild)> {
        if let Some(environment) = &self.environment {
            return environment.torch.clone();
        }
        let folder = self.path.ancestors().take(3).find(|folder| folder.ends_with("torch"))?;
        Some((folder.to_owned(), self.inspector.module(&folder.join("version.py"))?.torch_build()?))
    }

    /// Returns the files that could not be read. See [`Inspector::take_unread`].
    pub fn take_unread(&self) -> Result<Vec<ReadFailure>> {
        let listed = self.environment.iter().flat_map(|environment| environment.unread.clone());
        Ok(listed.chain(self.inspector.take_unread()?).collect())
    }

    /// Parses the `wanted` files in parallel. An error is paired with the name of its file.
    pub fn parse(
        &self,
        wanted: impl Fn(&Path) -> bool + Sync,
    ) -> Vec<Result<Binary, (String, ElfError)>> {
        let parse = |(path, name): &(PathBuf, String)| {
            let (_, object) = self.inspector.object(path).map_err(|error| (name.clone(), error))?;
            let family = variants::group_key(name);
            Ok(Binary { path: path.clone(), name: name.clone(), family, object })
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

fn is_needed_member(member: &str) -> bool {
    paths::is_shared_object(member.as_bytes())
        || member.ends_with(".dist-info/METADATA")
        || member.ends_with(".dist-info/RECORD")
        || member == "torch/version.py"
}
