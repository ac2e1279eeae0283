//! The faults of a world that a plan has to answer for.

use std::rc::Rc;

use super::stack::Stack;
use crate::checks::environment::torch_abi::Mismatch;
use crate::checks::{Cause, Code, Judgement, Problem, Severity, old_severity};
use crate::native::loader::Rule;

/// One package's part in a problem that is no mere note, and is not waived.
#[derive(Debug, Clone)]
pub struct Flaw {
    pub key: Key,
    pub part: Rc<Problem>,
    /// With the other packages' parts, for fixes that fix them all at once.
    pub whole: Rc<Problem>,
}

/// What makes a flaw the same one in another world.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub code: Code,
    pub package: Option<String>,
    pub is_error: bool,
}

impl Flaw {
    /// In the order in which they are best fixed: errors first, and of those torch's own, since a move
    /// of torch changes what is right for every extension.
    pub(super) fn all_in(judgement: &Judgement, stack: &Stack) -> Vec<Self> {
        let mut flaws = Vec::new();
        for problem in &judgement.problems {
            let whole = Rc::new(problem.clone());
            for (package, part) in
                problem.split(problem.faults().iter().map(|it| it.package_name()))
            {
                let severity = old_severity::weigh(&part).severity;
                if severity > Severity::Note && !stack.waivers.excuses(part.code(), package) {
                    // An extension is one misfit, whether by its symbols or by its CUDA.
                    let code = if matches!(part, Problem::TorchMismatch(_)) {
                        Code::AbiMismatch
                    } else {
                        part.code()
                    };
                    let key = Key {
                        code,
                        package: package.map(str::to_owned),
                        is_error: severity == Severity::Error,
                    };
                    flaws.push(Self { key, part: part.into(), whole: Rc::clone(&whole) });
                }
            }
        }
        flaws.sort_by_key(|flaw| {
            (!flaw.key.is_error, flaw.package() != Some("torch"), !flaw.is_misfit())
        });
        flaws
    }

    pub fn package(&self) -> Option<&str> {
        self.key.package.as_deref()
    }

    /// Whether its package was built for another torch, or says so.
    pub(super) fn is_misfit(&self) -> bool {
        match &*self.part {
            Problem::UnmetRequirement(faults) => faults[0].requirement.name == "torch",
            part => matches!(part, Problem::TorchMismatch(_)),
        }
    }

    /// Whether only another torch can fix it.
    pub(super) fn is_fault_of_torch(&self) -> bool {
        match &*self.part {
            Problem::TorchMismatch(faults) => {
                matches!(faults[0].kind, Mismatch::AnyTorch | Mismatch::CudaTorch)
            }
            Problem::TorchWithoutCuda(_) => true,
            Problem::OldDriver(_) | Problem::NoGpuCode(_) | Problem::MissingDriverSymbols(_) => {
                self.package() == Some("torch")
            }
            // Unless a variable or a package brings an old library in, it is the system's own.
            Problem::MissingVersion(faults) => {
                self.package() == Some("torch")
                    && faults[0].found_through != Rule::LibraryPath
                    && faults[0].also_touches.is_empty()
            }
            _ => false,
        }
    }

    pub(super) fn fails_the_run(&self, stack: &Stack) -> bool {
        self.key.is_error || stack.fails_on_warnings
    }

    /// A misfit that only loses a feature is worth a move of its own too, unless nothing imports it.
    pub(super) fn needs_fixing(&self, stack: &Stack) -> bool {
        let is_used = self.part.faults().iter().any(|fault| fault.excuse.is_none());
        self.fails_the_run(stack) || (self.is_misfit() && is_used)
    }

    /// Whether a plan that brings it has to fix it too.
    pub(super) fn is_harm(&self, stack: &Stack) -> bool {
        self.needs_fixing(stack) || matches!(*self.part, Problem::Numpy1Module(_))
    }

    pub(super) fn follows_from(&self, other: &Self) -> bool {
        let explained: Vec<&Cause> =
            other.part.faults().into_iter().flat_map(|it| &it.explains).collect();
        !Rc::ptr_eq(&self.whole, &other.whole)
            && self
                .part
                .faults()
                .iter()
                .flat_map(|it| &it.follows_from)
                .any(|it| explained.contains(&it))
    }
}
