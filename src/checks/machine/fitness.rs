//! Whether the kernel module, loaded or on disk, can drive the cards on the bus.

use itertools::Itertools;

use super::card_support::{Misfit, candidates, misfit, only_flavour, suitable_driver, suits};
use super::evidence::Evidence;
use super::packages;
use crate::checks::{Code, Finding, Fix, Severity};
use crate::machine::host::{Gpu, Host};

pub(super) fn no_card_suits_module(host: &Host) -> Option<Finding> {
    unsuited_cards(host).filter(|finding| finding.severity == Severity::Error)
}

/// A warning while CUDA has another card to run on.
pub(super) fn unsuited_cards(host: &Host) -> Option<Finding> {
    let (unsuited, others): (Vec<_>, Vec<_>) =
        candidates(host).partition(|card| !suits(host, card));
    let gpus = unsuited.into_iter().map(Gpu::from).collect_vec();
    let gpu = gpus.first()?;
    let stops_cuda = others.is_empty() && host.cuda_init() != Some(0);
    let severity = if stops_cuda { Severity::Error } else { Severity::Warning };
    let state = if host.module.is_some() { "loaded" } else { "installed" };
    Some(match misfit(host, gpu)? {
        Misfit::Dropped { driver, last_branch } => {
            let message = format!("driver {driver} no longer supports {}", gpu.title());
            Finding::new(severity, Code::DriverDroppedGpu, message)
                .detail("last", format!("branch {last_branch}"))
                .evidence(Evidence::DroppedGpus { driver, gpus: &gpus })
                .fix(packages::install_driver(host, "install an older driver"))
        }
        Misfit::Flavour(flavour) => {
            let needed = only_flavour(gpu)?;
            let message = format!("{} needs the {needed} kernel module", gpu.title());
            let finding = Finding::new(severity, Code::WrongKernelModule, message)
                .detail(
                    "module",
                    format!("the {flavour} one is {state}, and cannot start the card"),
                )
                .evidence(Evidence::Flavour { flavour, gpus: &gpus });
            match suitable_driver(host).flavour == needed {
                true => finding.fix(packages::install_driver(host, &format!("install the {needed} module"))),
                false => finding.fix(Fix::advice("no one module drives all these cards: pass this one to a virtual machine, or take it out")),
            }
        }
    })
}
