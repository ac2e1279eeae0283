//! Fixes for a program that is not Python, which no wheel can fix.

use itertools::Itertools;

use super::conda;
use crate::checks::environment::driver::Gap;
use crate::checks::missing_library::{self, Diagnosis, FailedSearch};
use crate::checks::{Fix, Problem, Step};
use crate::matrix::libraries;
use crate::native::libtorch;
use crate::python::CondaPackage;
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::text::list;

/// `usual` are the fixes that a Python environment would get.
pub fn fixes(problem: &Problem, usual: Vec<Fix>, survey: &Survey) -> Vec<Fix> {
    let is_for_python = |step: &Step| {
        matches!(step, Step::Install(_) | Step::Uninstall { .. } | Step::FindPlan { .. })
    };
    let usual = usual.into_iter().filter(|fix| !fix.steps.iter().any(is_for_python));
    let environment = &survey.environment;
    let own = match problem {
        Problem::MissingLibrary(faults) => {
            let searches = missing_library::searches(faults);
            // conda still lists a file that was deleted.
            let owners = searches
                .iter()
                .flat_map(|search| &search.trail)
                .filter_map(|place| environment.conda_owner(&paths::tidy(&place.path)));
            match restore(owners).or_else(|| supply(&searches)) {
                Some(fix) if searches[0].on_disk.copies.is_empty() => return vec![fix],
                fix => fix,
            }
        }
        Problem::DamagedObject(faults) => {
            restore(faults.iter().filter_map(|it| environment.conda_owner(&it.file.path)))
        }
        Problem::OldDriver(faults) if matches!(faults[0].gap, Gap::Major { .. }) => {
            let older = Fix::advice(format!(
                "use a build of the program for CUDA {}",
                list(faults[0].supported.map(|it| it.major()))
            ));
            return usual.chain(faults[0].supported.map(|_| older)).collect();
        }
        _ => None,
    };
    own.into_iter().chain(usual).collect()
}

fn restore<'a>(owners: impl Iterator<Item = &'a CondaPackage>) -> Option<Fix> {
    let owners = owners.unique_by(|it| &it.name).collect_vec();
    let step = Step::CondaInstall {
        packages: owners.iter().map(|it| conda::exactly(it)).collect(),
        reinstall: true,
        channels: conda::channels(owners.iter().copied()),
    };
    (!owners.is_empty()).then(|| {
        Fix::new(format!("reinstall conda's {}", list(owners.iter().map(|it| &it.name))), [step])
    })
}

fn supply(searches: &[&FailedSearch]) -> Option<Fix> {
    let FailedSearch { name, cuda_major, diagnosis, .. } = searches[0];
    if !matches!(
        diagnosis,
        Diagnosis::Absent(_) | Diagnosis::OtherMajor(_) | Diagnosis::Unreachable(..)
    ) {
        return None;
    }
    if libtorch::is_library(name) {
        return Some(Fix::advice(
            "put the lib folder of the libtorch that it was built with on LD_LIBRARY_PATH",
        ));
    }
    let titles = searches
        .iter()
        .filter_map(|search| Some(&libraries::cuda_library(&search.name)?.title))
        .unique()
        .collect_vec();
    let cuda = cuda_major.map_or("its CUDA".to_owned(), |major| format!("CUDA {major}"));
    (!titles.is_empty()).then(|| {
        Fix::advice(format!(
            "install {} for {cuda}, from NVIDIA's packages or conda-forge, or use a -runtime image",
            list(titles)
        ))
    })
}
