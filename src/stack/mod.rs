//! Represents a software stack as one value, and simulates loading its code.

pub mod survey;
pub mod world;
