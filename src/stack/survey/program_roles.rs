//! Classifies the files of a native program as linked libraries or plug-ins.

use super::object::SharedObject;
use crate::matrix::libraries;
use crate::native::loader::SimulatedProcess;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ProgramRole {
    /// The program itself, or a library that it links to.
    Linked,
    /// The only plug-in through which the program can use CUDA.
    OnlyCudaPlugIn,
    /// A CUDA plug-in, in a program that has other working CUDA code.
    FurtherCudaPlugIn,
    /// A plug-in for other hardware, or one that has a working variant.
    SparePlugIn,
}

pub(super) struct ProgramRoles<'a> {
    process: &'a SimulatedProcess<'a>,
    working_for_cuda: Vec<&'a SharedObject>,
}

impl<'a> ProgramRoles<'a> {
    pub fn new(objects: &'a [SharedObject], process: &'a SimulatedProcess<'a>) -> Self {
        let working = objects.iter().filter(|object| !object.fails() && is_for_cuda(object));
        Self { process, working_for_cuda: working.collect() }
    }

    pub fn of(&self, object: &SharedObject) -> ProgramRole {
        if self.process.libraries().any(|library| Some(library.id) == object.id) {
            return ProgramRole::Linked;
        }
        let others =
            || self.working_for_cuda.iter().filter(|other| other.file.path != object.file.path);
        if !is_for_cuda(object)
            || (object.fails() && others().any(|other| other.family == object.family))
        {
            ProgramRole::SparePlugIn
        } else if others().next().is_none() {
            ProgramRole::OnlyCudaPlugIn
        } else {
            ProgramRole::FurtherCudaPlugIn
        }
    }
}

/// Returns whether the file uses CUDA. The name is tested too, since the file may be unreadable.
fn is_for_cuda(object: &SharedObject) -> bool {
    let name = object.file.name();
    libraries::cuda_library(name).is_none()
        && (object.is_for_gpu() || !object.driver_imports.is_empty() || name.contains("cuda"))
}
