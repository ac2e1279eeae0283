//! Which torch an environment would import.

use std::path::{Path, PathBuf};

use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::python::inspect::Inspector;
use crate::python::torch::Build;
use crate::python::{NativeFile, Packages};
use crate::version::Version;

/// The folder that `import torch` finds, and the build in it.
pub fn find(
    inspector: &Inspector,
    import_path: &[PathBuf],
    packages: &Packages,
    files: &[NativeFile],
) -> Option<(PathBuf, Build)> {
    // An editable install has its folder outside the import path.
    let with_files = files.iter().filter(|file| file.top_level() == "torch");
    let on_path = import_path.iter().map(|root| root.join("torch"));
    on_path.chain(with_files.map(|file| file.package_folder.clone())).find_map(|folder| {
        let build = stated_build(inspector, &folder)
            .or_else(|| inferred_build(inspector, &folder, packages, files))?;
        Some((folder, build))
    })
}

/// What the `version.py` in torch's folder says. `import torch` fails without that.
pub fn stated_build(inspector: &Inspector, folder: &Path) -> Option<Build> {
    inspector.module(&folder.join("version.py"))?.torch_build()
}

/// What the package's metadata and libraries tell of a torch whose `version.py` is gone or damaged.
fn inferred_build(
    inspector: &Inspector,
    folder: &Path,
    packages: &Packages,
    files: &[NativeFile],
) -> Option<Build> {
    let package = packages.get("torch")?;
    let mut own = files.iter().filter(|file| file.package_folder == folder).peekable();
    own.peek()?;
    let from_tag = package.version.split_once("+cu").and_then(|(_, digits)| {
        let number = Version::leading(digits)?.major();
        Some(Version::new(number / 10, number % 10))
    });
    let linked_major = |file: &NativeFile| {
        let (_, object) = inspector.object(&file.path).ok()?;
        libraries::cuda_major(object.needed_names().find(|name| name.starts_with("libcudart."))?)
    };
    let cuda = from_tag.or_else(|| Some(Version::new(own.find_map(linked_major)?, 0)));
    Some(Build { version: package.version.clone(), cuda })
}
