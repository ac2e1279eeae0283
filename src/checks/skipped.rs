//! The checks that a run could not make.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Skipped {
    pub check: Check,
    pub reason: String,
    /// Whether every run of this kind skips the check, whatever is checked.
    #[serde(skip)]
    pub is_routine: bool,
    /// The setting that enables the check. The report appends its name to `reason`.
    #[serde(skip)]
    pub setting: Option<Setting>,
}

/// Something that the user sets either on the command line or in a policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Setting {
    pub flag: &'static str,
    pub in_policy: &'static str,
}

impl Setting {
    pub const GPU: Self = Self { flag: "--gpu", in_policy: "the target's `gpu`" };
    pub const DRIVER: Self = Self { flag: "--driver", in_policy: "the target's `driver`" };
    pub const SNAPSHOT: Self = Self { flag: "--target", in_policy: "the target's `snapshot`" };
    pub const ENTRY: Self = Self { flag: "--entry", in_policy: "`entries`" };
    pub const IMPORT: Self = Self { flag: "--import", in_policy: "`stackcheck env --import`" };
    pub const ENVIRONMENT: Self = Self { flag: "--env", in_policy: "the image's `environments`" };
}

impl Skipped {
    pub fn new(check: Check, reason: impl Into<String>) -> Self {
        Self { check, reason: reason.into(), is_routine: false, setting: None }
    }

    /// Ends the reason with the name of a setting, as the user would write it.
    pub fn naming(self, setting: Setting) -> Self {
        Self { setting: Some(setting), ..self }
    }

    /// Marks a check that every run of this kind skips, which reports mention only briefly.
    pub fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }
}

/// The checks that a run may have to leave out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Host,
    CudaInit,
    Nvml,
    Devices,
    DeviceRules,
    GpuCount,
    Launch,
    KernelLog,
    NextBoot,
    DriverVersion,
    DriverSymbols,
    GpuCode,
    Interpreter,
    Files,
    Symbols,
    Requirements,
    TorchReleases,
    TorchPreloads,
    RuntimeLibraries,
    PythonCode,
    Import,
    StaticTls,
    StructLayouts,
    BaseSystem,
    SourcePackages,
    Hashes,
    Digests,
    Variables,
    Indexes,
    OtherFiles,
    Command,
}

impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
