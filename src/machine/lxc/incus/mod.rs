//! Incus and LXD. They keep an instance's settings in a database, and make LXC's from them at each
//! start, so their YAML is read and never written.

mod folders;
mod instance;
mod selection;
mod yaml;

pub(super) use self::folders::{Home, all, named};
pub use self::instance::{Device, Expansion, Instance, Manager, Origin};
pub use self::selection::Selection;
pub use self::yaml::{MEBIBYTES, is_yaml, parse};
