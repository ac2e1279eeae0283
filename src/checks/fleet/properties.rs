//! Reduces a snapshot to the named values that are compared.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::checks::host::shared::summarise_gpus;
use crate::machine::host::Host;
use crate::machine::host::snapshot::Snapshot;
use crate::matrix::{self, result_codes};
use crate::python::inventory::Inventory;

pub const ABSENT: &str = "none";

/// Packages and libraries whose versions must agree among machines that share a job.
const GPU_SOFTWARE: &[&str] = &[
    "torch*",
    "*triton*",
    "nvidia-*",
    "*cuda*",
    "*nccl*",
    "cupy*",
    "jax*",
    "tensorflow*",
    "tensorrt*",
    "vllm*",
    "sglang*",
    "sgl-*",
    "flash*",
    "xformers",
    "deepspeed",
    "libcu[!r]*",
    "libcurand*",
    "libnv*",
];

/// The kinds of property, in the order in which they are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Driver,
    CudaState,
    Gpus,
    UvmMajor,
    OtherMajor,
    Python,
    GpuPackage,
    GpuLibrary,
    OtherSoftware,
    Setting,
}

pub type Key = (Topic, String);

#[derive(Debug, Default)]
pub struct Properties {
    values: BTreeMap<Key, String>,
    /// The topics that were recorded in full, so that what they do not list is absent.
    complete: BTreeSet<Topic>,
}

impl Properties {
    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        let mut properties = Self::default();
        properties.add_driver(&snapshot.host);
        properties.add_settings(&snapshot.host);
        snapshot.environment.iter().for_each(|software| properties.add_software(software));
        properties
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.values.keys()
    }

    /// Returns `None` if the snapshot does not record the property, which is not a difference.
    pub fn value(&self, key: &Key) -> Option<&str> {
        let absent = self.complete.contains(&key.0).then_some(ABSENT);
        self.values.get(key).map(String::as_str).or(absent)
    }

    fn add(&mut self, topic: Topic, name: &str, value: Option<impl ToString>) {
        self.values.extend(value.map(|value| ((topic, name.to_owned()), value.to_string())));
    }

    fn add_driver(&mut self, host: &Host) {
        let version = host.driver_version().map_or(ABSENT.into(), |it| it.to_string());
        self.add(Topic::Driver, "driver", Some(version));
        self.add(Topic::Driver, "kernel module", host.module.as_ref().and_then(|it| it.flavour));
        self.add(Topic::Driver, "libcuda", host.libcuda().and_then(|library| library.version));
        self.add(Topic::CudaState, "cuInit", cuda_state(host));
        let majors = Some(&host.devices.majors).filter(|majors| majors.gpus().is_some());
        let uvm = majors.map(|majors| majors.uvm().map_or("not loaded", |_| "loaded"));
        self.add(Topic::CudaState, "nvidia_uvm", uvm);
        self.add(Topic::Gpus, "GPUs", Some(summarise_gpus(&host.usable_gpus())));
        for (major, name) in host.devices.majors.dynamic() {
            let topic = if name == "nvidia-uvm" { Topic::UvmMajor } else { Topic::OtherMajor };
            self.add(topic, &format!("major of {name}"), Some(major));
        }
    }

    fn add_settings(&mut self, host: &Host) {
        let (tuning, module) = (&host.tuning, host.module.as_ref());
        let on_or_off = |on| if on { "on" } else { "off" };
        let joined = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
        let widths = host.pci.bound().filter_map(|card| card.link_width).sorted().dedup();
        let nodes = host.pci.bound().filter_map(|card| card.numa_node).sorted().dedup();
        let has_uvm = module.filter(|module| !module.uvm_parameters.is_empty());
        let settings = [
            ("kernel", host.context.kernel.clone()),
            ("HMM", has_uvm.map(|module| on_or_off(!module.is_hmm_disabled()).into())),
            ("CPU frequency driver", tuning.frequency_driver.clone()),
            ("CPU governor", joined(tuning.governors.iter().cloned().collect())),
            ("C-states", joined(tuning.idle_states.iter().map(|it| it.name.clone()).collect())),
            ("NUMA balancing", tuning.numa_balancing.map(|on| on_or_off(on).into())),
            ("NUMA nodes with GPUs", joined(nodes.map(|node| node.to_string()).collect())),
            ("PCIe link width", joined(widths.map(|width| format!("x{width}")).collect())),
        ];
        for (name, value) in settings {
            self.add(Topic::Setting, name, value);
        }
        for name in Host::VARIABLES {
            self.add(Topic::Setting, name, Some(host.variable(name).unwrap_or("unset")));
        }
    }

    fn add_software(&mut self, environment: &Inventory) {
        self.complete.extend([Topic::GpuPackage, Topic::GpuLibrary, Topic::OtherSoftware]);
        self.add(Topic::Python, "Python", environment.python.map(|it| it.major_minor()));
        let topic = |name, gpu_topic| {
            let uses_gpu = GPU_SOFTWARE.iter().any(|pattern| matrix::matches(pattern, name));
            if uses_gpu { gpu_topic } else { Topic::OtherSoftware }
        };
        for (name, version) in &environment.packages {
            self.add(topic(name, Topic::GpuPackage), name, Some(version));
        }
        for (name, library) in &environment.libraries {
            // The version of a package, or of the driver, already covers its libraries.
            let value = match (&library.package, &library.version) {
                _ if name.starts_with("libcuda.so") || name.starts_with("libnvidia-") => continue,
                (Some(package), _) => format!("from {package}"),
                (None, Some(version)) => version.clone(),
                (None, None) => "present".into(),
            };
            self.add(topic(name, Topic::GpuLibrary), name, Some(value));
        }
    }
}

fn cuda_state(host: &Host) -> Option<String> {
    let Some(probe) = &host.probes.as_ref()?.cuda else { return Some("no libcuda".into()) };
    Some(match probe.answer.init {
        _ if !probe.is_complete() => probe.ending.to_string(),
        Some(code) => result_codes::cuda_label(code),
        None => "libcuda does not load".into(),
    })
}
