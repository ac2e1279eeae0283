//! A libcuda inside the image, which may hide the one that the runtime supplies from the host.

use std::cmp::Ordering;
use std::ffi::OsStr;

use super::{Facts, Route};
use crate::remedy;
use crate::report::{Code, Finding, Fix, Step};
use crate::source::paths;
use crate::survey::driver_copies::{CopyKind, DriverCopy};
use crate::target::Target;

pub(super) fn check(image: &Facts, target: &Target) -> Option<Finding> {
    let (copy, route) = image.libcuda.as_ref()?;
    let finding = match (copy.kind, route) {
        (_, Route::CacheOnly) => return None,
        (CopyKind::Stub, _) => stub(route),
        _ => driver(copy, route, target)?,
    };
    let through = match route {
        Route::LibraryPath => "LD_LIBRARY_PATH".to_owned(),
        Route::Listed(file) => paths::text(file),
        Route::DefaultFolder | Route::CacheOnly => "a default library folder".to_owned(),
    };
    let finding = finding
        .detail("file", paths::text(&copy.path))
        .detail("through", &through)
        .evidence("file", paths::text(&copy.path))
        .evidence("through", through)
        .evidence("version", copy.version)
        .evidence("driver", target.driver);
    Some(finding.fix(fix(image, copy, route)))
}

fn stub(route: &Route) -> Finding {
    let message =
        "the image's libcuda.so.1 is the toolkit's link stub, with which cuInit returns 34";
    match route {
        // There `ldconfig` usually points the name at the host's library.
        Route::DefaultFolder => Finding::warning(Code::StubLibrary, message).likely(),
        _ => Finding::error(Code::StubLibrary, message),
    }
}

fn driver(copy: &DriverCopy, route: &Route, target: &Target) -> Option<Finding> {
    let code = Code::DriverInImage;
    let name = copy.version.map_or("a libcuda".to_owned(), |it| format!("libcuda {it}"));
    let Some((version, driver)) = copy.version.zip(target.driver) else {
        let message = format!("the image holds {name}, which may hide the host's");
        return Some(Finding::warning(code, message).likely());
    };
    let is_forward_compatible = copy.kind == CopyKind::Compat && !target.has_consumer_gpu();
    Some(match (version.cmp(&driver), route) {
        (Ordering::Greater, _) if is_forward_compatible => return None,
        (Ordering::Equal, _) => Finding::warning(
            code,
            format!("the image holds {name}, which works only until the host's driver changes"),
        ),
        (Ordering::Less, Route::DefaultFolder) => Finding::warning(
            code,
            format!(
                "the image holds {name}, and works only if ldconfig prefers the host's {driver}"
            ),
        ),
        _ => Finding::error(
            code,
            format!("the image's {name} hides the host's, and does not work with driver {driver}"),
        )
        .likely(),
    })
}

fn fix(image: &Facts, copy: &DriverCopy, route: &Route) -> Fix {
    let folder = paths::folder_of(&copy.path);
    // Any other folder may hold libraries that the program needs.
    let is_dedicated = folder.ends_with("stubs") || folder.ends_with("compat");
    if is_dedicated && matches!(route, Route::LibraryPath) {
        let entries = image.variables.paths("LD_LIBRARY_PATH");
        let step = remedy::drop_from_library_path(&entries, &copy.path);
        return Fix::new("take its folder off the search path", [step]);
    }
    let find = [OsStr::new("find"), OsStr::new("-H"), folder.as_os_str()];
    let delete = ["-maxdepth", "1", "-name", "libcuda.so*", "-delete"].map(OsStr::new);
    let steps = [Step::run_as_root(find.iter().chain(&delete)), Step::run_as_root(["ldconfig"])];
    Fix::new("remove it: the runtime supplies the host's", steps)
}
