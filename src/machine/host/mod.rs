//! A machine as one plain value. This machine, a `--root` folder and a snapshot all come to a
//! [`Host`], so a check cannot tell them apart. Its field names are part of the snapshot format.

mod cdi;
mod devices;
mod gpus;
mod installation;
mod kernel_log;
mod libraries;
mod module;
mod mounts;
mod pci;
mod procfs;
pub mod proxmox_storage;
mod setting;
pub mod snapshot;
mod toolkit;
mod tuning;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::cdi::{CdiNode, CdiSpec};
pub use self::devices::{Devices, Majors, Node, Numbers};
pub use self::gpus::Gpu;
pub use self::installation::{
    Builder, ConfigLine, Distribution, Enforcement, FailedBuild, Installation, Kernel, Modprobe,
    ModuleFile,
};
pub use self::kernel_log::KernelLog;
pub use self::libraries::{CopyKind, DriverLibrary, LIBCUDA, LIBNVML, Libraries, identify};
pub use self::module::{Flavour, Module, disables_hmm};
pub use self::mounts::{Mount, Mounts};
pub use self::pci::{Card, Pci};
pub use self::setting::{Cgroups, Container, Platform, Setting};
pub use self::toolkit::ContainerToolkit;
pub use self::tuning::{IdleState, Tuning};
use crate::machine::probes::{Probed, cuda, nodes, nvml};
use crate::machine::target::{self, DriverSupplier, Target};
use crate::native::loader::Process;
use crate::source::System;
use crate::version::Version;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub setting: Setting,
    pub variables: BTreeMap<String, String>,
    /// `None` if the `nvidia` kernel module is not loaded.
    pub module: Option<Module>,
    /// `None` in a container, whose files are not its kernel's, and where it was not read.
    pub installation: Option<Installation>,
    /// `None` where there is no GPU for it to speak of.
    pub kernel_log: Option<KernelLog>,
    pub devices: Devices,
    /// The nodes as they were at first, if NVIDIA's libraries changed them during the probes.
    pub nodes_before_probes: Option<Vec<Node>>,
    pub pci: Pci,
    pub cdi: Vec<CdiNode>,
    pub cdi_specs: Vec<CdiSpec>,
    pub container_toolkit: Option<ContainerToolkit>,
    /// `None` for a root folder that holds no libraries at all, such as a copy of /proc and /sys.
    pub libraries: Option<Libraries>,
    pub tuning: Tuning,
    /// `None` for a root folder.
    pub probes: Option<Probes>,
}

/// Each is `None` if there was nothing to probe.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Probes {
    pub nodes: Option<Probed<nodes::Answer>>,
    pub cuda: Option<Probed<cuda::Answer>>,
    pub nvml: Option<Probed<nvml::Answer>>,
}

#[derive(Debug, Clone)]
pub struct Probing {
    /// Whether to run a kernel on each GPU.
    pub launch: bool,
    /// For each probe.
    pub time_limit: Duration,
}

impl Default for Probing {
    fn default() -> Self {
        // Without persistence mode, each of eight GPUs takes seconds to wake.
        Self { launch: false, time_limit: Duration::from_secs(60) }
    }
}

impl Host {
    /// The only variables that are recorded, so that a snapshot holds no secret.
    pub const VARIABLES: &[&str] = &[
        "CUDA_DEVICE_ORDER",
        "CUDA_DISABLE_JIT",
        "CUDA_DISABLE_PTX_JIT",
        "CUDA_FORCE_PTX_JIT",
        "CUDA_HOME",
        "CUDA_MODULE_LOADING",
        "CUDA_MPS_PIPE_DIRECTORY",
        "CUDA_VISIBLE_DEVICES",
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
        "NVIDIA_DRIVER_CAPABILITIES",
        "NVIDIA_VISIBLE_DEVICES",
    ];

    /// Probes the driver libraries that `process` would get, if `system` is this machine.
    pub fn collect(system: &System, process: &Process, probing: &Probing) -> Self {
        let mut host = Self { libraries: Libraries::find(system, process), ..Self::read(system) };
        if system.is_live() {
            host.probe(system, probing);
        }
        // After the probes, which may make the driver log why it fails.
        host.read_kernel_log(system);
        if host.cuda_init() != Some(0) {
            host.read_installation(system);
        }
        host
    }

    /// Takes tens of milliseconds, which a check of a working driver need not spend.
    pub fn read_installation(&mut self, system: &System) {
        let is_own_kernel =
            self.setting.container.is_none() && self.setting.platform == Platform::Linux;
        if self.installation.is_none() && is_own_kernel && !self.pci.cards.is_empty() {
            let running = self.setting.kernel.as_deref();
            self.installation =
                running.and_then(|kernel| Installation::read(&system.source, kernel));
        }
    }

    fn read_kernel_log(&mut self, system: &System) {
        let has_driver_or_gpu = self.module.is_some() || !self.pci.cards.is_empty();
        self.kernel_log = has_driver_or_gpu.then(|| KernelLog::read(&system.source));
    }

    /// What the kernel's files say, without libraries or probes.
    pub fn read(system: &System) -> Self {
        let source = &system.source;
        let variable = |name: &&str| Some((name.to_string(), system.variables.text(name)?));
        let (cdi_specs, cdi) = cdi::read(source);
        let mut host = Self {
            setting: Setting::read(system),
            variables: Self::VARIABLES.iter().filter_map(variable).collect(),
            module: Module::read(source),
            devices: Devices::read(source),
            pci: Pci::read(source),
            cdi,
            cdi_specs,
            container_toolkit: ContainerToolkit::read(source),
            tuning: Tuning::read(source),
            ..Self::default()
        };
        if host.module.is_none() {
            host.read_kernel_log(system);
            host.read_installation(system);
        }
        host
    }

    fn probe(&mut self, system: &System, probing: &Probing) {
        let &Probing { launch, time_limit } = probing;
        let mut nodes = self.devices.probe(time_limit);
        let (libcuda, libnvml) = (self.libcuda(), self.libnvml());
        let (cuda, nvml) = std::thread::scope(|scope| {
            let nvml = scope.spawn(|| libnvml.map(|it| nvml::ask(Path::new(&it.path), time_limit)));
            let cuda = libcuda.map(|it| cuda::ask(Path::new(&it.path), launch, time_limit));
            (cuda, nvml.join().expect("asking does not panic"))
        });

        // Both libraries load modules and remake nodes when they can. What they fixed is no
        // longer the cause of anything.
        let now = Devices::read(&system.source);
        if now != self.devices {
            self.nodes_before_probes = std::mem::replace(&mut self.devices, now).nodes;
            self.module = Module::read(&system.source);
            self.pci = Pci::read(&system.source);
            nodes = self.devices.probe(time_limit);
        }
        self.probes = Some(Probes { nodes, cuda, nvml });
    }

    pub fn target(&self) -> Target {
        let gpus = self.usable_gpus().into_iter();
        let libcuda = self.libcuda().filter(|library| !library.is_stub);
        Target {
            driver: self.driver_version().or_else(|| self.version_of_working_libcuda()),
            supplier: match self.setting.platform {
                Platform::Wsl => DriverSupplier::Windows,
                Platform::Jetson => DriverSupplier::JetPack,
                Platform::Linux | Platform::Gvisor => DriverSupplier::Linux,
            },
            reported_cuda: self.cuda().and_then(|cuda| cuda.version),
            gpus: gpus
                .map(|gpu| target::Gpu { name: Some(gpu.name), capability: gpu.capability })
                .collect(),
            driver_exports: libcuda.map(|library| library.exports.clone()),
        }
    }

    /// The kernel module's version. Those of WSL and Jetson follow other schemes, and are left out.
    pub fn driver_version(&self) -> Option<Version> {
        let is_linux = matches!(self.setting.platform, Platform::Linux | Platform::Gvisor);
        self.module.as_ref().filter(|_| is_linux)?.version
    }

    /// A sandbox may hide the module. The driver's own libcuda works only with its own release.
    fn version_of_working_libcuda(&self) -> Option<Version> {
        self.libcuda().filter(|library| self.cuda_init() == Some(0) && !library.is_compat)?.version
    }

    /// The installed kernel that is running.
    pub fn running_kernel(&self) -> Option<&Kernel> {
        self.installation.as_ref()?.kernel(self.setting.kernel.as_ref()?)
    }

    pub fn logged(&self) -> &[String] {
        match &self.kernel_log {
            Some(KernelLog::Lines(lines)) => lines,
            _ => &[],
        }
    }

    pub fn libcuda(&self) -> Option<&DriverLibrary> {
        self.libraries.as_ref()?.cuda.as_ref()
    }

    pub fn libnvml(&self) -> Option<&DriverLibrary> {
        self.libraries.as_ref()?.nvml.as_ref()
    }

    pub fn cuda(&self) -> Option<&cuda::Answer> {
        Some(&self.probes.as_ref()?.cuda.as_ref()?.answer)
    }

    pub fn nvml(&self) -> Option<&nvml::Answer> {
        Some(&self.probes.as_ref()?.nvml.as_ref()?.answer)
    }

    /// The result of `cuInit`, if it was called and returned.
    pub fn cuda_init(&self) -> Option<i32> {
        self.cuda()?.init
    }

    /// What opening a node gave, if that was tried. 0 stands for success.
    pub fn errno(&self, path: &str) -> Option<i32> {
        self.probes.as_ref()?.nodes.as_ref()?.answer.errnos.get(path).copied()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }
}
