//! Lists the releases of a package on the user's indexes and `--find-links` locations.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use crate::error::{AtPath, Error, Result};
use crate::packaging::index_page::{self, ListedFile};
use crate::packaging::summaries::{Cache, CacheBucket, KnownWheel, Network, UrlOrPath, WheelFile};
use crate::packaging::{InstallTarget, ReleaseList, Repository, RepositoryKind};
use crate::safe_url::SafeUrl;
use crate::source::remote::Page;
use crate::source::{Sha256, Source};

#[derive(Debug)]
pub struct ReleaseFinder<'a> {
    pub common: Vec<Repository>,
    /// Maps a package name to the extra index that its installed build came from.
    pub extra_indexes: BTreeMap<String, Repository>,
    /// Maps a package name to the only index that it may come from.
    pub index_pins: BTreeMap<String, Repository>,
    pub target: &'a InstallTarget,
    pub cache: &'a Cache,
    /// `None` when offline, where only local folders and `known_wheels` provide releases.
    pub network: Option<&'a Network>,
    pub known_wheels: &'a [KnownWheel],
}

impl ReleaseFinder<'_> {
    /// Returns the releases of `name`, and the error of each repository that failed. Fails if every
    /// repository does.
    pub fn list(&self, name: &str) -> Result<(ReleaseList, Vec<Error>)> {
        let is_new =
            |new: &&Repository| !self.common.iter().any(|it| it.location.is_same_as(&new.location));
        let all = match self.index_pins.get(name) {
            Some(tied) => vec![tied],
            None => {
                self.common.iter().chain(self.extra_indexes.get(name).filter(is_new)).collect_vec()
            }
        };
        let results: Vec<_> = all.par_iter().map(|it| self.files(it, name)).collect();
        let (mut listing, mut failures) = (ReleaseList::default(), Vec::new());
        for (repository, result) in all.iter().zip(results) {
            match result {
                Ok(files) => listing.add(name, repository, files, self.target),
                Err(failure) => failures.push(failure),
            }
        }
        if !all.is_empty() && failures.len() == all.len() {
            return Err(failures.swap_remove(0));
        }
        if self.network.is_none() {
            self.restrict_to_offline(name, &mut listing);
        }
        Ok((listing, failures))
    }

    /// Keeps only local files and known wheels in `listing`, and adds the missing known wheels.
    fn restrict_to_offline(&self, name: &str, listing: &mut ReleaseList) {
        let known_wheels = || self.known_wheels.iter().filter(|it| it.declaration.name == name);
        listing.releases.retain(|release| {
            matches!(release.wheel.location, UrlOrPath::File(_))
                || known_wheels().any(|it| Some(it.sha256) == release.wheel.sha256)
        });
        let default = self.common.iter().find(|it| it.kind == RepositoryKind::DefaultIndex);
        for (wheel, repository) in known_wheels().zip(default.into_iter().cycle()) {
            if let Ok(version) = wheel.declaration.version.parse()
                && listing.releases.iter().all(|release| release.version != version)
            {
                listing.push(name, version, WheelFile::from_known(wheel), repository);
            }
        }
    }

    fn files(&self, repository: &Repository, name: &str) -> Result<Vec<ListedFile>> {
        match &repository.location {
            UrlOrPath::File(path) if repository.is_flat() => local_files(path),
            UrlOrPath::File(folder) if folder.join(name).exists() => {
                local_files(&folder.join(name))
            }
            // uv also accepts a plain folder of wheels as an index.
            UrlOrPath::File(folder) => Ok(index_page::list_folder(folder)),
            UrlOrPath::Url(url) if repository.is_flat() => self.remote_files(url, repository),
            UrlOrPath::Url(url) => {
                let page = url.as_folder().join(&format!("{name}/"));
                self.remote_files(&page.map_err(|why| Error::invalid(name, why))?, repository)
            }
        }
    }

    fn remote_files(&self, url: &SafeUrl, repository: &Repository) -> Result<Vec<ListedFile>> {
        let key = Sha256::of_bytes(url.to_string());
        let Some(network) = self.network else {
            let cached = self.cache.read(CacheBucket::Listings, key);
            return Ok(cached.and_then(|it| postcard::from_bytes(&it).ok()).unwrap_or_default());
        };
        let absent = repository.not_found_statuses();
        let Some(page) = network.client()?.page(url, index_page::ACCEPT, &absent)? else {
            return Ok(Vec::new());
        };
        let files = files_on(&page)?;
        // The page itself is not cached, since its links may be signed.
        if let Ok(bytes) = postcard::to_stdvec(&files) {
            self.cache.write_or_warn(CacheBucket::Listings, key, &bytes);
        }
        Ok(files)
    }
}

/// Lists the files at `path`: an index page, a folder with an `index.html`, or a folder of wheels.
fn local_files(path: &Path) -> Result<Vec<ListedFile>> {
    let page = if path.is_file() { path.to_owned() } else { path.join("index.html") };
    match UrlOrPath::File(page.clone()).to_url().filter(|_| page.is_file()) {
        Some(url) => files_on(&Page { url, text: Source::Live.read_text(&page).at(&page)? }),
        None => Ok(index_page::list_folder(path)),
    }
}

fn files_on(page: &Page) -> Result<Vec<ListedFile>> {
    index_page::parse_page(page)
        .map_err(|why| Error::invalid(page.url.to_string(), format!("invalid index page: {why}")))
}
