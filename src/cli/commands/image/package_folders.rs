//! Searches an image's tree for the folders in which packages are installed.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::source::{FileKind, Source, System};

/// The folders that hold only caches, temporary files, kernel interfaces or data.
const NOT_SEARCHED: [&str; 7] =
    [".cache", "/tmp", "/var/tmp", "/proc", "/sys", "/usr/share", "node_modules"];
const SITE_NAMES: [&str; 2] = ["site-packages", "dist-packages"];
/// Poetry keeps a project's venv in its cache, in a folder of this name.
pub const MANAGED_VENVS: &str = "virtualenvs";
/// The variables that move the venvs of Poetry and Pipenv to a folder of any name.
const VENV_HOMES: [&str; 2] = ["POETRY_VIRTUALENVS_PATH", "WORKON_HOME"];

#[derive(Default)]
pub struct PackageFolders {
    /// Each venv, conda prefix and `site-packages`.
    pub environments: Vec<PathBuf>,
    /// Every other folder with packages, such as one filled by `pip install --target`.
    pub loose: Vec<PathBuf>,
}

impl PackageFolders {
    /// Searches the whole tree, which is cheap because an image's tree is in memory.
    pub fn find(System { source, working_dir, variables }: &System) -> Self {
        let (mut found, mut pending) = (Self::default(), vec![PathBuf::from("/")]);
        let homes = VENV_HOMES.iter().filter_map(|name| variables.path(name));
        found.environments.extend(homes.flat_map(|home| find_venvs(source, home, "*")));
        while let Some(folder) = pending.pop() {
            let entries = source.read_dir(&folder).unwrap_or_default();
            let has = |name: &str| entries.iter().any(|entry| entry.name == name);
            let has_packages =
                entries.iter().any(|it| it.name.as_encoded_bytes().ends_with(b".dist-info"));
            let is_site = SITE_NAMES.iter().any(|name| folder.ends_with(name));
            if has("pyvenv.cfg") || has("conda-meta") || (is_site && has_packages) {
                found.environments.push(folder.clone());
            } else if has_packages {
                found.loose.push(folder.clone());
            }
            let subfolders = entries.iter().filter(|entry| entry.kind == FileKind::Directory);
            for path in subfolders.map(|entry| folder.join(&entry.name)).sorted().rev() {
                // Anything inside a package is that package's data, and not another environment.
                let is_package =
                    is_site || (has_packages && source.exists(path.join("__init__.py")));
                if working_dir.starts_with(&path) {
                    pending.push(path);
                } else if NOT_SEARCHED.iter().any(|end| path.ends_with(end)) {
                    let pattern = format!("**/{MANAGED_VENVS}/*");
                    found.environments.extend(find_venvs(source, &path, &pattern));
                } else if !is_package && !is_conda_cache(source, &path) {
                    pending.push(path);
                }
            }
        }
        found
    }
}

fn find_venvs(source: &Source, folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut venvs = source.glob(folder, pattern);
    venvs.retain(|venv| source.exists(venv.join("pyvenv.cfg")));
    venvs
}

fn is_conda_cache(source: &Source, folder: &Path) -> bool {
    folder.ends_with("pkgs") && !source.glob(folder, "*/info/index.json").is_empty()
}
