//! Asks the user's indexes and pages of links what they have of a package.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use super::index_page::{self, ListedFile};
use super::listing::Listing;
use super::repository::{Repository, RepositoryKind};
use super::target::InstallTarget;
use crate::error::{AtPath, Error, Result};
use crate::packaging::summaries::{Cache, Network, Place, Shelf, Stocked, WheelFile};
use crate::safe_url::SafeUrl;
use crate::source::remote::Page;
use crate::source::{Sha256, Source};

#[derive(Debug)]
pub struct Repositories<'a> {
    pub common: Vec<Repository>,
    /// The further index from which a package came, by the package's name.
    pub own: BTreeMap<String, Repository>,
    /// The only index from which a package may come, by the package's name.
    pub tied: BTreeMap<String, Repository>,
    pub target: &'a InstallTarget,
    pub cache: &'a Cache,
    /// Without one, only this machine's folders and the `stock` have releases.
    pub network: Option<&'a Network>,
    pub stock: &'a [Stocked],
}

impl Repositories<'_> {
    /// With why each repository that gave no answer did not. It is an error if none answers.
    pub fn list(&self, name: &str) -> Result<(Listing, Vec<Error>)> {
        let is_new =
            |own: &&Repository| !self.common.iter().any(|it| it.place.is_same_as(&own.place));
        let all = match self.tied.get(name) {
            Some(tied) => vec![tied],
            None => self.common.iter().chain(self.own.get(name).filter(is_new)).collect_vec(),
        };
        let answers: Vec<_> =
            all.par_iter().map(|repository| self.files(repository, name)).collect();
        let (mut listing, mut failures) = (Listing::default(), Vec::new());
        for (repository, answer) in all.iter().zip(answers) {
            match answer {
                Ok(files) => listing.add(name, repository, files, self.target),
                Err(failure) => failures.push(failure),
            }
        }
        if !all.is_empty() && failures.len() == all.len() {
            return Err(failures.swap_remove(0));
        }
        if self.network.is_none() {
            self.keep_to_stock(name, &mut listing);
        }
        Ok((listing, failures))
    }

    fn keep_to_stock(&self, name: &str, listing: &mut Listing) {
        let stock = || self.stock.iter().filter(|it| it.declaration.name == name);
        listing.releases.retain(|release| {
            matches!(release.wheel.place, Place::File(_))
                || stock().any(|it| Some(it.sha256) == release.wheel.sha256)
        });
        let default = self.common.iter().find(|it| it.kind == RepositoryKind::DefaultIndex);
        for (stocked, repository) in stock().zip(default.into_iter().cycle()) {
            if let Ok(version) = stocked.declaration.version.parse()
                && listing.releases.iter().all(|release| release.version != version)
            {
                listing.push(name, version, WheelFile::of_stock(stocked), repository);
            }
        }
    }

    fn files(&self, repository: &Repository, name: &str) -> Result<Vec<ListedFile>> {
        match &repository.place {
            Place::File(path) if repository.is_flat() => local_files(path),
            Place::File(folder) if folder.join(name).exists() => local_files(&folder.join(name)),
            // uv also takes a plain folder of wheels as an index.
            Place::File(folder) => Ok(index_page::files_in(folder)),
            Place::Url(url) if repository.is_flat() => self.remote_files(url, repository),
            Place::Url(url) => {
                let page = url.as_folder().join(&format!("{name}/"));
                self.remote_files(&page.map_err(|why| Error::invalid(name, why))?, repository)
            }
        }
    }

    fn remote_files(&self, url: &SafeUrl, repository: &Repository) -> Result<Vec<ListedFile>> {
        let key = Sha256::of_bytes(url.to_string());
        let Some(network) = self.network else {
            let cached = self.cache.read(Shelf::Listings, key);
            return Ok(cached.and_then(|it| postcard::from_bytes(&it).ok()).unwrap_or_default());
        };
        let absent = repository.statuses_for_absent();
        let Some(page) = network.client()?.page(url, index_page::KINDS, &absent)? else {
            return Ok(Vec::new());
        };
        let files = files_on(&page)?;
        // The page itself is not cached, since its links may be signed.
        if let Ok(bytes) = postcard::to_stdvec(&files) {
            self.cache.keep(Shelf::Listings, key, &bytes);
        }
        Ok(files)
    }
}

/// `path` is a page, a folder that has one, or a folder of wheels.
fn local_files(path: &Path) -> Result<Vec<ListedFile>> {
    let page = if path.is_file() { path.to_owned() } else { path.join("index.html") };
    match Place::File(page.clone()).to_url().filter(|_| page.is_file()) {
        Some(url) => files_on(&Page { url, text: Source::Live.read_text(&page).at(&page)? }),
        None => Ok(index_page::files_in(path)),
    }
}

fn files_on(page: &Page) -> Result<Vec<ListedFile>> {
    index_page::files_on(page)
        .map_err(|why| Error::invalid(page.url.to_string(), format!("not an index's page: {why}")))
}
