//! Which driver goes with which CUDA toolkit.

use super::{TOOLKITS, Toolkit};
use crate::version::Version;

pub fn toolkit(cuda: Version) -> Option<&'static Toolkit> {
    TOOLKITS.toolkits.iter().find(|toolkit| toolkit.cuda == cuda.major_minor())
}

/// The newest toolkit that a driver's branch fully supports. For a branch that is newer than the
/// table, that is a lower bound.
pub fn for_driver(driver: Version) -> Option<&'static Toolkit> {
    TOOLKITS.toolkits.iter().rfind(|toolkit| toolkit.driver.major() <= driver.major())
}

pub fn newest() -> Option<&'static Toolkit> {
    TOOLKITS.toolkits.last()
}

pub fn is_newer_than_table(driver: Version) -> bool {
    TOOLKITS.toolkits.iter().all(|toolkit| toolkit.driver.major() < driver.major())
}

pub fn least_driver(cuda_major: u32) -> Option<Version> {
    TOOLKITS.majors.iter().find(|it| it.major == cuda_major).map(|it| it.least_driver)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_gives_the_version_that_its_libcuda_reports() {
        for (driver, cuda) in
            [("470.256.02", "11.4"), ("535.261.03", "12.2"), ("595.45.04", "13.2")]
        {
            assert_eq!(for_driver(driver.parse().unwrap()).unwrap().cuda.to_string(), cuda);
        }
    }

    #[test]
    fn the_table_is_in_order() {
        assert!(TOOLKITS.toolkits.is_sorted_by(|a, b| a.cuda < b.cuda && a.driver < b.driver));
    }
}
