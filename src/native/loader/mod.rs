//! Simulates glibc's dynamic loader. A [`Loader`] holds a system's search rules, and a
//! [`SimulatedProcess`] holds what one program has loaded. Unlike glibc, the simulation continues
//! after a failure, so that a missing library does not hide a missing symbol.
//!
//! Static TLS that earlier loads have used up is not modelled, since it depends on their order.

mod assumed_base;
mod bind;
pub mod cache;
mod config;
#[cfg(test)]
mod differential;
pub mod ld_so_conf;
mod library;
mod load;
mod process;
mod search;
mod variables;

pub use self::assumed_base::AssumedBase;
pub use self::config::LoaderConfig;
pub use self::library::{Library, SearchAttempt, SearchOutcome, SearchRule};
pub use self::load::{Load, LoadError, LoadErrorKind, MissingSymbol};
pub use self::process::{SimulatedProcess, SymbolScope};
pub use self::search::Loader;
pub use self::variables::LoaderVariables;
