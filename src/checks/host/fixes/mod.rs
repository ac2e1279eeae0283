//! The fixes that several checks share. Most depend on where the process runs, since a container
//! cannot fix its own devices.

pub mod libraries;
mod on_host;
pub mod packages;
pub mod permissions;

pub use self::on_host::on_host;
use crate::checks::{Fix, Step};
use crate::machine::host::{Card, Container, Devices, Host};
use crate::text::{count, quote};

const CONTROL_MINOR: u32 = 255;
const MODESET_MINOR: u32 = 254;

pub fn read_driver_log(host: &Host, summary: &str) -> Fix {
    on_host(host, summary, [Step::run_as_root(["sh", "-c", "dmesg | grep NVRM"])])
}

/// Loads the module behind a node, and makes or replaces the node.
pub fn make_node(host: &Host, path: &str) -> Step {
    let minor = Devices::gpu_minor(path).unwrap_or(CONTROL_MINOR).to_string();
    let options: &[&str] = match path {
        Devices::UVM | Devices::UVM_TOOLS => &["-u", "-c", "0"],
        "/dev/nvidia-modeset" => &["-m"],
        _ if Devices::is_required_by_cuda(path) => &["-c", &minor],
        // Run as root, nvidia-smi makes the nodes of capabilities and switches as a side effect.
        _ => return Step::run_as_root(["nvidia-smi"]),
    };
    match host.context.has_nvidia_modprobe {
        true => Step::run_as_root(["nvidia-modprobe"].iter().chain(options)),
        false => Step::run_as_root(["sh", "-c", &mknod_script(path)]),
    }
}

/// Returns a script that does the work of nvidia-modprobe. Only `nvidia-uvm` has a dynamic major.
pub fn mknod_script(path: &str) -> String {
    let (module, minor) = match path {
        Devices::UVM | Devices::UVM_TOOLS => {
            let script = "modprobe nvidia-uvm && set -- $(grep -w nvidia-uvm /proc/devices) && \
                          cd /dev && rm -f nvidia-uvm nvidia-uvm-tools && \
                          mknod -m 666 nvidia-uvm c $1 0 && mknod -m 666 nvidia-uvm-tools c $1 1";
            return script.into();
        }
        "/dev/nvidia-modeset" => ("nvidia-modeset", MODESET_MINOR),
        _ => ("nvidia", Devices::gpu_minor(path).unwrap_or(CONTROL_MINOR)),
    };
    let (path, major) = (quote(path), Devices::GPU_MAJOR);
    format!("modprobe {module} && rm -f {path} && mknod -m 666 {path} c {major} {minor}")
}

pub fn disable_hmm() -> Step {
    Step::append_line("/etc/modprobe.d/nvidia-uvm.conf", "options nvidia_uvm uvm_disable_hmm=1")
}

pub fn install_windows_driver() -> Fix {
    let steps = ["--update", "--shutdown"].map(|flag| Step::run(["wsl.exe", flag]));
    Fix::new("install NVIDIA's driver in Windows, not in Linux, and restart WSL 2", steps)
}

pub fn reload_uvm(host: &Host) -> [Step; 2] {
    [Step::run_as_root(["modprobe", "-r", "nvidia_uvm"]), make_node(host, Devices::UVM)]
}

pub fn restart_proxmox_container(id: u32) -> [Step; 2] {
    ["stop", "start"].map(|verb| Step::run_as_root(["pct", verb, &id.to_string()]))
}

/// Gives a container the devices that its host has at present.
pub fn pass_devices(host: &Host, container: Container) -> Vec<Fix> {
    let engine = if container == Container::Podman { "podman" } else { "docker" };
    let run =
        |flag, value| [Step::run([engine, "run", "--rm", flag, value, "ubuntu", "nvidia-smi"])];
    // A container cannot see which spec the host has. A spec in /var/run overrides one in /etc.
    let script = "spec=/var/run/cdi/nvidia.yaml; test -e $spec || spec=/etc/cdi/nvidia.yaml; \
                  nvidia-ctk cdi generate --output=$spec";
    let generate = [Step::run_as_root(["sh", "-c", script])];
    let summary = "write a fresh CDI spec, and create the container again like this";
    let cdi = on_host(host, summary, [generate, run("--device", "nvidia.com/gpu=all")].concat());
    match container {
        Container::Lxc => vec![fix_lxc_config(host, "fix its configuration")],
        Container::Docker => {
            let summary = "create the container again with --gpus, like this";
            vec![cdi, on_host(host, summary, run("--gpus", "all"))]
        }
        Container::Podman | Container::Other => vec![cdi],
        Container::Kubernetes => vec![Fix::new(
            "ask for nvidia.com/gpu in the pod's resource limits, and create the pod again",
            [Step::run(["kubectl", "explain", "pod.spec.containers.resources.limits"])],
        )],
        Container::Apptainer => {
            let summary = "start the container with --nv, or with this variable set";
            vec![Fix::new(summary, [Step::set("APPTAINER_NV", "1")])]
        }
    }
}

/// Gives cards back to the `nvidia` driver.
pub fn reclaim_cards(host: &Host, cards: &[Card]) -> Fix {
    if let Some(card) = cards.iter().find(|card| card.is_bound_to_nouveau()) {
        let module = if card.driver_label() == "nouveau" { "nouveau" } else { "nova_core" };
        let file = format!("/etc/modprobe.d/blacklist-{module}.conf");
        let blacklist = Step::append_line(file, format!("blacklist {module}"));
        let steps = [blacklist, packages::rebuild_initramfs(host)];
        return on_host(host, &format!("keep {module} from loading, then reboot"), steps);
    }
    if cards.iter().all(|card| card.excluded) {
        let find = Step::run(["grep", "-r", "NVreg_ExcludedGpus", "/etc/modprobe.d"]);
        return on_host(
            host,
            "remove NVreg_ExcludedGpus from the file that this command finds, then reboot",
            [find],
        );
    }
    let mut steps = vec![Step::run_as_root(["modprobe", "nvidia"])];
    for Card { address, driver, .. } in cards.iter().filter(|card| !card.excluded) {
        let file = |name| format!("/sys/bus/pci/devices/{address}/{name}");
        steps.push(Step::append_line(file("driver_override"), "nvidia"));
        steps.extend(driver.is_some().then(|| Step::append_line(file("driver/unbind"), address)));
        steps.push(Step::append_line("/sys/bus/pci/drivers_probe", address));
    }
    on_host(host, "stop any virtual machine that uses the cards, and bind them to nvidia", steps)
}

pub fn ask_slurm(gpus: usize) -> Fix {
    let run = Step::run(["srun", &format!("--gpus={gpus}"), "stackcheck", "host"]);
    Fix::new(format!("ask Slurm for {}", count(gpus, "GPU")), [run])
}

pub fn fix_lxc_config(host: &Host, change: &str) -> Fix {
    let summary = format!("{change}, then stop and start the container");
    let Some(id) = host.context.proxmox_id else {
        let summary = format!("{summary}; this command shows the change, and --write makes it");
        return on_host(host, &summary, [Step::run_as_root(["stackcheck", "lxc", "--fix"])]);
    };
    let write = Step::run_as_root(["stackcheck", "lxc", &id.to_string(), "--write"]);
    on_host(host, &summary, [write].into_iter().chain(restart_proxmox_container(id)))
}
