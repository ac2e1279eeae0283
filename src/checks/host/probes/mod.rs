//! The checks of how the probes themselves ran.

use crate::machine::host::Host;

checks! {
    pub fn check(host: &Host) {
        probe_failed,
        libcuda_load_error,
        driver_log,
    }
}
