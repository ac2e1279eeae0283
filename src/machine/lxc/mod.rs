//! Reads a Proxmox, plain LXC, Incus or LXD container's configuration, and flattens it into the
//! entries that LXC would apply, in order.

mod config;
mod edit;
mod entry;
mod file;
mod hooks;
pub mod incus;
mod instance_entries;
mod interpretation;
mod mount;
mod nvidia_hook;
mod passthrough;
mod proxmox;
mod rules;
pub mod syntax;
mod text;

pub use self::config::Config;
pub use self::edit::ConfigEdit;
pub use self::entry::ConfigEntry;
pub use self::file::{ConfigFile, ContainerList};
pub use self::hooks::HookEffect;
pub use self::interpretation::Interpretation;
pub use self::mount::{DeviceMount, MountRoute};
pub use self::nvidia_hook::{NvidiaHook, find_cards};
pub use self::passthrough::RuleEntry;
pub use self::rules::{DeviceFilter, DeviceRule};
pub use self::syntax::{Dialect, LineError};
