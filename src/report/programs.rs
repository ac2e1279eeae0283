//! Merges the reports on the programs in one folder.

use itertools::Itertools;

use super::Report;
use crate::checks::{Check, Finding, Layer};
use crate::python::inspect::normalise;
use crate::source::paths;
use crate::text::{count, list_first};

/// A finding that several programs may share.
struct SharedFinding {
    key: String,
    finding: Finding,
    other_programs: Vec<String>,
}

impl Report {
    /// Merges `(report, uses_cuda)` pairs, one per program. A shared finding is reported once.
    pub fn add_programs(&mut self, reports: Vec<(Self, bool)>) {
        let cuda_count = reports.iter().filter(|(_, uses_cuda)| *uses_cuda).count();
        // The machine was probed only for the first program that uses CUDA.
        let probed_index = reports.iter().position(|(_, uses_cuda)| *uses_cuda).unwrap_or(0);
        let layers = &reports[probed_index].0.layers;
        self.layers.extend(layers.range(..Layer::Packages).map(|(layer, it)| (*layer, it.clone())));
        let programs = count(reports.len(), "program");
        self.set_layer(Layer::Libraries, format!("of {programs}, {cuda_count} with CUDA"));
        if layers.contains_key(&Layer::GpuCode) {
            self.set_layer(Layer::GpuCode, format!("of {}", count(cuda_count, "program")));
        }

        let mut shared: Vec<SharedFinding> = Vec::new();
        for (index, (mut report, _)) in reports.into_iter().enumerate() {
            report.skipped.retain(|skipped| index == probed_index || skipped.check != Check::Host);
            report.skipped.into_iter().for_each(|skipped| self.add_skipped(skipped));
            let program = normalise(&paths::file_name(report.subject.as_ref()));
            for finding in report.findings {
                let key = merge_key(&finding, &program);
                if let Some(first) = shared.iter_mut().find(|it| it.key == key) {
                    first.finding.packages.extend(finding.packages);
                    first.other_programs.push(program.clone());
                } else {
                    shared.push(SharedFinding { key, finding, other_programs: Vec::new() });
                }
            }
        }
        for SharedFinding { finding, other_programs: others, .. } in shared {
            let others = (!others.is_empty()).then(|| list_first(others.iter().unique(), 5));
            self.findings.push(finding.details("also in", others));
        }
        super::reporter::sort(&mut self.findings);
    }
}

/// Returns a key that is equal for findings whose messages differ only in the program's name.
fn merge_key(Finding { code, severity, message, waiver, .. }: &Finding, program: &str) -> String {
    let mut words = message.split(' ').filter(|it| it.trim_end_matches([',', ':']) != program);
    format!("{code} {severity} {} {}", waiver.is_some(), words.join(" "))
}
