//! `pcie-read-request`: a GPU's maximum read request is smaller than PCIe's default.

use serde::Serialize;

use crate::checks::host::fixes::on_host;
use crate::checks::{Code, Finding, Step};
use crate::machine::host::Host;
use crate::text::count;

const DEFAULT_READ_REQUEST_BYTES: u32 = 512;

#[derive(Serialize)]
struct Evidence<'a> {
    sizes: &'a [(&'a str, u32)],
}

pub fn check(host: &Host) -> Option<Finding> {
    let sizes = host.pci.bound().filter_map(|card| Some((&*card.address, card.max_read_request?)));
    let small: Vec<_> = sizes.filter(|(_, size)| *size < DEFAULT_READ_REQUEST_BYTES).collect();
    let raise = |address| Step::run_as_root(["setpci", "-s", address, "CAP_EXP+8.w=5000:7000"]);
    (!small.is_empty()).then(|| {
        let message = format!("PCIe MaxReadReq is small on {}", count(small.len(), "GPU"));
        let steps = small.iter().map(|&(address, _)| raise(address));
        Finding::note(Code::PcieReadRequest, message)
            .details("size", small.iter().map(|(address, size)| format!("{address}: {size} bytes")))
            .evidence(Evidence { sizes: &small })
            .fix(on_host(host, "raise it to 4096 bytes until the next boot, and measure", steps))
    })
}
