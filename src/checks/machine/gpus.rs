//! The GPUs themselves: their table, their number, and the kernel that ran on each.

use std::io;

use itertools::Itertools;

use super::driver::{card_line, reclaim};
use super::evidence::Evidence;
use super::remedies::{self, on_host};
use super::{card_support, kernel_log, nodes, visibility};
use crate::checks::{Check, Code, Finding, Fix, Severity, Step};
use crate::machine::host::{Card, Devices, Gpu, Host};
use crate::machine::probes::{Device, Launch};
use crate::matrix::result_codes;
use crate::report::{Report, Table};
use crate::text::count;

pub(super) fn describe(host: &Host, report: &mut Report) {
    let gpus = host.gpus();
    if !gpus.is_empty() {
        let header = ["GPU", "Minor", "Bus", "NUMA", "Driver", "Name", "Capability", "Memory"];
        report.table(Table::new(&header, gpus.iter().map(row)));
    }
    report.fact("gpus", gpus);
    let devices = devices(host);
    if devices.len() > 1 && devices.iter().any(|device| device.launch.is_some()) {
        report.table(peer_table(devices));
    }
}

/// Such as `8 x H100 PCIe (sm_90)`.
pub(super) fn summary(gpus: &[Gpu]) -> String {
    let kinds = gpus.iter().map(Gpu::title).sorted().dedup_with_count();
    let kinds = kinds.map(|(number, title)| format!("{number} x {title}")).join(", ");
    if kinds.is_empty() { "none".into() } else { kinds }
}

fn row(gpu: &Gpu) -> Vec<String> {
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

fn devices(host: &Host) -> &[Device] {
    host.cuda().map_or(&[], |cuda| &cuda.devices)
}

fn peer_table(devices: &[Device]) -> Table {
    let all = 0..devices.len();
    let header =
        ["Peer access".to_owned()].into_iter().chain(all.clone().map(|to| format!("to {to}")));
    let row = |(from, device): (usize, &Device)| {
        let cell = |to| match &device.launch {
            _ if to == from => "-",
            Some(Launch::Passed { peers }) if peers.contains(&to) => "yes",
            Some(Launch::Passed { .. }) => "no",
            _ => "?",
        };
        [format!("from {from}")].into_iter().chain(all.clone().map(cell).map_into()).collect()
    };
    Table::new(&header.collect_vec(), devices.iter().enumerate().map(row))
}

pub(super) fn check_count(host: &Host, expected: usize, report: &mut Report) {
    // CUDA applies the variable itself. A count from the files does not.
    let limit = visibility::selected(host).filter(|_| host.cuda().is_none());
    match host.gpu_count().map(|count| limit.map_or(count, |limit| limit.min(count))) {
        Some(found) if found == expected => {}
        Some(found) => report.add(wrong_count(host, expected, found)),
        None => report.skip(Check::GpuCount, "CUDA did not count the GPUs"),
    }
}

fn wrong_count(host: &Host, expected: usize, found: usize) -> Finding {
    let message = format!("expected {}, but found {found}", count(expected, "GPU"));
    let mut finding = Finding::error(Code::GpuCount, message);
    let unbound = host.pci.unbound().cloned().collect_vec();
    if found < expected {
        if let Some(value) = host.variable(visibility::VARIABLE) {
            finding = finding.detail("hidden", format!("{} is {value:?}", visibility::VARIABLE));
            finding = finding.fix(visibility::show_all(host, expected));
        }
        if !unbound.is_empty() {
            finding = finding.details("taken", unbound.iter().map(card_line));
            finding = finding.fix(reclaim(host, &unbound));
        }
        let bound = host.pci.bound().count();
        if let Some(container) = host.setting.container.filter(|_| bound > found) {
            finding = finding.detail("host", format!("has {}", count(bound, "GPU")));
            finding = finding.fixes(remedies::pass_devices(host, container));
        }
    }
    let accept = Step::run(["stackcheck", "host", "--expect-gpus", &found.to_string()]);
    let summary = format!("if that is intended, set the workload up for {}", count(found, "GPU"));
    let finding =
        finding.detail("bus", format!("has {}", count(host.pci.cards.len(), "NVIDIA GPU")));
    let finding = finding.evidence(Evidence::GpuCount { expected, found });
    finding.evidence(Evidence::Unbound { unbound: &unbound }).fix(Fix::new(summary, [accept]))
}

/// Cards that the driver holds and this process may open, which CUDA nevertheless goes on without.
pub(super) fn lost(host: &Host) -> Vec<Finding> {
    let Some(cuda) = host.cuda().filter(|cuda| cuda.device_count == Some(cuda.devices.len()))
    else {
        return Vec::new();
    };
    let is_counted = |card: &Card| cuda.devices.iter().any(|device| device.address == card.address);
    // With either, CUDA leaves out healthy GPUs too.
    let is_selective = host.variable(visibility::VARIABLE).is_some()
        || host.nvml().is_some_and(|nvml| nvml.devices.iter().any(|device| device.mig_enabled));
    let opens =
        |card: &Card| card.minor.and_then(|minor| host.errno(&Devices::gpu_path(minor))) == Some(0);
    let is_short =
        !is_selective && host.pci.bound().filter(|card| opens(card)).count() > cuda.devices.len();
    let of_card = |card: &Card| {
        let path = Devices::gpu_path(card.minor?);
        let errno = host.errno(&path).filter(|_| nodes::is_lost(host, &path));
        let severity = match errno {
            Some(_) if !is_selective => Severity::Error,
            Some(_) => Severity::Warning,
            None if is_short && opens(card) => Severity::Warning,
            None => return None,
        };
        let message = format!("the driver has the GPU at {}, but CUDA cannot use it", card.address);
        let finding = Finding::new(severity, Code::GpuLost, message)
            .detail("card", card_line(card))
            .details(
                "open",
                errno.map(|errno| format!("{path}: {}", io::Error::from_raw_os_error(errno))),
            )
            .detail("CUDA", format!("counts {}", count(cuda.devices.len(), "GPU")))
            .evidence(Evidence::Cards { cards: vec![card] })
            .evidence(Evidence::Opening { path: &path, node: host.devices.node(&path), errno });
        Some(kernel_log::explain(host, finding, Some(&card.address)))
    };
    let uncounted =
        host.pci.bound().filter(|card| !is_counted(card) && card_support::suits(host, card));
    uncounted.filter_map(of_card).collect()
}

/// One finding for each way of failing, however many GPUs share it.
pub(super) fn failed_launches(host: &Host) -> Vec<Finding> {
    let failure = |(index, device): (usize, &Device)| match device.launch.as_ref()? {
        Launch::Passed { .. } => None,
        Launch::WrongResult => Some((("the test kernel gave a wrong result".into(), None), index)),
        Launch::Failed(failed) => Some(((failed.to_string(), Some(failed.code)), index)),
    };
    let failures = devices(host).iter().enumerate().filter_map(failure).into_group_map();
    let finding = |((what, code), gpus): ((String, Option<i32>), Vec<usize>)| {
        let message = format!("on GPU {}, {what}", gpus.iter().format(", "));
        let meaning = code.and_then(result_codes::cuda).map(|known| known.meaning.clone());
        let finding = Finding::error(Code::LaunchFailed, message).details("meaning", meaning);
        finding.fixes(launch_fixes(host, code)).evidence(Evidence::Launch { gpus, result: code })
    };
    failures.into_iter().sorted().map(finding).collect()
}

fn launch_fixes(host: &Host, code: Option<i32>) -> Vec<Fix> {
    let users = ["nvidia-smi", "--query-compute-apps=pid,name,used_memory", "--format=csv"];
    let shared_mode = Step::run_as_root(["nvidia-smi", "--compute-mode=DEFAULT"]);
    let log = Step::run_as_root(["sh", "-c", "dmesg | grep NVRM"]);
    match code {
        Some(2) => vec![Fix::new("stop what fills the GPU's memory", [Step::run(users)])],
        Some(46) => vec![on_host(host, "let processes share the GPU", [shared_mode])],
        Some(221) => super::library_fixes::install_libraries(host),
        _ => vec![on_host(host, "look for an Xid error; a faulty GPU needs a reset", [log])],
    }
}
