//! `cpu-only-torch`: a consumer that needs a CUDA torch, where the given torch has no CUDA.

use itertools::Itertools;

use super::consumers;
use crate::checks::{Code, Finding};
use crate::python::torch::releases::Releases;
use crate::stack::survey::linkage::Linkage;

pub fn check(linkage: &Linkage, releases: &Releases) -> Option<Finding> {
    let failing = consumers::failing(linkage).filter(|consumer| consumer.lacks_torch_cuda);
    let files =
        Some(failing.map(|it| it.name.clone()).collect_vec()).filter(|it| !it.is_empty())?;
    let (title, provider) = (&linkage.title, linkage.provider_name());
    let message = format!("{title} was built for a CUDA torch, but {provider} has no CUDA");
    let finding = Finding::error(Code::CpuOnlyTorch, message).files(&files).details("in", files);
    Some(consumers::with_fixes(finding, linkage, Some(releases)))
}
