//! Notes on settings that slow a GPU server. None of them fails a run.

use itertools::Itertools;

use super::evidence::Evidence;
use super::remedies::on_host;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Card, Host};
use crate::report::Report;
use crate::text::{count, list};

/// Waking from a deeper state than this takes longer than many kernels run.
const DEEP_STATE_US: u32 = 100;
/// PCI Express's own default, in bytes.
const USUAL_READ_REQUEST: u32 = 512;

pub(super) fn check(host: &Host, report: &mut Report) {
    if host.pci.bound().next().is_some() {
        let checks = [frequency, numa_balancing, idle_states, link_width, read_request, spread];
        report.findings.extend(checks.iter().filter_map(|check| check(host)));
    }
}

fn frequency(host: &Host) -> Option<Finding> {
    let tuning = &host.tuning;
    let slow = tuning.governors.iter().filter(|it| *it != "performance").collect_vec();
    let driver = tuning.frequency_driver.as_deref().unwrap_or("unknown");
    let set = Step::run_as_root(["cpupower", "frequency-set", "--governor", "performance"]);
    (!slow.is_empty()).then(|| {
        Finding::note(Code::CpuGovernor, format!("the CPU frequency governor is {}", list(&slow)))
            .detail("driver", driver)
            .evidence(Evidence::Governors {
                driver: tuning.frequency_driver.as_deref(),
                governors: &tuning.governors,
            })
            .fix(on_host(host, "keep the cores that launch kernels at full speed", [set]))
    })
}

fn numa_balancing(host: &Host) -> Option<Finding> {
    let turn_off = Step::run_as_root(["sysctl", "kernel.numa_balancing=0"]);
    (host.tuning.numa_balancing? && host.tuning.numa_nodes > 1).then(|| {
        Finding::note(Code::NumaBalancing, "automatic NUMA balancing is on")
            .evidence(Evidence::NumaBalancing { numa_nodes: host.tuning.numa_nodes })
            .fix(on_host(host, "stop the kernel from moving pages between nodes", [turn_off]))
    })
}

fn idle_states(host: &Host) -> Option<Finding> {
    let states = host.tuning.idle_states.iter();
    let deep = states.filter(|state| state.latency_us >= DEEP_STATE_US).collect_vec();
    let limit = DEEP_STATE_US.to_string();
    let disable = Step::run_as_root(["cpupower", "idle-set", "--disable-by-latency", &limit]);
    (!deep.is_empty()).then(|| {
        let lines =
            deep.iter().map(|it| format!("{} takes {} µs to leave", it.name, it.latency_us));
        Finding::note(Code::DeepIdleStates, "the CPUs may enter deep C-states")
            .details("state", lines)
            .evidence(Evidence::IdleStates { states: &deep })
            .fix(on_host(host, "disable them, at some cost in idle power", [disable]))
    })
}

fn link_width(host: &Host) -> Option<Finding> {
    let narrow = |card: &Card| {
        let (now, most) = card.link_width.zip(card.max_link_width)?;
        // A card that is asleep reports a width of 0.
        (1..most).contains(&now).then(|| format!("{}: x{now} of x{most}", card.address))
    };
    let lines = host.pci.bound().filter_map(narrow).collect_vec();
    (!lines.is_empty()).then(|| {
        let message = format!("the PCIe link is narrow on {}", count(lines.len(), "GPU"));
        let finding = Finding::note(Code::PcieLinkNarrow, message)
            .evidence(Evidence::Links { links: &lines });
        let fix = Fix::advice("check the slot, the riser and the firmware's bifurcation setting");
        finding.details("link", lines).fix(fix)
    })
}

fn read_request(host: &Host) -> Option<Finding> {
    let sizes = host.pci.bound().filter_map(|card| Some((&card.address, card.max_read_request?)));
    let small = sizes.filter(|(_, size)| *size < USUAL_READ_REQUEST).collect_vec();
    let raise = |address| Step::run_as_root(["setpci", "-s", address, "CAP_EXP+8.w=5000:7000"]);
    (!small.is_empty()).then(|| {
        let message = format!("PCIe MaxReadReq is small on {}", count(small.len(), "GPU"));
        let steps = small.iter().map(|(address, _)| raise(address.as_str()));
        Finding::note(Code::PcieReadRequest, message)
            .details("size", small.iter().map(|(address, size)| format!("{address}: {size} bytes")))
            .evidence(Evidence::ReadRequests { sizes: &small })
            .fix(on_host(host, "raise it to 4096 bytes until the next boot, and measure", steps))
    })
}

fn spread(host: &Host) -> Option<Finding> {
    let gpus = host.usable_gpus();
    let by_node = gpus.iter().filter_map(|gpu| Some((gpu.numa_node?, &gpu.address)));
    let by_node = by_node.into_group_map().into_iter().sorted().collect_vec();
    let line = |(node, gpus): &(u32, Vec<_>)| format!("{node}: {}", gpus.iter().format(", "));
    (by_node.len() > 1).then(|| {
        let message = format!("the GPUs are spread over {} NUMA nodes", by_node.len());
        Finding::note(Code::GpusAcrossNumaNodes, message)
            .details("node", by_node.iter().map(line))
            .evidence(Evidence::NumaSpread { nodes: &by_node })
            .fix(Fix::advice("keep GPUs that exchange much data, and their process, on one node"))
    })
}
