//! The period in which a release of torch was the newest, and so had extensions built for it.
//!
//! Dates are needed because symbols are not enough: torchao 0.13.0 binds to torch 2.9.1, and aborts
//! when it is loaded.

use std::time::{Duration, SystemTime};

use pep440_rs::Version;

use crate::packaging::ReleaseList;

pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Extensions are built against a release candidate, and some come out before torch does.
const MAX_DAYS_EARLY: u32 = 7;
/// Projects such as vLLM go on building for one torch for months after the next is released.
const MAX_DAYS_LATE: u64 = 180;

#[derive(Debug, Clone, Copy)]
pub struct ReleaseWindow {
    /// The date of the first release of this minor version, whose ABI the patch releases keep.
    series_start: SystemTime,
    start: SystemTime,
    end: Option<SystemTime>,
}

impl ReleaseWindow {
    /// Returns the window of `torch`, or `None` if no index gives its release date.
    pub fn new(torch: &Version, list: &ReleaseList) -> Option<Self> {
        let (start, public) = (list.date_of(torch)?, torch.clone().without_local());
        let finals = || list.dates.iter().filter(|(version, _)| !version.any_prerelease());
        let series = finals().filter(|(it, _)| it.release().get(..2) == torch.release().get(..2));
        let series_start = series.map(|(_, date)| *date).min().unwrap_or(start);
        let successors = finals().filter(|(it, date)| **it > public && **date > start);
        // The window is shifted by a day, since the releases of one day come in any order.
        let end = successors.map(|(_, date)| *date - DAY).min();
        Some(Self { series_start, start: start - DAY, end })
    }

    /// Returns the number of days between the window and `date`, which is 0 inside the window.
    pub fn days_to(self, date: SystemTime) -> u64 {
        let before = self.start.duration_since(date).ok();
        let after = self.end.and_then(|end| date.duration_since(end).ok());
        before.or(after).map_or(0, |gap| 1 + gap.as_secs() / DAY.as_secs())
    }

    /// Returns whether a wheel of this date is too old to have been built against this torch.
    pub fn is_too_old(self, date: SystemTime) -> bool {
        date + DAY * MAX_DAYS_EARLY < self.series_start
    }

    /// Returns whether a wheel of this date may well have been built against this torch.
    pub fn is_near(self, date: SystemTime) -> bool {
        !self.is_too_old(date) && self.days_to(date) <= MAX_DAYS_LATE
    }
}
