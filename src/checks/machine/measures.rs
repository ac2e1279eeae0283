//! The numbers of a machine that are worth a graph or an alert.

use crate::machine::host::Host;
use crate::report::Measure;

pub(super) fn of(host: &Host) -> Vec<Measure> {
    let measure =
        |name, help, value: usize| Measure { name, help, labels: Vec::new(), value: value as i64 };
    let usable =
        if host.cuda_init().is_none_or(|code| code == 0) { host.gpu_count() } else { Some(0) };
    let target = host.target();
    let text = |value: Option<String>| value.unwrap_or_default();
    let labels = vec![
        ("driver", text(target.driver.map(String::from))),
        ("cuda", text(target.cuda().map(String::from))),
        (
            "flavour",
            text(host.module.as_ref().and_then(|module| Some(module.flavour?.to_string()))),
        ),
        ("kernel", text(host.setting.kernel.clone())),
    ];
    let all = [
        Some(Measure { labels, ..measure("driver_info", "The driver, in its labels.", 1) }),
        Some(measure("gpus_on_bus", "NVIDIA GPUs on the PCI bus.", host.pci.cards.len())),
        usable.map(|count| measure("gpus_usable", "GPUs that a CUDA program gets.", count)),
        host.cuda_init().map(|code| Measure {
            value: code.into(),
            ..measure("cuinit_result", "What cuInit returned; 0 is success.", 0)
        }),
    ];
    all.into_iter().flatten().collect()
}
