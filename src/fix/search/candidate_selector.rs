//! Rules out and ranks a package's releases by their previews, without downloading whole wheels.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::provider::Provider;
use super::rejection::{Incompatibility, Rejection};
use super::release_window::ReleaseWindow;
use super::request::Request;
use crate::error::Result;
use crate::native::libtorch;
use crate::packaging::Release;
use crate::python::inspect::{ObjectNeeds, Package, Preview, requirement_name};
use crate::python::requirements::Requirement;
use crate::python::{cuda_wheels, variants};
use crate::stack::survey::Survey;
use crate::version::Version;

const MAX_PREVIEWS_PER_SELECTION: usize = 48;
const MAX_CONCURRENT_PREVIEWS: usize = 3;
/// A release that is older than torch is compatible only if it uses the stable ABI, and in that
/// case so is the newest of the older releases.
const MAX_RELEASES_OLDER_THAN_TORCH: usize = 2;

/// Selects the releases that are compatible with one stack and one build of torch.
#[derive(Debug, Clone, Copy)]
pub struct CandidateSelector<'a> {
    pub request: &'a Request<'a>,
    pub provider: &'a Provider<'a>,
    pub survey: &'a Survey,
    /// This is `None` if the package does not link to torch.
    pub torch: Option<&'a TorchBuild>,
}

/// A build of torch, installed or not.
#[derive(Debug, Clone)]
pub struct TorchBuild {
    pub version: pep440_rs::Version,
    pub cuda: Option<Version>,
    pub exports: TorchExports,
    pub window: Option<ReleaseWindow>,
}

/// Where to look up the symbols that a build of torch exports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TorchExports {
    Surveyed,
    /// The build has this position in the torch index.
    Indexed(usize),
    Unknown,
}

impl CandidateSelector<'_> {
    /// Returns up to `limit` compatible releases of an extension, nearest in date to torch first.
    pub fn select_by_date(
        &self,
        name: &str,
        releases: &[Release],
        limit: usize,
    ) -> Result<Result<Vec<Release>, Rejection>> {
        let list = self.provider.release_list(name)?;
        let dates = |release: &Release| self.window().zip(list.date_of(&release.version));
        let days_apart = |it: &Release| dates(it).map_or(0, |(window, date)| window.days_to(date));
        let nearest_first =
            releases.iter().rev().sorted_by_key(|it| (days_apart(it), Reverse(&it.version)));
        let mut older_count = 0;
        let shortlist = nearest_first.filter(|release| {
            let is_older = dates(release).is_some_and(|(window, date)| window.is_too_old(date));
            older_count += usize::from(is_older);
            !is_older || older_count <= MAX_RELEASES_OLDER_THAN_TORCH
        });
        self.select(name, &shortlist.collect_vec(), releases.len(), limit)
    }

    /// Previews `shortlist` in order until `limit` releases are compatible, and returns first those
    /// that pin torch. `total` also counts the releases that are not on the shortlist.
    pub fn select(
        &self,
        name: &str,
        shortlist: &[&Release],
        total: usize,
        limit: usize,
    ) -> Result<Result<Vec<Release>, Rejection>> {
        let (mut pinning, mut others, mut ruled_out) = (Vec::new(), Vec::new(), Vec::new());
        let shortlist = &shortlist[..shortlist.len().min(MAX_PREVIEWS_PER_SELECTION)];
        for batch in shortlist.chunks(MAX_CONCURRENT_PREVIEWS) {
            for (&release, preview) in batch.iter().zip(self.provider.previews(batch)?) {
                let reason = preview.as_ref().map(|it| self.rule_out(release, it)).transpose()?;
                match reason.flatten() {
                    Some(reason) => ruled_out.push((release.version.to_string(), reason)),
                    None if preview.is_some_and(|it| self.pins_torch(&it)) => pinning.push(release),
                    None => others.push(release),
                }
            }
            if pinning.len() + others.len() >= limit {
                break;
            }
        }
        tracing::debug!(package = name, ?ruled_out, "previewed");
        if pinning.is_empty() && others.is_empty() {
            let torch = self.torch.map(|it| it.version.to_string());
            let (package, unchecked) = (name.to_owned(), total - ruled_out.len());
            return Ok(Err(Rejection::NoRelease { package, torch, ruled_out, unchecked }));
        }
        Ok(Ok(pinning.into_iter().chain(others).take(limit).cloned().collect()))
    }

    fn window(&self) -> Option<ReleaseWindow> {
        self.torch?.window
    }

    fn rule_out(&self, release: &Release, preview: &Preview) -> Result<Option<Incompatibility>> {
        if let Some(reason) = self.check_metadata(preview).or_else(|| self.check_objects(preview)) {
            return Ok(Some(reason));
        }
        let date = self.provider.release_list(&release.name)?.date_of(&release.version);
        let mut extensions = preview.needs().filter(|needs| needs.links_to_torch).peekable();
        let uses_stable_abi = extensions.peek().is_some()
            && extensions.flat_map(|it| &it.torch_symbols).all(|it| libtorch::is_stable(it));
        let installed = self.request.installed().get(&release.name);
        let had_native_code = installed.is_some_and(|it| !it.native_files.is_empty());
        Ok(match self.window().zip(date) {
            _ if self.pins_torch(preview) || uses_stable_abi => None,
            Some((window, date)) => (!window.is_near(date)).then_some(Incompatibility::ReleaseDate),
            // A project's first releases are often empty, and would pass every check.
            None => (had_native_code && preview.objects.is_empty())
                .then_some(Incompatibility::NoNativeCode),
        })
    }

    fn requirements_on_torch(&self, preview: &Preview) -> impl Iterator<Item = Requirement> {
        let is_on_torch =
            |line: &&String| self.torch.is_some() && requirement_name(line) == "torch";
        let lines = preview.requires.iter().filter(is_on_torch);
        lines.filter_map(|line| self.survey.markers.read(line, &[]))
    }

    fn pins_torch(&self, preview: &Preview) -> bool {
        self.requirements_on_torch(preview).any(|it| it.pinned().is_some())
    }

    fn check_metadata(&self, preview: &Preview) -> Option<Incompatibility> {
        let version = self.torch.map(|torch| torch.version.to_string()).unwrap_or_default();
        let unmet = self.requirements_on_torch(preview).find(|it| !it.allows(&version));
        let package = Package { requires: preview.requires.clone(), ..Package::default() };
        let libraries = cuda_wheels::declared_libraries(&self.survey.markers, &package);
        let min_cuda_major = libraries.iter().map(|it| it.cuda_major).min();
        unmet.map(Incompatibility::Requires).or_else(|| self.check_driver(min_cuda_major?))
    }

    /// Checks the wheel's shared objects. A package loads one object from each group of variants,
    /// so a release is ruled out only if a whole group is incompatible.
    fn check_objects(&self, preview: &Preview) -> Option<Incompatibility> {
        let tag = self.survey.environment.installation.module_tag().unwrap_or_default();
        let objects = preview.objects.iter();
        let loadable =
            objects.filter(|(path, _)| !path.contains(".cpython-") || path.contains(&tag));
        let missing = self.missing_symbols(preview);
        let check = |needs: &ObjectNeeds| {
            if let Some(name) = needs.torch_symbols.iter().find(|it| missing.contains(it.as_str()))
            {
                return Some(Incompatibility::MissingSymbol(name.clone()));
            }
            let major = needs.cuda_major?;
            match self.torch.and_then(|torch| torch.cuda).filter(|_| needs.links_to_torch) {
                Some(cuda) if cuda.major() != major => Some(Incompatibility::OtherCuda(major)),
                _ => self.check_driver(major),
            }
        };
        let groups = loadable.into_group_map_by(|(path, _)| variants::group_key(path));
        groups.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).find_map(|(_, members)| {
            let reasons = members.iter().map(|(_, needs)| check(needs.as_ref()?));
            reasons.collect::<Option<Vec<_>>>()?.pop()
        })
    }

    /// Returns the symbols that the wheel imports and that torch is known not to export.
    fn missing_symbols<'p>(&self, preview: &'p Preview) -> BTreeSet<&'p str> {
        let mut names: BTreeSet<_> =
            preview.needs().flat_map(|it| &it.torch_symbols).map(String::as_str).collect();
        let exporters = self.survey.extensions.releases.exporters(&names);
        // A symbol that no torch exports may be defined by an object that the preview left out.
        names.retain(|name| preview.is_complete() || exporters.contains_key(name));
        let libraries = &self.survey.startup_libraries;
        names.retain(|name| match self.torch.map_or(TorchExports::Unknown, |it| it.exports) {
            TorchExports::Surveyed => !libraries.iter().any(|it| it.defines(name)),
            TorchExports::Indexed(at) => !exporters.get(name).is_some_and(|it| it.contains(&at)),
            TorchExports::Unknown => false,
        });
        names
    }

    fn check_driver(&self, cuda_major: u32) -> Option<Incompatibility> {
        (self.survey.target.supports_cuda_major(cuda_major) == Some(false))
            .then_some(Incompatibility::CudaTooNew(cuda_major))
    }
}
