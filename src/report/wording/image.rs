//! Words for an image that will not start, or that hides the host's driver.

use super::evidence::Evidence;
use crate::checks::image::baked_driver::{BakedDriver, Clash};
use crate::checks::image::requirement::UnmetCondition;
use crate::checks::{Fault, Finding, old_severity};
use crate::machine::host::LIBCUDA;
use crate::source::paths;
use crate::stack::survey::image::{BakedLibrary, Route};
use crate::text::list;

pub fn unmet_condition(unmet: &Fault<UnmetCondition>) -> Finding {
    let UnmetCondition { ref variable, ref expression, driver, supported } = unmet.evidence;
    let cuda = supported.map(|cuda| format!(", CUDA {cuda}")).unwrap_or_default();
    Finding::weighed(old_severity::weigh_fault(&[], unmet), unmet.code)
        .message(format!(
            "the image requires {}, so the runtime will not start it on driver {driver}",
            unmet.first()
        ))
        .detail("set by", variable)
        .detail("target", format!("driver {driver}{cuda}"))
        .evidence(Evidence::Condition { requirement: expression, driver, cuda: supported })
}

pub fn baked_driver(baked: &Fault<BakedDriver>) -> Finding {
    let BakedLibrary { name, copy, route } = &baked.library;
    let (stem, driver) = (baked.library.stem(), list(baked.host_driver));
    let library = copy.version.map_or(format!("a {stem}"), |version| format!("{stem} {version}"));
    let message = match baked.clash {
        Clash::Stub => {
            let effect = if *name == LIBCUDA { "cuInit returns 34" } else { "NVML does not start" };
            format!("the image's {name} is the toolkit's link stub, with which {effect}")
        }
        Clash::Unknown => format!("the image holds {library}, which may hide the host's"),
        Clash::SameVersion => {
            format!("the image holds {library}, which works only until the host's driver changes")
        }
        Clash::OlderBesideHosts => format!(
            "the image holds {library}, and works only if ldconfig prefers the host's {driver}"
        ),
        Clash::OtherVersion => format!(
            "the image's {library} hides the host's, and does not work with driver {driver}"
        ),
    };
    let through = match route {
        Route::Preload => "a preload".to_owned(),
        Route::LibraryPath => "LD_LIBRARY_PATH".to_owned(),
        Route::Listed(file) => paths::text(file),
        Route::DefaultFolder | Route::CacheOnly => "a default library folder".to_owned(),
    };
    let file = paths::text(&copy.path);
    Finding::weighed(old_severity::weigh_fault(old_severity::BAKED_DRIVER, baked), baked.code)
        .message(message)
        .evidence(Evidence::File { file: &file })
        .evidence(Evidence::Baked {
            through: &through,
            version: copy.version,
            driver: baked.host_driver,
        })
        .detail("file", file)
        .detail("through", through)
}
