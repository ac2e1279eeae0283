//! Looks up which driver versions support which CUDA toolkits.

use super::{TOOLKITS, Toolkit};
use crate::version::Version;

pub fn toolkit(cuda: Version) -> Option<&'static Toolkit> {
    TOOLKITS.toolkits.iter().find(|toolkit| toolkit.cuda == cuda.major_minor())
}

/// Returns the newest toolkit that a driver's branch fully supports. The result is only a lower
/// bound if the branch is newer than the table.
pub fn for_driver(driver: Version) -> Option<&'static Toolkit> {
    TOOLKITS.toolkits.iter().rfind(|toolkit| toolkit.driver.major() <= driver.major())
}

pub fn newest() -> Option<&'static Toolkit> {
    TOOLKITS.toolkits.last()
}

pub fn is_newer_than_table(driver: Version) -> bool {
    TOOLKITS.toolkits.iter().all(|toolkit| toolkit.driver.major() < driver.major())
}

pub fn min_driver(cuda_major: u32) -> Option<Version> {
    TOOLKITS.majors.iter().find(|it| it.major == cuda_major).map(|it| it.least_driver)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_driver_branch_to_cuda_version() {
        let cases = [("470.256.02", "11.4"), ("535.261.03", "12.2"), ("595.45.04", "13.2")];
        for (driver, cuda) in cases {
            assert_eq!(for_driver(driver.parse().unwrap()).unwrap().cuda.to_string(), cuda);
        }
    }

    #[test]
    fn toolkits_are_sorted() {
        assert!(TOOLKITS.toolkits.is_sorted_by(|a, b| a.cuda < b.cuda && a.driver < b.driver));
    }
}
