//! `driver-dropped-gpu`, `wrong-kernel-module`: the kernel module cannot drive a card on the bus.

use itertools::Itertools;
use serde::Serialize;

use crate::checks::host::fixes::packages::install_driver;
use crate::checks::host::shared::card_support::{self, Incompatibility};
use crate::checks::{Code, Finding, Fix, Severity};
use crate::machine::host::{Flavour, Host, HostGpu};
use crate::version::Version;

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Dropped { driver: Version, gpus: &'a [HostGpu] },
    WrongFlavour { flavour: Flavour, gpus: &'a [HostGpu] },
}

/// The finding is only a warning while CUDA has another card to run on.
pub fn check(host: &Host) -> Option<Finding> {
    let (supported, unsupported): (Vec<_>, Vec<_>) =
        card_support::candidates(host).partition(|card| card_support::is_supported(host, card));
    let gpus = unsupported.into_iter().map(HostGpu::from).collect_vec();
    let gpu = gpus.first()?;
    let stops_cuda = supported.is_empty() && host.cuda_init() != Some(0);
    let severity = if stops_cuda { Severity::Error } else { Severity::Warning };
    Some(match card_support::incompatibility(host, gpu)? {
        Incompatibility::Dropped { driver, last_branch } => {
            let message = format!("driver {driver} no longer supports {}", gpu.title());
            Finding::new(severity, Code::DriverDroppedGpu, message)
                .detail("last", format!("branch {last_branch}"))
                .evidence(Evidence::Dropped { driver, gpus: &gpus })
                .fix(install_driver(host, "install an older driver"))
        }
        Incompatibility::Flavour(flavour) => {
            let needed = card_support::required_flavour(gpu)?;
            let message = format!("{} needs the {needed} kernel module", gpu.title());
            let state = if host.module.is_some() { "loaded" } else { "installed" };
            let line = format!("the {flavour} one is {state}, and cannot start the card");
            let advice = "no one module drives all these cards: pass this one to a virtual \
                          machine, or take it out";
            let fix = match card_support::suitable_driver(host).flavour == needed {
                true => install_driver(host, &format!("install the {needed} module")),
                false => Fix::advice(advice),
            };
            let finding = Finding::new(severity, Code::WrongKernelModule, message).fix(fix);
            finding.detail("module", line).evidence(Evidence::WrongFlavour { flavour, gpus: &gpus })
        }
    })
}
