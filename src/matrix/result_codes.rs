//! What CUDA's and NVML's result codes mean.

use super::{RESULT_CODES, ResultCode};

pub fn all_cuda() -> &'static [ResultCode] {
    &RESULT_CODES.cuda
}

pub fn all_nvml() -> &'static [ResultCode] {
    &RESULT_CODES.nvml
}

pub fn cuda(code: i32) -> Option<&'static ResultCode> {
    all_cuda().iter().find(|known| known.code == code)
}

pub fn nvml(code: i32) -> Option<&'static ResultCode> {
    all_nvml().iter().find(|known| known.code == code)
}
