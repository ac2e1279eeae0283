//! `sys.path` as Python's `site` module would build it.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Installation;
use crate::error::{AtPath, Result};
use crate::python::inspect::Inspector;
use crate::source::{Kind, Source, System, paths};

/// A place from which modules are imported.
#[derive(Debug, Clone)]
pub struct Root {
    pub path: PathBuf,
    /// Whether it holds installed packages. Any other folder may be a checkout full of builds.
    pub is_site: bool,
    /// The package that the folder itself is, when an editable install maps a name to it.
    pub module: Option<String>,
    /// The `.pth` file or finder that added it.
    pub added_by: Option<PathBuf>,
}

pub fn import_roots(inspector: &Inspector, installation: &Installation) -> Result<Vec<Root>> {
    let (system, source) = (&inspector.system, &inspector.system.source);
    refuse_if_closed(system, installation)?;
    let mut roots = Vec::new();
    if installation.bare_site.is_none() {
        roots.extend(python_path(system).into_iter().map(|path| plain(source, path, None)));
    }
    for site in sites(system, installation) {
        roots.push(Root { path: site.clone(), is_site: true, module: None, added_by: None });
        for file in source.children(&site) {
            let name = paths::file_name(&file);
            if name.ends_with(".pth") && !name.starts_with('.') {
                let folders = listed_in(inspector, &file)
                    .into_iter()
                    .map(|entry| system.tidy(&site.join(entry)));
                roots.extend(folders.map(|folder| plain(source, folder, Some(file.clone()))));
            } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
                roots.extend(mapped_in(inspector, &file));
            }
        }
    }
    // `lib64` is often a link to `lib`.
    let id = |root: &Root| match source.metadata(&root.path) {
        Err(absent) if matches!(absent.kind(), NotFound | NotADirectory) => None,
        found => inspector
            .noted(&root.path, found)
            .filter(|found| found.kind == Kind::Directory || root.module.is_some())
            .map(|found| found.id),
    };
    let existing = roots.into_iter().filter_map(|root| Some((id(&root)?, root)));
    Ok(existing.unique_by(|(id, _)| *id).map(|(_, root)| root).collect())
}

/// Without these nothing would be checked, and an empty environment passes.
fn refuse_if_closed(system: &System, installation: &Installation) -> Result<()> {
    let (source, prefix) = (&system.source, &installation.prefix);
    let folders = [prefix.join("lib")].into_iter().chain(install_site(system, installation));
    let config = prefix.join("pyvenv.cfg");
    let reads = folders
        .map(|folder| (source.read_dir(&folder).err(), folder))
        .chain([(source.open(&config).err(), config)]);
    let mut failed = reads.filter_map(|(error, path)| Some((error?, path)));
    match failed.find(|(error, _)| !matches!(error.kind(), NotFound | NotADirectory)) {
        Some((error, path)) => Err(error).at(path),
        None => Ok(()),
    }
}

pub fn python_path(system: &System) -> Vec<PathBuf> {
    system.variables.paths("PYTHONPATH").iter().map(|path| system.locate(path)).collect()
}

/// The folder into which an installer puts a new package.
pub fn install_site(system: &System, installation: &Installation) -> Option<PathBuf> {
    let sites = sites(system, installation).into_iter();
    sites
        .filter(|site| site.starts_with(&installation.prefix))
        .find_or_first(|site| system.source.is_dir(site))
}

fn sites(system: &System, installation: &Installation) -> Vec<PathBuf> {
    let Installation { prefix, base_prefix, isolated, bare_site, .. } = installation;
    let (None, Some(library)) = (bare_site, installation.library_name()) else {
        return Vec::from_iter(bare_site.clone());
    };
    let under = |prefix: &Path| {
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
            !(is_local && system.source.exists(paths::folder_of(site).join("os.py")))
        })
        .collect_vec()
    };
    let mut sites = if prefix == base_prefix && !isolated { Vec::new() } else { under(prefix) };
    if !isolated {
        let variables = &system.variables;
        let home = variables.path("HOME").map(|home| home.join(".local"));
        let user = variables.path("PYTHONUSERBASE").map(Path::to_owned).or(home);
        let user = user.filter(|_| variables.path("PYTHONNOUSERSITE").is_none());
        sites.extend(user.map(|base| base.join(format!("lib/{library}/site-packages"))));
        sites.extend(under(base_prefix));
    }
    sites
}

fn plain(source: &Source, path: PathBuf, added_by: Option<PathBuf>) -> Root {
    let is_site = !source.glob(&path, "*.dist-info").is_empty();
    Root { path, is_site, module: None, added_by }
}

/// The folders in a `.pth` file. Its lines of code are not followed.
fn listed_in(inspector: &Inspector, file: &Path) -> Vec<String> {
    let text = inspector.path_hook(file);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    let is_path = |line: &&str| {
        !line.is_empty()
            && !["#", "import ", "import\t"].iter().any(|start| line.starts_with(start))
    };
    lines.filter(is_path).map(str::to_owned).collect()
}

/// setuptools writes `MAPPING = {'name': '/folder', ...}` into an editable install's finder.
fn mapped_in(inspector: &Inspector, finder: &Path) -> Vec<Root> {
    let text = inspector.path_hook(finder);
    let mapping = text.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let source = &inspector.system.source;
    let roots_of = |(module, target): (String, String)| {
        // A top-level module is mapped to its path without the ending.
        let (target, name) = (Path::new(&target), module.rsplit('.').next().unwrap_or_default());
        let paths = match source.is_dir(target) {
            true => vec![target.to_owned()],
            false => source.glob(paths::folder_of(target), &format!("{name}.*so")),
        };
        let root = |path| Root {
            path,
            is_site: false,
            module: Some(module.clone()),
            added_by: Some(finder.to_owned()),
        };
        paths.into_iter().map(root).collect_vec()
    };
    string_literals(mapping).tuples().flat_map(roots_of).collect()
}

/// As `repr` writes them: in double quotes if they hold an apostrophe, and with `\\` before a quote.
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
