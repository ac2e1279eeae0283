//! Causes in the kernel module, and in what it needs around it.

use itertools::Itertools;

use super::evidence::Evidence;
use super::libraries::explains_libcuda;
use super::remedies::{self, DISABLE_HMM, on_host, windows_driver};
use super::{kernel_log, packages};
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Card, Devices, Flavour, Gpu, Host};
use crate::text::{count, list};

pub(super) fn absent_on_wsl(host: &Host) -> Option<Finding> {
    (host.devices.nodes.is_some() && host.devices.node(Devices::WSL).is_none()).then(|| {
        let message = "WSL has no GPU to offer";
        let finding = Finding::error(Code::NoDriver, message).detail("node", "/dev/dxg is absent");
        explains_libcuda(finding.evidence(Evidence::WslNode { node: Devices::WSL })).fixes(
            match host.setting.container {
                Some(container) => remedies::pass_devices(host, container),
                None => vec![windows_driver()],
            },
        )
    })
}

pub(super) fn holds_no_gpu(host: &Host) -> Option<Finding> {
    let cards = &host.pci.cards;
    if host.pci.bound().next().is_some() {
        return None;
    }
    let finding =
        Finding::error(Code::GpuNotBound, "the nvidia driver has started none of the GPUs")
            .details("bus", cards.iter().map(card_line))
            .evidence(Evidence::Cards { cards: cards.iter().collect() });
    let holders = cards.iter().filter(|card| card.driver.is_some()).map(Card::holder).unique();
    Some(
        match list(holders) {
            // No rival is in the way, so the driver itself turned the cards down.
            holders if holders.is_empty() => kernel_log::explain(host, finding, None),
            holders => {
                finding.message(format!("the nvidia driver has no GPU: {holders} holds every card"))
            }
        }
        .fix(reclaim(host, cards)),
    )
}

/// Gives cards back to the `nvidia` driver.
pub(super) fn reclaim(host: &Host, cards: &[Card]) -> Fix {
    if let Some(card) = cards.iter().find(|card| card.is_held_by_nouveau()) {
        let module = if card.holder() == "nouveau" { "nouveau" } else { "nova_core" };
        let file = format!("/etc/modprobe.d/blacklist-{module}.conf");
        let steps = [
            Step::append_line(file, format!("blacklist {module}")),
            packages::rebuild_initramfs(host),
        ];
        return on_host(host, &format!("keep {module} from loading, then reboot"), steps);
    }
    if cards.iter().all(|card| card.excluded) {
        let find = Step::run(["grep", "-r", "NVreg_ExcludedGpus", "/etc/modprobe.d"]);
        return on_host(host, "remove the option that this shows, then reboot", [find]);
    }
    let rebind = |card: &Card| {
        let file = |name| format!("/sys/bus/pci/devices/{}/{name}", card.address);
        let unbind = Step::append_line(file("driver/unbind"), &card.address);
        let bind = Step::append_line("/sys/bus/pci/drivers_probe", &card.address);
        let prefer = Step::append_line(file("driver_override"), "nvidia");
        [Some(prefer), card.driver.is_some().then_some(unbind), Some(bind)].into_iter().flatten()
    };
    let steps = [Step::run_as_root(["modprobe", "nvidia"])].into_iter();
    let steps = steps.chain(cards.iter().filter(|card| !card.excluded).flat_map(rebind));
    on_host(host, "stop any virtual machine that uses the cards, and bind them to nvidia", steps)
}

pub(super) fn card_line(card: &Card) -> String {
    let node = card.numa_node.map(|node| format!(" on NUMA node {node}")).unwrap_or_default();
    format!("{}{node}: {}, held by {}", card.address, Gpu::from(card).title(), card.holder())
}

/// No file shows this fault, so it is suspected only once `cuInit` has failed.
pub(super) fn hmm(host: &Host) -> Option<Finding> {
    let module = host.module.clone().unwrap_or_default();
    let has_hmm = module.flavour != Some(Flavour::Proprietary) && !module.hmm_is_disabled();
    if host.cuda_init().is_none() || !has_hmm {
        return None;
    }
    let setting = module.uvm_parameters.get("uvm_disable_hmm");
    let steps = [remedies::save_uvm_option(DISABLE_HMM)];
    let summary = "stop what uses the GPUs, and load nvidia_uvm again without HMM";
    let finding = Finding::error(Code::HmmInitFailed, "nvidia_uvm fails to set up HMM")
        .likely()
        .detail("module", format!("uvm_disable_hmm is {}", setting.map_or("not set", |it| it)))
        .detail("", "NVIDIA lists this as a known issue on kernels with KASLR")
        .detail("after", "the reload may move nvidia-uvm's major: `stackcheck lxc` shows who minds")
        .evidence(Evidence::Hmm { uvm_disable_hmm: setting })
        .fix(on_host(host, summary, steps.into_iter().chain(remedies::reload_uvm(host))));
    Some(finding.fix(on_host(host, "boot with `nokaslr`, which weakens the kernel's defences", [])))
}

pub(super) fn fabric(host: &Host) -> Finding {
    let nvswitches = host.pci.nvswitches;
    let finding =
        Finding::error(Code::FabricNotReady, "Fabric Manager has not set up the NVLink fabric")
            .likely()
            .detail("bus", format!("shows {}", count(nvswitches, "NVSwitch device")))
            .evidence(Evidence::Fabric { nvswitches });
    let start = Step::run_as_root(["systemctl", "enable", "--now", "nvidia-fabricmanager"]);
    let with_subnet = [Step::run_as_root(["modprobe", "-a", "ib_umad", "mlx5_ib"]), start.clone()];
    // It runs where the switches are. From B200 on they hide behind network adapters.
    if host.setting.in_virtual_machine && nvswitches == 0 {
        let summary = "this virtual machine has no switch to manage: have its hypervisor's Fabric Manager \
                       activate the partition of these GPUs; this shows when it has";
        let whole_board =
            "if it has a whole board of B200 or later, with its adapters, start it here";
        let is_recent = |gpu: &Gpu| gpu.capability.is_some_and(|capability| capability.major >= 10);
        let may_have_board = host.pci.cards.len() >= 8 && host.gpus().iter().all(is_recent);
        return finding
            .fix(Fix::new(summary, [Step::run(["sh", "-c", "nvidia-smi -q | grep -A 4 Fabric"])]))
            .fixes(may_have_board.then(|| on_host(host, whole_board, with_subnet)));
    }
    let version = host.driver_version().map(|it| format!(" {it}")).unwrap_or_default();
    let summary = format!("start Fabric Manager{version}, whose version must be the driver's");
    finding.fix(on_host(host, &summary, [start])).fix(on_host(
        host,
        "on B200 and later it needs NVLSM and these modules too",
        with_subnet,
    ))
}

pub(super) fn sandbox(host: &Host) -> Finding {
    let setting = &host.setting;
    let finding = if setting.proc_is_writable {
        let filter = if setting.has_seccomp_filter { "a filter is" } else { "no filter is" };
        let trace = ["strace", "-f", "--failed-only", "stackcheck", "host"];
        let summary =
            "let libcuda use clone, pipe2, eventfd2 and /proc; this shows what is refused";
        Finding::error(
            Code::SandboxBlocksCuda,
            "a sandbox or a limit refuses libcuda a system call",
        )
        .detail("seccomp", format!("{filter} in force"))
        .fix(Fix::new(summary, [Step::run(trace)]))
    } else {
        let remount = "mount -o remount,bind,rw /proc || mount -t proc proc /proc";
        let summary = "give the sandbox a writable /proc";
        Finding::error(Code::SandboxBlocksCuda, "/proc is read-only or absent")
            .detail("why", "libcuda names its threads by writing to /proc/self/task")
            .fix(Fix::new(summary, [Step::run_as_root(["sh", "-c", remount])]))
    };
    finding.likely().evidence(Evidence::Sandbox {
        proc_is_writable: setting.proc_is_writable,
        has_seccomp_filter: setting.has_seccomp_filter,
    })
}

/// In MIG mode CUDA runs only on instances. NVML tells the mode, and the driver's files the instances.
pub(super) fn mig_without_instance(host: &Host) -> Option<Finding> {
    let devices = &host.nvml()?.devices;
    if devices.is_empty() || !devices.iter().all(|device| device.mig_enabled) {
        return None;
    }
    let message = "every GPU is in MIG mode, and CUDA has no instance";
    let finding = Finding::error(Code::MigWithoutInstance, message).likely();
    let instances: usize = host.reachable_cards().map(|card| card.mig_instances).sum();
    if instances == 0 {
        let create = Step::run_as_root(["nvidia-smi", "mig", "-cgi", "0", "-C"]);
        let turn_off = Step::run_as_root(["nvidia-smi", "-mig", "0"]);
        let finding = finding.fix(on_host(host, "make one instance of each whole GPU", [create]));
        return Some(finding.fix(on_host(host, "turn MIG off", [turn_off])));
    }
    let has_access =
        host.devices.nodes.iter().flatten().any(|node| node.path.starts_with("/dev/nvidia-caps/"));
    let summary =
        "create the container again with one of the instances that this lists, not a whole GPU";
    (host.setting.container.is_some() && !has_access).then(|| {
        finding
            .detail(
                "host",
                format!("has {}, and this container was given none", count(instances, "instance")),
            )
            .fix(on_host(host, summary, [Step::run(["nvidia-smi", "-L"])]))
    })
}
