//! What a code, a symbol or a pasted error means, with no environment to look at.

mod known;
mod log;
mod results;
mod symbol;
mod transcript;
mod verdict;

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

pub use self::log::explain as log;
use crate::checks::Detail;
use crate::matrix::{
    Code, KernelMessage, KnownCause, KnownError, Recovery, ResultCode, Role, kernel_messages,
    libraries, result_codes,
};
use crate::native::libtorch;
use crate::python::torch::releases::Releases;
use crate::report::Table;
use crate::source::paths;
use crate::text::quote;

#[derive(Debug, Clone, Serialize)]
pub struct Explanation {
    pub kind: Kind,
    pub subject: String,
    pub details: Vec<Detail>,
    pub role: Role,
    /// Where a log first has it, from 1.
    pub line: Option<usize>,
    /// For a known error, its name in `matrix/errors/`.
    pub id: Option<&'static str>,
    pub causes: Vec<PossibleCause>,
    /// With `--env`, whether a finding there accounts for it.
    pub confirmed: Option<bool>,
    /// The codes of the findings that would.
    #[serde(skip)]
    codes: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PossibleCause {
    #[serde(flatten)]
    pub known: &'static KnownCause,
    /// With `--env`, and if a finding could show it, whether one does.
    pub holds: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    FindingCode,
    CudaCode,
    NvmlCode,
    Symbol,
    Library,
    Xid,
    KernelMessage,
    KnownError,
}

/// Explains one word if it is known, and else takes it for a piece of a log.
pub fn term(text: &str, releases: &Releases) -> Vec<Explanation> {
    let word = text.trim();
    if let Ok(code) = word.parse::<Code>() {
        return vec![Explanation::of_code(code)];
    }
    let is_meant = |it: &&ResultCode| {
        word.parse() == Ok(it.code)
            || it.runtime_name.iter().chain([&it.name]).any(|name| name.eq_ignore_ascii_case(word))
    };
    let cuda = result_codes::all_cuda()
        .iter()
        .filter(is_meant)
        .map(|it| Explanation::of_result(Kind::CudaCode, it));
    let nvml = result_codes::all_nvml()
        .iter()
        .filter(is_meant)
        .map(|it| Explanation::of_result(Kind::NvmlCode, it));
    let results: Vec<_> = cuda.chain(nvml).collect();
    let is_symbol = word.starts_with("_Z")
        || libtorch::owns(word.as_bytes())
        || libraries::cuda_library_of_symbol(word).is_some();
    match word {
        _ if !results.is_empty() => results,
        _ if word.contains(char::is_whitespace) => log(text, releases),
        _ if is_symbol => vec![symbol::explain(word, releases)],
        _ if paths::is_shared_object(word.as_bytes()) => vec![Explanation::of_library(word)],
        _ => log(text, releases),
    }
}

pub fn all_codes() -> Vec<Explanation> {
    Code::all().map(Explanation::of_code).collect()
}

/// The pages of the findings that the causes among these name.
pub fn pages_for(explanations: &[Explanation]) -> Vec<Explanation> {
    let causes = explanations.iter().flat_map(|it| &it.causes);
    let codes = causes.flat_map(|cause| &cause.known.findings).filter_map(|name| name.parse().ok());
    codes.unique().map(Explanation::of_code).collect()
}

pub fn code_table() -> Table {
    Table::new(
        &["Code", "What"],
        Code::all().map(|code| vec![code.to_string(), code.page().what.to_owned()]),
    )
}

impl Explanation {
    fn new(kind: Kind, subject: impl Into<String>) -> Self {
        let (details, role, line, id, causes, confirmed, codes) = <_>::default();
        Self { kind, subject: subject.into(), details, role, line, id, causes, confirmed, codes }
    }

    fn detail(mut self, label: &'static str, text: impl Into<Option<String>>) -> Self {
        self.details.extend(text.into().map(|text| Detail { label, text }));
        self
    }

    fn of_code(code: Code) -> Self {
        let page = code.page();
        let parts = [("what", page.what), ("why", page.why), ("fix", page.fix)];
        let bare =
            Self { codes: vec![code.to_string()], ..Self::new(Kind::FindingCode, code.name()) };
        parts.into_iter().fold(bare, |it, (label, text)| it.detail(label, text.to_owned()))
    }

    fn of_known(id: &'static str, error: &'static KnownError) -> Self {
        let causes =
            error.causes.iter().map(|known| PossibleCause { known, holds: None }).collect();
        Self { role: error.role, id: Some(id), causes, ..Self::new(Kind::KnownError, &error.title) }
            .detail("means", error.means.clone())
            .detail("next", error.tell.as_ref().map(|command| format!("`{command}`")))
            .detail("source", error.source.clone())
    }

    fn of_result(kind: Kind, result: &ResultCode) -> Self {
        let library = if kind == Kind::NvmlCode { "NVML" } else { "CUDA" };
        let next = match result.code {
            0 | 700..=716 | 900 | 901 => None,
            35 | 36 | 98 | 200 | 209 | 218 | 222 | 223 | 500 => {
                Some("`stackcheck env` names the package and the build that suits this machine")
            }
            _ => Some("`stackcheck host` finds which cause it is on this machine"),
        };
        Self {
            codes: result.findings.clone(),
            ..Self::new(kind, format!("{library} {}: {}", result.code, result.name))
        }
        .detail("text", result.message.clone())
        .detail("means", result.meaning.clone())
        .detail("next", next.map(str::to_owned))
    }

    fn of_xid(number: u32, recovery: Option<Recovery>) -> Self {
        let known = kernel_messages::xid(number);
        let meaning = known.map_or(
            "It is not in stackcheck's table; NVIDIA's catalogue of Xid errors has it.",
            |xid| &xid.meaning,
        );
        Self {
            codes: vec![Code::GpuXid.to_string(), Code::GpuLost.to_string()],
            ..Self::new(Kind::Xid, format!("Xid {number}"))
        }
        .detail("means", meaning.to_owned())
        .detail(
            "fix",
            recovery.or(known.map(|xid| xid.recovery)).map(|recovery| recovery.advice().to_owned()),
        )
    }

    fn of_kernel_message(message: &KernelMessage) -> Self {
        Self {
            codes: vec![Code::DriverLog.to_string(), Code::NoDriver.to_string()],
            ..Self::new(Kind::KernelMessage, &message.text)
        }
        .detail("means", message.meaning.clone())
        .detail("fix", message.action.clone())
        .detail("next", "`stackcheck host` gives the commands for this machine".to_owned())
    }

    fn of_library(name: &str) -> Self {
        let supplier = if libraries::is_driver_library(name) {
            Some("NVIDIA's driver; a container gets it only when started with its GPUs".to_owned())
        } else if libtorch::is_library(name) {
            let build =
                if libtorch::is_cuda_library(name) { "a CUDA build of torch" } else { "torch" };
            Some(format!("{build}, which must be imported first"))
        } else if let Some(known) = libraries::cuda_library(name) {
            Some(match libraries::cuda_major(name) {
                Some(major) => {
                    format!("{} of CUDA {major}: the wheel {}", known.title, known.wheel_for(major))
                }
                None => format!(
                    "{}: the wheel {} or {}",
                    known.title,
                    known.wheel_for(12),
                    known.wheel_for(13)
                ),
            })
        } else {
            libraries::system_library(name).map(|it| {
                format!("{} on Debian and Ubuntu, {} on Fedora and RHEL", it.debian, it.fedora)
            })
        };
        let next = format!(
            "`stackcheck lib {}` shows where the loader looks, and any copy that it misses; for Python, add `--env PATH`",
            quote(name)
        );
        let of_machine = [Code::DriverLibraryMissing, Code::NoDriver, Code::ContainerWithoutGpu];
        let codes = of_machine
            .iter()
            .filter(|_| libraries::is_driver_library(name))
            .map(Code::to_string)
            .collect();
        Self { codes, ..Self::new(Kind::Library, name) }
            .detail("from", supplier)
            .detail("next", next)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Once one cause is known to hold, the others are noise.
        let is_settled = self.confirmed == Some(true);
        let causes = self.causes.iter().filter(|cause| !is_settled || cause.holds == Some(true));
        let causes = causes.zip(0..).flat_map(|(PossibleCause { known, holds }, position)| {
            let label = match holds {
                Some(true) => "found",
                Some(false) => "not found",
                None if position == 0 => "cause",
                None => "or",
            };
            [(label, &known.what), ("  fix", &known.fix)].into_iter().take(if holds.is_some() {
                1
            } else {
                2
            })
        });
        let details = self
            .details
            .iter()
            .filter(|it| it.label != "next" || !is_settled)
            .map(|it| (it.label, &it.text));
        let (last, first): (Vec<_>, Vec<_>) =
            details.partition(|(label, _)| ["next", "source"].contains(label));
        let rows = first.into_iter().chain(causes).chain(last).collect_vec();
        let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        writeln!(f, "{}", self.subject)?;
        rows.iter().try_for_each(|(label, text)| writeln!(f, "  {label:width$}  {text}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes_page() -> String {
        let mut page = "# Finding codes\n\n`stackcheck explain CODE` prints each of these. This page is made from \
                        `matrix/findings/` by\n`STACKCHECK_BLESS=1 cargo test`.\n".to_owned();
        for (layer, codes) in
            &Code::all().sorted_by_key(|it| it.page().layer).chunk_by(|it| it.page().layer)
        {
            page += &format!("\n## {}\n", layer.title());
            for code in codes {
                let text = code.page();
                page += &format!(
                    "\n### {code}\n\n{}\n\n**Why:** {}\n\n**Fix:** {}\n",
                    text.what, text.why, text.fix
                );
            }
        }
        page
    }

    #[test]
    fn the_page_of_codes_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/codes.md");
        if std::env::var_os("STACKCHECK_BLESS").is_some() {
            std::fs::write(path, codes_page()).unwrap();
        }
        let current = std::fs::read_to_string(path).is_ok_and(|page| page == codes_page());
        assert!(current, "docs/codes.md is stale: run `STACKCHECK_BLESS=1 cargo test`");
    }
}
