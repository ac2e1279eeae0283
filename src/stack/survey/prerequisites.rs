//! Collects what binaries require of the system on which they are to run.

use std::collections::BTreeSet;

use itertools::Itertools;
use rayon::prelude::*;

use crate::cuda::DeviceCode;
use crate::matrix::{libraries, toolkits};
use crate::python::inspect::Inspector;
use crate::python::torch::fit::TorchUsage;
use crate::stack::world::Binary;
use crate::version::Version;

/// The result of `abi` when it is given no provider.
#[derive(Debug)]
pub struct Prerequisites {
    pub torch: Option<TorchUsage>,
    /// The needed libraries that are not among the binaries themselves.
    pub libraries: BTreeSet<String>,
    pub cuda_majors: BTreeSet<u32>,
    pub min_driver: Option<Version>,
    pub gpu_code: BTreeSet<DeviceCode>,
    pub glibc: Option<Version>,
    pub glibcxx: Option<Version>,
    pub architectures: Vec<&'static str>,
}

impl Prerequisites {
    pub fn collect(binaries: &[Binary], inspector: &Inspector) -> Self {
        let needed = binaries.iter().flat_map(|binary| binary.object.needed_names());
        let external = needed.filter(|name| !binaries.iter().any(|binary| binary.answers_to(name)));
        let libraries: BTreeSet<_> = external.map(str::to_owned).collect();
        let cuda_majors: BTreeSet<_> =
            libraries.iter().filter_map(|name| libraries::cuda_major(name)).collect();
        let gpu_code = binaries
            .par_iter()
            .flat_map_iter(|binary| inspector.gpu_code(&binary.path).into_keys());
        Self {
            torch: torch_usage(binaries),
            min_driver: cuda_majors.first().and_then(|&major| toolkits::min_driver(major)),
            gpu_code: gpu_code.collect(),
            glibc: newest_version(binaries, "GLIBC_"),
            glibcxx: newest_version(binaries, "GLIBCXX_"),
            architectures: binaries
                .iter()
                .map(|binary| binary.object.machine.name())
                .unique()
                .collect(),
            libraries,
            cuda_majors,
        }
    }
}

pub(super) fn torch_usage(binaries: &[Binary]) -> Option<TorchUsage> {
    let tables = binaries.iter().map(|binary| (binary.family.as_str(), &*binary.object));
    TorchUsage::from_objects(&tables.collect_vec())
}

/// Returns the highest symbol version with this prefix that any of the binaries requires.
pub fn newest_version(binaries: &[Binary], prefix: &str) -> Option<Version> {
    let needs = binaries.iter().flat_map(|binary| binary.object.symbols.required_versions());
    let names = needs.filter_map(|need| str::from_utf8(need.name).ok());
    names.filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).max()
}
