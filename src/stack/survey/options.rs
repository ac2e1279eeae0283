//! What a survey is told besides its world.

use std::sync::Arc;

use crate::python::torch::releases::Releases;

/// What the user runs, and how closely to look.
#[derive(Debug, Clone, Default)]
pub struct SurveyOptions {
    pub releases: Arc<Releases>,
    /// The modules that the user will import. Without any, they are worked out.
    pub entry_modules: Vec<String>,
    /// A package that is being checked for release, all of whose files are meant to work.
    pub shipped: Option<String>,
    /// Whether to read each native file whole, and hold it against its `RECORD`.
    pub verifies_hashes: bool,
}
