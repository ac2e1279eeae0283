//! What the checks of consumers that do not bind have in common.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::checks::{Finding, Fix, Step};
use crate::matrix::PACKAGES;
use crate::python::torch::fit::TorchFit;
use crate::python::torch::releases::Releases;
use crate::python::torch::variant;
use crate::stack::survey::linkage::{Consumer, Linkage};
use crate::version::Version;

#[derive(Serialize)]
struct Evidence<'a> {
    fitting_releases: Vec<&'a str>,
}

/// Returns the consumers that do not bind, and that have no variant which does.
pub fn failing(linkage: &Linkage) -> impl Iterator<Item = &Consumer> {
    let binding =
        linkage.consumers.iter().filter(|it| it.missing.is_empty() && !it.lacks_torch_cuda);
    let served: BTreeSet<_> = binding.map(|consumer| &consumer.family).collect();
    linkage.consumers.iter().filter(move |consumer| !served.contains(&consumer.family))
}

/// Adds the consumer's package and the fixes. `releases` is given if the provider at fault is torch.
pub fn with_fixes(finding: Finding, linkage: &Linkage, releases: Option<&Releases>) -> Finding {
    let fit = linkage.torch_usage.as_ref().zip(releases).map(|(usage, it)| (usage.fit(it), it));
    let fitting_releases = fit.iter().flat_map(|(fit, it)| it.labels(&fit.releases)).collect();
    finding
        .package(linkage.package.as_ref().map(|package| package.name.as_str()))
        .evidence(Evidence { fitting_releases })
        .fixes(
            fit.as_ref().and_then(|(fit, releases)| install_torch(&linkage.title, fit, releases)),
        )
        .fix(Fix::advice(format!("rebuild {} against {}", linkage.title, linkage.provider_name())))
}

/// Names the newest torch that fits. There is no environment whose other packages could object.
fn install_torch(name: &str, fit: &TorchFit, releases: &Releases) -> Option<Fix> {
    let newest =
        releases.sorted(&fit.releases).into_iter().max_by_key(|release| release.on_pypi)?;
    let builds = PACKAGES.torch_builds.get(&Version::parse_prefix(&newest.version)?.major_minor());
    let default_fits = newest.cuda.is_none_or(|cuda| fit.supports_cuda(cuda.major()));
    let builds = builds.into_iter().flatten().copied();
    let cuda = builds.filter(|cuda| !default_fits && fit.supports_cuda(cuda.major())).max();
    let pin = format!("torch=={}", variant::with_cuda(newest.label(), cuda));
    let (symbols, fitting) = (fit.symbols, releases.describe(&fit.releases));
    let summary = format!("every torch symbol that {name} uses ({symbols}) is in torch {fitting}");
    Some(Fix::new(summary, [Step::install_from(vec![pin], cuda.map(variant::index_url))]))
}
