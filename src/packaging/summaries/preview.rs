//! Gets a wheel's preview from the nearest place: the cache, its summary, or a few of its bytes.

use super::cache::Shelf;
use super::fetch::{Network, WheelFile, known};
use super::{Cache, Place, encoding};
use crate::error::{AtPath, Result};
use crate::python::inspect::{Preview, Summary};

/// The most that is downloaded of one wheel.
const ALLOWANCE: u64 = 2 << 20;

/// `None` if only the whole wheel would tell.
pub fn preview(
    cache: &Cache,
    wheel: &WheelFile,
    network: Option<&Network>,
) -> Result<Option<Preview>> {
    let kept = || postcard::from_bytes(&cache.read(Shelf::Previews, wheel.trusted_hash()?)?).ok();
    if let Some(preview) = kept() {
        return Ok(Some(preview));
    }
    let summary = wheel.trusted_hash().and_then(|hash| known(cache, hash));
    let preview = match (summary, &wheel.place, network) {
        (Some(summary), ..) => Some(Preview::of_summary(&summary)),
        (_, Place::File(path), _) => Some(Preview::of_summary(&Summary::of_wheel(path)?)),
        (_, Place::Url(url), Some(network)) => {
            network.client()?.open(url, wheel.size, ALLOWANCE)?.and_then(Preview::of_archive)
        }
        (_, Place::Url(_), None) => None,
    };
    if let Some((hash, preview)) = wheel.trusted_hash().zip(preview.as_ref()) {
        cache.keep(Shelf::Previews, hash, &encoding::serialise(preview).at(&wheel.name)?);
    }
    Ok(preview)
}
