//! The checks that a run could not make.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Skipped {
    pub check: Check,
    pub reason: String,
    /// Whether every such run leaves it out, whatever is checked.
    #[serde(skip)]
    pub is_routine: bool,
}

impl Skipped {
    pub fn new(check: Check, reason: impl Into<String>) -> Self {
        Self { check, reason: reason.into(), is_routine: false }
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
