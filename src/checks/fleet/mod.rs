//! The checks of `stackcheck diff`, which compares one machine before and after, or several nodes.

mod compare;
mod properties;

pub use self::compare::{Difference, Fleet, Member};

checks! {
    pub fn check(fleet: &Fleet) {
        driver_differs,
        cuda_state_differs,
        gpus_differ,
        major_moved,
        packages_differ,
        settings_differ,
        incomplete_snapshots,
    }
}
