//! Defines the target: the driver and GPUs that an environment is checked against. The local
//! machine, a snapshot, and `--gpu` with `--driver` all produce a [`Target`].

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::cuda::{Capability, DeviceCode};
use crate::matrix::gpu_names::{self, GpuMatch, GpuNameError};
use crate::matrix::{gpus, toolkits};
use crate::version::Version;

/// A driver and its GPUs, as far as they are known.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// The kernel module's version. On WSL and Jetson, it has none that NVIDIA's tables list.
    pub driver: Option<Version>,
    pub supplier: DriverSupplier,
    /// The CUDA version that the machine's libcuda reported, if it was probed.
    pub reported_cuda: Option<Version>,
    pub gpus: Vec<TargetGpu>,
    /// The symbols that the machine's libcuda exports, if it was read.
    pub driver_exports: Option<BTreeSet<String>>,
}

/// The system that must be upgraded to get a newer driver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DriverSupplier {
    #[default]
    Linux,
    Windows,
    JetPack,
}

/// A driver, identified as precisely as it is known. Displays as `driver 580.95.05`.
#[derive(Debug, Clone, Copy)]
pub enum Driver {
    Release(Version),
    /// A driver known only by the CUDA version that its libcuda reported.
    CudaVersion(Version),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetGpu {
    pub name: Option<String>,
    /// `None` for a model that is not in the matrix and could not be probed.
    pub capability: Option<Capability>,
}

impl Target {
    /// Returns the newest CUDA version that the driver fully supports.
    pub fn cuda(&self) -> Option<Version> {
        self.reported_cuda.or_else(|| Some(toolkits::for_driver(self.driver?)?.cuda))
    }

    pub fn known_driver(&self) -> Option<Driver> {
        self.driver.map(Driver::Release).or(self.reported_cuda.map(Driver::CudaVersion))
    }

    /// Returns whether the driver runs programs built with this CUDA major version, if known.
    pub fn supports_cuda_major(&self, major: u32) -> Option<bool> {
        let min_driver = toolkits::min_driver(major);
        let by_release = self.driver.zip(min_driver).map(|(driver, min)| driver >= min);
        // A forward-compatibility libcuda supports a newer CUDA than the module's release implies.
        by_release.max(self.reported_cuda.map(|reported| reported.major() >= major))
    }

    /// Returns whether any of `code` runs on `gpu` with this driver. An unknown driver is assumed
    /// to support `built_with`, the CUDA release of the code's environment.
    pub fn runs_any<'a>(
        &self,
        code: impl IntoIterator<Item = &'a DeviceCode>,
        gpu: Capability,
        built_with: Option<Version>,
    ) -> bool {
        let is_known = !self.driver.is_some_and(toolkits::is_newer_than_table);
        let newest_ptx =
            self.cuda().filter(|_| is_known).and_then(|cuda| toolkits::toolkit(cuda)?.ptx);
        code.into_iter().any(|code| code.runs_on(gpu, self.cuda().or(built_with), newest_ptx))
    }

    pub fn has_consumer_gpu(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.is_consumer() == Some(true))
    }

    pub fn capabilities(&self) -> BTreeSet<Capability> {
        self.gpus.iter().filter_map(|gpu| gpu.capability).collect()
    }
}

impl Driver {
    pub fn release(self) -> Option<Version> {
        match self {
            Self::Release(release) => Some(release),
            Self::CudaVersion(_) => None,
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Release(release) => write!(f, "driver {release}"),
            Self::CudaVersion(cuda) => write!(f, "the CUDA {cuda} driver"),
        }
    }
}

impl TargetGpu {
    /// Returns whether this is a consumer GPU, or `None` if only its capability is known.
    pub fn is_consumer(&self) -> Option<bool> {
        self.name.as_deref().map(gpus::is_consumer)
    }
}

impl FromStr for TargetGpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match gpu_names::resolve(text) {
            Ok(GpuMatch { name, model, .. }) => {
                Ok(Self { name: Some(name), capability: Some(model.capability) })
            }
            Err(GpuNameError::Ambiguous(models)) => {
                let models = models.iter().map(|(sm, name)| format!("{name} ({sm})")).join(" or ");
                Err(format!("`{text}` may be {models}; give a fuller name or the capability"))
            }
            Err(GpuNameError::Unknown) => {
                let hint = "give a model such as h100, or a capability such as sm_90";
                let capability = Capability::try_from(text.to_owned())
                    .map_err(|_| format!("`{text}` is not a known GPU; {hint}"))?;
                Ok(Self { name: None, capability: Some(capability) })
            }
        }
    }
}

impl fmt::Display for TargetGpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.name, self.capability) {
            (Some(name), Some(capability)) => write!(f, "{name} ({capability})"),
            (Some(name), None) => write!(f, "{name}"),
            (None, Some(capability)) => write!(f, "{capability}"),
            (None, None) => write!(f, "an unknown GPU"),
        }
    }
}
