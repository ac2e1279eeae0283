//! The rules that say how much a file is needed. docs/severity.md lists them in the same order.

use super::need::Confidence;
use super::need::FileNeed;
use super::object::SharedObject;
use super::package_imports::LoadOutcome;
use super::program_roles::ProgramRole;
use super::suspect::{Premise, Surroundings, Suspect};
use crate::matrix::Need;
use crate::python::NativeFile;
use crate::python::import::Entry;

struct Rule {
    name: &'static str,
    need: Need,
    confidence: Confidence,
    /// Packages load a torch extension inside `try`, and then fail elsewhere with a misleading
    /// message. Such a rule says nothing of the file's other faults.
    is_about_torch: bool,
    applies: fn(&Suspect) -> bool,
    because: fn(&Suspect) -> String,
    importer: fn(&Suspect) -> Option<String>,
}

const CERTAIN: Rule = Rule { confidence: Confidence::Certain, ..OTHERWISE };

/// The first that applies decides.
const RULES: &[Rule] = &[
    Rule {
        name: "linked-by-program",
        need: Need::Required,
        applies: |file| file.role() == Some(ProgramRole::Linked),
        because: |_| "the program loads it as it starts".into(),
        ..CERTAIN
    },
    Rule {
        name: "only-cuda-plug-in",
        need: Need::Required,
        applies: |file| file.role() == Some(ProgramRole::OnlyCudaPlugIn),
        because: |_| {
            "without it the program cannot use the GPU, and may silently fall back to the CPU"
                .into()
        },
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "further-cuda-plug-in",
        need: Need::Feature,
        applies: |file| file.role() == Some(ProgramRole::FurtherCudaPlugIn),
        because: |_| "the program has other CUDA code that loads".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "spare-plug-in",
        need: Need::Optional,
        applies: |file| file.role() == Some(ProgramRole::SparePlugIn),
        because: |_| "it is a plug-in that is not for CUDA, or another build of it loads".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "ends-entry",
        importer: |file| file.requiring_entry().and_then(Entry::module).map(str::to_owned),
        need: Need::Required,
        applies: |file| file.requiring_entry().is_some(),
        because: |file| {
            let entry = file.requiring_entry().map(Entry::to_string).unwrap_or_default();
            format!("`{entry}` always loads it")
        },
        ..CERTAIN
    },
    Rule {
        name: "shipped-in-wheel",
        need: Need::Required,
        applies: |file| file.is_shipped_to_work(),
        because: |_| "the wheel that is being checked ships it".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "listed-as-required",
        need: Need::Required,
        applies: |file| file.is_listed_as(Need::Required),
        because: |file| file.listed_reason(),
        ..CERTAIN
    },
    Rule {
        name: "listed-as-optional",
        need: Need::Optional,
        applies: |file| file.is_listed_as(Need::Optional),
        because: |file| file.listed_reason(),
        ..CERTAIN
    },
    Rule {
        name: "loaded-with-torch",
        importer: |_| Some("torch".into()),
        need: Need::Required,
        applies: |file| file.is_loaded_with_torch(),
        because: |_| "`import torch` loads it".into(),
        ..CERTAIN
    },
    Rule {
        name: "no-code-opens-it",
        need: Need::Optional,
        applies: |file| file.has_no_python_code() && !file.is_module(),
        because: |_| "nothing links to it, and its package has no code to open it".into(),
        ..CERTAIN
    },
    Rule {
        name: "for-tests-or-linking",
        need: Need::Optional,
        applies: |file| file.is_for_tests_or_linking(),
        because: |_| "it is for tests or for linking".into(),
        ..CERTAIN
    },
    Rule {
        name: "module-is-the-package",
        importer: |file| Some(file.package_name()),
        need: Need::Required,
        applies: |file| file.has_no_python_code() && file.is_module() && file.is_damaged(),
        because: |_| "its package has no Python code, so its modules are imported directly".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "only-gpu-code",
        need: Need::Required,
        applies: |file| file.is_last_way_to_gpu(),
        because: |_| "without it, its package cannot use the GPU".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "crashes-in-torch",
        need: Need::Required,
        applies: |file| file.crashes_in_torch(),
        because: |_| "its package cannot catch the crash".into(),
        confidence: Confidence::Likely,
        is_about_torch: true,
        ..CERTAIN
    },
    Rule {
        name: "listed-as-feature",
        need: Need::Feature,
        applies: |file| file.is_listed_as(Need::Feature),
        because: |file| file.listed_reason(),
        ..CERTAIN
    },
    Rule {
        name: "variant-fits",
        need: Need::Optional,
        applies: |file| file.fitting_variant().is_some(),
        because: |file| {
            format!("its variant {} fits", file.fitting_variant().map_or("", NativeFile::name))
        },
        ..CERTAIN
    },
    Rule {
        name: "misfits-torch",
        need: Need::Required,
        applies: |file| file.misfits_torch(),
        because: |_| "it must suit the torch that its package uses".into(),
        is_about_torch: true,
        ..CERTAIN
    },
    Rule {
        name: "torch-plug-in",
        need: Need::Feature,
        applies: |file| {
            file.extends_installed_torch() && file.object.is_part_of_torch() && file.lacks(|_| true)
        },
        because: |_| "torch loads it on first use".into(),
        is_about_torch: true,
        ..CERTAIN
    },
    Rule {
        name: "stray-module",
        need: Need::Optional,
        applies: |file| file.is_stray(),
        because: |_| "it is a stray beside modules for this Python".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "ends-import",
        importer: |file| file.requiring_module(),
        need: Need::Required,
        applies: |file| file.requiring_module().is_some(),
        because: |file| {
            format!("`import {}` always loads it", file.requiring_module().unwrap_or_default())
        },
        ..CERTAIN
    },
    Rule {
        name: "package-cannot-work",
        importer: |file| Some(file.package_name()),
        need: Need::Required,
        applies: |file| {
            file.nothing_works()
                && file.outcome() != LoadOutcome::Caught
                && file.stands_for_its_package()
        },
        because: |_| "none of its package's native code works".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "named-at-import",
        need: Need::Required,
        applies: |file| file.is_extension_named_at_import(),
        because: |file| format!("it extends torch, and `import {}` names it", file.package_name()),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "ends-side-import",
        need: Need::Feature,
        applies: |file| file.requiring_side_module().is_some(),
        because: |file| {
            format!("`import {}` always loads it", file.requiring_side_module().unwrap_or_default())
        },
        ..CERTAIN
    },
    Rule {
        name: "may-end-import",
        need: Need::Feature,
        applies: |file| file.outcome() == LoadOutcome::Undecided,
        because: |file| {
            let package = file.package_name();
            format!("whether `import {package}` loads it and fails could not be decided")
        },
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "only-native-code",
        need: Need::Feature,
        applies: |file| file.speaks_for_its_family() && file.nothing_works(),
        because: |_| "none of its package's native code works".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
    Rule {
        name: "no-variant-fits",
        need: Need::Feature,
        applies: |file| {
            file.speaks_for_its_family() && file.is_unserved_family() && file.is_named()
        },
        because: |_| "its package looks for a variant that fits, and none does".into(),
        confidence: Confidence::Likely,
        ..CERTAIN
    },
];

const OTHERWISE: Rule = Rule {
    name: "not-always-loaded",
    need: Need::Optional,
    confidence: Confidence::Likely,
    is_about_torch: false,
    applies: |_| true,
    importer: |_| None,
    because: |_| "its package does not always load it".into(),
};

/// A file's need and, where that differs, its need apart from torch.
pub(super) fn weigh(
    object: &SharedObject,
    surroundings: &Surroundings,
) -> (FileNeed, Option<FileNeed>) {
    let (need, rule) = first_that_applies(&Suspect::new(object, surroundings, Premise::AsItIs));
    let has_other_faults = rule.is_about_torch && !object.lacks_only_torch_or_cuda();
    let apart = || first_that_applies(&Suspect::new(object, surroundings, Premise::FitsTorch)).0;
    (need, has_other_faults.then(apart))
}

pub(super) fn on_bare_base(object: &SharedObject, surroundings: &Surroundings) -> Need {
    first_that_applies(&Suspect::new(object, surroundings, Premise::BareBase)).0.level
}

fn first_that_applies(file: &Suspect) -> (FileNeed, &'static Rule) {
    let mut rules =
        RULES.iter().filter(|rule| !(rule.is_about_torch && file.premise == Premise::FitsTorch));
    let rule = rules.find(|rule| (rule.applies)(file)).unwrap_or(&OTHERWISE);
    let &Rule { name, need, confidence, because, .. } = rule;
    tracing::debug!(file = ?file.object.file.path, rule = name, ?need, "weighed");
    (
        FileNeed {
            rule: name,
            level: need,
            confidence,
            reason: because(file),
            importer: (rule.importer)(file),
        },
        rule,
    )
}

#[cfg(test)]
pub fn need_rules() -> impl Iterator<Item = (&'static str, Need)> {
    RULES.iter().chain([&OTHERWISE]).map(|rule| (rule.name, rule.need))
}
