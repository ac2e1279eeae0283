//! Serde types for the files in `matrix/`. `build.rs` also compiles this module, to validate them.

mod errors;
mod hardware;
mod kernel;
mod software;

use serde::{Deserialize, Serialize};

pub use self::errors::*;
pub use self::hardware::*;
pub use self::kernel::*;
pub use self::software::*;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "only build.rs reads it")]
pub struct About {
    pub date: String,
}

/// The documentation of a finding code, which `explain`, SARIF and the docs all show.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page<Text> {
    pub layer: Layer,
    pub what: Text,
    pub why: Text,
    pub fix: Text,
    /// A Markdown list of the check's own severity rules, which only the docs show.
    #[cfg_attr(not(test), allow(dead_code))]
    pub severity: Option<Text>,
}

/// The layers of the stack from the bottom up, so that causes sort before their consequences.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Driver,
    Devices,
    Container,
    Gpus,
    Reboot,
    Tuning,
    Packages,
    Libraries,
    Symbols,
    GpuCode,
    Import,
    Fleet,
    Policy,
}

impl Layer {
    pub fn title(self) -> &'static str {
        match self {
            Self::Driver => "Driver",
            Self::Devices => "Devices",
            Self::Container => "Container",
            Self::Gpus => "GPUs",
            Self::Reboot => "Next boot",
            Self::Tuning => "Tuning",
            Self::Packages => "Packages",
            Self::Libraries => "Libraries",
            Self::Symbols => "Symbols",
            Self::GpuCode => "GPU code",
            Self::Import => "Import",
            Self::Fleet => "Fleet",
            Self::Policy => "Policy",
        }
    }
}
