//! The judging. A check takes finished facts and gives findings, and reads no file.

pub mod machine;
