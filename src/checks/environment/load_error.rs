//! What several checks say about a load that fails.

use itertools::Itertools;

use crate::checks::SeverityRule;
use crate::native::loader::{Load, LoadErrorKind};
use crate::stack::survey::dlopen_inference::DlopenImpact;
use crate::stack::survey::dlopens::DlopenCaller;
use crate::text::{count, list_first};

pub const OPENED_BY_PACKAGE: SeverityRule = SeverityRule::warning(
    "opened-by-package",
    "its package opens it by name, and may only lose a feature or the GPU",
);

/// What asked for a library.
#[derive(Debug, Clone)]
pub enum Requester {
    Interpreter,
    /// A shared object, through `DT_NEEDED`.
    Object,
    /// A package or a library, through `dlopen`.
    Opener(DlopenCaller),
}

impl Requester {
    /// Returns what a package loses if its `dlopen` fails.
    pub fn stake(&self) -> Option<DlopenImpact> {
        if let Self::Opener(opener) = self { opener.impact() } else { None }
    }
}

/// Says in a few words why a load fails, such as "needs libnuma.so.1".
pub fn summarise(load: &Load) -> Option<String> {
    let missing = load.missing_libraries().unique().collect_vec();
    Some(match &load.errors.first()?.failure {
        _ if !missing.is_empty() => format!("needs {}", list_first(missing, 3)),
        LoadErrorKind::Version { version, .. } => format!("needs {version}"),
        LoadErrorKind::ExecutableStack => "needs an executable stack".into(),
        LoadErrorKind::StaticTls(_) => "needs more static TLS than glibc keeps".into(),
        _ => format!("lacks {}", count(load.missing_symbols().count(), "symbol")),
    })
}
