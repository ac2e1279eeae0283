//! Finds the CUDA libraries that a package declares by depending on NVIDIA's wheels.

use std::path::Path;

use super::inspect::{Package, PackageId};
use super::requirements::Markers;
use crate::matrix::LIBRARIES;
use crate::source::paths;
use crate::version::Version;

/// A library that a package's metadata asks for.
#[derive(Debug)]
pub struct DeclaredLibrary {
    /// The SONAME, such as `libcudnn.so.9`.
    pub name: String,
    pub cuda_major: u32,
    /// The extra that requires the library, or `None` if it is always required.
    pub extra: Option<String>,
}

/// Returns the libraries that `package` declares. Only those marked `core` in
/// `matrix/libraries.toml` count, which a toolkit or a cuDNN installation also provides.
pub fn declared_libraries(markers: &Markers, package: &Package) -> Vec<DeclaredLibrary> {
    let is_nvidia = |line: &&String| line.starts_with("nvidia") || line.starts_with("cuda");
    let lines = package.requires.iter().filter(is_nvidia);
    let requirements = lines.filter_map(|line| markers.read_with_extra(line));
    let is_runtime_extra =
        |extra: &String| !["test", "dev", "doc", "build"].iter().any(|word| extra.contains(word));
    let mut found = Vec::new();
    for (requirement, extra) in requirements.filter(|(_, extra)| extra.iter().all(is_runtime_extra))
    {
        let core = LIBRARIES.cuda.iter().filter(|library| library.core);
        let releases = core.flat_map(|it| it.sonames.iter().map(move |release| (it, release)));
        for (library, (&cuda_major, default_version)) in releases {
            let stem = &library.stems[0];
            let in_toolkit = requirement.name == "cuda-toolkit"
                && requirement.min_major() == Some(cuda_major)
                && requirement
                    .extras
                    .iter()
                    .any(|it| stem.strip_prefix("lib") == Some(it.as_ref()));
            if in_toolkit || requirement.name == library.wheel_for(cuda_major) {
                // A library released apart from the toolkit has its own major in its SONAME.
                let major = requirement.min_major().filter(|_| library.keeps_suffix);
                let version = major.map_or(default_version.clone(), |major| major.to_string());
                let name = format!("{stem}.so.{version}");
                found.push(DeclaredLibrary { name, cuda_major, extra: extra.clone() });
            }
        }
    }
    found
}

/// Returns an NVIDIA library's version, from its wheel or else from its real file name.
pub fn library_version(real_path: &Path, package: Option<&PackageId>) -> Option<Version> {
    let name = paths::file_name(real_path);
    let in_name = paths::library_version(&name).filter(|version| version.contains('.'));
    let wheel = package.filter(|package| package.name.starts_with("nvidia-"));
    wheel.and_then(|package| package.version.as_deref()).or(in_name).and_then(Version::parse_prefix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::elf::CpuArch;

    #[test]
    fn maps_wheels_and_toolkit_extras_to_sonames() {
        let requires = [
            "nvidia-cudnn-cu12<9,>=8.9; extra == 'gpu'",
            "nvidia-cufft-cu12",
            "nvidia-nccl-cu12",
            "cuda-toolkit[cudart,nvcc]==13.*; extra == \"cu13\"",
            "nvidia-cublas-cu12; extra == 'test'",
        ];
        let package = Package { requires: requires.map(String::from).into(), ..Package::default() };
        let found = declared_libraries(&Markers::new(None, CpuArch::X86_64), &package);
        let found: Vec<_> =
            found.iter().map(|library| (&*library.name, library.extra.as_deref())).collect();
        let (cudnn, cudart) = (("libcudnn.so.8", Some("gpu")), ("libcudart.so.13", Some("cu13")));
        assert_eq!(found, [cudnn, ("libcufft.so.11", None), cudart]);
    }
}
