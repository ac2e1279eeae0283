//! Says why no test kernel was launched.

use crate::checks::{Check, Skipped};
use crate::machine::host::Host;

pub fn check(host: &Host, launch_requested: bool) -> Option<Skipped> {
    let reason = match launch_requested {
        _ if host.cuda().iter().flat_map(|cuda| &cuda.devices).any(|it| it.launch.is_some()) => {
            return None;
        }
        true => "there was no GPU to run a kernel on",
        false if host.cuda_init() == Some(0) => "--launch runs a kernel on each GPU",
        false => return None,
    };
    Some(Skipped::new(Check::Launch, reason))
}
