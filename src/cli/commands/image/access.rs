//! Checks whether an image's `USER` may read an environment.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::python::Environment;
use crate::source::image::Image;
use crate::source::{FileKind, paths};

/// The folders that an import does not need.
const NOT_NEEDED: [&str; 3] = ["__pycache__", "test", "tests"];

/// Returns the first path that an import needs and the user may not read: the prefix, a package's
/// folder or a Python file. `environment` must have been read as root.
pub fn first_unreadable(image: &Image, environment: &Environment) -> Option<PathBuf> {
    if image.is_run_by_root() {
        return None;
    }
    let (as_user, as_root) = (&image.system.source, &image.as_root.source);
    let is_denied =
        |path: &Path| as_user.open(path).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
    let prefix = &environment.installation.prefix;
    let mut essentials = as_root.glob(prefix, "lib/python*/*-packages");
    essentials.extend([prefix.join("pyvenv.cfg"), prefix.join("lib")]);
    if essentials.iter().any(|path| is_denied(path)) {
        return Some(prefix.clone());
    }

    // Each pending folder is paired with its outermost unreadable ancestor, if it has one.
    let has_packages = |site: &&PathBuf| environment.packages.iter().any(|it| it.site == **site);
    let sites = environment.import_path.iter().filter(has_packages);
    let mut pending: Vec<_> = sites.map(|site| (site.clone(), None)).collect();
    while let Some((folder, denied)) = pending.pop() {
        let denied = denied.or_else(|| {
            (is_denied(&folder) || !as_user.can_enter(&folder)).then(|| folder.clone())
        });
        for entry in as_root.read_dir(&folder).unwrap_or_default() {
            let (path, name) = (folder.join(&entry.name), entry.name.as_encoded_bytes());
            let is_python = name.ends_with(b".py");
            if entry.kind == FileKind::Directory {
                let is_needed = !NOT_NEEDED.iter().any(|it| entry.name == *it);
                pending.extend(is_needed.then(|| (path, denied.clone())));
            } else if denied.is_some() && (is_python || paths::is_shared_object(name)) {
                return denied;
            } else if is_python && is_denied(&path) {
                return Some(path);
            }
        }
    }
    None
}
