//! Reads the CPU and kernel settings that affect the performance of a GPU server.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::source::Source;

const CPUS: &str = "/sys/devices/system/cpu";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    pub frequency_driver: Option<String>,
    /// The frequency governors in use on any CPU.
    pub governors: BTreeSet<String>,
    pub numa_nodes: usize,
    pub numa_balancing: Option<bool>,
    /// The first CPU's idle states that are not disabled.
    pub idle_states: Vec<IdleState>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IdleState {
    pub name: String,
    pub latency_us: u32,
}

impl Tuning {
    pub(super) fn read(source: &Source) -> Self {
        let governors = source.glob(CPUS, "cpu[0-9]*/cpufreq/scaling_governor");
        let states = source.glob(CPUS, "cpu0/cpuidle/state*");
        let numa_balancing = source.read_value("/proc/sys/kernel/numa_balancing");
        Self {
            frequency_driver: source.read_value(format!("{CPUS}/cpu0/cpufreq/scaling_driver")),
            governors: governors.iter().filter_map(|path| source.read_value(path)).collect(),
            numa_nodes: source.glob("/sys/devices/system/node", "node[0-9]*").len(),
            numa_balancing: numa_balancing.map(|value| value != "0"),
            idle_states: states.iter().filter_map(|state| IdleState::read(source, state)).collect(),
        }
    }
}

impl IdleState {
    fn read(source: &Source, folder: &Path) -> Option<Self> {
        let value = |name| source.read_value(folder.join(name));
        let state = Self { name: value("name")?, latency_us: value("latency")?.parse().ok()? };
        (value("disable").as_deref() != Some("1")).then_some(state)
    }
}
