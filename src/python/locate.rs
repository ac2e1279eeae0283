//! From a path that the user gave to an interpreter, its prefix and its version.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::project;
use crate::error::{AtPath, Error, Result};
use crate::source::{Kind, Source, System, paths};
use crate::version::Version;

const SITE_NAMES: [&str; 2] = ["site-packages", "dist-packages"];

/// Where images usually keep an environment that is not on `PATH`.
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

/// A Python, or what stands in for one: a folder of packages, or another program.
#[derive(Debug, Clone, Default)]
pub struct Installation {
    /// `sys.prefix`.
    pub prefix: PathBuf,
    /// The prefix that holds the standard library, which differs in a virtual environment.
    pub base_prefix: PathBuf,
    pub interpreter: Option<Interpreter>,
    pub version: Option<Version>,
    pub free_threaded: bool,
    /// Whether the prefix has a `pyvenv.cfg`.
    pub is_virtual: bool,
    /// Whether the base's and the user's `site-packages` are out of reach.
    pub isolated: bool,
    pub made_by_uv: bool,
    /// Whether `interpreter` is a program that is not Python, and has plug-ins in place of packages.
    pub is_program: bool,
    /// A folder of packages that belongs to no interpreter.
    pub bare_site: Option<PathBuf>,
    /// The text of each `pyproject.toml` of its project, if those are not among the system's files.
    pub project: Option<Vec<Vec<u8>>>,
}

/// An installation's `bin/python`.
#[derive(Debug, Clone)]
pub struct Interpreter {
    /// As the user would run it.
    pub path: PathBuf,
    /// The file behind its links; `None` if they lead nowhere.
    pub executable: Option<PathBuf>,
    /// Whether they lead into a folder that this user may not enter.
    pub is_forbidden: bool,
}

impl Installation {
    /// `path` is a venv, a conda prefix, an interpreter or a `site-packages`. Without one, the
    /// active environment is found.
    pub fn find(system: &System, path: Option<&Path>) -> Result<Self> {
        let source = &system.source;
        let path = match path {
            Some(path) => system.locate(path),
            None => active(system)?.ok_or_else(|| {
                Error::usage("no environment is active and python3 is not on PATH; name one")
            })?,
        };
        if source.read_link(&path).is_some() && !source.exists(&path) && is_python_name(&path) {
            return Ok(Self::of_interpreter(source, path));
        }
        if source.metadata(&path).at(&path)?.kind != Kind::Directory {
            return Ok(Self::of_interpreter(source, interpreter_behind(system, path)?));
        }
        let inside = match interpreter_in(source, &path) {
            None => project::environment_of(system, &path)?
                .and_then(|prefix| interpreter_in(source, &prefix)),
            found => found,
        };
        // A venv that was copied without its `bin`.
        let lost = || source.exists(path.join("pyvenv.cfg")).then(|| path.join("bin/python"));
        if let Some(interpreter) = inside.or_else(|| interpreter_above(source, &path)).or_else(lost)
        {
            return Ok(Self::of_interpreter(source, interpreter));
        }
        let is_site = SITE_NAMES.iter().any(|name| path.ends_with(name));
        if is_site || !source.glob(&path, "*.dist-info").is_empty() {
            return Ok(Self::bare(path));
        }
        Err(Error::invalid(path, "not a Python environment: it has no bin/python and no packages"))
    }

    pub fn bare(site: PathBuf) -> Self {
        let version = site.parent().and_then(version_in_name);
        Self {
            prefix: site.clone(),
            bare_site: Some(site),
            version,
            isolated: true,
            ..Self::default()
        }
    }

    pub fn of_program(executable: PathBuf, prefix: PathBuf) -> Self {
        let interpreter = Interpreter {
            path: executable.clone(),
            executable: Some(executable),
            is_forbidden: false,
        };
        Self {
            interpreter: Some(interpreter),
            is_program: true,
            base_prefix: prefix.clone(),
            prefix,
            ..Self::default()
        }
    }

    /// The executable, if that is not Python.
    pub fn program(&self) -> Option<&Path> {
        self.executable().filter(|_| self.is_program)
    }

    fn of_interpreter(source: &Source, path: PathBuf) -> Self {
        let resolved = source.canonicalize(&path);
        let is_forbidden =
            resolved.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let executable = resolved.ok();
        let prefix_of = |program: &Path| paths::folder_of(paths::folder_of(program)).to_owned();
        let config = venv_config(source, &prefix_of(&path));
        let setting = |key: &str| config.as_ref()?.get(key).map(String::as_str);

        let real = executable.as_deref().unwrap_or(&path);
        let home = setting("home").map(|home| paths::folder_of(Path::new(home)).to_owned());
        let base_prefix = home.unwrap_or_else(|| prefix_of(real));
        let prefix = if config.is_some() { prefix_of(&path) } else { base_prefix.clone() };

        let named = [real.to_owned()].into_iter().chain(library_folders(source, &prefix));
        let named = named.into_iter().find(|path| version_in_name(path).is_some());
        let stated = setting("version_info").or(setting("version")).and_then(Version::leading);
        let short = named.as_deref().and_then(version_in_name).or(stated.map(Version::major_minor));
        let full = short.and_then(|short| version_in_header(source, &base_prefix, short));
        // Python takes a missing key for "true".
        let shares_site = setting("include-system-site-packages")
            .is_none_or(|value| value.eq_ignore_ascii_case("true"));
        Self {
            version: full.or(stated.filter(|stated| Some(stated.major_minor()) == short)).or(short),
            free_threaded: named.is_some_and(|path| paths::file_name(&path).ends_with('t')),
            is_virtual: config.is_some(),
            isolated: config.is_some() && !shares_site,
            made_by_uv: setting("uv").is_some(),
            is_program: false,
            interpreter: Some(Interpreter { path, executable, is_forbidden }),
            bare_site: None,
            project: None,
            prefix,
            base_prefix,
        }
    }

    pub fn executable(&self) -> Option<&Path> {
        self.interpreter.as_ref()?.executable.as_deref()
    }

    /// Such as `python3.11`, or `python3.13t`.
    pub fn library_name(&self) -> Option<String> {
        let suffix = if self.free_threaded { "t" } else { "" };
        Some(format!("python{}{suffix}", self.version?.major_minor()))
    }

    /// The tag of modules built for this interpreter alone, such as `cpython-311`.
    pub fn module_tag(&self) -> Option<String> {
        Some(self.library_name()?.replace("python", "cpython-").replace('.', ""))
    }
}

/// The installations on `PATH` and in the usual places, for an image, where none is active.
pub fn every_installation(system: &System) -> Vec<Installation> {
    let source = &system.source;
    let variables = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(|name| system.variables.path(name));
    let on_path =
        system.variables.paths("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let prefixes = (variables.into_iter().flatten().map(Path::to_owned))
        .chain(on_path)
        .chain(["/usr/local", "/usr"].map(PathBuf::from))
        .chain(USUAL_PREFIXES.iter().flat_map(|pattern| source.glob("/", pattern)));
    prefixes
        .filter_map(|prefix| interpreter_in(source, &prefix))
        .filter_map(|interpreter| Installation::find(system, Some(&interpreter)).ok())
        .unique_by(|found| (source.canonicalize(&found.prefix).ok(), found.version))
        .collect()
}

fn active(system: &System) -> Result<Option<PathBuf>> {
    match ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().find_map(|name| system.variables.path(name)) {
        Some(prefix) => Ok(Some(prefix.to_owned())),
        None => Ok(project::environment_around(system)?.or_else(|| system.which("python3"))),
    }
}

fn interpreter_in(source: &Source, prefix: &Path) -> Option<PathBuf> {
    // A dangling link still marks an environment, and is reported as its fault.
    ["bin/python", "bin/python3", "bin/python3.[0-9]", "bin/python3.[0-9][0-9]"]
        .iter()
        .find_map(|pattern| source.glob(prefix, pattern).pop())
}

/// The interpreter to which `PREFIX/lib/pythonX.Y/site-packages` belongs.
fn interpreter_above(source: &Source, site: &Path) -> Option<PathBuf> {
    SITE_NAMES.iter().find(|name| site.ends_with(name))?;
    let prefix = site.ancestors().nth(3).filter(|_| site.parent().is_some_and(is_python_name))?;
    let bin = prefix.join("bin").join(site.parent()?.file_name()?);
    let in_debian = (prefix == "/usr/local")
        .then(|| Path::new("/usr/bin").join(bin.file_name().unwrap_or_default()));
    [Some(bin), in_debian]
        .into_iter()
        .flatten()
        .find(|program| source.exists(program))
        .or_else(|| interpreter_in(source, prefix))
}

/// Sees through a pyenv shim, and refuses any other file that is not an interpreter.
fn interpreter_behind(system: &System, path: PathBuf) -> Result<PathBuf> {
    let start = system.source.open(&path).and_then(|file| file.prefix(4)).at(&path)?;
    let real = system.source.canonicalize(&path).at(&path)?;
    if start == b"\x7fELF" && (is_python_name(&path) || is_python_name(&real)) {
        return Ok(path);
    }
    let shims = paths::folder_of(&path);
    if !shims.ends_with("shims") {
        let hint =
            if start == b"\x7fELF" { "; `stackcheck program` checks other programs" } else { "" };
        return Err(Error::invalid(path, format!("not a Python interpreter or environment{hint}")));
    }
    pyenv_choice(system, shims, &paths::file_name(&path)).ok_or_else(|| {
        Error::invalid(&path, "a shim whose Python was not found; name the interpreter itself")
    })
}

fn pyenv_choice(system: &System, shims: &Path, program: &str) -> Option<PathBuf> {
    let (source, root) = (&system.source, shims.parent()?);
    let local = system.working_dir.ancestors().map(|folder| folder.join(".python-version"));
    let from_file =
        || local.chain([root.join("version")]).find_map(|file| source.read_text(file).ok());
    let chosen =
        system.variables.text("PYENV_VERSION").filter(|name| !name.is_empty()).or_else(from_file);
    let installed = |name: &str| {
        if name == "system" {
            let others =
                system.variables.paths("PATH").into_iter().filter(|folder| folder != shims);
            return others.map(|folder| folder.join(program)).find(|path| source.is_file(path));
        }
        // `3.11` stands for the newest 3.11.x.
        let versions = root.join("versions");
        let patches = source.glob(&versions, &format!("{}.*", glob::Pattern::escape(name)));
        let newest =
            patches.into_iter().max_by_key(|folder| Version::leading(&paths::file_name(folder)));
        let folders = [Some(versions.join(name)), newest].into_iter().flatten();
        folders.map(|folder| folder.join("bin").join(program)).find(|path| source.is_file(path))
    };
    chosen
        .as_deref()
        .unwrap_or("system")
        .split([':', ' ', '\r', '\n'])
        .filter(|name| !name.is_empty())
        .find_map(installed)
}

fn venv_config(source: &Source, prefix: &Path) -> Option<HashMap<String, String>> {
    // One that cannot be read still marks a venv, and is refused when that is listed.
    let file = Some(prefix.join("pyvenv.cfg")).filter(|file| source.exists(file))?;
    let text = source.read_text(file).unwrap_or_default();
    let settings = text.lines().filter_map(|line| line.split_once('='));
    Some(
        settings.map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned())).collect(),
    )
}

/// conda links `lib/python3.1` to `python3.11`, so links are left out.
fn library_folders(source: &Source, prefix: &Path) -> impl Iterator<Item = PathBuf> {
    source
        .glob(prefix, "lib/python3.*")
        .into_iter()
        .filter(|folder| source.read_link(folder).is_none())
}

pub fn is_python_name(path: &Path) -> bool {
    let name = paths::file_name(path);
    name.contains("python") && !paths::is_shared_object(name.as_bytes())
}

fn version_in_name(path: &Path) -> Option<Version> {
    let name = paths::file_name(path);
    Version::leading(name.split_once("python")?.1).filter(|_| name.contains('.'))
}

fn version_in_header(source: &Source, base_prefix: &Path, short: Version) -> Option<Version> {
    let header =
        source.read_text(base_prefix.join(format!("include/python{short}/patchlevel.h"))).ok()?;
    let line = header.lines().find(|line| line.split_whitespace().nth(1) == Some("PY_VERSION"))?;
    Version::leading(line.split('"').nth(1)?)
}
