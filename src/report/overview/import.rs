//! Describes the result of `--import`, which imports modules in the real interpreter.

use itertools::Itertools;

use crate::checks::Layer;
use crate::machine::probes::import::Event;
use crate::report::{Report, ReportSection, Table};
use crate::text::{count, first_lines, list};

pub fn describe_import(events: &[Event], report: &mut Report) {
    let table = Table::new(&["Module", "Result"], events.iter().filter_map(row));
    report.sections.extend(table.non_empty().map(ReportSection::Table));
    let imported = events.iter().filter(|event| matches!(event, Event::Imported { .. })).count();
    report.set_layer(Layer::Import, format!("{} imported", count(imported, "module")));
    let results = events.iter().filter(|event| !matches!(event, Event::Starting { .. }));
    report.add_fact("import", results.collect_vec());
}

fn row(event: &Event) -> Option<Vec<String>> {
    Some(match event {
        Event::Imported { module, version } => {
            vec![module.clone(), version.as_deref().unwrap_or("imported").into()]
        }
        Event::Failed { module, .. } => vec![module.clone(), "failed".into()],
        Event::Gpus { error: Some(error), .. } => {
            vec!["torch.cuda".into(), format!("no GPU: {}", first_lines(error))]
        }
        Event::Gpus { names, .. } => {
            let gpus = names.iter().dedup_with_count().map(|(n, name)| format!("{n} x {name}"));
            vec!["torch.cuda".into(), list(gpus)]
        }
        Event::Starting { .. } | Event::Loaded { .. } => return None,
    })
}
