//! What a wheel's file name says of where it fits, and which of several an installer prefers.

use itertools::{Itertools, iproduct};

use super::target::{InstallTarget, manylinux_glibc};
use crate::version::Version;

/// `NAME-VERSION[-BUILD]-PYTHONS-ABIS-PLATFORMS.whl`.
#[derive(Debug, Clone, Copy)]
pub(super) struct WheelName<'a> {
    pub build: &'a str,
    pythons: &'a str,
    abis: &'a str,
    platforms: &'a str,
}

/// The greater is preferred. The fields are in the order in which pip and uv weigh them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preference {
    is_for_one_platform: bool,
    interface: Interface,
    glibc: Option<Version>,
    build: (u64, String),
}

/// With the minor version of Python that it is for, at least.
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

    /// `None` if it does not fit.
    pub fn preference(self, target: &InstallTarget) -> Option<Preference> {
        let pairs = iproduct!(self.pythons.split('.'), self.abis.split('.'));
        let interface = pairs.filter_map(|(python, abi)| interface(python, abi, target)).max()?;
        let fitting =
            self.glibcs(target).filter(|least| target.glibc.is_none() || *least <= target.glibc);
        let is_for_any = self.platforms.split('.').contains(&"any");
        let glibc = fitting.max().or(is_for_any.then_some(None))?;
        let letters = self.build.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = self.build[..self.build.len() - letters.len()].parse().unwrap_or(0);
        let build = (number, letters.to_owned());
        Some(Preference { is_for_one_platform: !is_for_any, interface, glibc, build })
    }

    /// Below it, an installer refuses the wheel.
    pub fn least_glibc(self, target: &InstallTarget) -> Option<Version> {
        self.glibcs(target).min()?
    }

    pub fn tags(self) -> String {
        [self.pythons, self.abis, self.platforms].join("-")
    }

    /// For each of its tags for the target's processor. A plain `linux` names none.
    fn glibcs(self, target: &InstallTarget) -> impl Iterator<Item = Option<Version>> {
        let systems = self
            .platforms
            .split('.')
            .filter_map(|tag| tag.strip_suffix(target.machine.name())?.strip_suffix('_'));
        systems.filter_map(|system| {
            if system == "linux" { Some(None) } else { manylinux_glibc(system).map(Some) }
        })
    }
}

fn interface(python: &str, abi: &str, target: &InstallTarget) -> Option<Interface> {
    let (own, is_free_threaded) = (target.python.version.minor(), target.python.is_free_threaded);
    let (kind, minor) = python.split_at_checked(3)?;
    let minor =
        if minor.is_empty() { 0 } else { minor.parse().ok().filter(|minor| *minor <= own)? };
    let suffix = if is_free_threaded { "t" } else { "" };
    match (kind, abi.strip_suffix(suffix)) {
        ("cp3", Some(abi)) if minor == own && abi.trim_end_matches('m') == python => {
            Some(Interface::ThisPython)
        }
        ("cp3", Some("abi3")) => Some(Interface::StableAbi(minor)),
        ("cp3", _) if abi == "none" && minor == own => Some(Interface::StableAbi(own)),
        ("py3", _) if abi == "none" => Some(Interface::AnyPython(minor)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::elf::Machine;

    fn preference(tags: &str, python: &str) -> Option<Preference> {
        let glibc = Some(Version::new(2, 31));
        let target =
            InstallTarget { python: python.parse().unwrap(), machine: Machine::X86_64, glibc };
        WheelName::parse(&format!("a-1-{tags}.whl")).unwrap().preference(&target)
    }

    #[test]
    fn wheels_are_preferred_as_pip_prefers_them() {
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
    fn a_wheel_for_anything_else_does_not_fit() {
        let unfit = [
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
        unfit.iter().for_each(|tags| assert_eq!(preference(tags, "3.11"), None, "{tags}"));
        let fits = |tags| preference(tags, "3.13t").is_some();
        assert!(fits("cp313-cp313t-linux_x86_64") && fits("py3-none-any"));
        assert!(!fits("cp313-cp313-linux_x86_64") && !fits("cp39-abi3-linux_x86_64"));
    }
}
