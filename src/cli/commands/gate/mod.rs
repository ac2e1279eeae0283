//! `stackcheck gate`: checks everything that a policy lists.

mod entries;
mod init;
mod input;
mod run;
mod targets;
mod wheel;

pub use self::init::init;
pub use self::run::{Options, run};
