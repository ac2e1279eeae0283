//! Chooses the torch that serves a whole environment, and the steps that lead to it.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::matrix::{self, Need, PACKAGES, gpus, toolkits};
use crate::python::requirements::Requirement;
use crate::python::{Origin, Package};
use crate::report::words::list;
use crate::report::{Fix, Install, Step};
use crate::survey::{Status, Survey, Surveyed};
use crate::target::Target;
use crate::torch::fit::Fit;
use crate::torch::index::Release;
use crate::torch::releases::Releases;
use crate::torch::{Build, public_version};
use crate::version::Dotted;

const INDEX: &str = "https://download.pytorch.org/whl";

#[derive(Debug)]
pub struct Solver<'a> {
    survey: &'a Survey<'a>,
    target: &'a Target,
    releases: &'a Releases,
    /// Each package that links to torch, by the name under which it is reported.
    pub extensions: Vec<Extension<'a>>,
    pins: Vec<(&'a Package, Requirement)>,
}

#[derive(Debug)]
pub struct Extension<'a> {
    pub name: String,
    pub package: Option<&'a Package>,
    pub fit: Fit,
}

/// One installable build of a release.
#[derive(Debug, Clone, Copy)]
struct Candidate<'a> {
    position: usize,
    release: &'a Release,
    cuda: Option<Dotted>,
    source: Provenance,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Provenance {
    /// The very build that was indexed.
    Indexed,
    /// Listed for PyTorch's index. Its symbols are taken to be those of the indexed build.
    Listed,
    /// The installed variant, of a release that is newer than the list.
    Assumed,
}

/// A move to another torch.
#[derive(Debug)]
pub struct Plan<'a> {
    candidate: Candidate<'a>,
    /// Packages such as torchvision, which have a release for each torch and move with it.
    pub companions: Vec<&'a Package>,
    /// Packages that the move would break.
    pub broken: Vec<String>,
}

impl<'a> Solver<'a> {
    pub fn new(survey: &'a Survey<'a>, target: &'a Target, releases: &'a Releases) -> Self {
        let counts = |it: &&Surveyed| {
            let is_excused = PACKAGES.files.iter().any(|rule| {
                rule.need < Need::Required && matrix::matches(&rule.pattern, &it.file.relative)
            });
            matches!(it.status, Status::Loaded(_) | Status::Dependency)
                && !it.is_part_of_torch()
                && !is_excused
        };
        let by_package =
            survey.objects.iter().filter(counts).into_group_map_by(|it| it.package_name());
        let extension = |(name, objects): (String, Vec<&Surveyed<'a>>)| {
            let files = objects
                .iter()
                .filter_map(|it| Some((it.file.relative.as_str(), &**it.object.as_ref().ok()?)));
            Some(Extension {
                fit: Fit::of(&files.collect_vec(), releases)?,
                package: objects[0].owner,
                name,
            })
        };
        let extensions = by_package
            .into_iter()
            .filter_map(extension)
            .sorted_by(|a, b| a.name.cmp(&b.name))
            .collect();
        let pins = survey.markers.requirements_on("torch", &survey.environment.packages);
        Self { survey, target, releases, extensions, pins }
    }

    pub fn extension(&self, name: &str) -> Option<&Extension<'a>> {
        self.extensions.iter().find(|extension| extension.name == name)
    }

    /// The least disruptive move after which the named packages work, on the target too.
    pub fn plan(&self, must_serve: &[&str]) -> Option<Plan<'a>> {
        let plans = self.candidates().filter(|it| self.can_run(it)).filter_map(|candidate| {
            let unserved = self.unserved_by(&candidate);
            if unserved.iter().any(|name| must_serve.contains(&name.as_str())) {
                return None;
            }
            let packages = &self.survey.environment.packages;
            let follows = |name: String| match packages
                .get(&name)
                .filter(|_| companion_version(&name, candidate.release.label()).is_some())
            {
                Some(companion) => itertools::Either::Left(companion),
                None => itertools::Either::Right(name),
            };
            let (companions, broken) = unserved.into_iter().partition_map(follows);
            Some(Plan { candidate, companions, broken })
        });
        plans.min_by_key(|plan| {
            (plan.broken.len(), plan.companions.len(), self.distance(&plan.candidate))
        })
    }

    /// Fixes for packages that do not fit the installed torch, the best first.
    pub fn reconcile(&self, names: &[&str]) -> Vec<Fix> {
        let misfits = names.iter().filter_map(|name| self.extension(name)).collect_vec();
        let plan = self.plan(names);
        let reason = match &plan {
            None => format!("no known torch release serves {} here", list(names)),
            Some(plan) if plan.is_clean() => String::new(),
            Some(plan) => {
                let others = plan.broken.iter().chain(plan.companions.iter().map(|it| &it.name));
                format!(
                    "moving to torch {} would break {}",
                    plan.candidate.release.label(),
                    list(others)
                )
            }
        };
        let move_them = self.move_misfits(&misfits, &reason);
        let Some(plan) = plan.filter(|plan| plan.broken.is_empty()) else {
            return Vec::from_iter(move_them);
        };

        let fits = misfits
            .iter()
            .map(|it| it.fit.releases.clone())
            .reduce(|a, b| &a & &b)
            .unwrap_or_default();
        let summary = match misfits[..] {
            [only] => exports_all(&only.name, &only.fit, self.releases),
            _ => format!(
                "torch {} has every symbol that {} use",
                self.releases.describe(&fits),
                list(names)
            ),
        };
        let mut fixes = vec![self.fix(&plan, &summary)];
        // One small package is a smaller change than gigabytes of another CUDA major.
        let all_follow = misfits.iter().all(|it| self.matching_release(it).is_some());
        let is_smaller = !plan.is_clean() || (all_follow && self.crosses_majors(&plan.candidate));
        if let Some(fix) = move_them {
            fixes.insert(if is_smaller { 0 } else { 1 }, fix);
        }
        fixes
    }

    /// The move that serves every installed package, with `summary` saying what it is for.
    pub fn replace(&self, summary: &str) -> Option<Fix> {
        let plan = self.plan(&[])?;
        let mut summary = format!("torch {} {summary}", plan.candidate.version());
        if !plan.broken.is_empty() {
            summary += &format!(
                "; {} must then be replaced too, as no release serves all",
                list(&plan.broken)
            );
        }
        Some(self.fix(&plan, &summary))
    }

    /// The packages with which `name` has no torch release in common.
    pub fn conflicts(&self, name: &str) -> Vec<String> {
        let Some(own) = self.extension(name).filter(|it| !it.fit.releases.is_empty()) else {
            return Vec::new();
        };
        let by_symbols = self
            .extensions
            .iter()
            .filter(|other| other.fit.releases.is_disjoint(&own.fit.releases));
        let by_symbols =
            by_symbols.map(|other| match self.releases.describe(&other.fit.releases) {
                fits if fits.is_empty() => {
                    format!("{} needs a build that is not in the index", other.name)
                }
                fits => format!("{} needs torch {fits}", other.name),
            });
        let fitting = self.releases.of(&own.fit.releases);
        let by_pin =
            self.pins.iter().filter(|(_, pin)| !fitting.iter().any(|it| pin.allows(&it.version)));
        by_symbols
            .chain(by_pin.map(|(package, pin)| format!("{} requires {pin}", package.name)))
            .collect()
    }

    fn move_misfits(&self, misfits: &[&Extension], reason: &str) -> Option<Fix> {
        let installed = self.survey.torch()?;
        let (mut steps, mut actions) = (Vec::new(), Vec::new());
        for misfit in misfits {
            if let (Some(package), Some(version)) = (misfit.package, self.matching_release(misfit))
            {
                actions.push(format!("move {} to {}", misfit.name, public_version(&version)));
                steps.push(self.install(package, &version, self.installed_variant()));
            } else {
                actions.push(format!("rebuild {} from source", misfit.name));
                let packages = Vec::from_iter(misfit.package.map(Package::pin));
                let install =
                    Install { packages, reinstall: true, from_source: true, index_url: None };
                steps.extend(misfit.package.map(|_| Step::Install(install)));
            }
        }
        let reason = if reason.is_empty() { String::new() } else { format!(": {reason}") };
        (!actions.is_empty()).then(|| {
            Fix::new(
                format!("keep torch {} and {}{reason}", installed.release(), list(actions)),
                steps,
            )
        })
    }

    /// The release of a companion that goes with the installed torch, unless that is installed.
    fn matching_release(&self, extension: &Extension) -> Option<String> {
        let version = companion_version(&extension.name, self.survey.torch()?.release())?;
        let version = with_variant(&version, self.installed_variant());
        Some(version).filter(|it| extension.package.is_some_and(|package| package.version != *it))
    }

    fn fix(&self, plan: &Plan, summary: &str) -> Fix {
        let Plan { candidate, companions, .. } = plan;
        let packages = &self.survey.environment.packages;
        let variant = candidate.variant();
        let version_of = |name: &str| {
            companion_version(name, candidate.release.label()).map(|it| with_variant(&it, variant))
        };
        let wanted = [("torch", Some(candidate.version()))]
            .into_iter()
            .chain(companions.iter().map(|it| (&*it.name, version_of(&it.name))));
        let wanted = wanted.filter_map(|(name, version)| Some((name, version?)));

        let (stale, restored) = self.shared_files(candidate);
        let mut steps =
            Vec::from_iter((!stale.is_empty()).then_some(Step::Uninstall { packages: stale }));
        match packages.get("torch").filter(|torch| torch.origin == Origin::Conda) {
            Some(_) => {
                // conda-forge picks the CUDA build through this package, and has no local versions.
                let spec = |(name, version): (&str, String)| {
                    format!(
                        "{}=={}",
                        if name == "torch" { "pytorch-gpu" } else { name },
                        public_version(&version)
                    )
                };
                steps.push(Step::CondaInstall {
                    packages: wanted.map(spec).collect(),
                    reinstall: false,
                });
            }
            None => steps.push(Step::Install(Install {
                packages: wanted.map(|(name, version)| format!("{name}=={version}")).collect(),
                index_url: variant.map(index_url),
                ..Install::default()
            })),
        }
        steps.extend((!restored.is_empty()).then(|| Step::reinstall(restored)));

        let along = (!companions.is_empty())
            .then(|| format!("{} would move with it", list(companions.iter().map(|it| &it.name))));
        let parts = [Some(summary.to_owned()), along, self.caveat(candidate)];
        Fix::new(parts.into_iter().flatten().join("; "), steps)
    }

    fn caveat(&self, candidate: &Candidate) -> Option<String> {
        let (release, version) = (candidate.release, candidate.version());
        let machine = self.survey.platform.machine.name();
        match candidate.source {
            _ if release.machine != machine => Some(format!(
                "that is known of the {} build, and likely for {machine}",
                release.machine
            )),
            Provenance::Indexed if release.on_pypi => None,
            Provenance::Indexed => {
                Some(format!("{version} is from your own index, and not on PyPI"))
            }
            Provenance::Listed => {
                Some(format!("that is known of {}, and likely for {version}", release.version))
            }
            Provenance::Assumed => Some(format!(
                "that is known of {}; whether {version} exists is not",
                release.version
            )),
        }
    }

    /// cuDNN, NCCL and a few more use the same paths under each CUDA major. Gives the wheels of
    /// other majors, to be removed, and those already installed whose files that would delete.
    fn shared_files(&self, candidate: &Candidate) -> (Vec<String>, Vec<String>) {
        let Some(major) =
            candidate.cuda.map(Dotted::major).filter(|_| self.crosses_majors(candidate))
        else {
            return <_>::default();
        };
        let packages = &self.survey.environment.packages;
        let sharing = packages.iter().filter_map(|package| {
            Some((package, matrix::libraries::shared_wheel_major(&package.name)?))
        });
        let (kept, stale): (Vec<_>, Vec<_>) =
            sharing.partition(|(_, its_major)| *its_major == major);
        let pins = candidate
            .release
            .requires
            .iter()
            .filter_map(|line| self.survey.markers.read(line, &[]))
            .collect_vec();
        let pin_of = |name: &String| {
            let pin = pins
                .iter()
                .find(|pin| pin.name == *name && candidate.source == Provenance::Indexed);
            pin.map_or_else(|| name.clone(), Requirement::to_string)
        };
        (
            stale.iter().map(|(it, _)| it.name.clone()).collect(),
            kept.iter().map(|(it, _)| pin_of(&it.name)).collect(),
        )
    }

    fn install(&self, package: &Package, version: &str, variant: Option<Dotted>) -> Step {
        match super::change_version(self.survey.environment, package, &format!("=={version}")) {
            Step::Install(install) => {
                Step::Install(Install { index_url: variant.map(index_url), ..install })
            }
            other => other,
        }
    }

    fn candidates(&self) -> impl Iterator<Item = Candidate<'a>> {
        self.releases.iter().flat_map(move |(position, release)| {
            let series = Dotted::leading(&release.version).map(Dotted::major_minor);
            let listed = series.and_then(|series| PACKAGES.torch_builds.get(&series));
            let others = match listed {
                _ if !release.on_pypi => Vec::new(),
                Some(listed) => listed.iter().map(|&cuda| (cuda, Provenance::Listed)).collect(),
                None => {
                    Vec::from_iter(self.installed_variant().map(|cuda| (cuda, Provenance::Assumed)))
                }
            };
            let others = others.into_iter().map(|(cuda, source)| (Some(cuda), source));
            let builds = [(release.cuda, Provenance::Indexed)].into_iter().chain(others);
            builds.map(move |(cuda, source)| Candidate { position, release, cuda, source })
        })
    }

    fn can_run(&self, candidate: &Candidate) -> bool {
        let (release, installed) = (candidate.release, self.survey.torch());
        let python = self.survey.environment.installation.version;
        let driver_is_enough = |cuda: Dotted| {
            self.target.driver.is_none_or(|it| Some(it) >= toolkits::least_driver(cuda.major()))
        };
        let has_code = |&gpu: &_| match candidate.cuda == release.cuda {
            true => self.target.runs_any(&release.gpu_code, gpu),
            false => gpus::generation(gpu).is_some_and(|it| {
                candidate.cuda >= Some(it.first_cuda)
                    && it
                        .last_cuda
                        .is_none_or(|last| candidate.cuda < Some(last.min(Dotted::new(12, 8))))
            }),
        };
        // To an installer, `2.9.1+cpu` already satisfies `==2.9.1`.
        let is_no_change = |it: &Build| {
            it.release() == public_version(&release.version)
                && (it.cuda == candidate.cuda || candidate.version() == it.release())
        };
        !installed.is_some_and(is_no_change)
            && python.is_none_or(|python| release.pythons.contains(&python.major_minor()))
            && self.survey.platform.glibc.is_none_or(|glibc| release.glibc <= Some(glibc))
            && candidate.cuda.is_some_and(driver_is_enough)
            && self.target.capabilities().iter().all(has_code)
    }

    fn unserved_by(&self, candidate: &Candidate) -> Vec<String> {
        let serves = |fit: &Fit| {
            fit.releases.contains(&candidate.position)
                && candidate.cuda.is_some_and(|it| fit.takes_cuda(it.major()))
        };
        let by_symbols =
            self.extensions.iter().filter(|it| !serves(&it.fit)).map(|it| it.name.clone());
        let by_pin = self.pins.iter().filter(|(_, pin)| !pin.allows(&candidate.version()));
        by_symbols.chain(by_pin.map(|(package, _)| package.name.clone())).sorted().dedup().collect()
    }

    /// Keeps the CUDA major, then the variant, then stays near the installed series.
    fn distance(&self, candidate: &Candidate) -> impl Ord + use<> {
        let series =
            |version: &str| Dotted::leading(version).map(|it| it.major() * 1000 + it.minor());
        let installed = self.survey.torch().and_then(|torch| series(&torch.version));
        let apart = installed.zip(series(&candidate.release.version)).map(|(a, b)| a.abs_diff(b));
        let is_cpu_only = self.survey.torch().is_some_and(|torch| torch.cuda.is_none());
        let keeps_variant = is_cpu_only || candidate.variant() == self.installed_variant();
        let newest =
            (Reverse(candidate.release.number()), candidate.source, Reverse(candidate.cuda));
        (self.crosses_majors(candidate), !keeps_variant, !candidate.release.on_pypi, apart, newest)
    }

    fn crosses_majors(&self, candidate: &Candidate) -> bool {
        self.survey.torch_cuda().zip(candidate.cuda).is_some_and(|(a, b)| a.major() != b.major())
    }

    /// The CUDA version in the installed package's own version, which shows that it came from
    /// PyTorch's index. PyPI allows no local versions.
    fn installed_variant(&self) -> Option<Dotted> {
        self.survey.torch_cuda().filter(|_| {
            self.survey
                .environment
                .packages
                .get("torch")
                .is_some_and(|it| it.version.contains("+cu"))
        })
    }
}

impl Plan<'_> {
    fn is_clean(&self) -> bool {
        self.broken.is_empty() && self.companions.is_empty()
    }
}

impl Candidate<'_> {
    fn variant(&self) -> Option<Dotted> {
        self.cuda.filter(|_| self.source != Provenance::Indexed)
    }

    fn version(&self) -> String {
        with_variant(self.release.label(), self.variant())
    }
}

/// For binaries that are in no environment, of which nothing else is known.
pub fn for_binaries(name: &str, fit: &Fit, releases: &Releases) -> Option<Fix> {
    let newest = releases.of(&fit.releases).into_iter().max_by_key(|release| release.on_pypi)?;
    let series = Dotted::leading(&newest.version)?.major_minor();
    let listed = PACKAGES.torch_builds.get(&series).into_iter().flatten().copied();
    let is_default = newest.cuda.is_none_or(|cuda| fit.takes_cuda(cuda.major()));
    let variant = listed.filter(|cuda| !is_default && fit.takes_cuda(cuda.major())).max();
    let install = Install {
        packages: vec![format!("torch=={}", with_variant(newest.label(), variant))],
        index_url: variant.map(index_url),
        ..Install::default()
    };
    Some(Fix::new(exports_all(name, fit, releases), [Step::Install(install)]))
}

fn exports_all(name: &str, fit: &Fit, releases: &Releases) -> String {
    format!(
        "every torch symbol that {name} uses ({}) is in torch {}",
        fit.symbols,
        releases.describe(&fit.releases)
    )
}

fn companion_version(name: &str, torch: &str) -> Option<String> {
    let companion = PACKAGES.torch_companions.iter().find(|companion| companion.package == name)?;
    let torch: pep440_rs::Version = public_version(torch).parse().ok()?;
    let &[2, minor, patch] = torch.release() else { return None };
    let (minor, patch) = companion
        .last_torch_minor
        .filter(|&last| minor > last)
        .map_or((minor, patch), |last| (last, 0));
    (!torch.any_prerelease())
        .then(|| format!("{}.{}.{patch}", companion.major, minor + companion.minor_offset))
}

fn with_variant(version: &str, cuda: Option<Dotted>) -> String {
    cuda.map_or_else(|| version.to_owned(), |cuda| format!("{version}+{}", variant_tag(cuda)))
}

fn variant_tag(cuda: Dotted) -> String {
    format!("cu{}{}", cuda.major(), cuda.minor())
}

fn index_url(cuda: Dotted) -> String {
    format!("{INDEX}/{}", variant_tag(cuda))
}
