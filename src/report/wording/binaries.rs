//! Words for binaries that do not bind to the libraries that were given.

use itertools::Itertools;

use super::evidence::Evidence;
use super::symbols::Unbound;
use crate::checks::binaries::{self, LinkProblem};
use crate::checks::{Code, Finding, Fix, old_severity};
use crate::native::elf::ElfError;
use crate::python::torch::fit::Fit;
use crate::python::torch::releases::Releases;
use crate::stack::survey::linkage::Linkage;
use crate::text::{count, some};

/// `fit` is the consumer's, if the problem is with torch.
pub fn link(
    problem: &LinkProblem,
    linkage: &Linkage,
    fit: Option<&Fit>,
    releases: &Releases,
) -> Finding {
    let Linkage { title, provider_title, .. } = linkage;
    let new = |code, message: String| {
        Finding::weighed(old_severity::weigh_link(problem), code).message(message)
    };
    let of_package = |finding: Finding| {
        let fitting_releases = fit.iter().flat_map(|fit| releases.labels(&fit.releases)).collect();
        finding
            .package(linkage.package.as_ref().map(|package| package.name.as_str()))
            .evidence(Evidence::Releases { fitting_releases })
    };
    match problem {
        LinkProblem::OtherProcessor { consumer, providers } => {
            let (own, theirs) = (consumer.name(), providers.name());
            new(
                Code::WrongPlatform,
                format!("{title} was built for {own}, and {provider_title} for {theirs}"),
            )
        }
        LinkProblem::CpuOnlyTorch(files) => {
            let message = format!(
                "{title} was built for a CUDA torch, but {} has no CUDA",
                linkage.provided()
            );
            of_package(new(Code::CpuOnlyTorch, message))
                .details("in", files.clone())
                .evidence(Evidence::Files { files })
        }
        LinkProblem::MissingSymbols(uses) => {
            let unbound =
                Unbound::gather(uses.iter().map(|(symbol, file)| (symbol, file.as_str())));
            let abi = unbound.wants_cxx11_strings().map(u8::from);
            let abi = abi
                .map(|abi| format!("built with _GLIBCXX_USE_CXX11_ABI={abi}, unlike the provider"));
            let symbols = count(unbound.symbols().len(), "symbol");
            let finding = new(
                Code::AbiMismatch,
                format!("{title} needs {symbols} that {} does not export", linkage.provided()),
            );
            of_package(unbound.describe(
                finding.details("C++ ABI", abi),
                problem.is_with_torch().then_some(releases),
            ))
        }
        LinkProblem::MissingVersions(needs) => {
            let unmet = needs
                .iter()
                .map(|(version, provider)| format!("{version} of {provider}"))
                .collect_vec();
            new(
                Code::MissingSymbolVersion,
                format!("{title} needs {}, which is not defined there", some(&unmet, 3)),
            )
            .evidence(Evidence::Versions {
                versions: &unmet.iter().map(String::as_str).collect_vec(),
            })
        }
        LinkProblem::NothingLinked => new(
            Code::NothingLinked,
            format!("{title} uses nothing from {provider_title}, so nothing was checked"),
        ),
    }
}

/// For a file that gave no tables.
pub fn unparsed(file: &str, error: &ElfError) -> Finding {
    Finding::weighed(old_severity::weigh_unparsed(error), Code::UnusableLibrary)
        .message(format!("{file} was not checked: {error}"))
        .evidence(Evidence::File { file })
        .fixes(
            binaries::is_damage(error).then(|| Fix::advice("download, build or install it again")),
        )
}
