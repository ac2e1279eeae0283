//! Every kind of problem that a stack can have.

use std::collections::BTreeSet;
use std::fmt::Debug;

use itertools::Itertools;

use super::environment::{
    builds, caches, compilers, driver, gpu_code, import, integrity, nvidia, optional, order,
    platform, requirements, symbols, torch_abi, versions,
};
use super::{Fault, Omission, missing_library};
use crate::checks::Code;

macro_rules! problems {
    ($($kind:ident($evidence:ty),)*) => {
        /// Faults of one kind and one cause, of which there is at least one. It becomes one finding.
        #[derive(Debug, Clone)]
        pub enum Problem {
            $($kind(Vec<Fault<$evidence>>),)*
        }

        impl Problem {
            /// The faults, without regard to their kind.
            pub fn faults(&self) -> Vec<&Fault<dyn Debug>> {
                match self {
                    $(Self::$kind(faults) => faults.iter().map(|fault| fault as _).collect(),)*
                }
            }

            pub fn faults_mut(&mut self) -> Vec<&mut Fault<dyn Debug>> {
                match self {
                    $(Self::$kind(faults) => faults.iter_mut().map(|fault| fault as _).collect(),)*
                }
            }

            fn select(&self, indices: &[usize]) -> Self {
                match self {
                    $(Self::$kind(faults) => {
                        Self::$kind(indices.iter().map(|&index| faults[index].clone()).collect())
                    })*
                }
            }
        }
    };
}

problems! {
    UnknownVersion(driver::UnknownVersion),
    UnsupportedGpu(driver::UnsupportedGpu),
    OldDriver(driver::OldDriver),
    MissingDriverSymbols(driver::MissingDriverSymbols),
    OverwrittenFile(integrity::OverwrittenFile),
    SharedFile(integrity::SharedFile),
    LostFile(integrity::LostFile),
    BrokenInterpreter(platform::BrokenInterpreter),
    ForeignObject(platform::ForeignObject),
    DamagedObject(platform::DamagedObject),
    Numpy1Module(platform::Numpy1Module),
    ExecutableStack(platform::ExecutableStack),
    StaticTls(platform::StaticTls),
    UnfitWheel(platform::UnfitWheel),
    TorchWithoutCuda(builds::TorchWithoutCuda),
    NoCudaBuild(builds::NoCudaBuild),
    ImportOrder(order::ImportOrder),
    RivalBuild(integrity::RivalBuild),
    TorchMismatch(torch_abi::TorchMismatch),
    WrongLibrary(nvidia::WrongLibrary),
    MixedParts(nvidia::MixedParts),
    MissingLibrary(missing_library::MissingLibrary),
    MissingVersion(versions::MissingVersion),
    MissingSymbols(symbols::MissingSymbols),
    UnmetRequirement(requirements::UnmetRequirement),
    CompanionMismatch(requirements::CompanionMismatch),
    DuplicatePackage(requirements::DuplicatePackage),
    NoGpuCode(gpu_code::NoGpuCode),
    UnfitCompiler(compilers::UnfitCompiler),
    MismatchedCompiler(compilers::MismatchedCompiler),
    UnusableCache(caches::UnusableCache),
    StaleEntry(caches::StaleEntry),
    SmallSharedMemory(caches::SmallSharedMemory),
    OptionalObject(optional::OptionalObject),
    FailedImport(import::FailedImport),
    ContradictedVerdict(import::ContradictedVerdict),
}

/// What the checks of a world found, and what they could not look at.
#[derive(Debug, Default)]
pub struct Judgement {
    pub problems: Vec<Problem>,
    pub omissions: Vec<Omission>,
}

impl Problem {
    pub fn code(&self) -> Code {
        self.faults()[0].code
    }

    /// The name of every package that it touches.
    pub fn packages(&self) -> BTreeSet<&str> {
        self.faults().into_iter().flat_map(Fault::packages).collect()
    }

    /// Takes a key for each fault, and gives the part that each key stands for.
    pub fn split<K: Clone + Eq + std::hash::Hash>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Vec<(K, Self)> {
        let keys = keys.into_iter().collect_vec();
        let positions = keys.iter().zip(0..).into_group_map();
        keys.iter().unique().map(|key| (key.clone(), self.select(&positions[key]))).collect()
    }
}
