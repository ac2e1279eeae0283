//! Each command: its options, and the steps from them to a report.

pub mod machine;
