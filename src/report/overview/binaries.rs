//! Describes the binaries that `stackcheck abi` checked: how they link, or what they require.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use crate::checks::{Check, Layer};
use crate::python::torch::releases::Releases;
use crate::report::{Report, Table};
use crate::stack::survey::linkage::Linkage;
use crate::stack::survey::prerequisites::Prerequisites;
use crate::text::{count, list, list_or};

pub fn describe_linkage(Linkage { consumers, provider_count, .. }: &Linkage, report: &mut Report) {
    let mut unchecked: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for symbol in consumers.iter().flat_map(|it| &it.unchecked).unique_by(|symbol| &symbol.name) {
        unchecked.entry(list_or(&symbol.owners, 2)).or_default().push(&symbol.name);
    }
    if !unchecked.is_empty() {
        let counts = list(unchecked.iter().map(|(owner, it)| format!("{} of {owner}", it.len())));
        report.skip(Check::Symbols, format!("no library was given for these: {counts}"));
    }
    report.add_fact("unchecked_symbols", unchecked);
    let (objects, libraries) =
        (count(consumers.len(), "object"), count(*provider_count, "library"));
    report.set_layer(Layer::Libraries, format!("{objects} against {libraries}"));
    let bound_count = consumers.iter().map(|consumer| consumer.bound).sum();
    report.set_layer(Layer::Symbols, format!("{} bound", count(bound_count, "reference")));
}

pub fn describe_prerequisites(needs: &Prerequisites, releases: &Releases, report: &mut Report) {
    let fit = needs.torch.as_ref().map(|usage| usage.fit(releases));
    let torch = fit.iter().map(|fit| match (releases.describe(&fit.releases), fit.unknown.len()) {
        (names, _) if !names.is_empty() => format!("{names} ({})", count(fit.symbols, "symbol")),
        (_, 0) => "no single release exports all the symbols that it uses".to_owned(),
        (_, unknown) => {
            format!("a nightly or a private build: no indexed release has {unknown} of its symbols")
        }
    });
    let rows = [
        ("torch", torch.collect()),
        ("CUDA", needs.cuda_majors.iter().join(" or ")),
        ("Driver", list(needs.min_driver.map(|driver| format!("{driver} or later")))),
        ("GPU code", needs.gpu_code.iter().map(ToString::to_string).unique().join(", ")),
        ("glibc", list(needs.glibc.map(|version| format!("{version} or later")))),
        ("libstdc++", list(needs.glibcxx.map(|version| format!("GLIBCXX_{version} or later")))),
        ("Processor", list(&needs.architectures)),
        ("Libraries", needs.libraries.iter().join(", ")),
    ];
    let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
    report
        .add_table(Table::new(&["Needs", ""], rows.map(|(name, value)| vec![name.into(), value])));
    if fit.is_some() {
        let reason = "releases are chosen by symbols, which do not prove that data layouts agree";
        report.skip(Check::StructLayouts, reason);
    }
    let facts = json!({
        "torch_releases": fit.as_ref().map(|fit| releases.labels(&fit.releases)),
        "unknown_torch_symbols": fit.as_ref().map(|fit| &fit.unknown),
        "cuda_majors": needs.cuda_majors,
        "least_driver": needs.min_driver,
        "gpu_code": needs.gpu_code,
        "glibc": needs.glibc,
        "glibcxx": needs.glibcxx,
        "machines": needs.architectures,
        "libraries": needs.libraries,
    });
    report.add_fact("needs", facts);
}
