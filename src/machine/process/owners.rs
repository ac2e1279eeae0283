//! Finds the wheel, conda package or Debian package that installed each library.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::Result;
use crate::python::inspect::{Inspector, PackageId};
use crate::python::{Environment, PythonInstall, conda};
use crate::source::paths;

pub fn find(root: &Inspector, files: &[&Path]) -> Result<BTreeMap<PathBuf, PackageId>> {
    let source = &root.system.source;
    let mut owners = BTreeMap::new();
    let nearest_ancestors = |predicate: &dyn Fn(&&Path) -> bool| {
        files.iter().filter_map(|file| file.ancestors().find(predicate)).unique().collect_vec()
    };
    for prefix in nearest_ancestors(&|folder| source.exists(folder.join("conda-meta"))) {
        for package in conda::read(root, prefix) {
            let id = PackageId { name: package.name, version: Some(package.version) };
            owners.extend(package.files.into_iter().map(|file| (file, id.clone())));
        }
    }
    let is_site = |path: &&Path| path.ends_with("site-packages") || path.ends_with("dist-packages");
    for site in nearest_ancestors(&is_site) {
        let environment = Environment::list(root, PythonInstall::from_bare_site(site.to_owned()))?;
        let owner = |file: &&Path| Some((file.to_path_buf(), environment.owner_at(file)?.id()));
        owners.extend(files.iter().filter_map(owner));
    }
    let unowned = files.iter().filter(|file| !owners.contains_key(**file)).collect_vec();
    if unowned.is_empty() {
        return Ok(owners);
    }
    for list in source.glob("/var/lib/dpkg/info", "*.list") {
        let text = source.read_text(&list).unwrap_or_default();
        let file_name = paths::file_name(&list);
        let name = file_name.trim_end_matches(".list").split(':').next().unwrap_or_default();
        let id = PackageId { name: name.to_owned(), version: None };
        let listed = unowned.iter().filter(|file| text.contains(&format!("{}\n", file.display())));
        owners.extend(listed.map(|file| (file.to_path_buf(), id.clone())));
    }
    Ok(owners)
}
