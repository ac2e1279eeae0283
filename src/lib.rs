//! stackcheck finds why a CUDA stack does not work, and the command that mends it.
//!
//! Data flows one way. [`source`] gives bytes, and [`inspect`] makes facts of them. A [`world`]
//! holds a stack, and [`survey`] works out what would load in it. [`checks`] find the problems,
//! [`plan`] their fixes, and [`report`] the words. [`commands`] ties those steps together for the
//! command line and for the Python module. docs/architecture.md follows one fault through them.
//!
//! The stable interfaces are the command line, its JSON and the Python module. The Rust API is
//! [`run`] alone.
#![allow(rustdoc::private_intra_doc_links)]

#[cfg(feature = "python")]
mod bindings;
#[cfg_attr(not(test), forbid(clippy::disallowed_methods, clippy::disallowed_types))]
mod checks;
mod cli;
mod commands;
mod cuda;
mod elf;
mod error;
#[cfg_attr(not(test), forbid(clippy::disallowed_methods, clippy::disallowed_types))]
mod explain;
mod findings;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod inspect;
mod loader;
mod lock;
mod lxc;
mod matrix;
#[cfg_attr(not(test), forbid(clippy::disallowed_methods, clippy::disallowed_types))]
mod plan;
mod policy;
#[path = "../probes/mod.rs"]
mod probes;
mod process;
mod program;
mod python;
mod repair;
mod report;
mod safe_url;
mod search_steps;
mod source;
mod summaries;
mod survey;
mod target;
mod torch;
mod version;
mod words;
mod world;

pub use self::cli::run;
