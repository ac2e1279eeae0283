//! stackcheck finds why a CUDA stack does not work, and the commands that fix it.
//!
//! Data flows one way, and each folder uses only those before it:
//!
//! | Folder | Holds |
//! |---|---|
//! | [`source`] | Bytes: this machine, a root folder, a wheel, an image, a URL |
//! | [`matrix`] | The built-in tables |
//! | [`native`] | ELF files, GPU code, and the model of the dynamic loader |
//! | [`python`] | Environments, distributions, and what is particular to torch |
//! | [`machine`] | Hosts, containers, processes and targets |
//! | [`packaging`] | Projects, locks, indexes, installers, and the cache of summaries |
//! | [`stack`] | One stack as a value, and the survey of what loading it would do |
//! | [`checks`] | One file for each check |
//! | [`fix`] | The planner, and applying a plan |
//! | [`report`] | Waivers, folding and output formats |
//! | [`explain`] | What a finding code or a pasted error means |
//! | [`cli`] | Commands and their options, shared with the Python module |
//!
//! docs/architecture.md follows one fault through them. The stable interfaces are the command line,
//! its JSON and the Python module. The Rust API is [`run`] alone.
#![allow(rustdoc::private_intra_doc_links)]

#[cfg_attr(not(test), forbid(clippy::disallowed_methods, clippy::disallowed_types))]
mod checks;
mod cli;
mod cuda;
mod error;
#[cfg_attr(not(test), forbid(clippy::disallowed_methods, clippy::disallowed_types))]
mod explain;
mod fix;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod machine;
mod matrix;
mod native;
mod packaging;
mod python;
mod report;
mod safe_url;
mod source;
mod stack;
mod text;
mod version;

pub use self::cli::run;
