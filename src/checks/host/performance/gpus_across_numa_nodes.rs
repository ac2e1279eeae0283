//! `gpus-across-numa-nodes`: the usable GPUs are attached to more than one NUMA node.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::{Code, Finding, Fix};
use crate::machine::host::Host;

#[derive(Serialize)]
struct Evidence<'a> {
    nodes: &'a [(u32, Vec<String>)],
}

pub fn check(host: &Host) -> Option<Finding> {
    let gpus = host.usable_gpus().into_iter().filter_map(|gpu| Some((gpu.numa_node?, gpu.address)));
    let nodes = gpus.into_group_map().into_iter().sorted().collect_vec();
    (nodes.len() > 1).then(|| {
        let message = format!("the GPUs are spread over {} NUMA nodes", nodes.len());
        let lines = nodes.iter().map(|(node, gpus)| format!("{node}: {}", gpus.join(", ")));
        Finding::note(Code::GpusAcrossNumaNodes, message)
            .details("node", lines)
            .evidence(Evidence { nodes: &nodes })
            .fix(Fix::advice("keep GPUs that exchange much data, and their process, on one node"))
    })
}
