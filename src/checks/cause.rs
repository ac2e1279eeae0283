//! The root causes by which one finding is folded into another.

use std::path::PathBuf;

use crate::cuda::Capability;

/// Links a finding to its root cause. A finding that follows from a `Cause` is folded into the
/// finding that explains the same `Cause`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    File(PathBuf),
    Package(String),
    /// A top-level module that holds the files of two packages.
    Module(String),
    /// A library, by the name under which it is asked for.
    Library(String),
    /// A package that does not fit the installed torch.
    Extension(String),
    /// A package whose wanted copy is hidden by another.
    Hidden(String),
    /// A GPU for which torch has no code.
    Gpu(Capability),
    /// A wheel that is for another Python or processor.
    Wheel(String),
    /// A torch that has no CUDA.
    CpuOnlyTorch,
    /// A driver that is too old for the newest CUDA in use.
    Driver,
    /// The Xid errors of the GPU in this PCI slot.
    Xid(String),
}
