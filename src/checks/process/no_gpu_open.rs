//! `no-gpu-open`: the process uses CUDA and has no GPU open, and no other check says why.

use super::{device_nodes, stub_library};
use crate::checks::{Code, Finding, Fix};
use crate::machine::host::Host;
use crate::machine::process::RunningProcess;
use crate::text::list;

pub fn check(process: &RunningProcess, host: &Host) -> Option<Finding> {
    let RunningProcess { libraries, variables, open_nodes, .. } = process;
    let is_explained = stub_library::check(process, host).is_some()
        || !device_nodes::check(process, host).is_empty();
    if !process.uses_cuda || process.has_gpu_open() || is_explained {
        return None;
    }
    let has_libcuda = libraries.iter().any(|library| library.stem == "libcuda");
    let no_libcuda = "it has not loaded the driver's libcuda.so.1: it has not started CUDA yet, or \
                      did not find that";
    let why = match variables.get("CUDA_VISIBLE_DEVICES").map(String::as_str) {
        Some("" | "-1") => "its CUDA_VISIBLE_DEVICES hides every GPU",
        _ if !open_nodes.is_empty() => &format!("it has only {} open", list(open_nodes)),
        _ if has_libcuda => "it has not started CUDA yet, or that failed",
        _ => no_libcuda,
    };
    let finding = Finding::warning(Code::NoGpuOpen, "the process uses CUDA, but has no GPU open");
    let advice = "if it should be using one, run `stackcheck host` as its user and where it runs";
    Some(finding.detail("why", why).fix(Fix::advice(advice)))
}
