//! A container's configuration, for Proxmox, plain LXC, Incus or LXD, flattened into the entries
//! that LXC would act on, in its order.

mod config;
mod edit;
mod entry;
mod file;
mod hooks;
pub mod incus;
mod instance_entries;
mod mount;
mod nvidia_hook;
mod passthrough;
mod proxmox;
mod reading;
mod rules;
pub mod syntax;
mod text;

pub use self::config::Config;
pub use self::edit::Edit;
pub use self::entry::Entry;
pub use self::file::{ConfigFile, Listing};
pub use self::hooks::Power;
pub use self::mount::{Mount, Route};
pub use self::nvidia_hook::{NvidiaHook, cards_named};
pub use self::passthrough::RuleEntry;
pub use self::reading::Reading;
pub use self::rules::{Filter, Rule};
pub use self::syntax::{Dialect, Flaw};
