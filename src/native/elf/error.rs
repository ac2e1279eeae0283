//! Errors from reading an ELF file.

use std::io;

use serde::{Deserialize, Serialize};

/// A defect in a file or, for `Unreadable`, an I/O error.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ElfError {
    #[error("the file is empty")]
    Empty,
    #[error("not an ELF file")]
    NotElf,
    #[error("a 32-bit or big-endian ELF file")]
    UnsupportedClass,
    #[error("not a shared library")]
    NotDynamic,
    #[error("the file is cut short")]
    Truncated,
    #[error("a damaged ELF file: {0}")]
    Malformed(#[from] MalformedPart),
    /// An I/O error. It says nothing about the file's contents, so a summary never stores it.
    #[error("{1}")]
    #[serde(skip)]
    Unreadable(io::ErrorKind, String),
}

/// The part of an ELF file that is malformed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum MalformedPart {
    #[error("bad header")]
    Header,
    #[error("bad program headers")]
    ProgramHeaders,
    #[error("a table is outside every loadable segment")]
    TableOutsideSegments,
    #[error("a table is larger than the limit of 1 GiB")]
    TableTooLarge,
    #[error("no symbol table")]
    NoSymbolTable,
    #[error("bad symbol hash table")]
    HashTable,
    #[error("bad symbol version table")]
    VersionTable,
    #[error("the imported names exceed the limit of 64 MiB")]
    NamesTooLong,
    #[error("bad fatbin header")]
    FatbinHeader,
}

impl From<io::Error> for ElfError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            kind => Self::Unreadable(kind, error.to_string()),
        }
    }
}
