//! Reads the driver's files, which determine what the kernel can load now and after a reboot.

mod boot;
mod builds;
mod distribution;
mod kernels;
mod modprobe;
mod module_file;
mod signing;

use serde::{Deserialize, Serialize};

pub use self::boot::UvmAtBoot;
pub use self::builds::{FailedBuild, ModuleBuilder};
pub use self::distribution::Distribution;
pub use self::kernels::Kernel;
pub use self::modprobe::{BlacklistEntry, Modprobe};
pub use self::module_file::ModuleFile;
pub use self::signing::SignatureEnforcement;
use crate::source::Source;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverInstallation {
    pub distribution: Distribution,
    /// The installed kernels, oldest first. Includes the running one even if its files are gone.
    pub kernels: Vec<Kernel>,
    /// The release that the next boot is expected to start.
    pub next_kernel: Option<String>,
    /// The kernel series that apt tracks, such as `generic-hwe-22.04`.
    pub kernel_series: Vec<String>,
    /// The tool that compiles the module for each new kernel. Prebuilt modules need none.
    pub builder: Option<ModuleBuilder>,
    pub failed_builds: Vec<FailedBuild>,
    /// Whether the driver came from NVIDIA's `.run` installer instead of a package.
    pub is_from_run_file: bool,
    pub modprobe: Modprobe,
    /// `None` if the kernel loads unsigned modules.
    pub enforcement: Option<SignatureEnforcement>,
    pub uvm_at_boot: UvmAtBoot,
}

impl DriverInstallation {
    /// Returns `None` if no kernel is installed, as in a copy of `/proc` and `/sys`.
    pub(super) fn read(source: &Source, running: &str) -> Option<Self> {
        let distribution = Distribution::read(source);
        let mut kernels = kernels::installed(source, running)?;
        let next_kernel = kernels::next_to_boot(source, &kernels, running, distribution);
        // Reading a module means decompressing it, so read only the two that the checks use.
        for kernel in &mut kernels {
            if kernel.release == running || next_kernel.as_ref() == Some(&kernel.release) {
                kernel.module.iter_mut().for_each(|module| module.read_metadata(source));
            }
        }
        let builder = ModuleBuilder::read(source);
        Some(Self {
            distribution,
            kernels,
            next_kernel,
            kernel_series: kernels::series(source),
            failed_builds: builder.iter().flat_map(|builder| builder.failures(source)).collect(),
            builder,
            is_from_run_file: source.exists("/usr/bin/nvidia-uninstall"),
            modprobe: Modprobe::read(source),
            enforcement: SignatureEnforcement::read(source, distribution),
            uvm_at_boot: UvmAtBoot::read(source),
        })
    }

    pub fn kernel(&self, release: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.release == release)
    }

    pub fn next_boot_kernel(&self) -> Option<&Kernel> {
        self.kernel(self.next_kernel.as_ref()?)
    }

    pub fn kernels_with_module(&self) -> impl DoubleEndedIterator<Item = &Kernel> {
        self.kernels.iter().filter(|kernel| kernel.module.is_some())
    }
}
