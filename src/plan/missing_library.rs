//! What brings a library that was not found. `lib` and `env` share these fixes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::packages;
use crate::checks::missing_library::{self, Diagnosis, FailedSearch, MissingLibrary, Requester};
use crate::checks::search_path::prepend_library_path;
use crate::checks::{Fault, Fix, Step};
use crate::matrix::libraries;
use crate::python::Environment;
use crate::python::requirements::{Markers, Requirement};
use crate::source::paths;
use crate::stack::survey::Survey;
use crate::stack::survey::copies::CopiesOnDisk;
use crate::stack::survey::dlopens::Opener;
use crate::text::list;
use crate::version::Version;

/// What decides how a library is best supplied.
#[derive(Debug)]
pub struct Supply<'a> {
    pub environment: Option<&'a Environment>,
    /// What the installed packages require.
    pub requirements: Vec<&'a Requirement>,
    pub markers: Option<&'a Markers>,
}

impl<'a> Supply<'a> {
    pub fn of(survey: &'a Survey) -> Self {
        Self {
            environment: Some(&survey.environment),
            requirements: survey.requirements.values().flatten().collect(),
            markers: Some(&survey.markers),
        }
    }

    fn pin_of(&self, wheel: &str) -> Option<&Requirement> {
        self.requirements.iter().copied().find(|requirement| requirement.name == wheel)
    }

    fn is_wanted_and_absent(&self, wheel: &str) -> bool {
        self.pin_of(wheel).is_some()
            && self.environment.is_some_and(|environment| environment.packages.get(wheel).is_none())
    }

    /// What installs the library's wheel. One that is there in another major would satisfy its name.
    fn requirement_for(&self, search: &FailedSearch) -> Option<String> {
        let wheel = search.wheel()?;
        let major =
            paths::library_version(&search.name).and_then(|version| version.split('.').next());
        let installed = self.environment.and_then(|environment| environment.packages.get(&wheel));
        Some(
            match (
                major
                    .zip(installed)
                    .filter(|(major, installed)| !installed.is_within(&format!("=={major}.*"))),
                self.pin_of(&wheel),
            ) {
                (Some((major, _)), _) => format!("{wheel}=={major}.*"),
                (None, Some(pin)) => pin.to_string(),
                (None, None) => wheel,
            },
        )
    }

    /// Whether another package needs the wheel of a library in the major that is installed.
    fn is_held_in_other_major(&self, search: &FailedSearch) -> bool {
        let wanted =
            paths::library_version(&search.name).and_then(Version::leading).map(Version::major);
        let held = search.wheel().and_then(|wheel| self.pin_of(&wheel)?.least_major());
        held.is_some_and(|held| wanted.is_some_and(|wanted| wanted < held))
    }

    /// The fix that the package itself offers for what it opens by name, unless that would move
    /// wheels which others have pinned.
    fn by_opener(
        &self,
        faults: &[Fault<MissingLibrary>],
        searches: &[&FailedSearch],
    ) -> Option<Fix> {
        let Requester::Opener(Opener::Package(package, _)) = &faults[0].requester else {
            return None;
        };
        let environment = self.environment?;
        if searches.iter().any(|search| self.is_held_in_other_major(search)) {
            let summary =
                format!("upgrade {}: another package needs the newer library", package.name);
            return Some(Fix::new(summary, [packages::upgrade(package)]));
        }
        let names = searches.iter().map(|search| search.name.as_str()).collect_vec();
        let is_pinned = self
            .requirements
            .iter()
            .any(|pin| pin.name.starts_with("nvidia-cu") && pin.pinned().is_some());
        packages::extra_for(environment, self.markers?, package, &names).filter(|_| !is_pinned)
    }

    fn reinstall_owner_of(&self, path: &Path) -> Option<Fix> {
        let environment = self.environment?;
        let owner = Some(environment.owner_at(path)?.id())
            .filter(|owner| packages::is_published(environment, owner))?;
        Some(Fix::new(format!("reinstall {}", owner.name), [packages::reinstall(&[&owner])]))
    }
}

pub fn fixes(faults: &[Fault<MissingLibrary>], supply: &Supply) -> Vec<Fix> {
    let searches = missing_library::searches(faults);
    let FailedSearch { name, diagnosis, on_disk: CopiesOnDisk { copies, other_versions }, .. } =
        searches[0];
    let searches_wheels = matches!(&faults[0].requester, Requester::Opener(Opener::Package(_, rule)) if rule.searches_wheels);
    let install = || {
        supply
            .by_opener(faults, &searches)
            .or_else(|| install_wheels(&searches, supply, searches_wheels))
            .unwrap_or_else(|| install_otherwise(&searches, supply))
    };
    let as_root =
        |words: &[&dyn AsRef<OsStr>]| [Step::run_as_root(words.iter().map(|word| word.as_ref()))];
    match diagnosis {
        Diagnosis::Denied(path) => {
            vec![Fix::new("let this user read it", as_root(&[&"chmod", &"a+r", path]))]
        }
        Diagnosis::Unusable(path, _) => {
            let aside = as_root(&[&"mv", path, &path.with_added_extension("broken")]);
            let aside = Fix::new("move it out of the way, so that the search goes on", aside);
            supply.reinstall_owner_of(path).map_or_else(|| vec![aside, install()], |fix| vec![fix])
        }
        Diagnosis::Dangling { link, .. } => {
            let same_major =
                other_versions.iter().filter(|path| missing_library::is_same_major(path, name));
            let sound = same_major.chain(copies.iter().map(|copy| &copy.path)).next();
            let relink = |to: &PathBuf| {
                Fix::new(
                    format!("point it at {}", to.display()),
                    as_root(&[&"ln", &"-sfn", to, link]),
                )
            };
            vec![supply.reinstall_owner_of(link).or(sound.map(relink)).unwrap_or_else(install)]
        }
        Diagnosis::StaleCache(_) => vec![Fix::new("rebuild the cache", as_root(&[&"ldconfig"]))],
        Diagnosis::OffPath(folder) => {
            let is_required = |search: &&FailedSearch| {
                search.wheel().is_some_and(|wheel| supply.is_wanted_and_absent(&wheel))
            };
            let restore = searches.iter().all(is_required).then(install);
            let mut on_path = put_on_path(folder, copies[0].is_private);
            let others = missing_library::folders(&searches).into_iter().skip(1);
            on_path[0].steps.extend(others.map(prepend_library_path));
            restore.into_iter().chain(on_path).collect()
        }
        Diagnosis::OtherMajor(_) if paths::library_version(name).is_none() => {
            let real = &other_versions[0];
            let link = Step::run([
                "ln".as_ref(),
                "-s".as_ref(),
                real.as_os_str(),
                real.with_file_name(name).as_ref(),
            ]);
            let summary = "ask for the name with its version, or add the link that only development packages have";
            vec![Fix::new(summary, [link])]
        }
        Diagnosis::Unreachable(folder, _) => {
            vec![
                install(),
                Fix::advice(format!("if it is in {}, let this user enter there", folder.display())),
            ]
        }
        Diagnosis::OtherMajor(_) | Diagnosis::Absent(_) => vec![install()],
    }
}

pub(super) fn put_on_path(folder: &Path, is_private: bool) -> Vec<Fix> {
    let summary = "add the folder to LD_LIBRARY_PATH wherever the program is started";
    let by_variable = Fix::new(summary, [prepend_library_path(folder)]);
    if is_private {
        return vec![by_variable];
    }
    let toolkit = folder.iter().filter_map(OsStr::to_str).find(|part| part.starts_with("cuda"));
    let file = format!("/etc/ld.so.conf.d/{}.conf", toolkit.unwrap_or("local-libraries"));
    let steps = [Step::append_line(file, folder), Step::run_as_root(["ldconfig"])];
    vec![Fix::new("add the folder to the loader's cache", steps), by_variable]
}

/// `searches_wheels` says that the package looks in NVIDIA's wheels by itself.
fn install_wheels(
    searches: &[&FailedSearch],
    supply: &Supply,
    searches_wheels: bool,
) -> Option<Fix> {
    let wheels = searches.iter().filter_map(|search| search.wheel()).unique().collect_vec();
    let pins = searches.iter().filter_map(|search| supply.requirement_for(search)).unique();
    // A package that requires a wheel knows where to find it.
    let unknown_folder = |search: &&FailedSearch| {
        search.wheel().filter(|wheel| !searches_wheels && supply.pin_of(wheel).is_none())?;
        let site = &supply.environment?.packages.first()?.site;
        Some(site.join(libraries::cuda_library(&search.name)?.wheel_folder(search.cuda_major?)))
    };
    let folders = searches.iter().filter_map(unknown_folder).unique();
    let steps = [Step::install(pins)]
        .into_iter()
        .chain(folders.map(|folder| prepend_library_path(&folder)));
    (!wheels.is_empty()).then(|| Fix::new(format!("install {}", list(&wheels)), steps))
}

fn install_otherwise(searches: &[&FailedSearch], supply: &Supply) -> Fix {
    let name = &searches[0].name;
    let system = searches.iter().filter_map(|search| libraries::system_library(&search.name));
    let system = system.unique_by(|known| &known.debian).collect_vec();
    if let Some(known) = libraries::cuda_library(name) {
        let (twelve, thirteen) = (known.wheel_for(12), known.wheel_for(13));
        Fix::advice(format!("install {} for your CUDA major: {twelve} or {thirteen}", known.title))
    } else if !system.is_empty() {
        let is_conda = supply.environment.is_some_and(|environment| !environment.conda.is_empty());
        let in_conda: Option<Vec<_>> = system.iter().map(|known| known.conda.clone()).collect();
        let in_system = system.iter().map(|known| Step::SystemInstall {
            debian: known.debian.clone(),
            fedora: known.fedora.clone(),
        });
        let steps = match in_conda.filter(|_| is_conda) {
            Some(packages) => vec![Step::conda_install(packages)],
            None => in_system.collect(),
        };
        Fix::new(
            format!("install the system's {}", list(system.iter().map(|known| &known.debian))),
            steps,
        )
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
