//! Describes a machine as plain data. The local machine, a `--root` folder and a snapshot all
//! produce a [`Host`], so checks treat them alike. The field names are part of the snapshot format.

mod cdi;
mod context;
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
pub mod snapshot;
mod toolkit;
mod tuning;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::cdi::{CdiNode, CdiSpec};
pub use self::context::{CgroupVersion, Container, ExecutionContext, HostPlatform};
pub use self::devices::{DeviceNode, DeviceNumbers, Devices, Majors};
pub use self::gpus::HostGpu;
pub use self::installation::{
    BlacklistEntry, Distribution, DriverInstallation, FailedBuild, Kernel, Modprobe, ModuleBuilder,
    ModuleFile, SignatureEnforcement,
};
pub use self::kernel_log::KernelLog;
pub use self::libraries::{
    DriverLibrary, DriverLibraryKind, HostLibraries, LIBCUDA, LIBNVML, identify_library,
};
pub use self::module::{Flavour, KernelModule, disables_hmm};
pub use self::mounts::{MountInfo, Mounts};
pub use self::pci::{Card, Pci};
pub use self::toolkit::ContainerToolkit;
pub use self::tuning::{IdleState, Tuning};
use crate::machine::probes::{Probed, cuda, nodes, nvml};
use crate::machine::target::{self, DriverSupplier, Target};
use crate::native::loader::SimulatedProcess;
use crate::source::System;
use crate::version::Version;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    #[serde(rename = "setting")]
    pub context: ExecutionContext,
    pub variables: BTreeMap<String, String>,
    /// `None` if the `nvidia` kernel module is not loaded.
    pub module: Option<KernelModule>,
    /// `None` if this was not read, as in a container, whose files do not belong to its kernel.
    pub installation: Option<DriverInstallation>,
    /// `None` if the machine has neither the kernel module nor a GPU.
    pub kernel_log: Option<KernelLog>,
    pub devices: Devices,
    /// The original device nodes, if NVIDIA's libraries changed them during the probes.
    pub nodes_before_probes: Option<Vec<DeviceNode>>,
    pub pci: Pci,
    pub cdi: Vec<CdiNode>,
    pub cdi_specs: Vec<CdiSpec>,
    pub container_toolkit: Option<ContainerToolkit>,
    /// `None` for a root folder that holds no libraries at all, such as a copy of /proc and /sys.
    pub libraries: Option<HostLibraries>,
    pub tuning: Tuning,
    /// `None` for a root folder.
    pub probes: Option<Probes>,
}

/// The results of the probes. A field is `None` if there was nothing to probe.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Probes {
    pub nodes: Option<Probed<nodes::Answer>>,
    pub cuda: Option<Probed<cuda::Answer>>,
    pub nvml: Option<Probed<nvml::Answer>>,
}

#[derive(Debug, Clone)]
pub struct ProbeOptions {
    /// Whether to run a kernel on each GPU.
    pub launch: bool,
    /// The timeout of each probe.
    pub timeout: Duration,
}

impl Default for ProbeOptions {
    fn default() -> Self {
        // Without persistence mode, each of eight GPUs takes seconds to wake.
        Self { launch: false, timeout: Duration::from_secs(60) }
    }
}

impl Host {
    /// The only environment variables that are recorded, so that a snapshot has no credentials.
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

    /// Reads the host and finds the driver libraries that `process` would load. Also runs the
    /// probes if `system` is the local machine.
    pub fn collect(system: &System, process: &SimulatedProcess, probing: &ProbeOptions) -> Self {
        let mut host =
            Self { libraries: HostLibraries::find(system, process), ..Self::read(system) };
        if system.is_live() {
            host.probe(system, probing);
        }
        // Read the log after the probes, which may make the driver log why it fails.
        host.read_kernel_log(system);
        if host.cuda_init() != Some(0) {
            host.read_installation(system);
        }
        host
    }

    /// Reads the driver's files on disk. This takes tens of milliseconds, so it is a separate step
    /// that the check of a working driver can skip.
    pub fn read_installation(&mut self, system: &System) {
        let ExecutionContext { container, platform, kernel, .. } = &self.context;
        let has_own_kernel = container.is_none() && *platform == HostPlatform::Linux;
        if self.installation.is_none() && has_own_kernel && !self.pci.cards.is_empty() {
            let read = |running| DriverInstallation::read(&system.source, running);
            self.installation = kernel.as_deref().and_then(read);
        }
    }

    fn read_kernel_log(&mut self, system: &System) {
        let has_driver_or_gpu = self.module.is_some() || !self.pci.cards.is_empty();
        self.kernel_log = has_driver_or_gpu.then(|| KernelLog::read(&system.source));
    }

    /// Reads the host's files, without searching for libraries or running probes.
    pub fn read(system: &System) -> Self {
        let source = &system.source;
        let variable = |name: &&str| Some((name.to_string(), system.variables.text(name)?));
        let (cdi_specs, cdi) = cdi::read(source);
        let mut host = Self {
            context: ExecutionContext::read(system),
            variables: Self::VARIABLES.iter().filter_map(variable).collect(),
            module: KernelModule::read(source),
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

    fn probe(&mut self, system: &System, probing: &ProbeOptions) {
        let &ProbeOptions { launch, timeout } = probing;
        let mut nodes = self.devices.probe(timeout);
        let (libcuda, libnvml) = (self.libcuda(), self.libnvml());
        let (cuda, nvml) = std::thread::scope(|scope| {
            let nvml =
                scope.spawn(|| libnvml.map(|file| nvml::ask(Path::new(&file.path), timeout)));
            let cuda = libcuda.map(|file| cuda::ask(Path::new(&file.path), launch, timeout));
            (cuda, nvml.join().expect("the NVML probe does not panic"))
        });

        // Both libraries load modules and recreate nodes when they can. Read the state again, so
        // that a problem that they fixed is not reported as a cause.
        let devices = Devices::read(&system.source);
        if devices != self.devices {
            self.nodes_before_probes = std::mem::replace(&mut self.devices, devices).nodes;
            self.module = KernelModule::read(&system.source);
            self.pci = Pci::read(&system.source);
            nodes = self.devices.probe(timeout);
        }
        self.probes = Some(Probes { nodes, cuda, nvml });
    }

    pub fn target(&self) -> Target {
        let gpus = self.usable_gpus().into_iter();
        let gpus =
            gpus.map(|it| target::TargetGpu { name: Some(it.name), capability: it.capability });
        let libcuda = self.libcuda().filter(|library| !library.is_stub);
        Target {
            driver: self.driver_version().or_else(|| self.version_of_working_libcuda()),
            supplier: match self.context.platform {
                HostPlatform::Wsl => DriverSupplier::Windows,
                HostPlatform::Jetson => DriverSupplier::JetPack,
                HostPlatform::Linux | HostPlatform::Gvisor => DriverSupplier::Linux,
            },
            reported_cuda: self.cuda().and_then(|cuda| cuda.version),
            gpus: gpus.collect(),
            driver_exports: libcuda.map(|library| library.exports.clone()),
        }
    }

    /// Returns the kernel module's version, except on WSL and Jetson, which use other numbering.
    pub fn driver_version(&self) -> Option<Version> {
        let is_linux = matches!(self.context.platform, HostPlatform::Linux | HostPlatform::Gvisor);
        self.module.as_ref().filter(|_| is_linux)?.version
    }

    /// Infers the driver version from libcuda, for sandboxes that hide the module. Unless it is a
    /// compatibility library, libcuda initialises only on the module of the same release.
    fn version_of_working_libcuda(&self) -> Option<Version> {
        self.libcuda().filter(|library| self.cuda_init() == Some(0) && !library.is_compat)?.version
    }

    pub fn running_kernel(&self) -> Option<&Kernel> {
        self.installation.as_ref()?.kernel(self.context.kernel.as_ref()?)
    }

    pub fn kernel_log_lines(&self) -> &[String] {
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

    /// Returns the result of `cuInit`, if it was called and returned.
    pub fn cuda_init(&self) -> Option<i32> {
        self.cuda()?.init
    }

    /// Returns the errno from opening the node at `path`, if that was tried. 0 means success.
    pub fn open_errno(&self, path: &str) -> Option<i32> {
        self.probes.as_ref()?.nodes.as_ref()?.answer.errnos.get(path).copied()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }
}
