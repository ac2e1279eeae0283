//! `stackcheck abi`.

use std::path::PathBuf;

use itertools::Itertools;
use rayon::prelude::*;

use crate::checks::{Omission, binaries};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::native::elf::ElfError;
use crate::plan;
use crate::python::inspect::{Inspector, Unread};
use crate::python::torch::releases::Releases;
use crate::report::{Audience, Report, overview, wording};
use crate::source::{System, paths};
use crate::stack::survey::linkage::Linkage;
use crate::stack::survey::prerequisites::Prerequisites;
use crate::stack::world::Binaries;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The binaries to check: a .so, a folder, a .whl or an environment
    pub consumer: PathBuf,
    /// What they are to link against, of the same kinds. With none, shows what the consumer needs
    #[arg(value_name = "PROVIDER")]
    pub providers: Vec<PathBuf>,
    /// A further index of torch builds, made by `stackcheck index`
    #[arg(long, value_name = "FILE")]
    pub matrix: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<Report> {
    let releases = Releases::with_user_indexes(&options.matrix)?;
    let open_providers = || {
        options.providers.par_iter().map(|path| Binaries::open(path)).collect::<Result<Vec<_>>>()
    };
    let (consumer, providers) = rayon::join(|| Binaries::open(&options.consumer), open_providers);
    let (consumer, providers) = (consumer?, providers?);
    let given = || providers.iter().chain([&consumer]);
    if let Some(empty) = given().find(|binaries| binaries.files.is_empty()) {
        return Err(Error::invalid(&empty.path, "it holds no shared object"));
    }

    let mut report = Report::new("abi", paths::text(&consumer.path));
    let (own, unparsed): (Vec<_>, Vec<_>) = consumer.parse(|_| true).into_iter().partition_result();
    add_unparsed(&unparsed, &mut report);
    if providers.is_empty() {
        overview::prerequisites(
            &Prerequisites::of(&own, &consumer.inspector),
            &releases,
            &mut report,
        );
    } else {
        let linkage =
            Linkage::bind(&consumer, &own, &providers, &Inspector::new(System::open(None)?));
        add_linkage(&linkage, &releases, &mut report);
    }
    let unread: Vec<_> = given().map(Binaries::take_unread).flatten_ok().try_collect()?;
    if !unread.is_empty() {
        let files =
            unread.into_iter().map(|Unread { path, reason, .. }| (paths::text(&path), reason));
        report.omit(&Omission::Unread(files.collect()), &Audience::default());
    }
    let installed = providers.iter().filter(|provider| !provider.is_wheel()).find_map(|provider| {
        Some(Shell::for_environment(&provider.inspector.system, provider.environment.as_ref()?))
    });
    Ok(report.finish(&installed.unwrap_or_default()))
}

/// One bad file does not stop the rest.
fn add_unparsed(files: &[(String, ElfError)], report: &mut Report) {
    report
        .findings
        .extend(files.iter().map(|(name, error)| wording::binaries::unparsed(name, error)));
}

fn add_linkage(linkage: &Linkage, releases: &Releases, report: &mut Report) {
    add_unparsed(&linkage.unusable_providers, report);
    for problem in binaries::judge(linkage, !report.passed()) {
        let fit = linkage
            .torch_usage
            .as_ref()
            .filter(|_| problem.is_with_torch())
            .map(|usage| usage.fit(releases));
        let fixes = plan::for_link(&problem, linkage, fit.as_ref(), releases);
        report.add(wording::binaries::link(&problem, linkage, fit.as_ref(), releases).fixes(fixes));
    }
    overview::linkage(linkage, report);
    report.omit(&Omission::StructLayouts, &Audience::default());
}
