//! Serde types for the known NVIDIA-related messages in the kernel log.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelMessages {
    pub messages: Vec<KernelMessage>,
    /// The kernel's module-signing errors, which do not name the affected module.
    pub signatures: Vec<KernelMessage>,
    /// The known Xid errors, keyed by number.
    pub xids: BTreeMap<String, KnownXid>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelMessage {
    pub text: String,
    pub meaning: String,
    pub action: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownXid {
    pub meaning: String,
    pub recovery: Recovery,
}

/// The action needed to recover from an Xid error, ordered from least to most disruptive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Recovery {
    None,
    RestartProgram,
    ResetGpu,
    Reboot,
}
