//! Whether an image's `USER` may read an environment.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::python::Environment;
use crate::source::image::Image;
use crate::source::{Kind, paths};

/// An import does without them.
const NOT_NEEDED: [&str; 3] = ["__pycache__", "test", "tests"];

/// The first place that the user may not read and that an import needs: the prefix, a package's
/// folder or a Python file. `environment` is as root sees it.
pub fn first_closed(image: &Image, environment: &Environment) -> Option<PathBuf> {
    if image.is_run_by_root() {
        return None;
    }
    let (own, whole) = (&image.system.source, &image.whole.source);
    let is_refused =
        |path: &Path| own.open(path).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
    let prefix = &environment.installation.prefix;
    let mut basics = whole.glob(prefix, "lib/python*/*-packages");
    basics.extend([prefix.join("pyvenv.cfg"), prefix.join("lib")]);
    if basics.iter().any(|path| is_refused(path)) {
        return Some(prefix.clone());
    }

    // Each folder comes with the outermost closed one that it lies in.
    let has_packages =
        |folder: &&PathBuf| environment.packages.iter().any(|it| it.site == **folder);
    let sites = environment.import_path.iter().filter(has_packages);
    let mut pending: Vec<_> = sites.map(|site| (site.clone(), None)).collect();
    while let Some((folder, closed)) = pending.pop() {
        let closed = closed
            .or_else(|| (is_refused(&folder) || !own.may_enter(&folder)).then(|| folder.clone()));
        for entry in whole.read_dir(&folder).unwrap_or_default() {
            let (path, name) = (folder.join(&entry.name), entry.name.as_encoded_bytes());
            if entry.kind == Kind::Directory {
                let is_needed = !NOT_NEEDED.iter().any(|it| entry.name == *it);
                pending.extend(is_needed.then(|| (path, closed.clone())));
            } else if closed.is_some() && (name.ends_with(b".py") || paths::is_shared_object(name))
            {
                return closed;
            } else if name.ends_with(b".py") && is_refused(&path) {
                return Some(path);
            }
        }
    }
    None
}
