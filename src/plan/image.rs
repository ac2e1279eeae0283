//! Fixes for an image that will not start, or that hides the host's driver.

use std::ffi::OsStr;

use itertools::Itertools;

use super::gpu::upgrade_driver;
use crate::checks::image::baked_driver::BakedDriver;
use crate::checks::image::requirement::{SWITCH, UnmetCondition};
use crate::checks::search_path::{drop_from_library_path, stop_preloading};
use crate::checks::{Fix, Step};
use crate::matrix::toolkits;
use crate::native::loader::SearchLists;
use crate::source::paths;
use crate::stack::survey::image::{BakedLibrary, Route};
use crate::version::Version;

pub fn unmet_condition(unmet: &UnmetCondition) -> Vec<Fix> {
    let cuda = unmet.first().strip_prefix("cuda>=").and_then(Version::leading);
    let upgrade = match cuda.and_then(toolkits::toolkit) {
        Some(toolkit) => upgrade_driver(toolkit.driver),
        None => Fix::advice("use a driver that meets it"),
    };
    let least = cuda.and_then(|cuda| toolkits::least_driver(cuda.major()));
    let lift = least.filter(|&least| unmet.driver >= least).map(|_| {
        let summary =
            "lift the requirement: compiled kernels run on this driver, newer PTX does not";
        Fix::new(summary, [Step::set(SWITCH, "1")])
    });
    let rebase = unmet
        .supported
        .map(|cuda| Fix::advice(format!("build on an image of CUDA {cuda} or older")));
    lift.into_iter().chain([upgrade]).chain(rebase).collect()
}

pub fn baked_driver(
    BakedDriver { library, together, .. }: &BakedDriver,
    lists: &SearchLists,
) -> Fix {
    let folder = paths::folder_of(&library.copy.path);
    // Any other folder may hold libraries that the program needs.
    if (folder.ends_with("stubs") || folder.ends_with("compat"))
        && matches!(library.route, Route::LibraryPath)
        && let Some(step) = drop_from_library_path(lists, &library.copy.path)
    {
        return Fix::new("take its folder off the search path", [step]);
    }
    let delete = |baked: &BakedLibrary| {
        let pattern = format!("{}.so*", baked.stem());
        let find = [OsStr::new("find"), OsStr::new("-H"), folder.as_os_str()];
        let delete = ["-maxdepth", "1", "-name", &pattern, "-delete"].map(OsStr::new);
        Step::run_as_root(find.iter().chain(&delete))
    };
    let steps = together.iter().map(delete).chain([Step::run_as_root(["ldconfig"])]);
    let copies = together.iter().map(|baked| baked.copy.path.as_path()).collect_vec();
    Fix::new(
        "remove it: the runtime supplies the host's",
        stop_preloading(lists, &copies).into_iter().chain(steps),
    )
}
