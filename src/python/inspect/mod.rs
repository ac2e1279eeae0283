//! Facts of one file or one distribution. Nothing here looks at a second distribution.
//!
//! The [`Inspector`] gives them on demand. A [`Summary`] holds them all, and can stand in for a
//! distribution that is not installed.

mod inspector;
mod module;
mod package;
mod preview;
mod statements;
mod summary;

pub use self::inspector::{Inspector, Summaries, Unread};
pub use self::module::{Module, object_names};
pub use self::package::{
    Declaration, Origin, Package, PackageId, Recorded, is_outside_name, name_in, normalise,
    recorded_files,
};
pub use self::preview::{Links, Preview};
pub use self::summary::Summary;
