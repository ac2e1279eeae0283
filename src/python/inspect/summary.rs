//! All that the checks ask of one distribution, as a value that needs none of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::module::{self, Module, PackedModule};
use super::package::{Origin, Package, Recorded, name_in, recorded_files};
use crate::error::{AtPath, Error, Result};
use crate::native::elf::Object;
use crate::native::facts::{self, ObjectFacts};
use crate::source::{Blob, Entry, Kind, Source, paths, wheel};
use crate::version::Version;

/// From `PREFIX/lib/pythonX.Y/site-packages` to `PREFIX`, as `RECORD` writes it.
const TO_PREFIX: &str = "../../..";

/// The facts of one distribution. A wheel and the installation of it give the same value.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Normalised: lower case, with hyphens.
    pub name: String,
    pub version: String,
    /// Each `Requires-Dist`, as written.
    pub requires: Vec<String>,
    /// The name of its `.dist-info` folder.
    pub dist_info: String,
    /// The files that matter to a check, by their paths from `site-packages`.
    pub files: BTreeMap<PathBuf, Arc<FileFacts>>,
}

/// One file of a [`Summary`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FileFacts {
    pub size: u64,
    pub contents: Contents,
}

/// What is kept of each kind of file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Contents {
    Object(Box<ObjectFacts>),
    Module(PackedModule),
    /// The text of a `.pth` file, or of an editable install's finder.
    PathHook(String),
    /// nvcc or ptxas, with its toolkit's version.
    Compiler(Option<Version>),
    /// `cuda_runtime.h`, which stands for the toolkit's headers.
    Header,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Object,
    Module,
    PathHook,
    Compiler,
    Header,
}

/// A file to be summarised.
struct Member {
    /// Where its bytes are.
    path: PathBuf,
    /// Where an installer puts it, from `site-packages`.
    installed: PathBuf,
    sha256: Option<String>,
}

impl Summary {
    pub fn of_wheel(path: &Path) -> Result<Self> {
        Self::of_archive(&Blob::open(path).at(path)?, path)
    }

    /// `path` only names the wheel in errors.
    pub fn of_archive(blob: &Blob, path: &Path) -> Result<Self> {
        let is_wanted = |name: &str| {
            name.contains(".dist-info/")
                || Role::of(name.as_ref()).is_some()
                || may_be_library(name.as_ref())
        };
        let source = wheel::unpack(blob, path, is_wanted)?;
        let root = Path::new("/");
        let metadata = source.glob(root, "*.dist-info/METADATA").into_iter().exactly_one();
        let metadata = metadata
            .map_err(|_| Error::invalid(path, "not a wheel, which has one .dist-info/METADATA"))?;
        let package = Package::parse(root, &source.read(&metadata).at(path)?, b"");
        let package = package.ok_or_else(|| Error::invalid(path, "its METADATA has no Name"))?;

        // pip installs what the archive holds, whatever its RECORD lists.
        let record = source.read(metadata.with_file_name("RECORD")).unwrap_or_default();
        let hash = |file: Recorded| (wheel::installed_path(&paths::text(&file.path)), file.sha256);
        let mut hashes: BTreeMap<_, _> =
            recorded_files(root, &record).into_iter().map(hash).collect();
        let member = |path: PathBuf| Member {
            installed: installed_from_wheel(&path),
            sha256: hashes.remove(&path).flatten(),
            path,
        };
        let members = files_below(&source, root).at(path)?.into_iter().map(member).collect();
        Self::read(&source, &Package { metadata, ..package }, members)
            .map_err(|cause| Error::invalid(path, cause))
    }

    /// Only tests need this yet: an installed file is otherwise read as far as a check asks.
    #[cfg(test)]
    pub fn of_installed(source: &Source, package: &Package) -> Result<Self> {
        let record = package.metadata.with_file_name("RECORD");
        let member = |Recorded { path, sha256, .. }| {
            let mut bases = package.site.ancestors().enumerate();
            let (up, inside) =
                bases.find_map(|(up, base)| Some((up, path.strip_prefix(base).ok()?)))?;
            Some(Member { installed: Path::new(&"../".repeat(up)).join(inside), path, sha256 })
        };
        let files = recorded_files(&package.site, &source.read(&record).at(&record)?);
        Self::read(source, package, files.into_iter().filter_map(member).collect())
    }

    /// The package that installing it into `site` would make.
    pub fn package_in(&self, site: &Path, origin: Origin) -> Package {
        let mut package = Package {
            name: self.name.clone(),
            version: self.version.clone(),
            requires: self.requires.clone(),
            required_names: self.requires.iter().map(|line| name_in(line)).collect(),
            metadata: site.join(&self.dist_info).join("METADATA"),
            site: site.to_owned(),
            origin,
            ..Package::default()
        };
        for (installed, file) in &self.files {
            let path = || paths::tidy(&site.join(installed));
            if let Some(module) = installed.as_os_str().as_bytes().strip_suffix(b".py") {
                package.add_module(module, || file.size == 0);
            }
            match &file.contents {
                // As in a `RECORD`, the name tells which files are a package's native ones.
                Contents::Object(object) if Role::of(installed) == Some(Role::Object) => {
                    let (sha256, size) = (object.sha256.clone(), Some(file.size));
                    package.native_files.push(Recorded { path: path(), sha256, size });
                }
                Contents::PathHook(_) => package.hooks.push(path()),
                Contents::Object(_)
                | Contents::Module(_)
                | Contents::Compiler(_)
                | Contents::Header => {}
            }
        }
        package
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectFacts> {
        self.files.values().filter_map(|file| file.object())
    }

    fn read(source: &Source, package: &Package, members: Vec<Member>) -> Result<Self> {
        // Installers rewrite the first line of a script, and no import reaches one.
        let matters = |(member, role): &(Member, Role)| {
            matches!(role, Role::Object | Role::Compiler) || !member.installed.starts_with("..")
        };
        // The loader takes a library under whatever name another file asks for.
        let is_library = |path: &Path| {
            may_be_library(path) && source.open(path).is_ok_and(|blob| Object::read(&blob).is_ok())
        };
        let with_role = |member: Member| {
            let by_contents = || is_library(&member.path).then_some(Role::Object);
            Role::of(&member.installed).or_else(by_contents).map(|role| (member, role))
        };
        let members = members.into_iter().filter_map(with_role).filter(matters).collect_vec();
        let objects = members.iter().filter(|(_, role)| *role == Role::Object);
        let names = objects.filter_map(|(member, _)| member.installed.file_name()?.to_str());
        let names = names.flat_map(module::object_names).collect();

        let summarise = |(member, role): &(Member, Role)| {
            let facts = FileFacts::read(source, member, *role, &names).at(&member.path)?;
            Ok((member.installed.clone(), Arc::new(facts)))
        };
        Ok(Self {
            name: package.name.clone(),
            version: package.version.clone(),
            requires: package.requires.clone(),
            dist_info: paths::file_name(paths::folder_of(&package.metadata)).into_owned(),
            files: members.par_iter().map(summarise).collect::<Result<_>>()?,
        })
    }
}

impl FileFacts {
    pub fn object(&self) -> Option<&ObjectFacts> {
        if let Contents::Object(object) = &self.contents { Some(object) } else { None }
    }

    fn read(
        source: &Source,
        member: &Member,
        role: Role,
        object_names: &BTreeSet<&str>,
    ) -> io::Result<Self> {
        let Member { path, installed, sha256 } = member;
        let blob = source.open(path)?;
        let contents = match role {
            Role::Object => Contents::Object(ObjectFacts::read(&blob, sha256.clone())?.into()),
            Role::Module => {
                let facts = Module::Source(source.read(path)?).facts(installed, object_names);
                Contents::Module(PackedModule::new(&facts).map_err(io::Error::other)?)
            }
            Role::Header => Contents::Header,
            Role::PathHook => Contents::PathHook(source.read_text(path)?),
            Role::Compiler => Contents::Compiler(facts::cuda_release(&blob)?),
        };
        Ok(Self { size: blob.len(), contents })
    }
}

impl Role {
    fn of(path: &Path) -> Option<Self> {
        let (name, folder) = (paths::file_name(path), paths::folder_of(path));
        // Deeper down, `.pth` is what PyTorch's checkpoints end in.
        let is_in_site = ["", "purelib", "platlib"].contains(&&*paths::file_name(folder));
        let is_finder = name.starts_with("__editable__") && name.ends_with("_finder.py");
        if paths::is_shared_object(name.as_bytes()) {
            Some(Self::Object)
        } else if is_in_site && (is_finder || name.ends_with(".pth")) {
            Some(Self::PathHook)
        } else if name == "cuda_runtime.h" {
            Some(Self::Header)
        } else if name.ends_with(".py") {
            Some(Self::Module)
        } else {
            let is_compiler = name == "nvcc" || name.starts_with("ptxas");
            (is_compiler && folder.ends_with("bin")).then_some(Self::Compiler)
        }
    }
}

/// Whether its name leaves it open, as `libx.so.1.dev` and `libx.so.1.hmac` both do.
fn may_be_library(path: &Path) -> bool {
    paths::file_name(path).contains(".so")
}

/// What is left of `NAME.data` goes outside `site-packages`, into the prefix.
fn installed_from_wheel(member: &Path) -> PathBuf {
    let inside = member.strip_prefix("/").unwrap_or(member);
    let mut steps = inside.iter();
    match (steps.next().map(Path::new).and_then(Path::extension), steps.next()) {
        (Some(ending), Some(scheme)) if ending == "data" => {
            let folder = if scheme == "scripts" {
                "bin"
            } else if scheme == "headers" {
                "include"
            } else {
                ""
            };
            Path::new(TO_PREFIX).join(folder).join(steps.as_path())
        }
        _ => inside.to_owned(),
    }
}

fn files_below(source: &Source, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let of_entry = |entry: Entry| match entry.kind {
        Kind::Directory => files_below(source, &folder.join(entry.name)),
        _ => Ok(vec![folder.join(entry.name)]),
    };
    source.read_dir(folder)?.into_iter().map(of_entry).flatten_ok().collect()
}
