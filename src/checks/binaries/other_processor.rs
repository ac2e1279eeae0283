//! `wrong-platform`: a consumer and providers that were built for different processors.

use crate::checks::{Code, Finding, Fix};
use crate::python::torch::releases::Releases;
use crate::stack::survey::linkage::Linkage;

pub fn check(linkage: &Linkage, _: &Releases) -> Option<Finding> {
    let (Linkage { title, provider_title, .. }, (own, other)) = (linkage, linkage.arch_mismatch?);
    let message =
        format!("{title} was built for {}, and {provider_title} for {}", own.name(), other.name());
    Some(
        Finding::error(Code::WrongPlatform, message)
            .fix(Fix::advice("use builds for one processor")),
    )
}
