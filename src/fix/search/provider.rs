//! Fetches release lists, previews and summaries for the search, and runs uv for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use pep440_rs::Version;
use rayon::prelude::*;

use crate::error::Result;
use crate::packaging::summaries::{self, Excerpt, WheelFile};
use crate::packaging::uv::UvError;
use crate::packaging::{
    Artifact, InstallRequest, LockedPackage, Release, ReleaseFinder, ReleaseList, Resolver,
};
use crate::python::inspect::{Preview, Summary};
use crate::python::torch::variant::is_companion;

/// The search's access to the indexes. It caches what it fetches, since many drafts need the same.
#[derive(Debug)]
pub struct Provider<'a> {
    finder: ReleaseFinder<'a>,
    resolver: &'a Resolver<'a>,
    /// The path of the stack, for error messages.
    path: &'a Path,
    lists: RefCell<BTreeMap<String, Rc<ReleaseList>>>,
    previews: RefCell<BTreeMap<String, Option<Rc<Preview>>>>,
    summaries: RefCell<BTreeMap<String, Arc<Summary>>>,
    failures: RefCell<BTreeSet<String>>,
}

impl<'a> Provider<'a> {
    pub fn new(finder: ReleaseFinder<'a>, resolver: &'a Resolver<'a>, path: &'a Path) -> Self {
        let (lists, previews, summaries, failures) = <_>::default();
        Self { finder, resolver, path, lists, previews, summaries, failures }
    }

    pub fn is_offline(&self) -> bool {
        self.finder.network.is_none()
    }

    /// Returns the number of releases that were found for each package that was looked up.
    pub fn release_counts(&self) -> Vec<(String, usize)> {
        self.lists.borrow().iter().map(|(name, it)| (name.clone(), it.releases.len())).collect()
    }

    /// Returns a description of each list of releases that could not be fetched.
    pub fn fetch_failures(&self) -> BTreeSet<String> {
        self.failures.borrow().iter().map(|why| format!("the releases at {why}")).collect()
    }

    /// Fetches the release lists of these packages in parallel.
    pub(super) fn prefetch<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<()> {
        let (finder, mut cached) = (&self.finder, self.lists.borrow_mut());
        let new = names.into_iter().filter(|it| !cached.contains_key(*it)).unique().collect_vec();
        let results: Vec<_> = new.par_iter().map(|name| finder.list(name)).collect();
        for (name, result) in new.into_iter().zip(results) {
            let (list, failures) = result?;
            self.failures.borrow_mut().extend(failures.iter().map(ToString::to_string));
            cached.insert(name.to_owned(), list.into());
        }
        Ok(())
    }

    pub(super) fn release_list(&self, name: &str) -> Result<Rc<ReleaseList>> {
        self.prefetch([name])?;
        Ok(Rc::clone(&self.lists.borrow()[name]))
    }

    /// Returns the releases of a package, or `None` if it has some and none can be trusted.
    ///
    /// If the default index lacks the `installed` version, the package is assumed to be private.
    /// That index's releases may then be an unrelated project's, and are left out.
    pub(super) fn trusted_releases(
        &self,
        name: &str,
        installed: Option<Version>,
    ) -> Result<Option<Vec<Release>>> {
        let list = self.release_list(name)?;
        let is_public = name == "torch"
            || is_companion(name)
            || self.is_offline()
            || installed.is_none_or(|it| list.on_default_index.contains(&it.without_local()));
        let mut trusted = list.releases.clone();
        trusted.retain(|it| is_public || !it.is_on_default_index());
        Ok((!trusted.is_empty() || list.releases.is_empty()).then_some(trusted))
    }

    /// Fetches previews in parallel, and returns them in the order of `releases`.
    pub(super) fn previews(&self, releases: &[&Release]) -> Result<Vec<Option<Rc<Preview>>>> {
        let mut cached = self.previews.borrow_mut();
        let wheels = releases.iter().map(|release| &release.wheel);
        let new = wheels.clone().filter(|it| !cached.contains_key(&cache_key(it))).collect_vec();
        let ReleaseFinder { cache, network, .. } = self.finder;
        let fetched = new.par_iter().map(|wheel| summaries::preview(cache, wheel, network));
        let fetched = fetched.collect::<Result<Vec<_>>>()?.into_iter().map(|it| it.map(Rc::new));
        cached.extend(new.into_iter().map(cache_key).zip(fetched));
        Ok(wheels.map(|wheel| cached[&cache_key(wheel)].clone()).collect())
    }

    pub(super) fn excerpt<'w>(&'w self, wheel: &'w WheelFile) -> Result<Excerpt<'w>> {
        Excerpt::open(self.finder.cache, wheel, self.finder.network)
    }

    pub(super) fn summaries(&self, wheels: &[&WheelFile]) -> Result<Vec<Arc<Summary>>> {
        let mut cached = self.summaries.borrow_mut();
        let mut new = wheels.to_vec();
        new.retain(|wheel| !cached.contains_key(&cache_key(wheel)));
        let fetched = summaries::summarise_all(&new, self.finder.network)?;
        cached.extend(new.into_iter().map(cache_key).zip(fetched));
        Ok(wheels.iter().map(|wheel| Arc::clone(&cached[&cache_key(wheel)])).collect())
    }

    /// Resolves `request` with uv. The inner error means that there is no solution.
    pub(super) fn resolve(
        &self,
        mut request: InstallRequest,
    ) -> Result<Result<Vec<LockedPackage>, UvError>> {
        let mut sources = self.resolver.sources.ignoring_auth_errors();
        match self.is_offline() {
            true => sources = sources.without_indexes(),
            false => request.index_pins = self.finder.index_pins.clone(),
        }
        let mut resolved = match self.resolver.resolve_install(&request, &sources, self.path)? {
            Err(error) if !error.is_unsolvable() => return Err(error.into_error(self.path)),
            other => other,
        };
        // Offline, uv sees stubs in place of the cached wheels, so swap the real wheels back in.
        let stubs = resolved.iter_mut().flatten().filter(|it| self.resolver.is_stub_wheel(it));
        for LockedPackage { id, artifact } in stubs {
            let known = self.finder.known_wheels.iter().find(|wheel| {
                wheel.declaration.name == id.name && wheel.declaration.version == id.version_text()
            });
            if let (Some(known), Artifact::Wheel { file, .. }) = (known, artifact) {
                *file = WheelFile::from_known(known);
            }
        }
        Ok(resolved)
    }
}

/// Returns the wheel's hash or location. Two `--find-links` pages may have wheels of the same name.
fn cache_key(wheel: &WheelFile) -> String {
    wheel.sha256.map_or_else(|| wheel.location.to_string(), |hash| hash.to_string())
}
