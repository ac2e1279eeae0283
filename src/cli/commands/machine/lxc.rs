//! `stackcheck lxc`.

use std::ffi::OsString;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use crate::checks::machine::Evidence;
use crate::checks::machine::lxc::{self, Audit};
use crate::checks::{Check, Code, Finding, Fix, Layer, Step};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::machine::host::{Devices, Host};
use crate::machine::lxc::{Config, ConfigFile, Listing};
use crate::report::{Report, Section, Table};
use crate::source::{System, paths};
use crate::text::{count, list, printable};

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// A configuration file, a Proxmox id, or a container's name in LXC, Incus or LXD [default: every container]
    pub config: Option<PathBuf>,
    /// Show the change that fixes the file, as a unified diff
    #[arg(long)]
    pub fix: bool,
    /// Make that change, after saving a backup beside the file (not for Incus or LXD)
    #[arg(long)]
    pub write: bool,
    /// Keep only the GPUs that are attached to this NUMA node
    #[arg(long, value_name = "NODE", requires = "config")]
    pub numa_node: Option<u32>,
    /// Read the host, /proc, /sys and /dev included, from under this folder
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
}

/// One container, in the report's facts.
#[derive(Debug, Serialize)]
struct Outcome {
    config: String,
    summary: String,
    diff: Option<String>,
    backup: Option<String>,
    /// Incus or LXD, if it is theirs.
    #[serde(skip)]
    keeper: Option<&'static str>,
}

struct Run<'a> {
    options: &'a Options,
    system: System,
    host: Host,
}

pub fn run(options: &Options) -> Result<Report> {
    let system = System::open(options.root.as_deref())?;
    let Listing { files, failures } = match &options.config {
        Some(name) => {
            Listing { files: vec![ConfigFile::find(&system, name)?], failures: Vec::new() }
        }
        None => ConfigFile::all(&system)?,
    };
    let run = Run { options, host: Host::read(&system), system };
    if run.host.devices.majors.is_empty() {
        return Err(Error::usage(
            "the host's /proc/devices cannot be read, and the rules depend on it",
        ));
    }

    let subject = options.config.as_ref().map(|_| paths::text(&files[0].path));
    let mut report = Report::new("lxc", subject.unwrap_or_else(|| "every container".into()));
    let mut outcomes = Vec::new();
    for file in &files {
        match run.check(file, &mut report) {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) if options.config.is_some() => return Err(error),
            Err(error) => report.add(run.unchecked(file, &error)),
        }
    }
    failures.iter().for_each(|error| report.add(unlisted(error)));
    run.describe(&outcomes, &mut report);
    Ok(announce_writes(report.finish(&Shell::on(&run.system))))
}

impl Run<'_> {
    fn check(&self, file: &ConfigFile, report: &mut Report) -> Result<Outcome> {
        let source = &self.system.source;
        let config = file.load(&self.system)?;
        self.require_gpu_on_node(&config)?;
        let mut audit = self.audit(&config);
        let edited = config.edited(&audit.edits);
        let keeper = config.instance.is_some().then(|| config.manager());
        let wants_change =
            (self.options.fix || self.options.write) && keeper.is_none() && edited != config.bytes;
        let diff = wants_change.then(|| config.diff(&edited));
        let mut backup = None;
        if wants_change && self.options.write {
            let saved = paths::text(&file.replace(source, &config, &edited)?);
            report.add(restart_needed(&config, &saved));
            audit = self.audit(&file.load(&self.system)?);
            backup = Some(saved);
        }
        if config.assumes_stock_rules {
            report.skip(
                Check::Files,
                "/usr/share/lxc/config is absent, so its usual rules were assumed",
            );
        }
        audit.omissions.into_iter().for_each(|(check, reason)| report.skip(check, reason));
        report.findings.extend(audit.findings);
        Ok(Outcome {
            config: paths::text(&config.path),
            summary: audit.summary,
            diff,
            backup,
            keeper,
        })
    }

    fn audit(&self, config: &Config) -> Audit {
        let Options { root, numa_node, .. } = self.options;
        let mut write: Vec<OsString> = vec!["stackcheck".into(), "lxc".into()];
        write.push(self.options.config.as_ref().unwrap_or(&config.path).into());
        write.extend(root.iter().flat_map(|root| ["--root".into(), root.into()]));
        write.extend(numa_node.iter().flat_map(|it| ["--numa-node".into(), it.to_string().into()]));
        write.push("--write".into());
        lxc::audit(config, &self.host, *numa_node, &write)
    }

    /// A mistyped node must not take every GPU away.
    fn require_gpu_on_node(&self, config: &Config) -> Result<()> {
        let Some(node) = self.options.numa_node else { return Ok(()) };
        let mounts = config.mounts_on(&self.host.pci);
        let is_mounted =
            |minor| mounts.iter().any(|mount| mount.provides(&Devices::gpu_path(minor)));
        let cards = self.host.pci.bound().filter(|card| card.minor.is_some_and(is_mounted));
        let nodes = cards.filter_map(|card| card.numa_node).sorted().dedup().collect_vec();
        let elsewhere = match &nodes[..] {
            _ if nodes.contains(&node) => return Ok(()),
            [] => "none of its GPUs has a known node".into(),
            nodes => format!("its GPUs are on {}", list(nodes)),
        };
        Err(Error::invalid(
            &config.path,
            format!("no GPU would be left on NUMA node {node}: {elsewhere}"),
        ))
    }

    fn describe(&self, outcomes: &[Outcome], report: &mut Report) {
        let host = &self.host;
        crate::checks::machine::describe_driver(host, report);
        let found = match outcomes {
            [only] => format!("{}: {}", only.config, only.summary),
            _ => count(outcomes.len(), "container"),
        };
        report.layer(Layer::Container, found);
        if outcomes.len() > 1 {
            let rows = outcomes.iter().map(|it| vec![it.config.clone(), it.summary.clone()]);
            report.table(Table::new(&["Configuration", "Found"], rows));
        }
        let diffs = outcomes.iter().filter_map(|outcome| outcome.diff.clone()).collect_vec();
        let keepers = outcomes.iter().filter_map(|outcome| outcome.keeper).unique().collect_vec();
        if self.options.fix || self.options.write {
            let in_database = |keeper| {
                format!(
                    "{keeper} keeps its settings in a database, which --fix and --write leave alone. \
                         Each fix gives the commands to run instead."
                )
            };
            let idle =
                (diffs.is_empty() && keepers.is_empty()).then(|| "Nothing to change.".into());
            report.sections.extend(keepers.iter().map(in_database).chain(idle).map(Section::Text));
        }
        report.sections.extend(diffs.into_iter().map(Section::Text));
        report.fact("containers", outcomes);

        if host.setting.cgroups.is_none() {
            report.skip(
                Check::DeviceRules,
                "the host's cgroup version is unknown, so v2 was assumed",
            );
        }
        if host.devices.nodes.is_none() {
            report.skip(Check::Devices, "the root folder has no /dev");
        }
        if host.module.is_some() && !host.pci.knows_minors() {
            report.skip(Check::GpuCount, "/proc/driver/nvidia/gpus does not list the GPUs' minors");
        }
    }

    fn unchecked(&self, file: &ConfigFile, error: &Error) -> Finding {
        let message = error.to_string();
        let finding = match file.command_instead(&self.system.source) {
            // Any stopped container may be so, with nothing wrong.
            Some(show) => Finding::warning(Code::LxcNotChecked, message)
                .fix(Fix::new("save what this prints, and check that", [Step::run_as_root(show)])),
            None => {
                let again = Step::run_as_root([
                    "stackcheck".as_ref(),
                    "lxc".as_ref(),
                    file.path.as_os_str(),
                ]);
                Finding::error(Code::LxcNotChecked, message)
                    .fix(Fix::new("remove that cause, and check it again", [again]))
            }
        };
        finding.at(&file.path, None).evidence(Evidence::Config { config: paths::text(&file.path) })
    }
}

fn unlisted(error: &Error) -> Finding {
    let again = Fix::new("run it as root", [Step::run_as_root(["stackcheck", "lxc"])]);
    Finding::error(Code::LxcNotChecked, error.to_string()).fix(again)
}

fn restart_needed(config: &Config, backup: &str) -> Finding {
    let summary = "stop and start the container, for the change to take effect";
    let message = format!("wrote {}, and kept the old file as {backup}", config.path.display());
    let finding =
        Finding::note(Code::LxcRestartNeeded, message).evidence(Evidence::Backup { backup });
    finding.at(&config.path, None).fix(Fix::new(summary, lxc::restart(config)))
}

/// Notes are hidden by default, and this one must be seen.
fn announce_writes(mut report: Report) -> Report {
    for finding in report.findings.iter().filter(|it| it.code == Code::LxcRestartNeeded) {
        let commands = finding.fixes.iter().flat_map(|fix| &fix.commands);
        let commands = commands.map(|command| format!("\n  {command}")).join("");
        let message = printable(&finding.message);
        let text = format!("stackcheck {message}.\nNow stop and start the container.{commands}");
        report.sections.push(Section::Text(text));
    }
    report
}
