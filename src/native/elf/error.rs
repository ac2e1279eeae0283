//! Why a file gave no ELF tables.

use std::io;

use serde::{Deserialize, Serialize};

/// What is wrong with a file or, for `Unreadable`, with the attempt to read it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ElfError {
    #[error("the file is empty")]
    Empty,
    #[error("not an ELF file")]
    NotElf,
    #[error("a 32-bit or big-endian ELF file")]
    ForeignClass,
    #[error("not a shared library")]
    NotDynamic,
    #[error("the file is cut short")]
    CutShort,
    #[error("a damaged ELF file: {0}")]
    Malformed(#[from] Damage),
    /// No fact of the file, and so never recorded as one.
    #[error("{1}")]
    #[serde(skip)]
    Unreadable(io::ErrorKind, String),
}

/// The part of an ELF file that makes no sense.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Damage {
    #[error("bad header")]
    Header,
    #[error("bad program headers")]
    ProgramHeaders,
    #[error("a table lies in no segment")]
    TableOutsideSegments,
    #[error("a table is larger than the limit of 1 GiB")]
    TableTooLarge,
    #[error("no symbol table")]
    NoSymbolTable,
    #[error("bad symbol hash table")]
    HashTable,
    #[error("bad symbol version table")]
    VersionTable,
    #[error("the names that it needs pass the limit of 64 MiB")]
    NamesTooLong,
    #[error("bad fatbin header")]
    FatbinHeader,
}

impl From<io::Error> for ElfError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            kind => Self::Unreadable(kind, error.to_string()),
        }
    }
}
