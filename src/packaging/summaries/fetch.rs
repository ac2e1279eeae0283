//! Gets each wheel's summary from the nearest place: the cache, the catalogue, or the wheel itself.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::bundle::CATALOGUE;
use super::{Cache, Place, Shelf, encoding};
use crate::error::{AtPath, Error, Result};
use crate::python::inspect::Summary;
use crate::source::Sha256;
use crate::source::remote::{Client, Credentials};
use crate::source::{Blob, Progress};
use crate::text::{agree, some};

const CONNECTIONS: usize = 8;

/// A wheel, as a lock names it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WheelFile {
    pub name: String,
    pub place: Place,
    pub sha256: Option<Sha256>,
    /// The hashes that `--hash` lists for its package. It must have one of them, if there are any.
    #[serde(skip)]
    pub allowed_hashes: Vec<Sha256>,
    pub size: Option<u64>,
}

/// How wheels may be downloaded.
#[derive(Debug)]
pub struct Network {
    credentials: Credentials,
    /// How long a connection may give nothing.
    timeout: Duration,
    /// Made on first use, since reading the system's certificates takes a while.
    client: OnceLock<Client>,
}

impl WheelFile {
    pub fn new(name: String, place: Place, sha256: Option<Sha256>, size: Option<u64>) -> Self {
        Self { name, place, sha256, allowed_hashes: Vec::new(), size }
    }

    /// Whether there is a hash to check it against.
    pub fn is_verified(&self) -> bool {
        self.sha256.is_some() || !self.allowed_hashes.is_empty()
    }

    /// The hash under which it may be looked up without being read. A file on this machine may have
    /// been rebuilt since it was locked, so it is hashed each time.
    pub(super) fn trusted_hash(&self) -> Option<Sha256> {
        self.sha256.filter(|_| !self.is_local())
    }

    pub fn is_local(&self) -> bool {
        matches!(&self.place, Place::File(path) if path.exists())
    }
}

impl Network {
    pub fn new(credentials: Credentials, timeout: Duration) -> Self {
        Self { credentials, timeout, client: OnceLock::new() }
    }

    pub fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::new(self.credentials.clone(), self.timeout)?;
        Ok(self.client.get_or_init(|| client))
    }
}

/// A wheel that no summary is kept of, after its place in the caller's list.
type Wanted<'a> = (usize, &'a WheelFile);

/// In the order of `wheels`. Without a `network`, a wheel that would need one is an error.
pub fn summarise_all(
    wheels: &[&WheelFile],
    network: Option<&Network>,
) -> Result<Vec<Arc<Summary>>> {
    let cache = Cache::locate()?;
    let each = wheels.par_iter().with_max_len(1);
    let mut summaries: Vec<_> = each.map(|wheel| known(&cache, wheel.trusted_hash()?)).collect();
    let wanted =
        wheels.iter().copied().enumerate().filter(|(index, _)| summaries[*index].is_none());
    let wanted = wanted.sorted_by_key(|(_, wheel)| Reverse(wheel.size)).collect_vec();

    let remote =
        wanted.iter().map(|it| it.1).filter(|it| matches!(it.place, Place::Url(_))).collect_vec();
    let client = match network {
        _ if remote.is_empty() => None,
        Some(network) => Some(network.client()?),
        None => {
            let names = some(remote.iter().map(|wheel| &wheel.name), 5);
            let verb = agree(remote.len(), "is", "are");
            return Err(Error::usage(format!(
                "{names} {verb} not in the cache, and --offline forbids a download; \
                 `stackcheck cache import` takes another machine's cache"
            )));
        }
    };
    let total = remote.iter().filter_map(|wheel| wheel.size).fold(0, u64::saturating_add);
    let progress = client.map(|_| Progress::new("Downloading wheels", total));
    let open = |wheel: &WheelFile| match (&wheel.place, client.zip(progress.as_ref())) {
        (Place::Url(url), Some((client, progress))) => client.download(url, wheel.size, progress),
        (Place::Url(_), None) => unreachable!("a remote wheel has made a client"),
        (Place::File(path), _) => Blob::open(path).at(path),
    };
    for (index, summary) in read_all(&cache, &wanted, open)? {
        summaries[index] = Some(summary);
    }
    Ok(summaries.into_iter().flatten().map(Arc::new).collect())
}

pub(super) fn known(cache: &Cache, wheel: Sha256) -> Option<Summary> {
    let cached =
        cache.read(Shelf::Summaries, wheel).and_then(|bytes| encoding::deserialise(&bytes).ok());
    cached.or_else(|| {
        // The copy lets an exported cache stand alone, whichever catalogue its reader has.
        let bytes = CATALOGUE.find(wheel)?;
        cache.keep(Shelf::Summaries, wheel, &bytes);
        encoding::deserialise(&bytes).ok()
    })
}

/// Downloads wait on the network and summaries on the processor, so each has threads of its own.
/// A finished download waits for its turn, which bounds the temporary files.
fn read_all(
    cache: &Cache,
    wanted: &[Wanted],
    open: impl Fn(&WheelFile) -> Result<Blob> + Sync,
) -> Result<Vec<(usize, Summary)>> {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let (sender, opened) = mpsc::sync_channel(0);
        for _ in 0..CONNECTIONS.min(wanted.len()) {
            let (sender, next, open) = (sender.clone(), &next, &open);
            scope.spawn(move || {
                // After a failure nobody receives, and no further download starts.
                while let Some(&(index, wheel)) = wanted.get(next.fetch_add(1, Ordering::Relaxed))
                    && sender.send((index, wheel, open(wheel))).is_ok()
                {}
            });
        }
        drop(sender);
        let opened = opened.into_iter().par_bridge();
        opened.map(|(index, wheel, blob)| Ok((index, summarise(cache, wheel, &blob?)?))).collect()
    })
}

fn summarise(cache: &Cache, wheel: &WheelFile, blob: &Blob) -> Result<Summary> {
    let hash = Sha256::of_file(blob).at(&wheel.name)?;
    if let Some(expected) = wheel.sha256.filter(|expected| *expected != hash) {
        let reason = format!("its SHA-256 is {hash}, and the lock says {expected}");
        return Err(Error::invalid(&wheel.name, reason));
    }
    if !wheel.allowed_hashes.is_empty() && !wheel.allowed_hashes.contains(&hash) {
        let reason = format!("its SHA-256 is {hash}, which --hash does not list");
        return Err(Error::invalid(&wheel.name, reason));
    }
    if let Some(summary) = known(cache, hash) {
        return Ok(summary);
    }
    let summary = Summary::of_archive(blob, wheel.name.as_ref())?;
    cache.keep(Shelf::Summaries, hash, &encoding::serialise(&summary).at(&wheel.name)?);
    Ok(summary)
}
