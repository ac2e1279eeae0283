//! The checks of a container image itself: whether it starts, and finds the driver that its runtime
//! supplies. Its environments and programs get the checks of [`super::environment`].

pub mod cannot_start;
mod subject;

pub use self::subject::{ImageSubject, driver_libraries_used};

checks! {
    pub fn check(image: &ImageSubject) {
        driver_capability_missing,
        requirement_unmet,
        driver_in_image,
    }
}
