//! The notes on settings that slow a GPU server. They are given only if the driver has a GPU.

use crate::checks::Findings;
use crate::machine::host::Host;

checks! {
    fn check_settings(host: &Host) {
        cpu_governor,
        numa_balancing,
        deep_idle_states,
        pcie_link_narrow,
        pcie_read_request,
        gpus_across_numa_nodes,
    }
}

pub fn check(host: &Host) -> Option<Findings> {
    host.pci.bound().next().map(|_| check_settings(host))
}
