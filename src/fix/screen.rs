//! Rules releases out by their first bytes, and ranks those that are left.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use pep440_rs::Version as PackageVersion;

use super::era::Era;
use super::market::Market;
use super::obstacle::{Hold, Misfit, Obstacle};
use super::stack::Stack;
use crate::error::Result;
use crate::native::libtorch;
use crate::packaging::{Release, RepositoryKind};
use crate::plan::torch::is_companion;
use crate::python::inspect::{Links, Package, Preview, name_in};
use crate::python::requirements::Requirement;
use crate::python::{cuda_wheels, variants};
use crate::stack::survey::Survey;
use crate::version::Version;

/// How many releases of one package are read in one search for it, and how many side by side.
const MAX_PREVIEWS: usize = 48;
const BATCH: usize = 3;
/// Of the releases that are older than a torch, only one for its stable ABI can fit, and then the last.
const MAX_OLDER: usize = 2;

/// Holds releases against one world.
#[derive(Debug, Clone, Copy)]
pub struct Screen<'a> {
    pub stack: &'a Stack<'a>,
    pub market: &'a Market<'a>,
    pub survey: &'a Survey,
    /// Needed only for a package that links to it.
    pub torch: Option<&'a Torch>,
}

/// A build of torch, installed or not.
#[derive(Debug, Clone)]
pub struct Torch {
    pub version: PackageVersion,
    pub cuda: Option<Version>,
    pub exports: Exports,
    pub era: Option<Era>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exports {
    /// Those of the survey's own torch.
    Surveyed,
    /// At this position in the index of releases.
    Indexed(usize),
    Unknown,
}

impl Screen<'_> {
    /// Every release to which an installed package may move, the oldest first.
    pub fn others(&self, name: &str) -> Result<Result<Vec<Release>, Obstacle>> {
        let held =
            |hold| Obstacle::Held { package: self.survey.package_id(name), hold, instead: None };
        if let Some(hold) = self.stack.hold_on(name) {
            return Ok(Err(held(hold)));
        }
        Ok(self.others_despite_holds(name)?.ok_or_else(|| held(Hold::Private)))
    }

    /// `None` if the only ones may be a stranger's.
    pub fn others_despite_holds(&self, name: &str) -> Result<Option<Vec<Release>>> {
        let (listing, installed) = (self.market.listing(name)?, self.stack.installed_version(name));
        let is_public = name == "torch"
            || is_companion(name)
            || self.market.is_offline()
            || installed
                .as_ref()
                .is_none_or(|it| listing.on_default_index.contains(&it.clone().without_local()));
        let trusted = listing
            .releases
            .iter()
            .filter(|it| is_public || it.repository.kind != RepositoryKind::DefaultIndex);
        let trusted = trusted.collect_vec();
        let current =
            self.survey.environment.packages.get(name).and_then(|it| it.version.parse().ok());
        let takes_prereleases = installed.is_some_and(|it| it.any_prerelease());
        let is_other = |it: &&&Release| {
            (takes_prereleases || !it.version.any_prerelease())
                && (Some(&it.version) != current.as_ref()
                    || (it.is_ambiguous && it.repository.is_flat()))
        };
        let others = trusted.iter().filter(is_other).map(|it| (*it).clone()).collect();
        Ok((!trusted.is_empty() || listing.releases.is_empty()).then_some(others))
    }

    /// The first `wanted` of an extension's `releases` that go with the torch, the likeliest first.
    pub fn for_torch(
        &self,
        name: &str,
        releases: &[Release],
        wanted: usize,
    ) -> Result<Result<Vec<Release>, Obstacle>> {
        let (listing, era) = (self.market.listing(name)?, self.torch.and_then(|torch| torch.era));
        let dated = |release: &Release| era.zip(listing.date_of(&release.version));
        let distance =
            |release: &&Release| dated(release).map_or(0, |(era, date)| era.days_from(date));
        let nearest_first =
            releases.iter().rev().sorted_by_key(|it| (distance(it), Reverse(&it.version)));
        let mut older = 0;
        let worth_reading = nearest_first.filter(|release| {
            let is_older = dated(release).is_some_and(|(era, date)| era.is_after(date));
            older += usize::from(is_older);
            !is_older || older <= MAX_OLDER
        });
        self.first_fitting(name, &worth_reading.collect_vec(), releases.len(), wanted)
    }

    /// Reads `releases` in their order until `wanted` of them have passed. `total` counts those that
    /// were passed over too.
    pub fn first_fitting(
        &self,
        name: &str,
        releases: &[&Release],
        total: usize,
        wanted: usize,
    ) -> Result<Result<Vec<Release>, Obstacle>> {
        let (mut fitting, mut ruled_out) = (Vec::new(), Vec::new());
        for batch in releases[..releases.len().min(MAX_PREVIEWS)].chunks(BATCH) {
            for (release, preview) in batch.iter().zip(self.market.previews(batch)?) {
                match preview.as_deref().map(|preview| self.judge(release, preview)).transpose()? {
                    Some(Some(misfit)) => ruled_out.push((release.version.to_string(), misfit)),
                    _ => fitting
                        .push((!preview.is_some_and(|it| self.is_pinned(&it)), (*release).clone())),
                }
            }
            if fitting.len() >= wanted {
                break;
            }
        }
        tracing::debug!(package = name, ?ruled_out, "screened");
        if fitting.is_empty() {
            let (torch, unread) =
                (self.torch.map(|it| it.version.to_string()), total - ruled_out.len());
            return Ok(Err(Obstacle::NoRelease {
                package: name.to_owned(),
                torch,
                ruled_out,
                unread,
            }));
        }
        fitting.sort_by_key(|(is_loose, _)| *is_loose);
        Ok(Ok(fitting.into_iter().map(|(_, release)| release).take(wanted).collect()))
    }

    fn judge(&self, release: &Release, preview: &Preview) -> Result<Option<Misfit>> {
        if let Some(misfit) = self.by_metadata(preview).or_else(|| self.by_objects(preview)) {
            return Ok(Some(misfit));
        }
        let date = self.market.listing(&release.name)?.date_of(&release.version);
        let is_timely = self
            .torch
            .and_then(|torch| torch.era)
            .zip(date)
            .map(|(era, date)| era.vouches_for(date));
        let mut extensions = preview.links().filter(|links| links.links_to_torch).peekable();
        let is_stable = extensions.peek().is_some()
            && extensions.flat_map(|it| &it.torch_symbols).all(|it| libtorch::is_stable(it));
        let had_native_code = self
            .stack
            .environment
            .packages
            .get(&release.name)
            .is_some_and(|it| !it.native_files.is_empty());
        Ok(match is_timely {
            _ if self.is_pinned(preview) || is_stable => None,
            Some(is_timely) => (!is_timely).then_some(Misfit::Unvouched),
            // A project's first releases are often empty, and would pass every check.
            None => (had_native_code && preview.objects.is_empty()).then_some(Misfit::NoNativeCode),
        })
    }

    fn requirements_on_torch<'p>(
        &'p self,
        preview: &'p Preview,
    ) -> impl Iterator<Item = Requirement> + 'p {
        let lines =
            preview.requires.iter().filter(|line| self.torch.is_some() && name_in(line) == "torch");
        lines.filter_map(|line| self.survey.markers.read(line, &[]))
    }

    fn is_pinned(&self, preview: &Preview) -> bool {
        self.requirements_on_torch(preview).any(|it| it.pinned().is_some())
    }

    fn by_metadata(&self, preview: &Preview) -> Option<Misfit> {
        let version = self.torch.map(|torch| torch.version.to_string()).unwrap_or_default();
        let unmet = self.requirements_on_torch(preview).find(|it| !it.allows(&version));
        let package = Package { requires: preview.requires.clone(), ..Package::default() };
        let oldest = cuda_wheels::declared(&self.survey.markers, &package)
            .iter()
            .map(|it| it.cuda_major)
            .min();
        unmet.map(Misfit::Requires).or_else(|| self.too_new(oldest?))
    }

    /// A package loads one member of each family of variants, so all of one family have to fail.
    fn by_objects(&self, preview: &Preview) -> Option<Misfit> {
        let tag = self.survey.environment.installation.module_tag().unwrap_or_default();
        let loadable = preview
            .objects
            .iter()
            .filter(|(path, _)| !path.contains(".cpython-") || path.contains(&tag));
        let lacking = self.lacking(preview);
        let misfit = |links: &Links| {
            let torch_cuda =
                self.torch.and_then(|torch| torch.cuda).filter(|_| links.links_to_torch);
            let other_cuda =
                links.cuda_major.filter(|major| torch_cuda.is_some_and(|it| it.major() != *major));
            let symbol = links.torch_symbols.iter().find(|name| lacking.contains(name.as_str()));
            (symbol.cloned().map(Misfit::Symbol).or(other_cuda.map(Misfit::OtherCuda)))
                .or_else(|| self.too_new(links.cuda_major?))
        };
        let families = loadable.into_group_map_by(|(path, _)| variants::family(path));
        families.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).find_map(|(_, members)| {
            let misfits: Option<Vec<_>> =
                members.iter().map(|(_, links)| misfit(links.as_ref()?)).collect();
            misfits?.pop()
        })
    }

    /// The symbols that it uses and the torch is known not to have.
    fn lacking<'p>(&self, preview: &'p Preview) -> BTreeSet<&'p str> {
        let mut names: BTreeSet<_> =
            preview.links().flat_map(|it| &it.torch_symbols).map(String::as_str).collect();
        let exports = self.torch.map_or(Exports::Unknown, |torch| torch.exports);
        let exporters = self.survey.extensions.releases.exporters(&names);
        // One that no torch has may be defined by an object that was not read.
        names.retain(|name| preview.is_whole() || exporters.contains_key(name));
        names.retain(|name| match exports {
            Exports::Surveyed => !self.survey.startup_libraries.iter().any(|it| it.defines(name)),
            Exports::Indexed(position) => {
                !exporters.get(name).is_some_and(|set| set.contains(&position))
            }
            Exports::Unknown => false,
        });
        names
    }

    fn too_new(&self, major: u32) -> Option<Misfit> {
        (self.survey.target.runs_major(major) == Some(false)).then_some(Misfit::CudaTooNew(major))
    }
}
