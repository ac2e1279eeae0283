//! The output formats, one a file.

mod json;
mod text;

use super::Report;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Text holds colour codes, which the stream that it is written to keeps or strips.
    pub fn render(self, report: &Report, verbose: bool) -> String {
        match self {
            Self::Text => text::Text { report, verbose }.to_string(),
            Self::Json => json::render(report),
        }
    }
}
