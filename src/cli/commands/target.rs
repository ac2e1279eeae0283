//! The options that say which machine an environment is judged against.

use std::ffi::OsString;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::machine::Evidence;
use crate::checks::{self, Check, Code, Finding, Fix, Layer, Skipped};
use crate::cli::policy::{Policy, TargetEntry};
use crate::error::Result;
use crate::machine::host::Host;
use crate::machine::host::snapshot::Snapshot;
use crate::machine::target::{Gpu, Target};
use crate::matrix::toolkits;
use crate::packaging::Indexes;
use crate::report::Report;
use crate::text::{count, flagged};
use crate::version::Version;

/// The flags that describe a machine, or a policy's entry for one.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Target", about = None, long_about = None)]
pub struct TargetOptions {
    /// Judge against this GPU, such as h100 or sm_120, and leave this machine's alone
    #[arg(long, value_name = "GPU", value_delimiter = ',')]
    pub gpu: Vec<Gpu>,
    /// Judge against this driver version, such as 580.95.05
    #[arg(long, value_name = "VERSION")]
    pub driver: Option<Version>,
    /// Judge against the machine in this snapshot. --gpu and --driver override parts of it
    #[arg(long, value_name = "SNAPSHOT")]
    pub target: Option<PathBuf>,
    /// Fail unless the machine or the snapshot has exactly this many GPUs
    #[arg(long, value_name = "N")]
    pub expect_gpus: Option<usize>,
}

/// A machine that was described, as opposed to probed.
#[derive(Debug, Clone, Default)]
pub struct DescribedMachine {
    pub target: Target,
    /// Known only from a snapshot: `--gpu` names a kind.
    pub gpu_count: Option<usize>,
    pub expect_gpus: Option<usize>,
    /// Why CUDA fails there, which is a finding about whatever uses CUDA.
    pub fault: Option<Finding>,
    /// The options that describe it.
    pub words: Vec<OsString>,
}

impl TargetOptions {
    pub fn in_policy(policy: &Policy, entry: &TargetEntry) -> Self {
        Self {
            gpu: entry.gpu.clone(),
            driver: entry.driver,
            target: entry.snapshot.as_deref().map(|path| policy.resolve(path)),
            expect_gpus: entry.expect_gpus.or(policy.document.expect_gpus),
        }
    }

    pub fn is_same_machine(&self, other: &Self) -> bool {
        let snapshot =
            |options: &Self| options.target.as_ref().and_then(|path| path.canonicalize().ok());
        self.gpu == other.gpu && self.driver == other.driver && snapshot(self) == snapshot(other)
    }

    /// As they would be typed again.
    fn words(&self) -> Vec<OsString> {
        let gpus = self
            .gpu
            .iter()
            .filter_map(|gpu| gpu.name.clone().or(gpu.capability.map(|it| it.to_string())));
        let driver = self.driver.map(String::from);
        [flagged("--gpu", gpus), flagged("--driver", driver), flagged("--target", &self.target)]
            .concat()
    }

    pub fn names_a_machine(&self) -> bool {
        !self.gpu.is_empty() || self.driver.is_some() || self.target.is_some()
    }

    pub fn resolve(&self) -> Result<DescribedMachine> {
        let snapshot = self.target.as_deref().map(Snapshot::read).transpose()?;
        let mut machine = snapshot
            .map(|snapshot| DescribedMachine::of(&snapshot.host, &snapshot.label))
            .unwrap_or_default();
        if !self.gpu.is_empty() {
            machine.target.gpus = self.gpu.clone();
        }
        // Nothing that was recorded of one driver holds for another.
        if self.driver.is_some() {
            machine.target =
                Target { driver: self.driver, gpus: machine.target.gpus, ..Target::default() };
            machine.fault = None;
        }
        Ok(DescribedMachine { expect_gpus: self.expect_gpus, words: self.words(), ..machine })
    }
}

impl DescribedMachine {
    pub fn of(host: &Host, label: &str) -> Self {
        let (target, fault) = (host.target(), checks::machine::as_target(host, label));
        Self { gpu_count: Some(target.gpus.len()), target, fault, ..Self::default() }
    }

    /// `indexes`, with `--torch-backend auto` meaning this machine if it was described at all. A GPU
    /// whose driver is not named is taken to have the newest.
    pub fn indexes_for_it(&self, indexes: &Indexes) -> Indexes {
        let Target { driver, reported_cuda, gpus, .. } = &self.target;
        let of_cuda = reported_cuda.and_then(toolkits::toolkit);
        let newest = toolkits::newest().filter(|_| !gpus.is_empty());
        Indexes { driver: driver.or(of_cuda.or(newest).map(|it| it.driver)), ..indexes.clone() }
    }

    pub fn describe(&self, report: &mut Report) {
        let reason = "this run probed no driver, and its libraries count as present".into();
        report.add_skipped(Skipped { check: Check::Host, reason, is_routine: true });
        if self.target.known_driver().is_some() {
            let cuda = self.target.cuda().map(|cuda| format!("CUDA {cuda}"));
            report.layer(
                Layer::Driver,
                self.target.driver.map(String::from).into_iter().chain(cuda).join(", "),
            );
        }
        if !self.target.gpus.is_empty() {
            let kinds = self.target.gpus.iter().map(Gpu::to_string).dedup_with_count();
            let mut kinds = kinds
                .map(|(count, kind)| if count > 1 { format!("{count} x {kind}") } else { kind });
            report.layer(Layer::Gpus, kinds.join(", "));
        }
        match (self.expect_gpus, self.gpu_count) {
            (Some(expected), Some(found)) if expected != found => {
                let message =
                    format!("the target has {}, not the {expected} expected", count(found, "GPU"));
                let fix =
                    Fix::advice("`stackcheck host --target SNAPSHOT` shows where its GPUs went");
                report.add(
                    Finding::error(Code::GpuCount, message)
                        .evidence(Evidence::GpuCount { expected, found })
                        .fix(fix),
                );
            }
            (Some(_), None) => {
                report.skip(Check::GpuCount, "only a machine or a snapshot has a number of GPUs")
            }
            _ => {}
        }
    }
}
