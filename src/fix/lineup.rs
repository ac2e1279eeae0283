//! A release of torch, with the extensions that would have to move to go with it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::SystemTime;

use itertools::Itertools;

use super::era::Era;
use super::flaw::Flaw;
use super::obstacle::Obstacle;
use super::screen::{Exports, Screen, Torch};
use crate::checks::Problem;
use crate::error::Result;
use crate::packaging::Release;
use crate::plan::torch::Candidate;
use crate::python::torch::fit::Fit;

#[derive(Debug, Clone)]
pub struct Lineup {
    /// `None` if torch stays.
    pub release: Option<Release>,
    pub torch: Torch,
    /// The extensions that need another release.
    pub followers: Vec<Follower>,
    /// The other packages whose requirements refuse this torch. uv finds their releases.
    pub refusers: BTreeSet<String>,
    /// How far the dates of the extensions that stay lie from this torch's.
    days_apart: u64,
}

#[derive(Debug, Clone)]
pub struct Follower {
    pub name: String,
    /// Whether it could stay as a last resort, though nothing shows that it was built for this torch.
    pub binds: bool,
}

impl Screen<'_> {
    pub fn is_extension(&self, name: &str) -> bool {
        self.extensions().any(|(extension, _)| extension == name)
    }

    /// The torch of the survey, with every extension that does not fit it.
    pub fn present_lineup(&self, flaws: &[Flaw]) -> Result<Option<Lineup>> {
        let package = self.survey.environment.packages.get("torch");
        let Some(version) = package.and_then(|torch| torch.version.parse().ok()) else {
            return Ok(None);
        };
        let misfits = flaws.iter().filter(|flaw| flaw.is_misfit() && flaw.needs_fixing(self.stack));
        let misfits = misfits.filter_map(Flaw::package).unique().collect_vec();
        self.market.prepare(
            misfits.iter().copied().filter(|name| self.is_installed(name)).chain(["torch"]),
        )?;
        let era = Era::of(&version, &*self.market.listing("torch")?);
        Ok(Some(Lineup {
            release: None,
            torch: Torch {
                version,
                cuda: self.survey.torch_cuda(),
                exports: Exports::Surveyed,
                era,
            },
            followers: misfits
                .into_iter()
                .map(|name| Follower { name: name.into(), binds: false })
                .collect(),
            refusers: BTreeSet::new(),
            days_apart: 0,
        }))
    }

    /// One for each other torch that might fix `flaw`, the nearest first. The extension that is
    /// `leaving` gets another release even if its own fits.
    pub fn other_lineups(
        &self,
        flaw: &Flaw,
        leaving: Option<&str>,
    ) -> Result<Result<Vec<Lineup>, Obstacle>> {
        let extensions = self.extensions().map(|(name, _)| name.as_str());
        self.market.prepare(extensions.filter(|name| self.is_installed(name)).chain(["torch"]))?;
        let (listing, known) =
            (self.market.listing("torch")?, Candidate::all(self.survey).collect_vec());
        let releases = self.others_despite_holds("torch")?.unwrap_or_default();
        // Whoever has the CPU build chose it, unless its lack of CUDA is the fault.
        let keeps_to_cpu = self
            .stack
            .installed_version("torch")
            .is_some_and(|it| it.to_string().ends_with("+cpu"))
            && !flaw.is_fault_of_torch();
        let mut ranked = Vec::new();
        for release in releases.into_iter().rev() {
            // A private build need not export what the public one of its version does.
            let is_official = !release.repository.is_flat();
            let version = release.version.to_string();
            let candidate = known.iter().find(|it| it.version() == version).filter(|_| is_official);
            if candidate.is_some_and(|it| !it.can_run() || !has_wanted_cuda(flaw, it))
                || (version.ends_with("+cpu") && !keeps_to_cpu)
            {
                continue;
            }
            let torch = Torch {
                version: release.version.clone(),
                cuda: candidate.and_then(|it| it.cuda),
                exports: candidate.map_or(Exports::Unknown, |it| Exports::Indexed(it.position)),
                era: Era::of(&release.version, &listing),
            };
            let lineup = self.lineup(release, torch, candidate, leaving)?;
            let nearness =
                (candidate.is_none(), lineup.days_apart, candidate.map(Candidate::distance));
            ranked.push(((nearness, Reverse(lineup.torch.version.clone())), lineup));
        }
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        let lineups = ranked.into_iter().map(|(_, lineup)| lineup).collect_vec();
        Ok(if lineups.is_empty() { Err(Obstacle::NoTorch) } else { Ok(lineups) })
    }

    fn lineup(
        &self,
        release: Release,
        torch: Torch,
        candidate: Option<&Candidate>,
        leaving: Option<&str>,
    ) -> Result<Lineup> {
        let (version, packages) = (torch.version.to_string(), &self.survey.environment.packages);
        let pins = self.survey.markers.requirements_on("torch", packages);
        let refusing = pins.iter().filter(|(_, pin)| !pin.allows(&version));
        let mut refusers: BTreeSet<_> = refusing.map(|(package, _)| package.name.clone()).collect();
        let (mut followers, mut days_apart) = (Vec::new(), 0);
        for (name, fit) in self.extensions() {
            let binds = !refusers.remove(name)
                && leaving != Some(name)
                && candidate.is_none_or(|it| it.serves(fit));
            let is_pinned = pins.iter().any(|(by, pin)| by.name == *name && pin.pinned().is_some());
            let dated =
                torch.era.zip(self.date_of_build(name)?).filter(|_| !is_pinned && !fit.is_stable);
            match dated {
                _ if !binds => followers.push(Follower { name: name.clone(), binds }),
                Some((era, date)) if !era.vouches_for(date) => {
                    followers.push(Follower { name: name.clone(), binds })
                }
                Some((era, date)) => days_apart += era.days_from(date),
                None => {}
            }
        }
        Ok(Lineup { release: Some(release), torch, followers, refusers, days_apart })
    }

    /// Unknown for a release that has no wheel, since it was then built here, at any time.
    fn date_of_build(&self, name: &str) -> Result<Option<SystemTime>> {
        let package = self.survey.environment.packages.get(name);
        let Some(version) = package.and_then(|it| it.version.parse().ok()) else { return Ok(None) };
        let listing = self.market.listing(name)?;
        Ok(listing
            .date_of(&version)
            .filter(|_| listing.releases.iter().any(|it| it.version == version)))
    }

    fn extensions(&self) -> impl Iterator<Item = (&String, &Fit)> {
        self.survey.extensions.fits().iter().chain(self.survey.extensions.optional_fits())
    }

    /// Loose files go by the name of their folder, which is no package's.
    pub fn is_installed(&self, name: &str) -> bool {
        self.survey.environment.packages.get(name).is_some()
    }
}

/// A package that has builds for some CUDA versions is served only by a torch for one of those.
fn has_wanted_cuda(flaw: &Flaw, candidate: &Candidate) -> bool {
    let Problem::NoCudaBuild(faults) = &*flaw.part else { return true };
    faults[0]
        .builds
        .versions
        .iter()
        .any(|(version, _)| Some(*version) == candidate.cuda.map(|it| it.major_minor()))
}
