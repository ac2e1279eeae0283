//! `stackcheck fix`.

mod apply;
mod backup;
mod dry_run;
mod guard;
mod installing;
mod options;
mod planning;
mod reverse_edit;
mod run;
mod searching;
mod subject;
mod undo;
mod undo_packages;

pub use self::options::Options;
pub use self::run::run;
