//! The machine that an environment is judged against, reduced to what the judging needs. This
//! machine, a snapshot and `--gpu` with `--driver` all come to the same value.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::cuda::{Capability, DeviceCode};
use crate::matrix::gpu_names::{self, Match, Unresolved};
use crate::matrix::{gpus, toolkits};
use crate::version::Version;

/// A driver and its GPUs, as far as they are known.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// The kernel module's version. WSL and Jetson have none that NVIDIA's tables speak of.
    pub driver: Option<Version>,
    pub supplier: DriverSupplier,
    /// The CUDA version that the machine's libcuda reported, if it was asked.
    pub reported_cuda: Option<Version>,
    pub gpus: Vec<Gpu>,
    /// What the machine's libcuda exports, if it was read.
    pub driver_exports: Option<BTreeSet<String>>,
}

/// What has to be upgraded to get a newer driver.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DriverSupplier {
    #[default]
    Linux,
    Windows,
    JetPack,
}

/// A driver, by as much as is known of it. Reads as `driver 580.95.05`.
#[derive(Debug, Clone, Copy)]
pub enum Driver {
    Release(Version),
    /// The CUDA version that its libcuda reported.
    Supporting(Version),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    pub name: Option<String>,
    /// Unknown for a model that is not in the matrix and could not be probed.
    pub capability: Option<Capability>,
}

impl Target {
    /// The newest CUDA that the driver fully supports.
    pub fn cuda(&self) -> Option<Version> {
        self.reported_cuda.or_else(|| Some(toolkits::for_driver(self.driver?)?.cuda))
    }

    pub fn known_driver(&self) -> Option<Driver> {
        self.driver.map(Driver::Release).or(self.reported_cuda.map(Driver::Supporting))
    }

    /// Whether the driver runs programs built with this major of CUDA, where that can be told.
    pub fn runs_major(&self, major: u32) -> Option<bool> {
        let by_release =
            self.driver.zip(toolkits::least_driver(major)).map(|(have, least)| have >= least);
        // A forward-compatibility libcuda reports more than the module's release would give.
        by_release.max(self.reported_cuda.map(|reported| reported.major() >= major))
    }

    /// Whether any of this device code runs on `gpu`, under this driver. A driver that is not
    /// known is taken to be as new as `built_with`, the CUDA release of the code's environment.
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
            Self::Supporting(_) => None,
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Release(release) => write!(f, "driver {release}"),
            Self::Supporting(cuda) => write!(f, "the CUDA {cuda} driver"),
        }
    }
}

impl Gpu {
    /// A capability alone does not tell.
    pub fn is_consumer(&self) -> Option<bool> {
        self.name.as_deref().map(gpus::is_consumer)
    }
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match gpu_names::resolve(text) {
            Ok(Match { name, model, .. }) => {
                return Ok(Self { name: Some(name), capability: Some(model.capability) });
            }
            Err(Unresolved::Ambiguous(models)) => {
                let models = models.iter().map(|(sm, name)| format!("{name} ({sm})")).join(" or ");
                return Err(format!(
                    "`{text}` may be {models}; give a fuller name or the capability"
                ));
            }
            Err(Unresolved::Unknown) => {}
        }
        match Capability::try_from(text.to_owned()) {
            Ok(capability) => Ok(Self { name: None, capability: Some(capability) }),
            Err(_) => Err(format!(
                "`{text}` is not a known GPU; \
                 give a model such as h100, or a capability such as sm_90"
            )),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.name, self.capability) {
            (Some(name), Some(capability)) => write!(f, "{name} ({capability})"),
            (Some(name), None) => write!(f, "{name}"),
            (None, Some(capability)) => write!(f, "{capability}"),
            (None, None) => write!(f, "an unknown GPU"),
        }
    }
}
