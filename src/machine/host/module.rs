//! Reads the version and the parameters of the loaded `nvidia` kernel module.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::source::{Source, paths};
use crate::version::Version;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelModule {
    pub version: Option<Version>,
    pub flavour: Option<Flavour>,
    /// The CPU architecture, such as `x86_64`.
    pub processor: Option<String>,
    pub parameters: BTreeMap<String, String>,
    /// The parameters of `nvidia_uvm`. Empty if that module is not loaded.
    pub uvm_parameters: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flavour {
    Open,
    Proprietary,
}

impl KernelModule {
    pub(super) fn read(source: &Source) -> Option<Self> {
        let banner = source.read_value("/proc/driver/nvidia/version");
        let sysfs_version = source.read_value("/sys/module/nvidia/version");
        let version = parse_version(banner.as_ref().or(sysfs_version.as_ref())?);
        let parameters = source.read_text("/proc/driver/nvidia/params").unwrap_or_default();
        let parameters = super::procfs::fields(&parameters).into_iter();
        let uvm_files = source.children("/sys/module/nvidia_uvm/parameters").into_iter();
        let read_parameter =
            |path: PathBuf| Some((paths::file_name(&path).into(), source.read_value(&path)?));
        let flavour = |is_open| if is_open { Flavour::Open } else { Flavour::Proprietary };
        Some(Self {
            version,
            flavour: banner.as_deref().map(|banner| flavour(banner.contains("Open Kernel Module"))),
            processor: banner.as_deref().and_then(parse_architecture),
            parameters: parameters.map(|(name, value)| (name.into(), value.into())).collect(),
            uvm_parameters: uvm_files.filter_map(read_parameter).collect(),
        })
    }

    pub fn is_hmm_disabled(&self) -> bool {
        disables_hmm(&self.uvm_parameters)
    }

    /// Returns whether heterogeneous memory management (HMM) is on by default. Only the open module
    /// has HMM, from branch 535, and enables it by default only on x86.
    pub fn has_hmm_by_default(&self) -> bool {
        self.flavour != Some(Flavour::Proprietary)
            && self.version.is_none_or(|version| version.major() >= 535)
            && self.processor.as_ref().is_none_or(|processor| processor == "x86_64")
    }
}

/// Returns whether `uvm_disable_hmm` is true, parsed as the kernel parses a boolean parameter.
pub fn disables_hmm(uvm_parameters: &BTreeMap<String, String>) -> bool {
    let value = uvm_parameters.get("uvm_disable_hmm").map(|value| value.to_lowercase());
    value.is_some_and(|value| value.starts_with(['y', 't', '1']) || value == "on")
}

fn parse_architecture(banner: &str) -> Option<String> {
    let mut words = banner.lines().next()?.split_whitespace();
    words.find(|word| ["x86_64", "aarch64", "ppc64le"].contains(word)).map(str::to_owned)
}

/// Parses the version from the first line only, because the second line has GCC's version.
fn parse_version(banner: &str) -> Option<Version> {
    let words = banner.lines().next()?.split_whitespace();
    words.filter(|word| word.contains('.')).find_map(|word| word.parse().ok())
}

impl fmt::Display for Flavour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_version_from_first_line() {
        let version = |first_line: &str| {
            let banner = format!("NVRM version: NVIDIA UNIX {first_line}\nGCC version:  11.4.0");
            parse_version(&banner).map(|version| version.to_string())
        };
        let proprietary = "x86_64 Kernel Module  580.105.08  Wed Oct 29 23:15:11 UTC 2025";
        assert_eq!(version(proprietary).unwrap(), "580.105.08");
        assert_eq!(version("Open Kernel Module for x86_64  570.144  Release").unwrap(), "570.144");
        assert_eq!(version("Open Kernel Module for aarch64  TempVersion  Tue Sep 23 2025"), None);
    }
}
