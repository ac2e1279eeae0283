//! Finds the modules that were built for NumPy 1, where NumPy 2 is installed.

use itertools::Itertools;
use rayon::prelude::*;

use super::object::SharedObject;
use crate::native::facts::NumpyApi;
use crate::python::Environment;
use crate::python::inspect::Inspector;

pub(super) fn mark_modules_for_numpy_1(
    inspector: &Inspector,
    environment: &Environment,
    objects: &mut [SharedObject],
) {
    if !environment.packages.get("numpy").is_some_and(|numpy| numpy.satisfies(">=2.0.0.dev0")) {
        return;
    }
    let others = objects
        .iter_mut()
        .filter(|object| object.is_loadable() && object.file.top_level() != "numpy");
    let by_package = others.into_group_map_by(|object| object.file.package_folder.clone());
    by_package.into_par_iter().for_each(|(_, modules)| {
        // A wheel is built against one NumPy, so one module built for NumPy 2 ends the search.
        for module in modules {
            match inspector.numpy_api(&module.file.path) {
                Some(NumpyApi::Numpy1) => module.needs_numpy_1 = true,
                Some(NumpyApi::Numpy2) => break,
                None => {}
            }
        }
    });
}
