//! The options that describe the target machine: `--gpu`, `--driver` and `--target`.

use std::ffi::OsString;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::{self, Check, Finding, Findings, Layer, Skipped};
use crate::cli::policy::{Policy, TargetEntry};
use crate::error::Result;
use crate::machine::host::Host;
use crate::machine::host::snapshot::Snapshot;
use crate::machine::target::{Target, TargetGpu};
use crate::matrix::toolkits;
use crate::packaging::IndexArgs;
use crate::report::Report;
use crate::text::repeat_flag;
use crate::version::Version;

/// The flags that describe a machine, or a policy's entry for one.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Target", about = None, long_about = None)]
pub struct TargetOptions {
    /// Check against this GPU, such as h100 or sm_120, without probing this machine
    #[arg(long, value_name = "GPU", value_delimiter = ',')]
    pub gpu: Vec<TargetGpu>,
    /// Check against this driver version, such as 580.95.05
    #[arg(long, value_name = "VERSION")]
    pub driver: Option<Version>,
    /// Check against the machine in this snapshot. --gpu and --driver override parts of it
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
    /// The number of GPUs. Only a snapshot has it, since `--gpu` names a model.
    pub gpu_count: Option<usize>,
    pub expect_gpus: Option<usize>,
    /// The reason that CUDA fails on the machine. It is reported only for stacks that use CUDA.
    pub fault: Option<Finding>,
    /// The command-line args that describe the machine.
    pub args: Vec<OsString>,
}

impl TargetOptions {
    pub fn from_policy(policy: &Policy, entry: &TargetEntry) -> Self {
        Self {
            gpu: entry.gpu.clone(),
            driver: entry.driver,
            target: entry.snapshot.as_deref().map(|path| policy.resolve(path)),
            expect_gpus: entry.expect_gpus.or(policy.document.expect_gpus),
        }
    }

    pub fn is_same_machine(&self, other: &Self) -> bool {
        let snapshot = |it: &Self| it.target.as_ref().and_then(|path| path.canonicalize().ok());
        self.gpu == other.gpu && self.driver == other.driver && snapshot(self) == snapshot(other)
    }

    fn to_args(&self) -> Vec<OsString> {
        let name = |gpu: &TargetGpu| gpu.name.clone().or(gpu.capability.map(|it| it.to_string()));
        let gpus = repeat_flag("--gpu", self.gpu.iter().filter_map(name));
        let driver = repeat_flag("--driver", self.driver.map(String::from));
        [gpus, driver, repeat_flag("--target", &self.target)].concat()
    }

    pub fn is_specified(&self) -> bool {
        !self.gpu.is_empty() || self.driver.is_some() || self.target.is_some()
    }

    /// Returns `None` if neither a target nor `--no-host` was passed, so this machine is probed.
    pub fn unless_local(&self, no_host: bool) -> Option<&Self> {
        (no_host || self.is_specified()).then_some(self)
    }

    pub fn resolve(&self) -> Result<DescribedMachine> {
        let snapshot = self.target.as_deref().map(Snapshot::read).transpose()?;
        let recorded = snapshot.map(|it| DescribedMachine::from_host(&it.host, &it.label));
        let mut machine = recorded.unwrap_or_default();
        if !self.gpu.is_empty() {
            machine.target.gpus = self.gpu.clone();
        }
        // What the snapshot recorded about its driver does not apply to another driver.
        if self.driver.is_some() {
            machine.target =
                Target { driver: self.driver, gpus: machine.target.gpus, ..Target::default() };
            machine.fault = None;
        }
        Ok(DescribedMachine { expect_gpus: self.expect_gpus, args: self.to_args(), ..machine })
    }
}

impl DescribedMachine {
    pub fn from_host(host: &Host, label: &str) -> Self {
        let (target, fault) = (host.target(), checks::host::check_target(host, label));
        Self { gpu_count: Some(target.gpus.len()), target, fault, ..Self::default() }
    }

    /// Returns `indexes` with this target's driver, if known, set for `--torch-backend auto`. A GPU
    /// that is named without a driver is assumed to have the newest driver.
    pub fn index_args(&self, indexes: &IndexArgs) -> IndexArgs {
        let Target { driver, reported_cuda, gpus, .. } = &self.target;
        let reported = reported_cuda.and_then(toolkits::toolkit);
        let newest = toolkits::newest().filter(|_| !gpus.is_empty());
        IndexArgs { driver: driver.or(reported.or(newest).map(|it| it.driver)), ..indexes.clone() }
    }

    /// Checks the number of GPUs, and adds an overview of the machine to `report`.
    pub fn check(&self, report: &mut Report) -> Findings {
        if self.target.known_driver().is_some() {
            let cuda = self.target.cuda().map(|cuda| format!("CUDA {cuda}"));
            let driver = self.target.driver.map(String::from);
            report.set_layer(Layer::Driver, driver.into_iter().chain(cuda).join(", "));
        }
        if !self.target.gpus.is_empty() {
            let models = self.target.gpus.iter().map(TargetGpu::to_string).dedup_with_count();
            let label = |(count, gpu)| if count > 1 { format!("{count} x {gpu}") } else { gpu };
            report.set_layer(Layer::Gpus, models.map(label).join(", "));
        }
        let reason = "this run probed no driver, and its libraries count as present";
        let mut findings = Findings::of(Skipped::new(Check::Host, reason).routine());
        findings.add(checks::host::gpu_count::check_target(self.expect_gpus, self.gpu_count));
        findings
    }
}
