//! Finds the interpreter, prefix and version for a path that the user gave.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::project;
use crate::error::{AtPath, Error, Result};
use crate::source::{FileKind, Source, System, paths};
use crate::version::Version;

const SITE_NAMES: [&str; 2] = ["site-packages", "dist-packages"];

/// Where container images usually keep an environment that is not on `PATH`.
const USUAL_PREFIXES: [&str; 9] = [
    "opt/*",
    "opt/*/envs/*",
    "opt/*/.venv",
    "*/.venv",
    "*/venv",
    ".venv",
    "venv",
    "home/*/.venv",
    "*/*conda*/envs/*",
];

/// A Python installation. Can also describe a folder of packages, or a program other than Python.
#[derive(Debug, Clone, Default)]
pub struct PythonInstall {
    /// `sys.prefix`.
    pub prefix: PathBuf,
    /// The prefix that holds the standard library, which differs in a virtual environment.
    pub base_prefix: PathBuf,
    pub interpreter: Option<Interpreter>,
    pub version: Option<Version>,
    pub free_threaded: bool,
    /// Whether the prefix has a `pyvenv.cfg`.
    pub is_virtual: bool,
    /// Whether the base installation's and the user's `site-packages` are excluded.
    pub excludes_system_site: bool,
    pub made_by_uv: bool,
    /// Whether `interpreter` is a program other than Python, with plug-ins instead of packages.
    pub is_program: bool,
    /// A folder of packages that belongs to no interpreter.
    pub bare_site: Option<PathBuf>,
    /// The contents of the project's `pyproject.toml` files, if they are not in the file system.
    pub project: Option<Vec<Vec<u8>>>,
}

/// An installation's `bin/python`.
#[derive(Debug, Clone)]
pub struct Interpreter {
    /// The path by which the user would run the interpreter.
    pub path: PathBuf,
    /// The path with symlinks resolved, or `None` if they cannot be resolved.
    pub executable: Option<PathBuf>,
    /// Whether resolving the symlinks failed with "permission denied".
    pub is_permission_denied: bool,
}

impl PythonInstall {
    /// Finds the installation at `path`: a venv, a conda prefix, an interpreter or a
    /// `site-packages`. Without a path, finds the active environment.
    pub fn find(system: &System, path: Option<&Path>) -> Result<Self> {
        let source = &system.source;
        let path = match path {
            Some(path) => system.locate(path),
            None => find_active(system)?.ok_or_else(|| {
                Error::usage("no environment is active and python3 is not on PATH; name one")
            })?,
        };
        if source.read_link(&path).is_some() && !source.exists(&path) && is_python_name(&path) {
            return Ok(Self::from_interpreter(source, path));
        }
        if source.metadata(&path).at(&path)?.kind != FileKind::Directory {
            return Ok(Self::from_interpreter(source, resolve_interpreter(system, path)?));
        }
        let inside = match find_interpreter(source, &path) {
            None => project::find_environment(system, &path)?
                .and_then(|prefix| find_interpreter(source, &prefix)),
            found => found,
        };
        // The venv may have been copied without its `bin`.
        let missing = || source.exists(path.join("pyvenv.cfg")).then(|| path.join("bin/python"));
        let found = inside.or_else(|| interpreter_for_site(source, &path)).or_else(missing);
        if let Some(interpreter) = found {
            return Ok(Self::from_interpreter(source, interpreter));
        }
        let is_site = SITE_NAMES.iter().any(|name| path.ends_with(name));
        if is_site || !source.glob(&path, "*.dist-info").is_empty() {
            return Ok(Self::from_bare_site(path));
        }
        Err(Error::invalid(path, "not a Python environment: it has no bin/python and no packages"))
    }

    pub fn from_bare_site(site: PathBuf) -> Self {
        let stdlib = paths::parent(&site);
        let (version, free_threaded) = (version_from_name(stdlib), is_free_threaded(stdlib));
        let (prefix, bare_site) = (site.clone(), Some(site));
        Self {
            prefix,
            bare_site,
            version,
            free_threaded,
            excludes_system_site: true,
            ..Self::default()
        }
    }

    pub fn from_program(executable: PathBuf, prefix: PathBuf) -> Self {
        let (path, base_prefix) = (executable.clone(), prefix.clone());
        let interpreter =
            Some(Interpreter { path, executable: Some(executable), is_permission_denied: false });
        Self { prefix, base_prefix, interpreter, is_program: true, ..Self::default() }
    }

    /// Returns the executable if it is a program other than Python.
    pub fn program(&self) -> Option<&Path> {
        self.executable().filter(|_| self.is_program)
    }

    fn from_interpreter(source: &Source, path: PathBuf) -> Self {
        let resolved = source.canonicalize(&path);
        let is_permission_denied =
            resolved.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let executable = resolved.ok();
        let prefix_of = |program: &Path| paths::parent(paths::parent(program)).to_owned();
        let config = read_pyvenv_cfg(source, &prefix_of(&path));
        let setting = |key: &str| config.as_ref()?.get(key).map(String::as_str);

        let real = executable.as_deref().unwrap_or(&path);
        let home = setting("home").map(|home| paths::parent(Path::new(home)).to_owned());
        let base_prefix = home.unwrap_or_else(|| prefix_of(real));
        let prefix = if config.is_some() { prefix_of(&path) } else { base_prefix.clone() };

        let versioned = [real.to_owned()].into_iter().chain(stdlib_folders(source, &prefix));
        let versioned = versioned.into_iter().find(|path| version_from_name(path).is_some());
        let stated = setting("version_info").or(setting("version")).and_then(Version::parse_prefix);
        let short =
            versioned.as_deref().and_then(version_from_name).or(stated.map(Version::major_minor));
        let free_threaded = versioned.as_deref().is_some_and(is_free_threaded);
        let suffix = if free_threaded { "t" } else { "" };
        let headers = short.map(|short| base_prefix.join(format!("include/python{short}{suffix}")));
        let full = headers.and_then(|folder| version_from_header(source, &folder));
        // Python treats a missing key as "true".
        let shares_site = setting("include-system-site-packages")
            .is_none_or(|value| value.eq_ignore_ascii_case("true"));
        Self {
            version: full.or(stated.filter(|stated| Some(stated.major_minor()) == short)).or(short),
            free_threaded,
            is_virtual: config.is_some(),
            excludes_system_site: config.is_some() && !shares_site,
            made_by_uv: setting("uv").is_some(),
            interpreter: Some(Interpreter { path, executable, is_permission_denied }),
            prefix,
            base_prefix,
            ..Self::default()
        }
    }

    pub fn executable(&self) -> Option<&Path> {
        self.interpreter.as_ref()?.executable.as_deref()
    }

    /// Returns the name of the standard library's folder, such as `python3.11` or `python3.13t`.
    pub fn versioned_name(&self) -> Option<String> {
        let suffix = if self.free_threaded { "t" } else { "" };
        Some(format!("python{}{suffix}", self.version?.major_minor()))
    }

    /// Returns the tag of extension modules built for this interpreter, such as `cpython-311`.
    pub fn module_tag(&self) -> Option<String> {
        Some(self.versioned_name()?.replace("python", "cpython-").replace('.', ""))
    }
}

/// Finds every installation in an image: those that its variables name, then the usual prefixes.
pub fn find_installations(system: &System) -> Vec<PythonInstall> {
    let source = &system.source;
    let variables = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(|name| system.variables.path(name));
    let on_path =
        system.variables.paths("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let prefixes = (variables.into_iter().flatten().map(Path::to_owned))
        .chain(on_path)
        .chain(["/usr/local", "/usr"].map(PathBuf::from))
        .chain(USUAL_PREFIXES.iter().flat_map(|pattern| source.glob("/", pattern)));
    prefixes
        .filter_map(|prefix| find_interpreter(source, &prefix))
        .filter_map(|interpreter| PythonInstall::find(system, Some(&interpreter)).ok())
        .unique_by(|found| (source.canonicalize(&found.prefix).ok(), found.version))
        .collect()
}

fn find_active(system: &System) -> Result<Option<PathBuf>> {
    match ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().find_map(|name| system.variables.path(name)) {
        Some(prefix) => Ok(Some(prefix.to_owned())),
        None => {
            Ok(project::find_enclosing_environment(system)?.or_else(|| system.which("python3")))
        }
    }
}

fn find_interpreter(source: &Source, prefix: &Path) -> Option<PathBuf> {
    // A dangling symlink still marks an environment, and a check reports it.
    ["bin/python", "bin/python3", "bin/python3.[0-9]", "bin/python3.[0-9][0-9]"]
        .iter()
        .find_map(|pattern| source.glob(prefix, pattern).pop())
}

/// Returns the interpreter that `PREFIX/lib/pythonX.Y/site-packages` belongs to.
fn interpreter_for_site(source: &Source, site: &Path) -> Option<PathBuf> {
    SITE_NAMES.iter().find(|name| site.ends_with(name))?;
    let prefix = site.ancestors().nth(3).filter(|_| site.parent().is_some_and(is_python_name))?;
    let bin = prefix.join("bin").join(site.parent()?.file_name()?);
    let in_debian = (prefix == "/usr/local")
        .then(|| Path::new("/usr/bin").join(bin.file_name().unwrap_or_default()));
    let mut candidates = std::iter::once(bin).chain(in_debian);
    candidates.find(|program| source.exists(program)).or_else(|| find_interpreter(source, prefix))
}

/// Resolves a pyenv shim to its interpreter, and rejects any other file that is not an interpreter.
fn resolve_interpreter(system: &System, path: PathBuf) -> Result<PathBuf> {
    let magic = system.source.open(&path).and_then(|file| file.prefix(4)).at(&path)?;
    let real = system.source.canonicalize(&path).at(&path)?;
    let shims = paths::parent(&path);
    // A shim of mise is a symlink to mise itself.
    let is_shim = shims.ends_with("shims");
    if magic == b"\x7fELF" && (is_python_name(&real) || (is_python_name(&path) && !is_shim)) {
        return Ok(path);
    }
    if !is_shim {
        let hint =
            if magic == b"\x7fELF" { "; `stackcheck program` checks other programs" } else { "" };
        return Err(Error::invalid(path, format!("not a Python interpreter or environment{hint}")));
    }
    // Other version managers choose the Python by other files.
    let is_pyenvs =
        magic.starts_with(b"#!") && system.source.read_text(&path).at(&path)?.contains("pyenv");
    let resolved = is_pyenvs.then(|| resolve_pyenv_shim(system, shims, &paths::file_name(&path)));
    resolved.flatten().ok_or_else(|| {
        Error::invalid(&path, "failed to resolve this shim; pass the interpreter's own path")
    })
}

fn resolve_pyenv_shim(system: &System, shims: &Path, program: &str) -> Option<PathBuf> {
    let (source, root) = (&system.source, shims.parent()?);
    let local = system.working_dir.ancestors().map(|folder| folder.join(".python-version"));
    let from_file =
        || local.chain([root.join("version")]).find_map(|file| source.read_text(file).ok());
    let chosen =
        system.variables.text("PYENV_VERSION").filter(|name| !name.is_empty()).or_else(from_file);
    let find_version = |name: &str| {
        if name == "system" {
            let others =
                system.variables.paths("PATH").into_iter().filter(|folder| folder != shims);
            return others.map(|folder| folder.join(program)).find(|path| source.is_file(path));
        }
        // `3.11` stands for the newest 3.11.x.
        let versions = root.join("versions");
        let patches = source.glob(&versions, &format!("{}.*", glob::Pattern::escape(name)));
        let newest = patches
            .into_iter()
            .max_by_key(|folder| Version::parse_prefix(&paths::file_name(folder)));
        let folders = [Some(versions.join(name)), newest].into_iter().flatten();
        folders.map(|folder| folder.join("bin").join(program)).find(|path| source.is_file(path))
    };
    let names = chosen.as_deref().unwrap_or("system").split([':', ' ', '\r', '\n']);
    names.filter(|name| !name.is_empty()).find_map(find_version)
}

fn read_pyvenv_cfg(source: &Source, prefix: &Path) -> Option<HashMap<String, String>> {
    // An unreadable file still marks a venv. Listing the environment reports the error.
    let file = Some(prefix.join("pyvenv.cfg")).filter(|file| source.exists(file))?;
    let text = source.read_text(file).unwrap_or_default();
    let settings = text.lines().filter_map(|line| line.split_once('='));
    Some(settings.map(|(key, value)| (key.trim().to_lowercase(), value.trim().into())).collect())
}

/// Returns the `lib/python3.*` folders, except symlinks such as conda's `python3.1`.
fn stdlib_folders(source: &Source, prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = source.glob(prefix, "lib/python3.*").into_iter();
    folders.filter(|folder| source.read_link(folder).is_none())
}

pub fn is_python_name(path: &Path) -> bool {
    let name = paths::file_name(path);
    name.contains("python") && !paths::is_shared_object(name.as_bytes())
}

fn version_from_name(path: &Path) -> Option<Version> {
    let name = paths::file_name(path);
    Version::parse_prefix(name.split_once("python")?.1).filter(|_| name.contains('.'))
}

fn is_free_threaded(path: &Path) -> bool {
    version_from_name(path).is_some() && paths::file_name(path).ends_with('t')
}

fn version_from_header(source: &Source, include_folder: &Path) -> Option<Version> {
    let header = source.read_text(include_folder.join("patchlevel.h")).ok()?;
    let line = header.lines().find(|line| line.split_whitespace().nth(1) == Some("PY_VERSION"))?;
    Version::parse_prefix(line.split('"').nth(1)?)
}
