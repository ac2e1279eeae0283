//! When a release of torch was the newest, which is when extensions were built for it.
//!
//! Symbols cannot show that: torchao 0.13.0 binds to torch 2.9.1, and aborts when it is loaded.

use std::time::{Duration, SystemTime};

use pep440_rs::Version;

use crate::packaging::Listing;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Extensions are built against a release candidate, and some come out before torch does.
const HEAD_START: u32 = 7;
/// Projects such as vLLM go on building for one torch for months after the next.
const MAX_DAYS_LATE: u64 = 180;

#[derive(Debug, Clone, Copy)]
pub struct Era {
    /// Of the first release with its major and minor numbers. The later ones keep that ABI.
    series_start: SystemTime,
    start: SystemTime,
    end: Option<SystemTime>,
}

impl Era {
    /// `None` if no repository dates it.
    pub fn of(torch: &Version, listing: &Listing) -> Option<Self> {
        let (start, public) = (listing.date_of(torch)?, torch.clone().without_local());
        let finals = || listing.dates.iter().filter(|(version, _)| !version.any_prerelease());
        let is_sibling = |version: &Version| version.release().get(..2) == torch.release().get(..2);
        let series_start = finals().filter(|(it, _)| is_sibling(it)).map(|(_, date)| *date).min();
        let end = finals()
            .filter(|(it, date)| **it > public && **date > start)
            .map(|(_, date)| *date)
            .min();
        // The releases of one day come in any order.
        let early = |date: SystemTime| date - DAY;
        Some(Self {
            series_start: series_start.unwrap_or(start),
            start: early(start),
            end: end.map(early),
        })
    }

    /// 0 for a date within it.
    pub fn days_from(self, date: SystemTime) -> u64 {
        let before = self.start.duration_since(date).ok();
        let after = self.end.and_then(|end| date.duration_since(end).ok());
        before.or(after).map_or(0, |gap| 1 + gap.as_secs() / DAY.as_secs())
    }

    /// Whether a wheel of this date is too old to have been built against it.
    pub fn is_after(self, date: SystemTime) -> bool {
        date + DAY * HEAD_START < self.series_start
    }

    /// Whether a wheel of this date may well have been built against it.
    pub fn vouches_for(self, date: SystemTime) -> bool {
        !self.is_after(date) && self.days_from(date) <= MAX_DAYS_LATE
    }
}
