//! Finds the nearest release that has some quality, by looking at few of them.

use std::iter;

use crate::error::Result;

/// Returns the position of the suitable item that is nearest to `start` on one side, or `None` if no
/// suitable one was met. The item at `start` is not suitable, and `hint` is the likeliest to be.
///
/// The suitable items are assumed to be one unbroken run. A short run may be missed.
pub fn nearest_suitable(
    len: usize,
    start: usize,
    hint: Option<usize>,
    mut is_suitable: impl FnMut(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let steps = iter::successors(Some(1_usize), |step| step.checked_mul(2));
    let earlier = steps.clone().map_while(|step| start.checked_sub(step)).chain([0]);
    let later = steps.map_while(|step| start.checked_add(step).filter(|it| *it < len));
    let mut unsuitable = vec![start];
    for probe in hint.into_iter().chain([len - 1]).chain(earlier).chain(later) {
        if unsuitable.contains(&probe) {
            continue;
        }
        if !is_suitable(probe)? {
            unsuitable.push(probe);
            continue;
        }
        let between =
            unsuitable.into_iter().filter(|it| (probe.min(start)..=probe.max(start)).contains(it));
        let (mut good, mut bad) =
            (probe, between.min_by_key(|it| it.abs_diff(probe)).unwrap_or(start));
        while good.abs_diff(bad) > 1 {
            let middle = good.midpoint(bad);
            *if is_suitable(middle)? { &mut good } else { &mut bad } = middle;
        }
        return Ok(Some(good));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn search(start: usize, hint: Option<usize>, suitable: Range<usize>) -> Option<usize> {
        let mut probes = 0;
        let found = nearest_suitable(200, start, hint, |at| {
            probes += 1;
            Ok(suitable.contains(&at))
        });
        assert!(probes <= 20, "{probes} probes from {start} to {suitable:?}");
        found.unwrap()
    }

    #[test]
    fn finds_the_edge_of_a_run_that_reaches_either_end() {
        for start in 0..200 {
            (1..=start).for_each(|end| assert_eq!(search(start, None, 0..end), Some(end - 1)));
            (start + 1..200)
                .for_each(|first| assert_eq!(search(start, None, first..200), Some(first)));
            assert_eq!(search(start, None, 0..0), None);
        }
    }

    #[test]
    fn a_hint_finds_a_short_run() {
        assert_eq!(search(199, None, 20..23), None);
        assert_eq!(search(199, Some(20), 20..23), Some(22));
    }
}
