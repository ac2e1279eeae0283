//! Describes a machine: the rows of its layers, its GPU tables, its facts and its metrics.

use itertools::{Itertools, chain};

use crate::checks::host::shared::summarise_gpus;
use crate::checks::host::{find_cuda_failure, next_boot};
use crate::checks::{Finding, Layer};
use crate::machine::host::{Host, HostGpu, HostPlatform};
use crate::machine::probes::{Device, Launch};
use crate::report::{Metric, Report, Table};
use crate::text::{count, list};

/// Adds the overview of a machine to `report`. `findings` are the findings about that machine.
pub fn describe(host: &Host, findings: &[Finding], report: &mut Report) {
    if let Some(failure) = find_cuda_failure(host) {
        let layers = [Layer::Driver, Layer::Devices, Layer::Gpus];
        report.blocked_by.extend(layers.map(|layer| (layer, failure.code.page().layer)));
    }
    describe_driver(host, findings, report);
    describe_gpus(host, report);
    if let Some(container) = host.context.container {
        let cgroups = host.context.cgroups.map(|version| format!(", cgroup {version}"));
        report.set_layer(Layer::Container, format!("{container}{}", cgroups.unwrap_or_default()));
    }
    report.metrics.extend(metrics(host));

    // Only a snapshot needs libcuda's hundreds of exports, which would clutter a report.
    let mut facts = host.clone();
    if let Some(libcuda) = facts.libraries.as_mut().and_then(|libraries| libraries.cuda.as_mut()) {
        libcuda.exports.clear();
    }
    report.add_fact("host", facts);
}

/// Adds the rows that only `stackcheck host` has: the next boot, and the test kernel.
pub fn describe_boot_and_launch(host: &Host, report: &mut Report) {
    if next_boot::applies_to(host)
        && find_cuda_failure(host).is_none()
        && let Some(next) = host.installation.as_ref().and_then(|it| it.next_boot_kernel())
    {
        let driver = next.module.as_ref().and_then(|module| module.version);
        let driver = driver.map(|version| format!(", driver {version}")).unwrap_or_default();
        report.set_layer(Layer::Reboot, format!("kernel {}{driver}", next.release));
    }
    let launches = cuda_devices(host).iter().flat_map(|device| &device.launch).collect_vec();
    if !launches.is_empty() {
        let passed = launches.iter().filter(|it| matches!(it, Launch::Passed { .. })).count();
        report.set_layer(Layer::GpuCode, format!("a test kernel ran on {}", count(passed, "GPU")));
    }
}

/// Adds the rows for the driver, the devices and the GPUs.
pub(super) fn describe_driver(host: &Host, findings: &[Finding], report: &mut Report) {
    report.set_layer(Layer::Driver, summarise_driver(host));
    let nodes = host.devices.nodes.as_ref().map(|nodes| count(nodes.len(), "node"));
    let uvm = host.devices.majors.uvm().map(|major| format!("nvidia-uvm on major {major}"));
    if host.module.is_some() && (nodes.is_some() || uvm.is_some()) {
        report.set_layer(Layer::Devices, chain(nodes, uvm).join(", "));
    }
    // With no GPU and no finding, the row would say "none" and "ok", which looks like a pass.
    let gpus = host.usable_gpus();
    if !gpus.is_empty() || findings.iter().any(|it| it.code.page().layer == Layer::Gpus) {
        report.set_layer(Layer::Gpus, summarise_gpus(&gpus));
    }
}

fn summarise_driver(host: &Host) -> String {
    let module = match (host.context.platform, &host.module) {
        (HostPlatform::Wsl, _) => "the Windows driver, through WSL".into(),
        (HostPlatform::Jetson, _) => "Jetson".into(),
        (HostPlatform::Gvisor, _) => "the host's driver, through gVisor".into(),
        (HostPlatform::Linux, None) => "no kernel module".into(),
        (HostPlatform::Linux, Some(module)) => {
            let flavour = module.flavour.map(|it| format!(", {it} module")).unwrap_or_default();
            module.version.map_or("unknown version".into(), String::from) + &flavour
        }
    };
    let cuda = host.target().cuda().map(|version| format!("CUDA {version}"));
    let init = host.cuda_init().map(|code| format!("cuInit gave {code}"));
    chain!([module], cuda, init).join(", ")
}

fn describe_gpus(host: &Host, report: &mut Report) {
    let gpus = host.gpus();
    if !gpus.is_empty() {
        let header = ["GPU", "Minor", "Bus", "NUMA", "Driver", "Name", "Capability", "Memory"];
        report.add_table(Table::new(&header, gpus.iter().map(gpu_row)));
    }
    report.add_fact("gpus", gpus);
    let devices = cuda_devices(host);
    if devices.len() > 1 && devices.iter().any(|device| device.launch.is_some()) {
        report.add_table(peer_table(devices));
    }
}

fn gpu_row(gpu: &HostGpu) -> Vec<String> {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    vec![
        cell(gpu.index),
        cell(gpu.minor),
        gpu.address.clone(),
        cell(gpu.numa_node),
        cell(gpu.driver.as_ref()),
        gpu.name.clone(),
        cell(gpu.capability),
        cell(gpu.memory_mib.map(|size| format!("{size} MiB"))),
    ]
}

fn cuda_devices(host: &Host) -> &[Device] {
    host.cuda().map_or(&[], |cuda| &cuda.devices)
}

fn peer_table(devices: &[Device]) -> Table {
    let indexes = || 0..devices.len();
    let header = chain(["Peer access".into()], indexes().map(|to| format!("to {to}")));
    let row = |(from, device): (usize, &Device)| {
        let cell = |to| match &device.launch {
            _ if to == from => "-",
            Some(Launch::Passed { peers }) if peers.contains(&to) => "yes",
            Some(Launch::Passed { .. }) => "no",
            _ => "?",
        };
        chain([format!("from {from}")], indexes().map(cell).map_into()).collect()
    };
    Table::new(&header.collect_vec(), devices.iter().enumerate().map(row))
}

fn metrics(host: &Host) -> impl Iterator<Item = Metric> {
    let (target, result) = (host.target(), host.cuda_init());
    let driver = Metric::new("driver_info", "The driver, in its labels.", 1)
        .label("driver", list(target.driver))
        .label("cuda", list(target.cuda()))
        .label("flavour", list(host.module.as_ref().and_then(|module| module.flavour)))
        .label("kernel", list(&host.context.kernel));
    let usable = if result.is_none_or(|code| code == 0) { host.gpu_count() } else { Some(0) };
    let gauges = [
        ("gpus_on_bus", "NVIDIA GPUs on the PCI bus.", Some(host.pci.cards.len() as i64)),
        ("gpus_usable", "GPUs that a CUDA program gets.", usable.map(|gpus| gpus as i64)),
        ("cuinit_result", "What cuInit returned; 0 is success.", result.map(i64::from)),
    ];
    let gauges = gauges.map(|(name, help, value)| Some(Metric::new(name, help, value?)));
    chain([driver], gauges.into_iter().flatten())
}
