//! Parses a wheel's file name, and ranks the wheels for a target as installers do.

use itertools::{Itertools, iproduct};

use super::InstallTarget;
use super::target::manylinux_glibc;
use crate::version::Version;

/// The tags in `NAME-VERSION[-BUILD]-PYTHONS-ABIS-PLATFORMS.whl`.
#[derive(Debug, Clone, Copy)]
pub struct WheelName<'a> {
    pub build: &'a str,
    pythons: &'a str,
    abis: &'a str,
    platforms: &'a str,
}

/// A wheel's rank, where greater is better. The fields are in the order that pip and uv compare.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Preference {
    is_platform_specific: bool,
    interface: Interface,
    glibc: Option<Version>,
    build: (u64, String),
}

/// The Python interface that a wheel targets, with the minimum minor version of Python.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Interface {
    AnyPython(u32),
    StableAbi(u32),
    ThisPython,
}

impl<'a> WheelName<'a> {
    pub fn parse(file_name: &'a str) -> Option<Self> {
        let (build, pythons, abis, platforms) =
            match file_name.strip_suffix(".whl")?.split('-').collect_vec()[..] {
                [_, _, pythons, abis, platforms] => ("", pythons, abis, platforms),
                [_, _, build, pythons, abis, platforms] => (build, pythons, abis, platforms),
                _ => return None,
            };
        Some(Self { build, pythons, abis, platforms })
    }

    /// Returns the wheel's rank, or `None` if the wheel is not compatible with `target`.
    pub fn preference(self, target: &InstallTarget) -> Option<Preference> {
        let pairs = iproduct!(self.pythons.split('.'), self.abis.split('.'));
        let interface = pairs.filter_map(|(python, abi)| interface(python, abi, target)).max()?;
        let glibcs = self.glibcs(target);
        let compatible = glibcs.filter(|min| target.glibc.is_none() || *min <= target.glibc);
        let is_for_any = self.platforms.split('.').contains(&"any");
        let glibc = compatible.max().or(is_for_any.then_some(None))?;
        let letters = self.build.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = self.build[..self.build.len() - letters.len()].parse().unwrap_or(0);
        let build = (number, letters.to_owned());
        Some(Preference { is_platform_specific: !is_for_any, interface, glibc, build })
    }

    /// Returns the oldest glibc on which an installer accepts the wheel.
    pub fn min_glibc(self, target: &InstallTarget) -> Option<Version> {
        self.glibcs(target).min()?
    }

    pub fn tags(self) -> String {
        [self.pythons, self.abis, self.platforms].join("-")
    }

    /// Returns the glibc of each platform tag for the target's architecture, or `None` for `linux`.
    fn glibcs(self, target: &InstallTarget) -> impl Iterator<Item = Option<Version>> {
        let tags = self.platforms.split('.');
        let systems = tags.filter_map(|it| it.strip_suffix(target.arch.uname())?.strip_suffix('_'));
        systems.filter_map(|system| {
            if system == "linux" { Some(None) } else { manylinux_glibc(system).map(Some) }
        })
    }
}

fn interface(python: &str, abi: &str, target: &InstallTarget) -> Option<Interface> {
    let target_minor = target.python.version.minor();
    let (kind, minor) = python.split_at_checked(3)?;
    let minor =
        if minor.is_empty() { 0 } else { minor.parse().ok().filter(|it| *it <= target_minor)? };
    let suffix = if target.python.is_free_threaded { "t" } else { "" };
    match (kind, abi.strip_suffix(suffix)) {
        ("cp3", Some(abi)) if minor == target_minor && abi.trim_end_matches('m') == python => {
            Some(Interface::ThisPython)
        }
        ("cp3", Some("abi3")) => Some(Interface::StableAbi(minor)),
        ("cp3", _) if abi == "none" && minor == target_minor => {
            Some(Interface::StableAbi(target_minor))
        }
        ("py3", _) if abi == "none" => Some(Interface::AnyPython(minor)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::elf::CpuArch;

    fn preference(tags: &str, python: &str) -> Option<Preference> {
        let glibc = Some(Version::new(2, 31));
        let target =
            InstallTarget { python: python.parse().unwrap(), arch: CpuArch::X86_64, glibc };
        WheelName::parse(&format!("a-1-{tags}.whl")).unwrap().preference(&target)
    }

    #[test]
    fn ranks_wheels_as_pip_does() {
        let worst_first = [
            "py2.py3-none-any",
            "py3-none-manylinux_2_28_x86_64",
            "cp38-abi3-manylinux_2_28_x86_64",
            "cp310-abi3-manylinux1_x86_64",
            "cp311-cp311-linux_x86_64",
            "cp311-cp311-manylinux_2_17_x86_64.manylinux2014_x86_64",
            "cp311-cp311-manylinux_2_28_x86_64",
            "3-cp311-cp311-manylinux_2_28_x86_64",
            "10-cp311-cp311-manylinux_2_28_x86_64",
        ];
        let preferences = worst_first.map(|tags| preference(tags, "3.11").expect(tags));
        assert!(preferences.is_sorted_by(|a, b| a < b), "{preferences:?}");
    }

    #[test]
    fn a_tag_names_the_processor_as_uname_does() {
        let python = "3.11".parse().unwrap();
        let target = InstallTarget { python, arch: CpuArch::PPC64, glibc: None };
        let wheel = WheelName::parse("a-1-py3-none-manylinux2014_ppc64le.whl").unwrap();
        assert!(wheel.preference(&target).is_some());
    }

    #[test]
    fn rejects_incompatible_wheels() {
        let incompatible = [
            "cp310-cp310-manylinux_2_28_x86_64",
            "cp312-abi3-manylinux_2_28_x86_64",
            "cp311-cp311t-manylinux_2_28_x86_64",
            "pp311-pypy311_pp73-manylinux_2_28_x86_64",
            "cp311-cp311-manylinux_2_34_x86_64",
            "cp311-cp311-manylinux_2_28_aarch64",
            "cp311-cp311-musllinux_1_2_x86_64",
            "py3-none-macosx_10_9_x86_64",
            "py2-none-any",
        ];
        incompatible.iter().for_each(|tags| assert_eq!(preference(tags, "3.11"), None, "{tags}"));
        let fits = |tags| preference(tags, "3.13t").is_some();
        assert!(fits("cp313-cp313t-linux_x86_64") && fits("py3-none-any"));
        assert!(!fits("cp313-cp313-linux_x86_64") && !fits("cp39-abi3-linux_x86_64"));
    }
}
