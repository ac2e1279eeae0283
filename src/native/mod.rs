//! Native code: ELF files, their GPU code, and the model of glibc's dynamic loader.

pub mod elf;
pub mod facts;
pub mod libtorch;
pub mod loader;
pub mod program;
mod reader;

pub use self::reader::ObjectReader;
