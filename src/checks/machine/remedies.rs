//! Fixes that depend on where the process runs. A container cannot fix its own devices.

use crate::checks::{Fix, Step, Word};
use crate::machine::host::{Cgroups, Container, Devices, Host};
use crate::text::{count, quote};

/// A fix that needs the kernel, which a container does not control.
pub(super) fn on_host(host: &Host, summary: &str, steps: impl IntoIterator<Item = Step>) -> Fix {
    let place = if host.setting.container.is_some() { "on the container's host, " } else { "" };
    Fix::new(format!("{place}{summary}"), steps)
}

pub(super) const DISABLE_HMM: &str = "uvm_disable_hmm=1";

/// Loads the module behind a node, and makes or replaces the node.
pub(super) fn make_node(host: &Host, path: &str) -> Step {
    let minor = Devices::gpu_minor(path).unwrap_or(255).to_string();
    let options: &[&str] = match path {
        Devices::UVM | Devices::UVM_TOOLS => &["-u", "-c", "0"],
        "/dev/nvidia-modeset" => &["-m"],
        _ if Devices::cuda_opens(path) => &["-c", &minor],
        // As root, it makes the nodes of capabilities and switches on its way.
        _ => return Step::run_as_root(["nvidia-smi"]),
    };
    match host.setting.has_nvidia_modprobe {
        true => Step::run_as_root(["nvidia-modprobe"].iter().chain(options)),
        false => Step::run_as_root(["sh", "-c", &mknod_script(path)]),
    }
}

/// What nvidia-modprobe does, for a machine without it. Only `nvidia-uvm` has a major to look up.
pub(super) fn mknod_script(path: &str) -> String {
    let (module, minor) = match path {
        Devices::UVM | Devices::UVM_TOOLS => {
            return "modprobe nvidia-uvm && set -- $(grep -w nvidia-uvm /proc/devices) && cd /dev && \
                    rm -f nvidia-uvm nvidia-uvm-tools && mknod -m 666 nvidia-uvm c $1 0 && \
                    mknod -m 666 nvidia-uvm-tools c $1 1".into();
        }
        "/dev/nvidia-modeset" => ("nvidia-modeset", 254),
        _ => ("nvidia", Devices::gpu_minor(path).unwrap_or(255)),
    };
    let (path, major) = (quote(path), Devices::GPU_MAJOR);
    format!("modprobe {module} && rm -f {path} && mknod -m 666 {path} c {major} {minor}")
}

pub(super) fn save_uvm_option(option: &str) -> Step {
    Step::append_line("/etc/modprobe.d/nvidia-uvm.conf", format!("options nvidia_uvm {option}"))
}

pub(super) fn windows_driver() -> Fix {
    let steps = ["--update", "--shutdown"].map(|flag| Step::run(["wsl.exe", flag]));
    Fix::new("install NVIDIA's driver in Windows, not in Linux, and restart WSL 2", steps)
}

pub(super) fn reload_uvm(host: &Host) -> [Step; 2] {
    [Step::run_as_root(["modprobe", "-r", "nvidia_uvm"]), make_node(host, Devices::UVM)]
}

pub(super) fn restart_proxmox_container(id: u32) -> [Step; 2] {
    ["stop", "start"].map(|verb| Step::run_as_root(["pct", verb, &id.to_string()]))
}

/// Gets a container the devices that its host has now.
pub(super) fn pass_devices(host: &Host, container: Container) -> Vec<Fix> {
    let try_with = |engine, flag, value| {
        Step::run([engine, "run", "--rm", flag, value, "ubuntu", "nvidia-smi"])
    };
    // Which spec the host has cannot be seen from here. One in /var/run wins over one in /etc.
    let generate = "spec=/var/run/cdi/nvidia.yaml; test -e $spec || spec=/etc/cdi/nvidia.yaml; \
                    nvidia-ctk cdi generate --output=$spec";
    let cdi = [
        Step::run_as_root(["sh", "-c", generate]),
        try_with(
            if container == Container::Podman { "podman" } else { "docker" },
            "--device",
            "nvidia.com/gpu=all",
        ),
    ];
    let cdi =
        on_host(host, "write a fresh CDI spec, and create the container again like this", cdi);
    match container {
        Container::Lxc => vec![fix_lxc(host, "fix its configuration")],
        Container::Docker => {
            let gpus = [try_with("docker", "--gpus", "all")];
            vec![cdi, on_host(host, "create the container again with --gpus, like this", gpus)]
        }
        Container::Podman | Container::Other => vec![cdi],
        Container::Kubernetes => vec![Fix::new(
            "ask for nvidia.com/gpu in the pod's resource limits, and create the pod again",
            [Step::run(["kubectl", "explain", "pod.spec.containers.resources.limits"])],
        )],
        Container::Apptainer => vec![Fix::new(
            "start the container with --nv, which this variable turns on",
            [Step::SetVariable { name: "APPTAINER_NV".into(), value: Some(Word::new("1")) }],
        )],
    }
}

/// Gets a process past the device cgroup that denies it `major`.
pub(super) fn allow_major(host: &Host, major: u32) -> Vec<Fix> {
    match host.setting.container {
        Some(Container::Lxc) => {
            vec![fix_lxc(host, &format!("add `{}` to its configuration", lxc_rule(host, major)))]
        }
        _ if host.setting.in_slurm_job => vec![ask_slurm(1)],
        Some(container) => pass_devices(host, container),
        None => {
            let name = host.devices.majors.owner(major).unwrap_or("nvidia*");
            let summary = format!(
                "add `DeviceAllow=char-{name} rw` to the systemd unit that this shows, \
                 and restart it"
            );
            vec![Fix::new(summary, [Step::run(["cat", "/proc/self/cgroup"])])]
        }
    }
}

pub(super) fn ask_slurm(gpus: usize) -> Fix {
    let run = Step::run(["srun", &format!("--gpus={gpus}"), "stackcheck", "host"]);
    Fix::new(format!("ask Slurm for {}", count(gpus, "GPU")), [run])
}

pub(super) fn lxc_rule(host: &Host, major: u32) -> String {
    let prefix = host.setting.cgroups.unwrap_or(Cgroups::V2).lxc_prefix();
    format!("{prefix}.allow = c {major}:* rwm")
}

fn fix_lxc(host: &Host, what: &str) -> Fix {
    let summary = format!("{what}, then stop and start the container");
    let Some(id) = host.setting.proxmox_id else {
        return on_host(host, &summary, [Step::run_as_root(["stackcheck", "lxc", "--fix"])]);
    };
    let write = Step::run_as_root(["stackcheck", "lxc", &id.to_string(), "--write"]);
    on_host(host, &summary, [write].into_iter().chain(restart_proxmox_container(id)))
}
