//! `nothing-linked`: a consumer that uses no symbol of the providers, so that a pass would mean nothing.

use crate::checks::{Code, Finding, Fix};
use crate::stack::survey::linkage::Linkage;

pub fn check(Linkage { title, provider_title, consumers, .. }: &Linkage) -> Option<Finding> {
    let message = format!("{title} uses nothing from {provider_title}, so nothing was checked");
    let fix = Fix::advice("check the order: the consumer comes first");
    (consumers.iter().all(|consumer| consumer.bound == 0))
        .then(|| Finding::warning(Code::NothingLinked, message).fix(fix))
}
