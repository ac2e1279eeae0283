//! The output formats, one a file.

mod checkout;
mod github;
mod json;
mod junit;
mod markdown;
mod plan;
mod prometheus;
mod sarif;
mod summary;
mod text;

use self::checkout::Checkout;
pub use self::json::schema as json_schema;
pub use self::text::PlanText;
use crate::report::Report;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Sarif,
    Junit,
    Markdown,
    Github,
    Prometheus,
}

impl Format {
    /// Text holds colour codes, which the stream that it is written to keeps or strips.
    pub fn render(self, report: &Report, verbose: bool) -> String {
        match self {
            Self::Text => text::Text { report, verbose }.to_string(),
            Self::Json => json::render(report),
            Self::Sarif => sarif::render(report, &Checkout::of_this_run()),
            Self::Junit => junit::render(report),
            Self::Markdown => markdown::Markdown { report, verbose }.to_string(),
            Self::Github => github::render(report, &Checkout::of_this_run(), verbose),
            Self::Prometheus => prometheus::render(report),
        }
    }
}
