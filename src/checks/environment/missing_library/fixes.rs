//! Suggests how to supply a library that was not found.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::search::{self, Diagnosis, FailedSearch};
use crate::checks::environment::load_error::Requester;
use crate::checks::environment::package_fixes;
use crate::checks::{Fix, Step, search_path};
use crate::matrix::libraries;
use crate::native::libtorch;
use crate::python::Environment;
use crate::python::inspect::Package;
use crate::python::requirements::{Markers, Requirement};
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::stack::survey::copies::CopiesOnDisk;
use crate::stack::survey::dlopens::DlopenCaller;
use crate::text::list;
use crate::version::Version;

/// What decides the best way to supply a library. `stackcheck lib` may have no environment.
#[derive(Debug)]
pub struct Context<'a> {
    pub environment: Option<&'a Environment>,
    /// What the installed packages require.
    pub requirements: Vec<&'a Requirement>,
    pub markers: Option<&'a Markers>,
}

impl<'a> Context<'a> {
    pub(super) fn new(survey: &'a Survey) -> Self {
        Self {
            environment: Some(&survey.environment),
            requirements: survey.requirements.values().flatten().collect(),
            markers: Some(&survey.markers),
        }
    }

    /// Returns the fixes for searches that have the same diagnosis, best first.
    pub(super) fn fixes(&self, searches: &[&FailedSearch], requester: &Requester) -> Vec<Fix> {
        match self.for_program(searches) {
            Some(fix) if searches[0].on_disk.copies.is_empty() => vec![fix],
            fix => fix.into_iter().chain(self.by_diagnosis(searches, requester)).collect(),
        }
    }

    fn by_diagnosis(&self, searches: &[&FailedSearch], requester: &Requester) -> Vec<Fix> {
        let FailedSearch { name, diagnosis, on_disk, .. } = searches[0];
        let CopiesOnDisk { copies, other_versions } = on_disk;
        let install = || {
            (self.change_opener(searches, requester))
                .or_else(|| self.install_wheels(searches, requester))
                .unwrap_or_else(|| self.install_without_wheel(searches))
        };
        let as_root =
            |args: &[&dyn AsRef<OsStr>]| [Step::run_as_root(args.iter().map(|it| it.as_ref()))];
        match diagnosis {
            Diagnosis::Denied(path) => {
                vec![Fix::new("let this user read it", as_root(&[&"chmod", &"a+r", path]))]
            }
            Diagnosis::Unusable(path, _) => {
                let rename = as_root(&[&"mv", path, &path.with_added_extension("broken")]);
                let rename = Fix::new("move it out of the way, so that the search goes on", rename);
                self.reinstall_owner(path).map_or_else(|| vec![rename, install()], |fix| vec![fix])
            }
            Diagnosis::Dangling { link, .. } => {
                let same_major = other_versions.iter().filter(|it| search::is_same_major(it, name));
                let relink =
                    same_major.chain(copies.iter().map(|copy| &copy.path)).next().map(|to| {
                        Fix::new(
                            format!("point it at {}", to.display()),
                            as_root(&[&"ln", &"-sfn", to, link]),
                        )
                    });
                vec![self.reinstall_owner(link).or(relink).unwrap_or_else(install)]
            }
            Diagnosis::StaleCache(_) => {
                vec![Fix::new("rebuild the cache", as_root(&[&"ldconfig"]))]
            }
            Diagnosis::OffPath(folder) => {
                let lacks_wheels = searches.iter().all(|search| self.lacks_required_wheel(search));
                let mut add_folder =
                    search_path::add_folder_fixes(folder, copies[0].is_in_python_environment);
                let others = search::unsearched_folders(searches).into_iter().skip(1);
                add_folder[0].steps.extend(others.map(search_path::prepend_library_path));
                lacks_wheels.then(install).into_iter().chain(add_folder).collect()
            }
            Diagnosis::OtherMajor(_) if paths::library_version(name).is_none() => {
                let real = &other_versions[0];
                let link =
                    Step::run([Path::new("ln"), Path::new("-s"), real, &real.with_file_name(name)]);
                let summary = "ask for the name with its version, or add the link that only development packages have";
                vec![Fix::new(summary, [link])]
            }
            Diagnosis::Unreachable(folder, _) => {
                let advice = format!("if it is in {}, let this user enter there", folder.display());
                vec![install(), Fix::advice(advice)]
            }
            Diagnosis::Absent(_)
                if paths::library_version(name).is_none()
                    && let Some(known) = libraries::cuda_library(name) =>
            {
                let cuda = searches[0].cuda_major.map_or("CUDA".into(), |it| format!("CUDA {it}"));
                vec![Fix::advice(format!(
                    "install the development package of {} for {cuda}: NVIDIA's wheels lack the name without a version",
                    known.title
                ))]
            }
            Diagnosis::OtherMajor(_) | Diagnosis::Absent(_) => vec![install()],
        }
    }

    /// Returns the fix for a program that is not Python, which cannot use a wheel.
    fn for_program(&self, searches: &[&FailedSearch]) -> Option<Fix> {
        let environment = self.environment.filter(|it| it.installation.is_program)?;
        // conda still lists a file that was deleted.
        let tried =
            searches.iter().flat_map(|it| &it.attempts).map(|it| paths::normalise(&it.path));
        if let Some(fix) = package_fixes::restore_conda_files(tried, environment) {
            return Some(fix);
        }
        let FailedSearch { name, cuda_major, diagnosis, .. } = searches[0];
        let (Diagnosis::Absent(_) | Diagnosis::OtherMajor(_) | Diagnosis::Unreachable(..)) =
            diagnosis
        else {
            return None;
        };
        if libtorch::is_library(name) {
            let advice =
                "put the lib folder of the libtorch that it was built with on LD_LIBRARY_PATH";
            return Some(Fix::advice(advice));
        }
        let titles =
            searches.iter().filter_map(|it| Some(&libraries::cuda_library(&it.name)?.title));
        let titles = Some(list(titles.unique())).filter(|titles| !titles.is_empty())?;
        let cuda = cuda_major.map_or("its CUDA".to_owned(), |major| format!("CUDA {major}"));
        Some(Fix::advice(format!(
            "install {titles} for {cuda}, from NVIDIA's packages or conda-forge, or use a -runtime image"
        )))
    }

    /// Upgrades the package that calls `dlopen`, or installs its extra that brings the libraries.
    fn change_opener(&self, searches: &[&FailedSearch], requester: &Requester) -> Option<Fix> {
        let Requester::Opener(DlopenCaller::Package(package, _)) = requester else { return None };
        let environment = self.environment?;
        if searches.iter().any(|search| self.requires_newer_major(search)) {
            let summary =
                format!("upgrade {}: another package needs the newer library", package.name);
            return Some(Fix::new(summary, [package_fixes::upgrade(package)]));
        }
        // The extra could move wheels that another package has pinned.
        let mut wheels = self.requirements.iter().filter(|it| it.name.starts_with("nvidia-cu"));
        let is_pinned = wheels.any(|requirement| requirement.pinned().is_some());
        let names = searches.iter().map(|search| search.name.as_str()).collect_vec();
        package_fixes::install_extra(environment, self.markers?, package, &names)
            .filter(|_| !is_pinned)
    }

    fn install_wheels(&self, searches: &[&FailedSearch], requester: &Requester) -> Option<Fix> {
        let wheels = searches.iter().filter_map(|search| search.wheel()).unique().collect_vec();
        let requirements = searches.iter().filter_map(|search| self.wheel_requirement(search));
        // A package finds a wheel's folder by itself if it requires the wheel or searches all wheels.
        let searches_wheels = matches!(requester, Requester::Opener(DlopenCaller::Package(_, it)) if it.searches_wheels);
        let folders = searches.iter().filter(|_| !searches_wheels).filter_map(|search| {
            search.wheel().filter(|wheel| self.requirement_on(wheel).is_none())?;
            let folder = libraries::cuda_library(&search.name)?.wheel_folder(search.cuda_major?);
            Some(self.environment?.packages.first()?.site.join(folder))
        });
        let add_folders = folders.unique().map(|folder| search_path::prepend_library_path(&folder));
        let steps = [Step::install(requirements.unique())].into_iter().chain(add_folders);
        (!wheels.is_empty()).then(|| Fix::new(format!("install {}", list(&wheels)), steps))
    }

    fn install_without_wheel(&self, searches: &[&FailedSearch]) -> Fix {
        let name = &searches[0].name;
        let system = searches.iter().filter_map(|search| libraries::system_library(&search.name));
        let system = system.unique_by(|known| &known.debian).collect_vec();
        if let Some(known) = libraries::cuda_library(name) {
            let (twelve, thirteen) = (known.wheel_for(12), known.wheel_for(13));
            Fix::advice(format!(
                "install {} for your CUDA major: {twelve} or {thirteen}",
                known.title
            ))
        } else if !system.is_empty() {
            let is_conda =
                self.environment.is_some_and(|environment| !environment.conda.is_empty());
            let in_conda: Option<Vec<_>> = system.iter().map(|known| known.conda.clone()).collect();
            let in_system = (system.iter()).map(|it| Step::SystemInstall {
                debian: it.debian.clone(),
                fedora: it.fedora.clone(),
            });
            let steps = match in_conda.filter(|_| is_conda) {
                Some(packages) => vec![Step::conda_install(packages)],
                None => in_system.collect(),
            };
            let names = list(system.iter().map(|known| &known.debian));
            Fix::new(format!("install the system's {names}"), steps)
        } else if libraries::is_driver_library(name) {
            let summary =
                "NVIDIA's driver supplies it: install that, or start the container with its GPUs";
            Fix::new(summary, [Step::run(["stackcheck", "host"])])
        } else {
            Fix::advice(format!(
                "install the package that ships {name}; `apt-file search` or `dnf provides` names it"
            ))
        }
    }

    fn reinstall_owner(&self, path: &Path) -> Option<Fix> {
        let owner = self.environment?.owner_at(path)?.id();
        package_fixes::is_published(self.environment?, &owner).then(|| {
            Fix::new(format!("reinstall {}", owner.name), [package_fixes::reinstall(&[&owner])])
        })
    }

    /// Returns the requirement that installs the library's wheel. It names the major if the wheel is
    /// installed in another one, which would otherwise satisfy it.
    fn wheel_requirement(&self, search: &FailedSearch) -> Option<String> {
        let wheel = search.wheel()?;
        let major = paths::library_version(&search.name).and_then(|it| it.split('.').next());
        if let Some(versions) = major.map(|major| format!("=={major}.*"))
            && self.installed(&wheel).is_some_and(|installed| !installed.satisfies(&versions))
        {
            return Some(format!("{wheel}{versions}"));
        }
        Some(self.requirement_on(&wheel).map_or(wheel, Requirement::to_string))
    }

    /// Returns whether another package requires a later major of the library's wheel.
    fn requires_newer_major(&self, search: &FailedSearch) -> bool {
        let wanted = paths::library_version(&search.name).and_then(Version::parse_prefix);
        let required = search.wheel().and_then(|wheel| self.requirement_on(&wheel)?.min_major());
        wanted.zip(required).is_some_and(|(wanted, required)| wanted.major() < required)
    }

    fn lacks_required_wheel(&self, search: &FailedSearch) -> bool {
        search
            .wheel()
            .is_some_and(|it| self.requirement_on(&it).is_some() && self.installed(&it).is_none())
    }

    fn requirement_on(&self, wheel: &str) -> Option<&Requirement> {
        self.requirements.iter().copied().find(|requirement| requirement.name == wheel)
    }

    fn installed(&self, wheel: &str) -> Option<&Arc<Package>> {
        self.environment?.packages.get(wheel)
    }
}
