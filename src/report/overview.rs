//! What a report says besides its findings: a row for each layer, tables, and facts for programs.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use crate::checks::environment::gpu_code;
use crate::checks::{Check, Layer};
use crate::machine::probes::import::Event;
use crate::python::torch::releases::Releases;
use crate::report::{Report, Table};
use crate::source::paths;
use crate::stack::survey::linkage::Linkage;
use crate::stack::survey::prerequisites::Prerequisites;
use crate::stack::survey::{SharedObject, Status, Survey};
use crate::text::{count, either, headline, list};

pub fn environment(survey: &Survey, report: &mut Report) {
    let Survey { environment, objects, target, .. } = survey;
    let parts = [
        environment.installation.version.map(|version| format!("Python {version}")),
        survey.torch().map(|torch| format!("torch {}", torch.version)),
        Some(format!("{} in all", environment.packages.len())),
    ];
    if !environment.installation.is_program {
        report.layer(Layer::Packages, parts.into_iter().flatten().join(", "));
    }
    report.layer(Layer::Libraries, count(objects.len(), "shared object"));
    report.layer(
        Layer::Symbols,
        count(objects.iter().map(|object| object.references).sum(), "reference"),
    );
    if !target.capabilities().is_empty() {
        let packages = gpu_code::with_kernels(survey);
        let holders = match environment.installation.is_program {
            true => count(packages.concat().len(), "file"),
            false => count(packages.len(), "package"),
        };
        report.layer(Layer::GpuCode, format!("{} in {holders}", list(target.capabilities())));
    }
    let rows = objects.iter().map(|object| {
        vec![environment.short(&object.file.path), object.package.to_string(), state(object).into()]
    });
    report.table(Table::new(&["Object", "Package", "State"], rows).verbose_only());
    let records = objects.iter().map(|object| {
        json!({
            "path": paths::text(&object.file.path),
            "package": object.owner.as_ref().map(|owner| &owner.name),
            "state": state(object),
            "gpu_code": object.gpu_code,
        })
    });
    report.fact("objects", records.collect_vec());
    report.fact("environment", survey.inventory());
}

fn state(object: &SharedObject) -> &'static str {
    match object.status {
        Status::Dependency => "dependency",
        Status::Foreign(_) => "other-platform",
        Status::Unusable(_) => "unusable",
        Status::Loaded(_) if object.works() => "loads",
        Status::Loaded(_) => "fails",
    }
}

pub fn import(events: &[Event], report: &mut Report) {
    let rows = events.iter().filter_map(|event| {
        let (module, result) = match event {
            Event::Imported { module, version } => {
                (&**module, version.clone().unwrap_or_else(|| "imported".into()))
            }
            Event::Failed { module, .. } => (&**module, "failed".into()),
            Event::Gpus { error: Some(error), .. } => {
                ("torch.cuda", format!("no GPU: {}", headline(error)))
            }
            Event::Gpus { names, .. } => (
                "torch.cuda",
                list(
                    names
                        .iter()
                        .dedup_with_count()
                        .map(|(count, name)| format!("{count} x {name}")),
                ),
            ),
            Event::Starting { .. } | Event::Loaded { .. } => return None,
        };
        Some(vec![module.to_owned(), result])
    });
    let table = Table::new(&["Module", "Result"], rows);
    if !table.rows.is_empty() {
        report.table(table);
    }
    let imported = events.iter().filter(|event| matches!(event, Event::Imported { .. })).count();
    report.layer(Layer::Import, format!("{} imported", count(imported, "module")));
    report.fact(
        "import",
        events.iter().filter(|event| !matches!(event, Event::Starting { .. })).collect_vec(),
    );
}

pub fn linkage(linkage: &Linkage, report: &mut Report) {
    let mut unchecked: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for symbol in linkage
        .consumers
        .iter()
        .flat_map(|consumer| &consumer.unchecked)
        .unique_by(|symbol| &symbol.name)
    {
        unchecked.entry(either(&symbol.owners, 2)).or_default().push(&symbol.name);
    }
    if !unchecked.is_empty() {
        let parts =
            unchecked.iter().map(|(owner, symbols)| format!("{} of {owner}", symbols.len()));
        report.skip(Check::Symbols, format!("these belong to what was not given: {}", list(parts)));
    }
    report.fact("unchecked_symbols", unchecked);
    let (objects, libraries) =
        (count(linkage.consumers.len(), "object"), count(linkage.provider_count, "library"));
    report.layer(Layer::Libraries, format!("{objects} against {libraries}"));
    let bound = linkage.consumers.iter().map(|consumer| consumer.bound).sum();
    report.layer(Layer::Symbols, format!("{} bound", count(bound, "reference")));
}

pub fn prerequisites(needs: &Prerequisites, releases: &Releases, report: &mut Report) {
    let Prerequisites {
        torch,
        libraries,
        cuda_majors,
        least_driver,
        gpu_code,
        glibc,
        glibcxx,
        machines,
    } = needs;
    let fit = torch.as_ref().map(|usage| usage.fit(releases));
    let torch = fit.iter().map(|fit| match (releases.describe(&fit.releases), fit.unknown.len()) {
        (fitting, _) if !fitting.is_empty() => {
            format!("{fitting} ({})", count(fit.symbols, "symbol"))
        }
        (_, 0) => "no one release exports all that it uses".to_owned(),
        (_, unknown) => {
            format!("a nightly or a private build: no indexed release has {unknown} of its symbols")
        }
    });
    let rows = [
        ("torch", torch.collect()),
        ("CUDA", cuda_majors.iter().join(" or ")),
        ("Driver", list(least_driver.map(|driver| format!("{driver} or later")))),
        ("GPU code", gpu_code.iter().map(ToString::to_string).unique().join(", ")),
        ("glibc", list(glibc.map(|version| format!("{version} or later")))),
        ("libstdc++", list(glibcxx.map(|version| format!("GLIBCXX_{version} or later")))),
        ("Processor", list(machines)),
        ("Libraries", libraries.iter().join(", ")),
    ];
    let rows = rows
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(what, value)| vec![what.to_owned(), value]);
    report.table(Table::new(&["Needs", ""], rows));
    if fit.is_some() {
        let reason = "releases are chosen by symbols, which do not prove that data layouts agree";
        report.skip(Check::StructLayouts, reason);
    }
    let needs = json!({
        "torch_releases": fit.as_ref().map(|fit| releases.labels(&fit.releases)),
        "unknown_torch_symbols": fit.as_ref().map(|fit| &fit.unknown),
        "cuda_majors": cuda_majors,
        "least_driver": least_driver,
        "gpu_code": gpu_code,
        "glibc": glibc,
        "glibcxx": glibcxx,
        "machines": machines,
        "libraries": libraries,
    });
    report.fact("needs", needs);
}
