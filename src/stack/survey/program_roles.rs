//! What a file is to a program that is not Python.

use super::object::SharedObject;
use crate::matrix::libraries;
use crate::native::loader::Process;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The program itself, or a library that it links to.
    Linked,
    /// A plug-in without which nothing of the program reaches CUDA.
    OnlyWayToGpu,
    /// One of several different ways.
    FurtherWayToGpu,
    /// One for other hardware, or one of which another build works.
    SparePlugIn,
}

pub(super) struct Roles<'a> {
    process: &'a Process<'a>,
    working_for_cuda: Vec<&'a SharedObject>,
}

impl<'a> Roles<'a> {
    pub fn new(objects: &'a [SharedObject], process: &'a Process<'a>) -> Self {
        let working = objects.iter().filter(|object| !object.fails() && is_for_cuda(object));
        Self { process, working_for_cuda: working.collect() }
    }

    pub fn of(&self, object: &SharedObject) -> Role {
        if self.process.libraries().any(|library| Some(library.id) == object.id) {
            return Role::Linked;
        }
        let others = || self.working_for_cuda.iter().filter(|it| it.file.path != object.file.path);
        if !is_for_cuda(object) || (object.fails() && others().any(|it| it.family == object.family))
        {
            Role::SparePlugIn
        } else if others().next().is_none() {
            Role::OnlyWayToGpu
        } else {
            Role::FurtherWayToGpu
        }
    }
}

/// A file that cannot be read goes by its name.
fn is_for_cuda(object: &SharedObject) -> bool {
    let name = object.file.name();
    libraries::cuda_library(name).is_none()
        && (object.is_for_gpu() || !object.driver_imports.is_empty() || name.contains("cuda"))
}
