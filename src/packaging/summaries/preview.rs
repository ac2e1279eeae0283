//! Gets a wheel's preview from the cache, its summary, or else a partial download.

use super::cache::CacheBucket;
use super::fetch::{Network, WheelFile, find_summary};
use super::{Cache, UrlOrPath, encoding};
use crate::error::{AtPath, Result};
use crate::python::inspect::{Preview, Summary};

/// The maximum number of bytes to download from one wheel.
const MAX_BYTES: u64 = 2 << 20;

/// Returns the preview of `wheel`, or `None` if that would need the whole wheel or the network.
pub fn preview(
    cache: &Cache,
    wheel: &WheelFile,
    network: Option<&Network>,
) -> Result<Option<Preview>> {
    let cached =
        || postcard::from_bytes(&cache.read(CacheBucket::Previews, wheel.trusted_hash()?)?).ok();
    if let Some(preview) = cached() {
        return Ok(Some(preview));
    }
    let summary = wheel.trusted_hash().and_then(|hash| find_summary(cache, hash));
    let preview = match (summary, &wheel.location, network) {
        (Some(summary), ..) => Some(Preview::from_summary(&summary)),
        (_, UrlOrPath::File(path), _) => Some(Preview::from_summary(&Summary::from_wheel(path)?)),
        (_, UrlOrPath::Url(url), Some(network)) => {
            network.client()?.open(url, wheel.size, MAX_BYTES)?.and_then(Preview::from_archive)
        }
        (_, UrlOrPath::Url(_), None) => None,
    };
    if let Some((hash, preview)) = wheel.trusted_hash().zip(preview.as_ref()) {
        cache.write_or_warn(
            CacheBucket::Previews,
            hash,
            &encoding::serialise(preview).at(&wheel.name)?,
        );
    }
    Ok(preview)
}
