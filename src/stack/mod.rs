//! One stack as a value, and the survey of what loading it would do.

pub mod survey;
pub mod world;
