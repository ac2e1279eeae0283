//! Compute capabilities, and the rules for which device code runs on which GPU.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::version::Version;

/// A GPU's compute capability, written `sm_120` for 12.0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Capability {
    pub major: u32,
    pub minor: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suffix {
    None,
    /// The suffix `a`: the code runs only on that exact capability.
    Exact,
    /// The suffix `f`: the code runs on that capability and on later ones in its family.
    Family,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    pub capability: Capability,
    pub suffix: Suffix,
}

/// Compiled GPU code, written `sm_90a` for a cubin and `compute_90/8.4` for PTX with ISA 8.4.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DeviceCode {
    Cubin(Architecture),
    Ptx(Architecture, Version),
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a GPU architecture, such as sm_90")]
pub struct ParseArchError(String);

/// The first CUDA release (in JetPack 7.2) whose Orin driver runs desktop cubins.
pub const ORIN_DESKTOP_CUBINS_SINCE: Version = Version::new(13, 2);

impl Capability {
    pub const ORIN: Self = Self::from_sm(87);

    pub const fn from_sm(number: u32) -> Self {
        Self { major: number / 10, minor: number % 10 }
    }

    pub const fn sm(self) -> u32 {
        self.major * 10 + self.minor
    }

    pub const fn as_version(self) -> Version {
        Version::new(self.major, self.minor)
    }

    /// Returns whether this is a Jetson that cannot run desktop cubins of its major version under a
    /// driver for `cuda`. NVIDIA promises no binary compatibility on Tegra; the list is torch's.
    pub fn needs_own_cubins(self, cuda: Option<Version>) -> bool {
        self.is_jetson() && !(self == Self::ORIN && cuda >= Some(ORIN_DESKTOP_CUBINS_SINCE))
    }

    /// Returns whether this is a Jetson, except for sm_110, whose major version has no desktop GPU.
    fn is_jetson(self) -> bool {
        matches!(self.sm(), 32 | 53 | 62 | 72 | 87 | 101)
    }

    /// Compares capabilities, allowing for CUDA 13 having renamed Thor's sm_101 to sm_110.
    fn is_same_chip(self, other: Self) -> bool {
        self == other || matches!((self.sm(), other.sm()), (101, 110) | (110, 101))
    }
}

impl DeviceCode {
    /// Returns whether this code runs on `gpu`. `cuda` is the driver's CUDA release and `max_ptx`
    /// the latest PTX ISA that the driver can compile, if they are known.
    pub fn runs_on(self, gpu: Capability, cuda: Option<Version>, max_ptx: Option<Version>) -> bool {
        let built = self.architecture();
        let same_chip = built.capability.is_same_chip(gpu);
        let same_family = built.capability.major == gpu.major
            && built.capability <= gpu
            && !built.capability.is_jetson()
            && !gpu.needs_own_cubins(cuda);
        let is_compatible = match (built.suffix, self) {
            (Suffix::Exact, _) => same_chip,
            (Suffix::Family, _) | (Suffix::None, Self::Cubin(_)) => same_chip || same_family,
            (Suffix::None, Self::Ptx(..)) => built.capability <= gpu,
        };
        let compiles = match (self, max_ptx) {
            (Self::Ptx(_, isa), Some(newest)) => isa <= newest,
            _ => true,
        };
        is_compatible && compiles
    }

    pub fn architecture(self) -> Architecture {
        let (Self::Cubin(architecture) | Self::Ptx(architecture, _)) = self;
        architecture
    }
}

impl FromStr for Architecture {
    type Err = ParseArchError;

    /// Parses forms such as `sm_90`, `sm90a`, `compute_100f`, `90` and `9.0`.
    fn from_str(text: &str) -> Result<Self, ParseArchError> {
        let lower = text.trim().to_ascii_lowercase();
        let bare = lower.trim_start_matches("sm").trim_start_matches("compute");
        let bare = bare.trim_start_matches(['_', '-']);
        let (number, suffix) = match (bare.strip_suffix('a'), bare.strip_suffix('f')) {
            (Some(number), _) => (number, Suffix::Exact),
            (_, Some(number)) => (number, Suffix::Family),
            _ => (bare, Suffix::None),
        };
        let sm = match number.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}").parse().ok(),
            Some(_) => None,
            None => number.parse().ok(),
        };
        let sm = sm.filter(|sm| (30..1000).contains(sm));
        let sm = sm.ok_or_else(|| ParseArchError(text.to_owned()))?;
        Ok(Self { capability: Capability::from_sm(sm), suffix })
    }
}

impl TryFrom<String> for Capability {
    type Error = ParseArchError;

    fn try_from(text: String) -> Result<Self, ParseArchError> {
        Ok(text.parse::<Architecture>()?.capability)
    }
}

impl TryFrom<String> for DeviceCode {
    type Error = ParseArchError;

    fn try_from(text: String) -> Result<Self, ParseArchError> {
        let Some((architecture, isa)) = text.split_once('/') else {
            return text.parse().map(Self::Cubin);
        };
        let isa = isa.parse().map_err(|_| ParseArchError(text.clone()))?;
        Ok(Self::Ptx(architecture.parse()?, isa))
    }
}

impl From<Capability> for String {
    fn from(capability: Capability) -> Self {
        capability.to_string()
    }
}

impl From<DeviceCode> for String {
    fn from(code: DeviceCode) -> Self {
        match code {
            DeviceCode::Cubin(_) => code.to_string(),
            DeviceCode::Ptx(_, isa) => format!("{code}/{isa}"),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sm_{}", self.sm())
    }
}

impl fmt::Display for DeviceCode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if matches!(self, Self::Cubin(_)) { "sm" } else { "compute" };
        let Architecture { capability, suffix } = self.architecture();
        let suffix = match suffix {
            Suffix::None => "",
            Suffix::Exact => "a",
            Suffix::Family => "f",
        };
        write!(f, "{kind}_{}{suffix}", capability.sm())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_nvidia_compatibility_rules() {
        let rows = [
            ("sm_86", 89, true),
            ("sm_89", 86, false),
            ("sm_100", 120, false),
            ("sm_100", 103, true),
            ("sm_100a", 100, true),
            ("sm_100a", 103, false),
            ("sm_120a", 121, false),
            ("sm_100f", 103, true),
            ("sm_103f", 100, false),
            ("sm_120f", 121, true),
            ("compute_80/8.7", 120, true),
            ("compute_90/8.7", 89, false),
            ("compute_90a/8.7", 100, false),
            ("compute_100f/8.7", 120, false),
            ("compute_80/8.8", 120, false),
            ("sm_50", 53, false),
            ("sm_61", 62, false),
            ("sm_70", 72, false),
            ("sm_72", 75, false),
            ("sm_70", 75, true),
            ("sm_86", 87, false),
            ("sm_87", 87, true),
            ("sm_87", 89, false),
            ("sm_86", 88, true),
            ("compute_80/8.7", 87, true),
            ("compute_87/8.7", 89, true),
            ("sm_100f", 101, false),
            ("sm_101", 103, false),
            ("sm_101", 110, true),
        ];
        for (code, gpu, runs) in rows {
            let parsed = DeviceCode::try_from(code.to_owned()).unwrap();
            let outcome = parsed.runs_on(Capability::from_sm(gpu), None, Some(Version::new(8, 7)));
            assert_eq!(outcome, runs, "{code} on {gpu}");
            assert_eq!(String::from(parsed), code);
        }
    }

    #[test]
    fn only_orin_runs_desktop_cubins_with_new_driver() {
        let runs = |code: &str, gpu, minor| {
            let code = DeviceCode::try_from(code.to_owned()).unwrap();
            code.runs_on(Capability::from_sm(gpu), Some(Version::new(13, minor)), None)
        };
        assert!(runs("sm_80", 87, 2) && !runs("sm_80", 87, 1));
        assert!(!runs("sm_89", 87, 2) && !runs("sm_87", 89, 2) && !runs("sm_100", 101, 2));
    }

    #[test]
    fn parses_common_capability_spellings() {
        for text in ["sm_120", "SM120", "12.0", "120", "sm_120a", " compute_120 "] {
            assert_eq!(Capability::try_from(text.to_owned()).unwrap().sm(), 120, "{text}");
        }
        assert!(Capability::try_from("12.80".to_owned()).is_err());
    }
}
