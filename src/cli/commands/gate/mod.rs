//! `stackcheck gate`: checks everything that a policy lists.

pub(super) mod entries;
mod init;
mod input;
mod run;
pub(super) mod targets;
mod wheel;

pub use self::init::init;
pub use self::run::{Options, run};
