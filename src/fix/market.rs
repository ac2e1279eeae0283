//! Where a search gets releases from: their lists, their first bytes, their summaries, and uv.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use crate::error::Result;
use crate::packaging::summaries::{self, WheelFile};
use crate::packaging::uv::Failure;
use crate::packaging::{Additions, Choice, Listing, Locked, Release, Repositories, Resolver};
use crate::python::inspect::{Preview, Summary};

/// It remembers each answer, since many drafts ask the same.
#[derive(Debug)]
pub struct Market<'a> {
    repositories: Repositories<'a>,
    resolver: &'a Resolver<'a>,
    subject: &'a Path,
    listings: RefCell<BTreeMap<String, Rc<Listing>>>,
    previews: RefCell<BTreeMap<String, Option<Rc<Preview>>>>,
    summaries: RefCell<BTreeMap<String, Arc<Summary>>>,
    /// In words, what could not be looked at.
    gaps: RefCell<BTreeSet<String>>,
}

impl<'a> Market<'a> {
    pub fn new(
        repositories: Repositories<'a>,
        resolver: &'a Resolver<'a>,
        subject: &'a Path,
    ) -> Self {
        let (listings, previews, summaries, gaps) = <_>::default();
        Self { repositories, resolver, subject, listings, previews, summaries, gaps }
    }

    pub fn is_offline(&self) -> bool {
        self.repositories.network.is_none()
    }

    /// The packages whose releases were looked for, each with how many there were to choose from.
    pub fn searched(&self) -> Vec<(String, usize)> {
        self.listings.borrow().iter().map(|(name, it)| (name.clone(), it.releases.len())).collect()
    }

    pub fn gaps(&self) -> BTreeSet<String> {
        self.gaps.borrow().clone()
    }

    /// Fetches these packages' lists side by side.
    pub(super) fn prepare<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<()> {
        let new =
            names.into_iter().filter(|name| !self.listings.borrow().contains_key(*name)).unique();
        let repositories = &self.repositories;
        let answers: Vec<_> =
            new.collect_vec().into_par_iter().map(|name| (name, repositories.list(name))).collect();
        for (name, answer) in answers {
            let (listing, failures) = answer?;
            self.gaps
                .borrow_mut()
                .extend(failures.iter().map(|why| format!("the releases at {why}")));
            self.listings.borrow_mut().insert(name.to_owned(), listing.into());
        }
        Ok(())
    }

    pub(super) fn listing(&self, name: &str) -> Result<Rc<Listing>> {
        self.prepare([name])?;
        Ok(Rc::clone(&self.listings.borrow()[name]))
    }

    /// In the order of `releases`, fetched side by side.
    pub(super) fn previews(&self, releases: &[&Release]) -> Result<Vec<Option<Rc<Preview>>>> {
        let wheels = || releases.iter().map(|release| &release.wheel);
        let new = wheels()
            .filter(|wheel| !self.previews.borrow().contains_key(&key(wheel)))
            .collect_vec();
        let Repositories { cache, network, .. } = self.repositories;
        let fetched: Vec<_> = new
            .par_iter()
            .map(|wheel| summaries::preview(cache, wheel, network))
            .collect::<Result<_>>()?;
        let mut known = self.previews.borrow_mut();
        known.extend(new.into_iter().map(key).zip(fetched.into_iter().map(|it| it.map(Rc::new))));
        Ok(wheels().map(|wheel| known[&key(wheel)].clone()).collect())
    }

    pub(super) fn summaries(&self, wheels: &[&WheelFile]) -> Result<Vec<Arc<Summary>>> {
        let mut known = self.summaries.borrow_mut();
        let new =
            wheels.iter().copied().filter(|wheel| !known.contains_key(&key(wheel))).collect_vec();
        let fetched = summaries::summarise_all(&new, self.repositories.network)?;
        known.extend(new.into_iter().map(key).zip(fetched));
        Ok(wheels.iter().map(|wheel| Arc::clone(&known[&key(wheel)])).collect())
    }

    pub(super) fn resolve(&self, mut additions: Additions) -> Result<Result<Vec<Locked>, Failure>> {
        let mut sources = self.resolver.sources.pass_over_refusals();
        match self.is_offline() {
            true => sources = sources.without_indexes(),
            false => additions.tied = self.repositories.tied.clone(),
        }
        let mut resolved = match self.resolver.add(&additions, &sources, self.subject)? {
            Err(failure) if !failure.is_unsolvable() => return Err(failure.about(self.subject)),
            other => other,
        };
        // Offline, uv knows a wheel of the stock only by its stand-in.
        for locked in
            resolved.iter_mut().flatten().filter(|locked| self.resolver.is_stand_in(locked))
        {
            let mut stock = self.repositories.stock.iter().map(|it| (&it.declaration, it));
            let found = stock
                .find(|(it, _)| it.name == locked.id.name && it.version == locked.id.release());
            if let (Some((_, stocked)), Choice::Wheel { file, .. }) = (found, &mut locked.choice) {
                *file = WheelFile::of_stock(stocked);
            }
        }
        Ok(resolved)
    }
}

/// Two pages of links may each have a wheel of one name.
fn key(wheel: &WheelFile) -> String {
    wheel.sha256.map_or_else(|| wheel.place.to_string(), |hash| hash.to_string())
}
