//! Binaries held against the libraries that were given, and against nothing else.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::native::elf::{ElfError, Machine};
use crate::native::libtorch;
use crate::stack::survey::linkage::Linkage;
use crate::stack::survey::near_misses::UnboundSymbol;

/// What is wrong between a consumer and its providers.
#[derive(Debug)]
pub enum LinkProblem {
    OtherProcessor {
        consumer: Machine,
        providers: Machine,
    },
    /// These files need a CUDA torch, and the one that was given has no CUDA.
    CpuOnlyTorch(Vec<String>),
    /// Each symbol, with a file that imports it.
    MissingSymbols(Vec<(UnboundSymbol, String)>),
    /// Each symbol version, with the provider that lacks it.
    MissingVersions(Vec<(String, String)>),
    NothingLinked,
}

impl LinkProblem {
    pub fn is_with_torch(&self) -> bool {
        match self {
            Self::CpuOnlyTorch(_) => true,
            Self::MissingSymbols(uses) => {
                uses.iter().any(|(symbol, _)| libtorch::owns(symbol.name.as_bytes()))
            }
            _ => false,
        }
    }
}

pub fn judge(linkage: &Linkage, has_damaged_files: bool) -> Vec<LinkProblem> {
    let consumers = || linkage.consumers.iter();
    let fitting =
        consumers().filter(|consumer| consumer.missing.is_empty() && !consumer.lacks_torch_cuda);
    let served: BTreeSet<_> = fitting.map(|consumer| &consumer.family).collect();
    let failing = consumers().filter(|consumer| !served.contains(&consumer.family));
    let (cpu_only, mismatched): (Vec<_>, Vec<_>) =
        failing.partition(|consumer| consumer.lacks_torch_cuda);

    let files = cpu_only.iter().map(|consumer| consumer.name.clone()).collect_vec();
    let symbols = mismatched.iter().flat_map(|consumer| {
        consumer
            .missing
            .iter()
            .map(|symbol| (linkage.unbound[symbol].clone(), consumer.name.clone()))
    });
    let symbols = symbols.collect_vec();
    let versions =
        consumers().flat_map(|consumer| consumer.missing_versions.clone()).unique().collect_vec();
    let problems = [
        linkage
            .other_processor
            .map(|(consumer, providers)| LinkProblem::OtherProcessor { consumer, providers }),
        (!files.is_empty()).then_some(LinkProblem::CpuOnlyTorch(files)),
        (!symbols.is_empty()).then_some(LinkProblem::MissingSymbols(symbols)),
        (!versions.is_empty()).then_some(LinkProblem::MissingVersions(versions)),
    ];
    let mut problems = problems.into_iter().flatten().collect_vec();
    if problems.is_empty() && !has_damaged_files && consumers().all(|consumer| consumer.bound == 0)
    {
        problems.push(LinkProblem::NothingLinked);
    }
    problems
}

/// Whether a file that gave no tables is damaged, as opposed to being no library for this machine.
pub fn is_damage(error: &ElfError) -> bool {
    !matches!(error, ElfError::ForeignClass | ElfError::NotDynamic | ElfError::NotElf)
}
