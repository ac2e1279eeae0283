//! A model of glibc's dynamic loader. [`Loader`] knows a system's files and search rules, and a
//! [`Process`] what one program has loaded. Unlike glibc, the model goes on after a failure, so
//! that a missing library does not hide a missing symbol behind it.
//!
//! Not modelled: running out of static TLS, which depends on the history of the process.

mod assumed_base;
mod bind;
pub mod cache;
pub mod conf;
#[cfg(test)]
mod differential;
mod library;
mod lists;
mod load;
mod platform;
mod process;
mod search;

pub use self::assumed_base::AssumedBase;
pub use self::library::{Attempt, Library, Outcome, Rule};
pub use self::lists::SearchLists;
pub use self::load::{Failure, Load, LoadError, MissingSymbol};
pub use self::platform::Platform;
pub use self::process::{Process, Scope};
pub use self::search::Loader;
