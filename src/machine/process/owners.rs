//! Which package installed a library: a wheel, conda's or dpkg's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::Result;
use crate::python::inspect::{Inspector, PackageId};
use crate::python::{Environment, Installation, conda};
use crate::source::{Source, paths};

pub fn find<'a>(
    root: &Inspector,
    files: impl Iterator<Item = &'a Path>,
) -> Result<BTreeMap<PathBuf, PackageId>> {
    let source = &root.system.source;
    let (mut owners, files) = (BTreeMap::new(), files.collect_vec());
    let around = |is_it: &dyn Fn(&Path) -> bool| {
        files.iter().filter_map(|file| file.ancestors().find(|it| is_it(it))).unique().collect_vec()
    };
    for prefix in around(&|folder| source.exists(folder.join("conda-meta"))) {
        for package in conda::read(root, prefix) {
            let id = PackageId { name: package.name, version: Some(package.version) };
            owners.extend(package.files.into_iter().map(|file| (file, id.clone())));
        }
    }
    for site in
        around(&|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
    {
        let environment = Environment::list(root, Installation::bare(site.to_owned()))?;
        owners.extend(
            files
                .iter()
                .filter_map(|file| Some((file.to_path_buf(), environment.owner_at(file)?.id()))),
        );
    }
    let rest = files.iter().copied().filter(|file| !owners.contains_key(*file)).collect_vec();
    owners.extend(of_dpkg(source, &rest));
    Ok(owners)
}

fn of_dpkg(source: &Source, files: &[&Path]) -> Vec<(PathBuf, PackageId)> {
    let lists =
        if files.is_empty() { Vec::new() } else { source.glob("/var/lib/dpkg/info", "*.list") };
    let of_list = |list: &PathBuf| {
        let text = source.read_text(list).unwrap_or_default();
        let name = paths::file_name(list)
            .trim_end_matches(".list")
            .split(':')
            .next()
            .unwrap_or_default()
            .to_owned();
        let owned = files.iter().filter(|file| text.contains(&format!("{}\n", file.display())));
        owned
            .map(|file| (file.to_path_buf(), PackageId { name: name.clone(), version: None }))
            .collect_vec()
    };
    lists.iter().flat_map(of_list).collect()
}
