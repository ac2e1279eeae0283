//! `stackcheck abi`: binds binaries against their providers, or lists their prerequisites.

use std::path::PathBuf;

use itertools::Itertools;
use rayon::prelude::*;

use super::args::MatrixArgs;
use crate::checks::environment::coverage;
use crate::checks::{Findings, binaries};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::python::inspect::Inspector;
use crate::report::{Report, Reporter, overview};
use crate::source::{System, paths};
use crate::stack::survey::linkage::Linkage;
use crate::stack::survey::prerequisites::Prerequisites;
use crate::stack::world::Binaries;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The binaries to check: a .so, a folder, a .whl or an environment
    pub consumer: PathBuf,
    /// The binaries to link against, in the same forms. Omit them to show what the consumer needs
    #[arg(value_name = "PROVIDER")]
    pub providers: Vec<PathBuf>,
    #[command(flatten)]
    pub matrix: MatrixArgs,
}

pub fn run(options: &Options) -> Result<Report> {
    let releases = options.matrix.releases()?;
    let providers = options.providers.par_iter().map(|path| Binaries::open(path));
    let open_providers = || providers.collect::<Result<Vec<_>>>();
    let (consumer, providers) = rayon::join(|| Binaries::open(&options.consumer), open_providers);
    let (consumer, providers) = (consumer?, providers?);
    let inputs = || providers.iter().chain([&consumer]);
    if let Some(empty) = inputs().find(|binaries| binaries.files.is_empty()) {
        return Err(Error::invalid(&empty.path, "it holds no shared object"));
    }

    let mut report = Report::new("abi", paths::text(&consumer.path));
    let (parsed, unparsed): (Vec<_>, Vec<_>) =
        consumer.parse(|_| true).into_iter().partition_result();
    let mut findings = Findings::of(binaries::unparsed_file::check(&unparsed));
    if providers.is_empty() {
        let prerequisites = Prerequisites::collect(&parsed, &consumer.inspector);
        overview::describe_prerequisites(&prerequisites, &releases, &mut report);
    } else {
        let linkage =
            Linkage::bind(&consumer, &parsed, &providers, &Inspector::new(System::open(None)?));
        findings = binaries::check(&linkage, &releases, findings.found);
        findings.add(coverage::struct_layouts());
        overview::describe_linkage(&linkage, &mut report);
    }
    let unread: Vec<_> = inputs().map(Binaries::take_unread).flatten_ok().try_collect()?;
    findings
        .add(coverage::unread_files(unread.iter().map(|it| (paths::text(&it.path), &it.reason))));

    let shell = providers.iter().filter(|provider| !provider.is_wheel()).find_map(|provider| {
        Some(Shell::for_environment(&provider.inspector.system, provider.environment.as_ref()?))
    });
    report.add(findings, Reporter::new(&shell.unwrap_or_default()));
    Ok(report)
}
