//! Queries NVML, the library behind nvidia-smi, which needs less of the driver than CUDA does.

use std::path::Path;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::parent::{self, Probed};
use super::progress::Progress;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub load_error: Option<String>,
    /// The result of `nvmlInit_v2`.
    pub init: Option<i32>,
    /// The GPUs that this process may use, whatever `CUDA_VISIBLE_DEVICES` says.
    pub devices: Vec<Device>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub minor: Option<u32>,
    pub mig_enabled: bool,
}

pub fn ask(library: &Path, timeout: Duration) -> Probed<Answer> {
    parent::ask(parent::command("nvml", [library]), timeout)
}

pub(super) fn serve(library: &Path, progress: &mut Progress<Answer>) {
    match progress.call("nvmlInit_v2", || Nvml::builder().lib_path(library.as_os_str()).init()) {
        Ok(nvml) => {
            progress.record(|answer| answer.init = Some(0));
            let devices = progress.call("NVML's device queries", || devices(&nvml));
            progress.record(|answer| answer.devices = devices);
        }
        Err(error @ (NvmlError::LibloadingError(_) | NvmlError::FailedToLoadSymbol(_))) => {
            progress.record(|answer| answer.load_error = Some(error.to_string()));
        }
        Err(error) => progress.record(|answer| answer.init = Some(u32::from(error) as i32)),
    }
}

fn devices(nvml: &Nvml) -> Vec<Device> {
    let handles = (0..nvml.device_count().unwrap_or(0)).flat_map(|it| nvml.device_by_index(it));
    let describe = |handle: nvml_wrapper::Device| Device {
        minor: handle.minor_number().ok(),
        mig_enabled: handle.mig_mode().is_ok_and(|mode| mode.current != 0),
    };
    handles.map(describe).collect()
}
