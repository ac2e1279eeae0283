//! How the loader gets the tables of a shared object.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use super::elf::{ElfError, Object};
use crate::source::{FileId, System};

/// Gives the ELF tables of one system's files. A file may be on disk, or known only from the summary
/// of a wheel.
pub trait ObjectReader: Debug + Sync {
    fn system(&self) -> &System;

    fn object(&self, path: &Path) -> Result<(FileId, Arc<Object>), ElfError>;

    /// Returns the indices of the symbols that have to bind, or `None` if the tables are damaged.
    fn relocated_symbols(&self, path: &Path) -> Option<BTreeSet<u32>>;
}
