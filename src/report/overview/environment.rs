//! Describes an environment or a program: the rows of its layers, and its shared objects.

use itertools::{Itertools, chain};
use serde_json::json;

use crate::checks::Layer;
use crate::checks::environment::no_gpu_code;
use crate::report::{Report, Table};
use crate::source::paths;
use crate::stack::survey::{LoadStatus, SharedObject, Survey};
use crate::text::{count, list};

pub fn describe_environment(survey: &Survey, report: &mut Report) {
    let Survey { environment, objects, target, .. } = survey;
    if !environment.installation.is_program {
        let python = environment.installation.version.map(|version| format!("Python {version}"));
        let torch = survey.torch().map(|torch| format!("torch {}", torch.version));
        let total = format!("{} in all", environment.packages.len());
        report.set_layer(Layer::Packages, chain!(python, torch, [total]).join(", "));
    }
    report.set_layer(Layer::Libraries, count(objects.len(), "shared object"));
    let import_count = objects.iter().map(|object| object.import_count).sum();
    report.set_layer(Layer::Symbols, count(import_count, "reference"));
    if !target.capabilities().is_empty() {
        let packages = no_gpu_code::libraries_with_kernels(survey);
        let total = match environment.installation.is_program {
            true => count(packages.concat().len(), "file"),
            false => count(packages.len(), "package"),
        };
        report.set_layer(Layer::GpuCode, format!("{} in {total}", list(target.capabilities())));
    }
    let evaluation = &survey.imports.evaluation;
    if !evaluation.outcomes.is_empty() {
        let decided = evaluation.names_read - evaluation.names_undecided;
        let row = [evaluation.files.len(), evaluation.names_read, decided].map(|it| it.to_string());
        let headings = ["Modules evaluated", "Names read from modules", "Decided"];
        report.add_table(Table::new(&headings, [row.into()]).verbose_only());
    }
    let rows = objects.iter().map(|object| {
        let path = environment.display_path(&object.file.path);
        vec![path, object.package.to_string(), load_state(object).into()]
    });
    report.add_table(Table::new(&["Object", "Package", "State"], rows).verbose_only());
    let records = objects.iter().map(|object| {
        json!({
            "path": paths::text(&object.file.path),
            "package": object.owner.as_ref().map(|owner| &owner.name),
            "state": load_state(object),
            "gpu_code": object.gpu_code,
        })
    });
    report.add_fact("objects", records.collect_vec());
    report.add_fact("environment", survey.inventory());
}

fn load_state(object: &SharedObject) -> &'static str {
    match object.status {
        LoadStatus::Dependency => "dependency",
        LoadStatus::OtherPlatform(_) => "other-platform",
        LoadStatus::Unusable(_) => "unusable",
        LoadStatus::Loaded(_) if object.works() => "loads",
        LoadStatus::Loaded(_) => "fails",
    }
}
