//! `driver-mismatch`: under WSL, a Linux driver's libcuda hides the one that Windows provides.

use super::{PossibleCause, is_wsl};
use crate::checks::host::shared::with_library;
use crate::checks::{Code, Finding, Fix, search_path};
use crate::machine::host::Host;

pub const CAUSE: PossibleCause =
    PossibleCause { name: "a Linux libcuda under WSL", results: &[100], can_check: is_wsl, check };

fn check(host: &Host) -> Option<Finding> {
    let library = host.libcuda().filter(|library| library.version.is_some())?;
    let message = "a Linux driver's libcuda hides the one that Windows gives to WSL";
    let prefer = search_path::prepend_library_path("/usr/lib/wsl/lib".as_ref());
    let fix = Fix::new("put Windows's first, and uninstall the Linux driver's packages", [prefer]);
    Some(with_library(Finding::error(Code::DriverMismatch, message), library).likely().fix(fix))
}
