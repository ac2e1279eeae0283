//! The checks of `--import`, which compare a run of the real interpreter with the predictions.

mod run;

pub use self::run::{ImportRun, default_modules};
use crate::checks::{Findings, Layer, Mitigation, Severity};
use crate::stack::survey::Survey;

checks! {
    /// `is_expected` says whether the other checks predict that an import will fail.
    fn check_run(survey: &Survey, run: &ImportRun, is_expected: bool) {
        import_failed,
        import_contradicts,
    }
}

/// Lowers the predictions that the run disproved, and adds what else it showed.
pub fn check(survey: &Survey, run: &ImportRun, predicted: Findings) -> Findings {
    let mut findings =
        predicted.map(|it| it.mitigate(survey, Mitigation::Disproved, |it| run.disproves(it)));
    let is_expected = (findings.found.iter())
        .any(|it| it.severity == Severity::Error && it.code.page().layer >= Layer::Packages);
    findings.add(check_run(survey, run, is_expected));
    findings
}
