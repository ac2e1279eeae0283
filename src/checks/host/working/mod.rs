//! The checks that run only while CUDA works.

use crate::machine::host::Host;

checks! {
    pub fn check(host: &Host) {
        unsupported_gpu,
        nvml_failed,
        some_gpus_hidden,
        device_node_unusable,
        uvm_not_loaded_yet,
        device_nodes_changed,
        gpu_lost,
        launch_failed,
    }
}
