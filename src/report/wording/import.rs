//! Words for what a real import showed.

use itertools::Itertools;

use super::evidence::Evidence;
use super::files;
use crate::checks::environment::import::{ContradictedVerdict, FailedImport, ImportError};
use crate::checks::environment::order::ImportOrder;
use crate::checks::{Fault, Finding};
use crate::source::paths;
use crate::text::{headline, some};

pub fn failed(finding: Finding, failed: &FailedImport) -> Finding {
    let (error, evidence) = match &failed.error {
        ImportError::Raised { error, traceback } => {
            (headline(error), Evidence::Traceback { traceback })
        }
        ImportError::Ended { ending, stderr } => {
            (format!("the interpreter {ending}"), Evidence::Stderr { stderr })
        }
    };
    let surprise = match failed.is_extra {
        true => Some("its files showed no fault, and it is not its package's only module"),
        false if failed.was_predicted || failed.is_absent() => None,
        false => Some("the files showed no fault: this contradicts the static verdict"),
    };
    finding
        .message(format!("`import {}` failed: {error}", failed.module))
        .details("but", surprise.map(str::to_owned))
        .evidence(Evidence::Import { module: &failed.module, predicted: failed.was_predicted })
        .evidence(evidence)
}

pub fn contradicted(finding: Finding, verdict: &ContradictedVerdict) -> Finding {
    let ContradictedVerdict { module, doomed, file, did_load } = verdict;
    let message = match did_load {
        true => format!("{file} loaded, which contradicts the static verdict"),
        false => format!(
            "`import {module}` worked without loading {file}: the package hides the failure, or meets it later"
        ),
    };
    finding.message(message).evidence(Evidence::Loaded { loaded: *did_load }).evidence(
        Evidence::Files { files: &doomed.iter().map(|path| paths::text(path)).collect_vec() },
    )
}

pub fn order(finding: Finding, faults: &[Fault<ImportOrder>]) -> Finding {
    let modules = faults.iter().map(|fault| &fault.module).unique().collect_vec();
    let (names, needs_torch_first) = (some(&modules, 3), faults[0].needs_torch_first);
    let message = match needs_torch_first {
        true => format!("{names} finds its libraries only if `import torch` comes first"),
        false => format!("{names} cannot be imported after `import torch`, only before it"),
    };
    let lines = faults
        .iter()
        .map(|fault| format!("{} {}", fault.module, files::trouble(&fault.trouble)))
        .unique();
    let displaced = faults.iter().find_map(|fault| fault.displaced.as_ref());
    finding
        .message(message)
        .details(if needs_torch_first { "alone" } else { "after torch" }, lines)
        .details("torch loads", displaced.map(|(torchs, _)| paths::text(torchs)))
        .details("not", displaced.map(|(_, own)| paths::text(own)))
        .evidence(Evidence::Order { needs_torch_first, modules: &modules })
}
