//! Turns a proposal into drafts, by choosing the releases that it leaves open.

use std::rc::Rc;

use itertools::Itertools;
use pep440_rs::{Version, VersionSpecifiers};

use super::draft::{Draft, Reason};
use super::flaw::Flaw;
use super::lineup::{Follower, Lineup};
use super::obstacle::Obstacle;
use super::screen::Screen;
use super::trial::Trial;
use crate::checks::Step;
use crate::error::Result;
use crate::packaging::Release;

/// How many releases of one package are tried for one flaw.
const MAX_RELEASES: usize = 4;

impl Screen<'_> {
    /// A draft for each release of one package that is worth a trial.
    pub fn moves(
        &self,
        from: &Trial,
        flaw: &Flaw,
        name: &str,
        versions: &VersionSpecifiers,
    ) -> Result<Result<Vec<Draft>, Obstacle>> {
        let releases = match self.others(name)? {
            Ok(releases) => {
                releases.into_iter().filter(|it| versions.contains(&it.version)).collect_vec()
            }
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let lineup = if self.is_extension(name) { self.present_lineup(&[])? } else { None };
        let screen = Screen { torch: lineup.as_ref().map(|it| &it.torch), ..*self };
        let fitting = match lineup {
            Some(_) => screen.for_torch(name, &releases, MAX_RELEASES)?,
            None => {
                let nearest = nearest_first(&releases, self.stack.installed_version(name));
                let mut fitting =
                    screen.first_fitting(name, &nearest, releases.len(), MAX_RELEASES)?;
                // If no near release will do, the fault was most likely fixed by the newest.
                let newest = releases
                    .last()
                    .filter(|it| Some(&it.version) > self.stack.installed_version(name).as_ref());
                fitting.iter_mut().for_each(|fitting| fitting.extend(newest.cloned()));
                fitting
            }
        };
        let draft = |release: Release| {
            let mut draft = from.draft.clone();
            draft.want(&release, Reason::Fixes(Rc::clone(&flaw.part)), self.stack);
            draft
        };
        Ok(fitting.map(|releases| releases.into_iter().map(draft).collect()))
    }

    /// With whether every extension is served. One that is not was broken before, or only loses a feature.
    pub fn line_up(
        &self,
        from: &Trial,
        flaw: &Flaw,
        lineup: &Lineup,
    ) -> Result<Result<(Draft, bool), Obstacle>> {
        let (mut draft, mut serves_all) = (from.draft.clone(), true);
        let (screen, torch) =
            (Screen { torch: Some(&lineup.torch), ..*self }, lineup.torch.version.to_string());
        // A torch that this plan has chosen stays, or each flaw could undo the work of the last.
        if lineup.release.is_some() && draft.moves_torch() {
            return Ok(Err(Obstacle::NoTorch));
        }
        if let Some(hold) = self.stack.hold_on("torch").filter(|_| lineup.release.is_some()) {
            let instead =
                lineup.followers.iter().all(|it| flaw.package() != Some(&it.name)).then_some(torch);
            return Ok(Err(Obstacle::Held {
                package: from.survey.package_id("torch"),
                hold,
                instead,
            }));
        }
        for Follower { name, binds } in &lineup.followers {
            let own_flaw =
                from.flaws.iter().find(|it| it.is_misfit() && it.package() == Some(name));
            let found = match screen.is_installed(name).then(|| screen.others(name)).transpose()? {
                Some(Ok(releases)) => screen.for_torch(name, &releases, 1)?,
                Some(Err(held)) => Err(held),
                None => Err(Obstacle::WouldBreak { torch: torch.clone(), package: name.clone() }),
            };
            let may_be_left =
                own_flaw.is_some() || from.survey.extensions.optional_fits().contains_key(name);
            match found {
                Ok(releases) => {
                    let fixes = own_flaw
                        .filter(|_| lineup.release.is_none())
                        .map(|it| Reason::Fixes(Rc::clone(&it.part)));
                    draft.want(
                        &releases[0],
                        fixes.unwrap_or(Reason::GoesWithTorch(torch.clone())),
                        self.stack,
                    );
                }
                Err(_) if *binds => serves_all = false,
                Err(_) if may_be_left && flaw.package() != Some(name) => serves_all = false,
                Err(obstacle) if lineup.release.is_none() => return Ok(Err(obstacle)),
                Err(_) => return Ok(Err(Obstacle::WouldBreak { torch, package: name.clone() })),
            }
        }
        if let Some(release) = &lineup.release {
            draft.want(release, Reason::Fixes(Rc::clone(&flaw.whole)), self.stack);
        }
        Ok(Ok((draft, serves_all)))
    }

    pub fn follow_steps(
        &self,
        from: &Trial,
        flaw: &Flaw,
        steps: &[Step],
    ) -> Result<Draft, Obstacle> {
        let (mut draft, reason) = (from.draft.clone(), Reason::Fixes(Rc::clone(&flaw.whole)));
        steps.iter().for_each(|step| _ = draft.take(step, &reason));
        let moved = draft
            .wanted
            .iter()
            .filter(|(_, it)| !it.requirement.contains('['))
            .map(|(name, _)| name);
        match moved
            .chain(draft.removed.keys())
            .find_map(|name| Some((name, self.stack.hold_on(name)?)))
        {
            Some((name, hold)) => {
                Err(Obstacle::Held { package: from.survey.package_id(name), hold, instead: None })
            }
            None => Ok(draft),
        }
    }
}

/// The newest of each series, by how many series lie between it and the installed one.
fn nearest_first(releases: &[Release], installed: Option<Version>) -> Vec<&Release> {
    let series = |version: &Version| version.release().iter().take(2).copied().collect_vec();
    let newest = releases.iter().rev().unique_by(|it| {
        (
            series(&it.version),
            it.version.local().to_vec(),
            it.is_ambiguous.then_some(&it.wheel.name),
        )
    });
    let (newer, older): (Vec<_>, Vec<_>) =
        newest.partition(|it| Some(&it.version) >= installed.as_ref());
    newer.into_iter().rev().interleave(older).collect()
}
