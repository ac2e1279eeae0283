//! `launch-failed`: the test kernel of `--launch` failed on a GPU, or gave a wrong result.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::host::fixes::{libraries, on_host, read_driver_log};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::Host;
use crate::machine::probes::{Device, Launch};
use crate::matrix::result_codes;

const OUT_OF_MEMORY: i32 = 2;
const DEVICE_UNAVAILABLE: i32 = 46;
const JIT_COMPILER_NOT_FOUND: i32 = 221;

#[derive(Serialize)]
struct Evidence {
    gpus: Vec<usize>,
    result: Option<i32>,
}

/// Returns one finding for each way of failing, however many GPUs share it.
pub fn check(host: &Host) -> Vec<Finding> {
    let failure = |(index, device): (usize, &Device)| match device.launch.as_ref()? {
        Launch::Passed { .. } => None,
        Launch::WrongResult => Some((("the test kernel gave a wrong result".into(), None), index)),
        Launch::Failed(failed) => Some(((failed.to_string(), Some(failed.code)), index)),
    };
    let finding = |((error, result), gpus): ((String, Option<i32>), Vec<usize>)| {
        let message = format!("on GPU {}, {error}", gpus.iter().format(", "));
        let meaning = result.and_then(result_codes::cuda).map(|known| known.meaning.clone());
        let finding = Finding::error(Code::LaunchFailed, message).details("meaning", meaning);
        finding.fixes(fixes(host, result)).evidence(Evidence { gpus, result })
    };
    let devices = host.cuda().into_iter().flat_map(|cuda| &cuda.devices);
    let failures = devices.enumerate().filter_map(failure).into_group_map();
    failures.into_iter().sorted().map(finding).collect()
}

fn fixes(host: &Host, result: Option<i32>) -> Vec<Fix> {
    let list_users = ["nvidia-smi", "--query-compute-apps=pid,name,used_memory", "--format=csv"];
    let share = Step::run_as_root(["nvidia-smi", "--compute-mode=DEFAULT"]);
    vec![match result {
        Some(OUT_OF_MEMORY) => {
            Fix::new("stop what fills the GPU's memory", [Step::run(list_users)])
        }
        Some(DEVICE_UNAVAILABLE) => on_host(host, "let processes share the GPU", [share]),
        Some(JIT_COMPILER_NOT_FOUND) => return libraries::install(host),
        _ => read_driver_log(host, "look for an Xid error; a faulty GPU needs a reset"),
    }]
}
