//! The interface through which the loader reads shared objects.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use super::elf::{ElfError, Object};
use crate::source::{FileId, System};

/// Provides the ELF tables of one system's files, either from disk or from a wheel's summary.
pub trait ObjectReader: Debug + Sync {
    fn system(&self) -> &System;

    fn object(&self, path: &Path) -> Result<(FileId, Arc<Object>), ElfError>;

    /// Returns the indices of the symbols that have to bind, or `None` if the tables are damaged.
    fn relocated_symbols(&self, path: &Path) -> Option<BTreeSet<u32>>;
}
