//! The CUDA libraries that a package declares, by requiring the wheels that ship them.

use super::requirements::Markers;
use crate::matrix::{CudaLibrary, LIBRARIES};
use crate::python::inspect::Package;
use crate::python::inspect::PackageId;
use crate::source::paths;
use crate::version::Version;
use std::path::Path;

/// A library that a package's metadata asks for.
#[derive(Debug)]
pub struct DeclaredLibrary {
    /// As the loader is asked for it.
    pub name: String,
    pub cuda_major: u32,
    /// The extra that brings it, unless it always comes.
    pub extra: Option<String>,
}

/// Only the `core` ones of `matrix/libraries.toml`, which a toolkit or cuDNN supplies too.
pub fn declared(markers: &Markers, package: &Package) -> Vec<DeclaredLibrary> {
    let lines = package
        .requires
        .iter()
        .filter(|line| line.starts_with("nvidia") || line.starts_with("cuda"));
    let is_for_users =
        |extra: &String| !["test", "dev", "doc", "build"].iter().any(|word| extra.contains(word));
    let mut found = Vec::new();
    for (requirement, extra) in lines
        .filter_map(|line| markers.read_with_extra(line))
        .filter(|(_, extra)| extra.iter().all(is_for_users))
    {
        let releases = LIBRARIES
            .cuda
            .iter()
            .filter(|library| library.core)
            .flat_map(|library| library.sonames.iter().map(move |release| (library, release)));
        for (library @ CudaLibrary { stems, .. }, (&cuda_major, usual)) in releases {
            let in_toolkit = requirement.name == "cuda-toolkit"
                && requirement.least_major() == Some(cuda_major)
                && requirement
                    .extras
                    .iter()
                    .any(|part| stems[0].strip_prefix("lib") == Some(part.as_ref()));
            if in_toolkit || requirement.name == library.wheel_for(cuda_major) {
                // A wheel that is released apart from the toolkit has its own major in its SONAME.
                let own = requirement.least_major().filter(|_| library.keeps_suffix);
                let version = own.map_or(usual.clone(), |major| major.to_string());
                found.push(DeclaredLibrary {
                    name: format!("{}.so.{version}", stems[0]),
                    cuda_major,
                    extra: extra.clone(),
                });
            }
        }
    }
    found
}

/// The version of an NVIDIA library, from its wheel or else from the name of its real file.
pub fn library_version(real: &Path, package: Option<&PackageId>) -> Option<Version> {
    let name = paths::file_name(real);
    let in_name = paths::library_version(&name).filter(|version| version.contains('.'));
    let wheel = package.filter(|package| package.name.starts_with("nvidia-"));
    wheel.and_then(|package| package.version.as_deref()).or(in_name).and_then(Version::leading)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::elf::Machine;

    #[test]
    fn wheels_and_the_toolkits_extras_give_sonames() {
        let requires = [
            "nvidia-cudnn-cu12<9,>=8.9; extra == 'gpu'",
            "nvidia-cufft-cu12",
            "nvidia-nccl-cu12",
            "cuda-toolkit[cudart,nvcc]==13.*; extra == \"cu13\"",
            "nvidia-cublas-cu12; extra == 'test'",
        ];
        let package = Package { requires: requires.map(String::from).into(), ..Package::default() };
        let found = declared(&Markers::new(None, Machine::X86_64), &package);
        let found: Vec<_> =
            found.iter().map(|library| (&*library.name, library.extra.as_deref())).collect();
        assert_eq!(
            found,
            [
                ("libcudnn.so.8", Some("gpu")),
                ("libcufft.so.11", None),
                ("libcudart.so.13", Some("cu13"))
            ]
        );
    }
}
