//! The driver as it lies on disk: what the kernel can load now, and what it will find after a reboot.

mod boot;
mod builds;
mod distribution;
mod kernels;
mod modprobe;
mod module_file;
mod signing;

use serde::{Deserialize, Serialize};

pub use self::boot::UvmAtBoot;
pub use self::builds::{Builder, FailedBuild};
pub use self::distribution::Distribution;
pub use self::kernels::Kernel;
pub use self::modprobe::{ConfigLine, Modprobe};
pub use self::module_file::ModuleFile;
pub use self::signing::Enforcement;
use crate::source::Source;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Installation {
    pub distribution: Distribution,
    /// The oldest first. The running one is here even if its files are gone.
    pub kernels: Vec<Kernel>,
    /// The release that the next boot is expected to start.
    pub next_kernel: Option<String>,
    /// The series of kernels that apt follows, such as `generic-hwe-22.04`.
    pub kernel_series: Vec<String>,
    /// What compiles the module for each new kernel. Ready-built packages need none.
    pub builder: Option<Builder>,
    pub failed_builds: Vec<FailedBuild>,
    /// Whether NVIDIA's `.run` installer put the driver here, and not a package.
    pub is_from_run_file: bool,
    pub modprobe: Modprobe,
    /// `None` if the kernel loads unsigned modules.
    pub enforcement: Option<Enforcement>,
    pub uvm_at_boot: UvmAtBoot,
}

impl Installation {
    /// `None` where no kernel is installed, as in a copy of `/proc` and `/sys`.
    pub(super) fn read(source: &Source, running: &str) -> Option<Self> {
        let distribution = Distribution::read(source);
        let mut kernels = kernels::installed(source, running)?;
        let next_kernel = kernels::next_to_boot(source, &kernels, running, distribution);
        // A module has to be unpacked to be read, and no other kernel's decides anything.
        for kernel in &mut kernels {
            if kernel.release == running || next_kernel.as_ref() == Some(&kernel.release) {
                kernel.module.iter_mut().for_each(|module| module.look_inside(source));
            }
        }
        let builder = Builder::read(source);
        Some(Self {
            distribution,
            kernels,
            next_kernel,
            kernel_series: kernels::series(source),
            failed_builds: builder.iter().flat_map(|builder| builder.failures(source)).collect(),
            builder,
            is_from_run_file: source.exists("/usr/bin/nvidia-uninstall"),
            modprobe: Modprobe::read(source),
            enforcement: Enforcement::read(source, distribution),
            uvm_at_boot: UvmAtBoot::read(source),
        })
    }

    pub fn kernel(&self, release: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.release == release)
    }

    pub fn next(&self) -> Option<&Kernel> {
        self.kernel(self.next_kernel.as_ref()?)
    }

    pub fn kernels_with_module(&self) -> impl DoubleEndedIterator<Item = &Kernel> {
        self.kernels.iter().filter(|kernel| kernel.module.is_some())
    }
}
