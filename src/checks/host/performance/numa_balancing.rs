//! `numa-balancing`: the kernel moves pages between NUMA nodes by itself.

use serde::Serialize;

use crate::checks::host::fixes::on_host;
use crate::checks::{Code, Finding, Step};
use crate::machine::host::Host;

#[derive(Serialize)]
struct Evidence {
    numa_nodes: usize,
}

pub fn check(host: &Host) -> Option<Finding> {
    (host.tuning.numa_balancing? && host.tuning.numa_nodes > 1).then(|| {
        let turn_off = Step::run_as_root(["sysctl", "kernel.numa_balancing=0"]);
        Finding::note(Code::NumaBalancing, "automatic NUMA balancing is on")
            .evidence(Evidence { numa_nodes: host.tuning.numa_nodes })
            .fix(on_host(host, "stop the kernel from moving pages between nodes", [turn_off]))
    })
}
