//! `deep-idle-states`: the CPUs may enter C-states that are slow to leave.

use serde::Serialize;

use crate::checks::host::fixes::on_host;
use crate::checks::{Code, Finding, Step};
use crate::machine::host::{Host, IdleState};

/// Waking from a state with this latency takes longer than many GPU kernels run.
const MIN_DEEP_LATENCY_US: u32 = 100;

#[derive(Serialize)]
struct Evidence<'a> {
    states: &'a [&'a IdleState],
}

pub fn check(host: &Host) -> Option<Finding> {
    let states = host.tuning.idle_states.iter();
    let deep: Vec<_> = states.filter(|state| state.latency_us >= MIN_DEEP_LATENCY_US).collect();
    let lines = deep.iter().map(|it| format!("{} takes {} µs to leave", it.name, it.latency_us));
    (!deep.is_empty()).then(|| {
        let limit = MIN_DEEP_LATENCY_US.to_string();
        let disable = Step::run_as_root(["cpupower", "idle-set", "--disable-by-latency", &limit]);
        Finding::note(Code::DeepIdleStates, "the CPUs may enter deep C-states")
            .details("state", lines)
            .evidence(Evidence { states: &deep })
            .fix(on_host(host, "disable them, at some cost in idle power", [disable]))
    })
}
