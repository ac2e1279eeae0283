//! Parses the parts of an ELF file that the dynamic loader reads. Like the loader, this relies on
//! program headers. Section headers are used only to find GPU code and data.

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

pub use self::error::{ElfError, MalformedPart};
pub use self::hash::SymbolKey;
pub use self::head::ElfHead;
pub use self::object::{CpuArch, Object};
pub use self::relocations::relocated_symbols;
pub use self::symbols::{Import, Symbols};
