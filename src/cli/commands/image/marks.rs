//! The search of an image's tree for the folders in which packages are installed.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::source::{Kind, Source, System};

/// Installers' leftovers, the kernel's folders, and data.
const NOT_SEARCHED: [&str; 7] =
    [".cache", "/tmp", "/var/tmp", "/proc", "/sys", "/usr/share", "node_modules"];
const SITES: [&str; 2] = ["site-packages", "dist-packages"];
/// Poetry keeps a project's venv in its cache, in a folder of this name.
pub const MANAGED_VENVS: &str = "virtualenvs";
/// They move the venvs of Poetry and Pipenv to a folder of any name.
const VENV_HOMES: [&str; 2] = ["POETRY_VIRTUALENVS_PATH", "WORKON_HOME"];

#[derive(Default)]
pub struct Marks {
    /// Each venv, conda prefix and `site-packages`.
    pub environments: Vec<PathBuf>,
    /// Any other, as `pip install --target` leaves one.
    pub loose: Vec<PathBuf>,
}

impl Marks {
    /// An image's tree is in memory, so all of it can be searched.
    pub fn in_tree(System { source, working_dir, variables }: &System) -> Self {
        let (mut marks, mut pending) = (Self::default(), vec![PathBuf::from("/")]);
        let homes = VENV_HOMES.iter().filter_map(|name| variables.path(name));
        marks.environments.extend(homes.flat_map(|home| venvs_in(source, home, "*")));
        while let Some(folder) = pending.pop() {
            let entries = source.read_dir(&folder).unwrap_or_default();
            let has = |name: &str| entries.iter().any(|entry| entry.name == name);
            let has_packages =
                entries.iter().any(|entry| entry.name.as_encoded_bytes().ends_with(b".dist-info"));
            let is_site = SITES.iter().any(|name| folder.ends_with(name));
            if has("pyvenv.cfg") || has("conda-meta") || (is_site && has_packages) {
                marks.environments.push(folder.clone());
            } else if has_packages {
                marks.loose.push(folder.clone());
            }
            let inner = entries.iter().filter(|entry| entry.kind == Kind::Directory);
            for path in inner.map(|entry| folder.join(&entry.name)).sorted().rev() {
                // What lies inside a package is its own data.
                let is_package =
                    is_site || (has_packages && source.exists(path.join("__init__.py")));
                if working_dir.starts_with(&path) {
                    pending.push(path);
                } else if NOT_SEARCHED.iter().any(|end| path.ends_with(end)) {
                    marks.environments.extend(venvs_in(
                        source,
                        &path,
                        &format!("**/{MANAGED_VENVS}/*"),
                    ));
                } else if !is_package && !is_conda_cache(source, &path) {
                    pending.push(path);
                }
            }
        }
        marks
    }
}

fn venvs_in(source: &Source, folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut venvs = source.glob(folder, pattern);
    venvs.retain(|venv| source.exists(venv.join("pyvenv.cfg")));
    venvs
}

fn is_conda_cache(source: &Source, folder: &Path) -> bool {
    folder.ends_with("pkgs") && !source.glob(folder, "*/info/index.json").is_empty()
}
