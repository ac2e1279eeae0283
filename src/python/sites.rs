//! Builds `sys.path` as Python's `site` module would.

use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::PythonInstall;
use crate::error::{AtPath, Result};
use crate::python::inspect::Inspector;
use crate::source::{FileKind, Source, System, paths};

/// A path from which modules are imported.
#[derive(Debug, Clone)]
pub struct ImportRoot {
    pub path: PathBuf,
    /// Whether the folder holds installed packages. Other folders may be checkouts full of builds.
    pub is_site: bool,
    /// The module name that an editable install maps to this path, if any.
    pub module: Option<String>,
    /// The `.pth` file or finder that added the path.
    pub added_by: Option<PathBuf>,
}

pub fn import_roots(
    inspector: &Inspector,
    installation: &PythonInstall,
) -> Result<Vec<ImportRoot>> {
    let (system, source) = (&inspector.system, &inspector.system.source);
    ensure_readable(system, installation)?;
    let mut roots = Vec::new();
    if installation.bare_site.is_none() {
        roots.extend(python_path(system).into_iter().map(|path| folder_root(source, path, None)));
    }
    for site in sites(system, installation) {
        roots.push(ImportRoot { path: site.clone(), is_site: true, module: None, added_by: None });
        for file in source.children(&site) {
            let name = paths::file_name(&file);
            if name.ends_with(".pth") && !name.starts_with('.') {
                let entries = read_pth(inspector, &file).into_iter();
                let folders = entries.map(|entry| system.normalise(&site.join(entry)));
                roots.extend(folders.map(|folder| folder_root(source, folder, Some(file.clone()))));
            } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
                roots.extend(read_finder(inspector, &file));
            }
        }
    }
    // `lib64` is often a link to `lib`.
    let id = |root: &ImportRoot| match source.metadata(&root.path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => None,
        found => inspector
            .ok_or_record(&root.path, found)
            .filter(|found| found.kind == FileKind::Directory || root.module.is_some())
            .map(|found| found.id),
    };
    let existing = roots.into_iter().filter_map(|root| Some((id(&root)?, root)));
    Ok(existing.unique_by(|(id, _)| *id).map(|(_, root)| root).collect())
}

/// Fails if the environment's main folders or `pyvenv.cfg` are unreadable. The environment would
/// otherwise look empty, and pass every check.
fn ensure_readable(system: &System, installation: &PythonInstall) -> Result<()> {
    let (source, prefix) = (&system.source, &installation.prefix);
    let check = |error: Option<io::Error>, path: &Path| match error {
        Some(error) if !matches!(error.kind(), NotFound | NotADirectory) => Err(error).at(path),
        _ => Ok(()),
    };
    for folder in [prefix.join("lib")].into_iter().chain(install_site(system, installation)) {
        check(source.read_dir(&folder).err(), &folder)?;
    }
    let config = prefix.join("pyvenv.cfg");
    check(source.open(&config).err(), &config)
}

pub fn python_path(system: &System) -> Vec<PathBuf> {
    system.variables.paths("PYTHONPATH").iter().map(|path| system.locate(path)).collect()
}

/// Returns the folder into which an installer puts a new package.
pub fn install_site(system: &System, installation: &PythonInstall) -> Option<PathBuf> {
    let sites = sites(system, installation).into_iter();
    let inside = sites.filter(|site| site.starts_with(&installation.prefix));
    inside.find_or_first(|site| system.source.is_dir(site))
}

/// Returns the folder of `pip install --user`, unless `PYTHONNOUSERSITE` turns it off.
pub fn user_site(system: &System, installation: &PythonInstall) -> Option<PathBuf> {
    let variables = Some(&system.variables).filter(|it| it.path("PYTHONNOUSERSITE").is_none())?;
    let home = variables.path("HOME").map(|home| home.join(".local"));
    let base = variables.path("PYTHONUSERBASE").map(Path::to_owned).or(home)?;
    Some(base.join("lib").join(installation.versioned_name()?).join("site-packages"))
}

fn sites(system: &System, installation: &PythonInstall) -> Vec<PathBuf> {
    let PythonInstall { prefix, base_prefix, excludes_system_site, bare_site, .. } = installation;
    let (None, Some(library)) = (bare_site, installation.versioned_name()) else {
        return Vec::from_iter(bare_site.clone());
    };
    let sites_under = |prefix: &Path| {
        [
            format!("lib/{library}/site-packages"),
            format!("lib64/{library}/site-packages"),
            format!("local/lib/{library}/dist-packages"),
            format!("local/lib/{library}/site-packages"),
            format!("local/lib64/{library}/site-packages"),
            "lib/python3/dist-packages".to_owned(),
        ]
        .map(|site| prefix.join(site))
        .into_iter()
        // A Python built from source keeps its own packages there, which the system's never sees.
        .filter(|site| {
            let is_local = prefix == "/usr"
                && site.starts_with("/usr/local")
                && site.ends_with("site-packages");
            !(is_local && system.source.exists(paths::parent(site).join("os.py")))
        })
        .collect_vec()
    };
    let mut sites = if prefix == base_prefix && !excludes_system_site {
        Vec::new()
    } else {
        sites_under(prefix)
    };
    if !excludes_system_site {
        sites.extend(user_site(system, installation));
        sites.extend(sites_under(base_prefix));
    }
    sites
}

fn folder_root(source: &Source, path: PathBuf, added_by: Option<PathBuf>) -> ImportRoot {
    let is_site = !source.glob(&path, "*.dist-info").is_empty();
    ImportRoot { path, is_site, module: None, added_by }
}

/// Returns the folders listed in a `.pth` file, ignoring its lines of code.
fn read_pth(inspector: &Inspector, file: &Path) -> Vec<String> {
    let text = inspector.path_hook(file);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    let is_code = |line: &str| ["#", "import ", "import\t"].iter().any(|it| line.starts_with(it));
    lines.filter(|line| !line.is_empty() && !is_code(line)).map(str::to_owned).collect()
}

/// Parses the `MAPPING = {'name': '/folder', ...}` in a setuptools editable install's finder.
fn read_finder(inspector: &Inspector, finder: &Path) -> Vec<ImportRoot> {
    let text = inspector.path_hook(finder);
    let mapping = text.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let source = &inspector.system.source;
    let to_roots = |(module, target): (String, String)| {
        // A top-level module is mapped to its path without the extension.
        let (target, name) = (Path::new(&target), module.rsplit('.').next().unwrap_or_default());
        let paths = match source.is_dir(target) {
            true => vec![target.to_owned()],
            false => source.glob(paths::parent(target), &format!("{name}.*so")),
        };
        let root = |path| ImportRoot {
            path,
            is_site: false,
            module: Some(module.clone()),
            added_by: Some(finder.to_owned()),
        };
        paths.into_iter().map(root).collect_vec()
    };
    string_literals(mapping).tuples().flat_map(to_roots).collect()
}

/// Returns the string literals in `code`, which `repr` wrote with either kind of quote.
fn string_literals(code: &str) -> impl Iterator<Item = String> {
    let mut rest = code.chars();
    std::iter::from_fn(move || {
        let (quote, mut text) = (rest.find(|c| matches!(c, '\'' | '"'))?, String::new());
        loop {
            match rest.next()? {
                '\\' => text.extend(rest.next()),
                c if c == quote => return Some(text),
                c => text.push(c),
            }
        }
    })
}
