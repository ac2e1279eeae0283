//! `stackcheck gate`.

mod entries;
mod init;
mod required;
mod run;
mod subject;
mod targets;
mod wheel;

pub use self::init::init;
pub use self::run::{Options, run};
