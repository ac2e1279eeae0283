//! The packages and options of one install command.

use schemars::JsonSchema;
use serde::Serialize;

use crate::safe_url::SafeUrl;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Install {
    /// Requirements, such as `torch==2.9.1`.
    pub packages: Vec<String>,
    /// Releases of indirect dependencies to settle with them. A project locks these, and does not list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub along: Vec<String>,
    /// An index to use beside the default one.
    #[schemars(with = "Option<String>")]
    pub index_url: Option<SafeUrl>,
    /// Rewrites the files of these packages alone, even at the installed version.
    pub reinstall: bool,
    /// Compiles them against what is installed.
    pub from_source: bool,
    /// Whether to skip dependencies (`--no-deps`).
    #[serde(skip)]
    pub no_deps: bool,
    /// The direct URLs in `packages`, with the credentials that `packages` omits.
    #[serde(skip)]
    pub urls: Vec<SafeUrl>,
}
