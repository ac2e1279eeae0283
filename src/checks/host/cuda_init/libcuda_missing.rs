//! `driver-library-missing`: the loader finds no usable libcuda.

use serde::Serialize;

use super::PossibleCause;
use crate::checks::host::fixes;
use crate::checks::host::shared::missing_libcuda;
use crate::checks::{Code, Finding, Fix, Step};
use crate::machine::host::{Host, LIBCUDA};

pub const CAUSE: PossibleCause =
    PossibleCause { name: "no libcuda", results: &[], can_check: |_| true, check };

#[derive(Serialize)]
struct Evidence<'a> {
    unusable: &'a [String],
}

fn check(host: &Host) -> Option<Finding> {
    let libraries = host.libraries.as_ref().filter(|libraries| libraries.cuda.is_none())?;
    let message = format!("the loader finds no usable {LIBCUDA}");
    let finding = Finding::error(Code::DriverLibraryMissing, message)
        .details("module", host.driver_version().map(|version| format!("{version} is loaded")))
        .details("off the path", libraries.unsearched_cuda.iter().map(|copy| copy.path.clone()))
        .details("unusable", libraries.unusable_cuda.clone())
        .evidence(Evidence { unusable: &libraries.unusable_cuda })
        .fixes(fixes::libraries::install(host))
        .fix(Fix::new("look for a copy off the path", [Step::run(["stackcheck", "lib", LIBCUDA])]));
    Some(finding.explains(missing_libcuda()))
}
