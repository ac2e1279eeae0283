//! A program that is not Python: where it is installed, and which files are its own.

mod executable;
mod locate;
mod parts;

pub use self::executable::{Damage, Executable};
pub use self::locate::{Flaw, Found, Unusable, find, is_program, prefix_of, unusable_among};
pub use self::parts::{Part, parts};
