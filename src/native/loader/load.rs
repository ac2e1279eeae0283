//! What a load brought in, and why it failed.

use std::sync::Arc;

use super::{Attempt, Library};

/// The result of starting a program, or of one `dlopen`.
#[derive(Debug, Clone, Default)]
pub struct Load {
    /// The object that was asked for and all that it depends on, breadth first.
    pub group: Vec<Arc<Library>>,
    pub errors: Vec<LoadError>,
}

/// One reason for which a load fails.
#[derive(Debug, Clone)]
pub struct LoadError {
    /// The object that needs something; `None` if it is what the caller asked for that failed.
    pub object: Option<Arc<Library>>,
    pub failure: Failure,
}

/// What an object needs and does not get.
#[derive(Debug, Clone)]
pub enum Failure {
    /// The trail holds each place that was tried, and ends at an unusable file if there was one.
    Library {
        name: String,
        trail: Vec<Attempt>,
    },
    Version {
        version: String,
        provider: Arc<Library>,
        /// The versions that the provider does define.
        defined: Vec<String>,
    },
    Symbols(Vec<MissingSymbol>),
    ExecutableStack,
    /// It needs this many bytes of static TLS, more than any order of loading would leave.
    StaticTls(u64),
    /// It binds, and its constructors then crash for this reason. The loader cannot know that.
    Layout(&'static str),
}

/// An import that nothing in scope defines.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingSymbol {
    pub name: String,
    pub version: Option<String>,
    /// The library that defined the version when the object was linked.
    pub library: Option<String>,
}

impl Failure {
    pub fn symbols(&self) -> &[MissingSymbol] {
        if let Self::Symbols(symbols) = self { symbols } else { &[] }
    }
}

impl Load {
    /// Forgets the missing symbols that are not kept, as if something defined them.
    pub fn retain_symbols(&mut self, keep: impl Fn(&MissingSymbol) -> bool) {
        self.errors.retain_mut(|error| {
            let Failure::Symbols(symbols) = &mut error.failure else { return true };
            symbols.retain(&keep);
            !symbols.is_empty()
        });
    }

    pub fn missing_libraries(&self) -> impl Iterator<Item = &str> {
        self.errors.iter().filter_map(|error| match &error.failure {
            Failure::Library { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn missing_symbols(&self) -> impl Iterator<Item = &MissingSymbol> {
        self.errors.iter().flat_map(|error| error.failure.symbols())
    }
}
