//! Finds the torch that an environment would import.

use std::path::{Path, PathBuf};

use crate::matrix::libraries;
use crate::native::ObjectReader;
use crate::python::inspect::Inspector;
use crate::python::torch::TorchBuild;
use crate::python::{NativeFile, Packages};
use crate::version::Version;

/// Returns the folder that `import torch` finds, and the build in it.
pub fn find(
    inspector: &Inspector,
    import_path: &[PathBuf],
    packages: &Packages,
    files: &[NativeFile],
) -> Option<(PathBuf, TorchBuild)> {
    // An editable install has its folder outside the import path.
    let with_files = files.iter().filter(|file| file.top_level() == "torch");
    let on_path = import_path.iter().map(|root| root.join("torch"));
    on_path.chain(with_files.map(|file| file.package_folder.clone())).find_map(|folder| {
        let build = read_build(inspector, &folder)
            .or_else(|| infer_build(inspector, &folder, packages, files))?;
        Some((folder, build))
    })
}

/// Reads the build from torch's `version.py`, without which `import torch` fails.
pub fn read_build(inspector: &Inspector, folder: &Path) -> Option<TorchBuild> {
    inspector.module(&folder.join("version.py"))?.torch_build()
}

/// Infers the build from the metadata and libraries, for when `version.py` is missing or damaged.
fn infer_build(
    inspector: &Inspector,
    folder: &Path,
    packages: &Packages,
    files: &[NativeFile],
) -> Option<TorchBuild> {
    let package = packages.get("torch")?;
    let mut torch_files = files.iter().filter(|file| file.package_folder == folder).peekable();
    torch_files.peek()?;
    let from_tag = package.version.split_once("+cu").and_then(|(_, digits)| {
        let number = Version::parse_prefix(digits)?.major();
        Some(Version::new(number / 10, number % 10))
    });
    let linked_major = |file: &NativeFile| {
        let (_, object) = inspector.object(&file.path).ok()?;
        libraries::cuda_major(object.needed_names().find(|name| name.starts_with("libcudart."))?)
    };
    let cuda = from_tag.or_else(|| Some(Version::new(torch_files.find_map(linked_major)?, 0)));
    Some(TorchBuild { version: package.version.clone(), cuda })
}
