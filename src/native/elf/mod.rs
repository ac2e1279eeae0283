//! What the dynamic loader would read from an ELF file, as an owned summary. Like the loader, it
//! goes by program headers; section headers serve only to find GPU code and data.

pub mod demangle;
pub mod driver_note;
mod dynamic;
mod error;
pub mod fatbin;
mod hash;
mod head;
pub mod near_miss;
mod object;
mod reading;
mod relocations;
pub mod sections;
mod strings;
mod symbols;
mod versions;

pub use self::error::{Damage, ElfError};
pub use self::hash::SymbolKey;
pub use self::head::Head;
pub use self::object::{Machine, Object};
pub use self::relocations::relocated_symbols;
pub use self::symbols::{Import, Symbols};
