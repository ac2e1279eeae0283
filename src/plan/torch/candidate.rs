//! The builds of torch that could be installed: which exist, which would run, and which is nearest.

use std::cmp::Reverse;

use crate::cuda::Capability;
use crate::matrix::{PACKAGES, gpus};
use crate::python::torch::fit::Fit;
use crate::python::torch::index::Release;
use crate::python::torch::public_version;
use crate::safe_url::SafeUrl;
use crate::stack::survey::Survey;
use crate::version::Version;

const INDEX: &str = "https://download.pytorch.org/whl";
/// torch's builds drop old GPUs from this toolkit on, earlier than the toolkit itself does.
const FIRST_WITHOUT_OLD_GPUS: Version = Version::new(12, 8);

/// Earlier releases cannot hand a tensor to NumPy 2.
const FIRST_FOR_NUMPY_2: Version = Version::new(2, 3);

/// One installable build of a release.
#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    /// The environment into which it would go.
    survey: &'a Survey,
    pub position: usize,
    pub release: &'a Release,
    pub cuda: Option<Version>,
    pub source: Provenance,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// The very build that was indexed.
    Indexed,
    /// Listed for PyTorch's index. Its symbols are taken to be those of the indexed build.
    Listed,
    /// The installed variant, of a release that is newer than the list.
    Assumed,
}

impl<'a> Candidate<'a> {
    pub fn all(survey: &'a Survey) -> impl Iterator<Item = Self> {
        survey.extensions.releases.iter().flat_map(move |(position, release)| {
            let series = Version::leading(&release.version).map(Version::major_minor);
            let others = match series.and_then(|series| PACKAGES.torch_builds.get(&series)) {
                _ if !release.on_pypi => Vec::new(),
                Some(listed) => listed.iter().map(|&cuda| (cuda, Provenance::Listed)).collect(),
                None => Vec::from_iter(
                    installed_variant(survey).map(|cuda| (cuda, Provenance::Assumed)),
                ),
            };
            let others = others.into_iter().map(|(cuda, source)| (Some(cuda), source));
            let builds = [(release.cuda, Provenance::Indexed)].into_iter().chain(others);
            builds.map(move |(cuda, source)| Self { survey, position, release, cuda, source })
        })
    }

    pub fn variant(&self) -> Option<Version> {
        self.cuda.filter(|_| self.source != Provenance::Indexed)
    }

    pub fn version(&self) -> String {
        with_variant(self.release.label(), self.variant())
    }

    pub fn can_run(&self) -> bool {
        let Self { survey, release, cuda, .. } = *self;
        let (target, python) = (&survey.target, survey.environment.installation.version);
        let driver_is_enough = |cuda: Version| target.runs_major(cuda.major()) != Some(false);
        // No published build has cubins for such a Jetson, so it must run the desktop's.
        let lacks_jetson = |gpu: Capability| {
            gpu.needs_own_cubins(cuda) || gpu.needs_own_cubins(target.cuda().or(cuda))
        };
        let has_code = |&gpu: &_| match cuda == release.cuda {
            true => target.runs_any(&release.gpu_code, gpu, cuda),
            false if lacks_jetson(gpu) => false,
            false => gpus::generation(gpu).is_some_and(|generation| {
                let end = generation.last_cuda.map(|last| last.min(FIRST_WITHOUT_OLD_GPUS));
                cuda >= Some(generation.first_cuda) && (end.is_none() || cuda < end)
            }),
        };
        python.is_none_or(|python| release.pythons.contains(&python.major_minor()))
            && survey.platform.glibc.is_none_or(|glibc| release.glibc <= Some(glibc))
            && cuda.is_some_and(driver_is_enough)
            && target.capabilities().iter().all(has_code)
    }

    /// To an installer, `2.9.1+cpu` already satisfies `==2.9.1`.
    pub fn is_installed(&self) -> bool {
        self.survey.torch().is_some_and(|torch| {
            torch.release() == public_version(&self.release.version)
                && (torch.cuda == self.cuda || self.version() == torch.release())
        })
    }

    pub fn needs_older_numpy(&self) -> bool {
        let numpy = self.survey.environment.packages.get("numpy");
        Version::leading(&self.release.version).is_some_and(|it| it < FIRST_FOR_NUMPY_2)
            && numpy.is_some_and(|numpy| numpy.is_within(">=2.0.0.dev0"))
    }

    pub fn serves(&self, fit: &Fit) -> bool {
        fit.releases.contains(&self.position)
            && self.cuda.is_some_and(|cuda| fit.takes_cuda(cuda.major()))
    }

    /// Keeps the CUDA major, then the variant, then stays near the installed series.
    pub fn distance(&self) -> impl Ord + use<> {
        let series = |version: &str| {
            Version::leading(version).map(|version| version.major() * 1000 + version.minor())
        };
        let installed = self.survey.torch().and_then(|torch| series(&torch.version));
        let apart = installed.zip(series(&self.release.version)).map(|(a, b)| a.abs_diff(b));
        let is_cpu_only = self.survey.torch().is_some_and(|torch| torch.cuda.is_none());
        let keeps_variant = is_cpu_only || self.variant() == installed_variant(self.survey);
        let newest = (Reverse(self.release.number()), self.source, Reverse(self.cuda));
        (self.crosses_majors(), !keeps_variant, !self.release.on_pypi, apart, newest)
    }

    pub fn crosses_majors(&self) -> bool {
        self.survey.torch_cuda().zip(self.cuda).is_some_and(|(a, b)| a.major() != b.major())
    }
}

/// The CUDA version in the installed package's own version, which shows that it came from
/// PyTorch's index. PyPI allows no local versions.
pub(super) fn installed_variant(survey: &Survey) -> Option<Version> {
    let torch = survey.environment.packages.get("torch")?;
    survey.torch_cuda().filter(|_| torch.version.contains("+cu"))
}

/// Whether it has a release for each torch, as torchvision does.
pub fn is_companion(name: &str) -> bool {
    PACKAGES.torch_companions.iter().any(|companion| companion.package == name)
}

/// The index of PyTorch's from which a version such as `2.9.1+cu126` came.
pub fn index_of_build(version: &str) -> Option<SafeUrl> {
    let is_variant = |tag: &&str| {
        *tag == "cpu" || tag.strip_prefix("cu").is_some_and(|it| it.parse::<u16>().is_ok())
    };
    Some(index_of_variant(version.split_once('+').map(|(_, tag)| tag).filter(is_variant)?))
}

pub(super) fn companion_version(name: &str, torch: &str) -> Option<String> {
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

pub(super) fn with_variant(version: &str, cuda: Option<Version>) -> String {
    cuda.map_or_else(|| version.to_owned(), |cuda| format!("{version}+{}", variant_tag(cuda)))
}

fn variant_tag(cuda: Version) -> String {
    format!("cu{}{}", cuda.major(), cuda.minor())
}

pub(super) fn index_url(cuda: Version) -> SafeUrl {
    index_of_variant(&variant_tag(cuda))
}

fn index_of_variant(tag: &str) -> SafeUrl {
    format!("{INDEX}/{tag}").parse().expect("a tag has only letters and digits")
}
