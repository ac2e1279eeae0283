//! `stackcheck lxc`: checks the GPU passthrough of containers, and can fix their configuration.

use std::ffi::OsString;
use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::lxc::{self, Passthrough, not_checked, restart_needed};
use crate::checks::{Findings, Step};
use crate::error::{Error, Result};
use crate::fix::shell::Shell;
use crate::machine::host::{Devices, Host};
use crate::machine::lxc::{Config, ConfigFile, ContainerList};
use crate::report::overview::lxc::{self as overview, CheckedContainer};
use crate::report::{Report, Reporter};
use crate::source::{System, paths};
use crate::text::{list, repeat_flag};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// A configuration file, a Proxmox id, or an LXC, Incus or LXD name [default: every container]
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

struct Run<'a> {
    options: &'a Options,
    system: System,
    host: Host,
}

pub fn run(options: &Options) -> Result<Report> {
    let system = System::open(options.root.as_deref())?;
    let only = |file| ContainerList { files: vec![file], errors: Vec::new() };
    let ContainerList { files, errors } = match &options.config {
        Some(name) => only(ConfigFile::find(&system, name)?),
        None => ConfigFile::all(&system)?,
    };
    let run = Run { options, host: Host::read(&system), system };
    if run.host.devices.majors.is_empty() {
        let reason = "the host's /proc/devices cannot be read, and the rules depend on it";
        return Err(Error::usage(reason));
    }

    let subject = options.config.as_ref().map(|_| paths::text(&files[0].path));
    let mut report = Report::new("lxc", subject.unwrap_or_else(|| "every container".into()));
    let (mut containers, mut findings) = (Vec::new(), Findings::default());
    for file in &files {
        match run.check_and_write(file, &mut findings) {
            Ok(container) => containers.push(container),
            Err(error) if options.config.is_some() => return Err(error),
            Err(error) => {
                let print_config = file.fallback_command(&run.system.source).map(Step::run_as_root);
                findings.add(not_checked::unreadable(&file.path, &error, print_config));
            }
        }
    }
    errors.iter().for_each(|error| findings.add(not_checked::unlisted(error)));
    findings.add(lxc::incomplete_host::check(&run.host));
    report.add(findings, Reporter::new(&Shell::for_system(&run.system)));
    overview::describe(&run.host, &containers, options.fix || options.write, &mut report);
    Ok(report)
}

impl Run<'_> {
    /// Checks one container. After `--write`, the findings are those of the new file.
    fn check_and_write(&self, file: &ConfigFile, all: &mut Findings) -> Result<CheckedContainer> {
        let config = file.load(&self.system)?;
        self.require_gpu_on_node(&config)?;
        let (mut container, mut findings) = self.check(&config);
        let edited = config.apply_edits(&lxc::edits(&findings));
        let wants_change = self.options.fix || self.options.write;
        if wants_change && config.instance.is_none() && edited != config.bytes {
            if self.options.write {
                let backup = paths::text(&file.replace(&self.system.source, &config, &edited)?);
                all.add(restart_needed::after_write(&config, &backup));
                (container, findings) = self.check(&file.load(&self.system)?);
                container.backup = Some(backup);
            }
            container.diff = Some(config.diff(&edited));
        }
        all.add(findings);
        Ok(container)
    }

    fn check(&self, config: &Config) -> (CheckedContainer, Findings) {
        let Options { root, numa_node, .. } = self.options;
        let mut args: Vec<OsString> = vec!["stackcheck".into(), "lxc".into()];
        args.push(self.options.config.as_ref().unwrap_or(&config.path).into());
        args.extend(repeat_flag("--root", root));
        args.extend(repeat_flag("--numa-node", numa_node.map(|node| node.to_string())));
        args.push("--write".into());
        let passthrough = Passthrough::new(config, &self.host, *numa_node);
        (CheckedContainer::new(&passthrough), lxc::check(&passthrough, &args))
    }

    /// Fails if `--numa-node` would remove every GPU, as a mistyped node number would.
    fn require_gpu_on_node(&self, config: &Config) -> Result<()> {
        let Some(node) = self.options.numa_node else { return Ok(()) };
        let mounts = config.all_mounts(&self.host.pci);
        let is_mounted = |minor| mounts.iter().any(|it| it.provides(&Devices::gpu_path(minor)));
        let cards = self.host.pci.bound().filter(|card| card.minor.is_some_and(is_mounted));
        let nodes = cards.filter_map(|card| card.numa_node).sorted().dedup().collect_vec();
        let elsewhere = match &nodes[..] {
            _ if nodes.contains(&node) => return Ok(()),
            [] => "none of its GPUs has a known node".into(),
            nodes => format!("its GPUs are on {}", list(nodes)),
        };
        let reason = format!("no GPU would be left on NUMA node {node}: {elsewhere}");
        Err(Error::invalid(&config.path, reason))
    }
}
