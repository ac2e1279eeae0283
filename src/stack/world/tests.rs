//! Holds worlds of summaries against installed ones, through the whole judge.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;

use super::{World, WorldChange};
use crate::cli::commands::checker::Checker;
use crate::cli::commands::env;
use crate::cli::commands::target::TargetOptions;
use crate::fix::shell::Shell;
use crate::python::inspect::{Inspector, Origin, Summary};
use crate::report::ReportOptions;
use crate::report::format::Format;
use crate::source::{Source, System, paths};
use crate::stack::survey::SurveyOptions;

const SITE: &str = "lib/python3.11/site-packages";

/// A distribution with a package of its own name, which always imports `ops`.
struct Distribution {
    name: &'static str,
    files: Vec<(String, Vec<u8>)>,
}

impl Distribution {
    fn new(name: &'static str, version: &str, object: (&str, Vec<u8>)) -> Self {
        let dist_info = format!("{name}-{version}.dist-info");
        let mut files = vec![
            (format!("{name}/__init__.py"), b"from . import ops\n".into()),
            (format!("{name}/{}", object.0), object.1),
            (format!("{dist_info}/METADATA"), format!("Name: {name}\nVersion: {version}\n").into()),
        ];
        let record =
            files.iter().map(|(path, bytes)| format!("{path},,{}\n", bytes.len())).join("");
        files.push((format!("{dist_info}/RECORD"), record.into()));
        Self { name, files }
    }

    /// A module that needs `f` of `libf.so`, which it looks for in the package `provider`.
    fn consumer() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("libf.so"), compile("", &[])).unwrap();
        let flags = [
            "-Wl,--no-as-needed,-rpath,$ORIGIN/../provider",
            "-L",
            folder.path().to_str().unwrap(),
            "-lf",
        ];
        Self::new(
            "consumer",
            "1",
            ("ops.abi3.so", compile("int f(); int PyInit_ops() { return f(); }", &flags)),
        )
    }

    fn provider(version: &str, symbol: &str) -> Self {
        Self::new(
            "provider",
            version,
            ("libf.so", compile(&format!("int {symbol}() {{ return 0; }}"), &[])),
        )
    }

    fn summary(&self) -> Arc<Summary> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut zip = zip::ZipWriter::new(file.as_file());
        for (path, bytes) in &self.files {
            zip.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap();
        Summary::from_wheel(file.path()).unwrap().into()
    }

    fn install(&self) -> WorldChange {
        WorldChange::Install(self.summary(), Origin::Wheel)
    }
}

fn compile(code: &str, flags: &[&str]) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.c"), code).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(["-shared", "-fPIC", "-nostdlib", "a.c"]).args(flags);
    assert!(cc.status().unwrap().success());
    fs::read(folder.path().join("a.out")).unwrap()
}

fn venv(distributions: &[&Distribution]) -> TempDir {
    let prefix = TempDir::new().unwrap();
    fs::create_dir_all(prefix.path().join(SITE)).unwrap();
    fs::create_dir(prefix.path().join("bin")).unwrap();
    fs::write(prefix.path().join("bin/python"), compile("", &[])).unwrap();
    fs::write(
        prefix.path().join("pyvenv.cfg"),
        "include-system-site-packages = false\nversion = 3.11.7\n",
    )
    .unwrap();
    for (path, bytes) in distributions.iter().flat_map(|distribution| &distribution.files) {
        let path = prefix.path().join(SITE).join(path);
        fs::create_dir_all(paths::parent(&path)).unwrap();
        fs::write(path, bytes).unwrap();
    }
    prefix
}

fn world(prefix: impl AsRef<Path>) -> World {
    env::open(&Inspector::new(System::open(None).unwrap()), Some(prefix.as_ref())).unwrap()
}

/// The JSON report, without the prefix, and without the fixes, which depend on the installer.
fn report(world: &World, target: &TargetOptions) -> Value {
    let (machine, options, audience) =
        (target.resolve().unwrap(), SurveyOptions::default(), ReportOptions::default());
    let report = Checker::against(&machine, &options, &audience)
        .check_environment("env", world, &Shell::default(), None)
        .unwrap()
        .0;
    let text = Format::Json.render(&report, false).replace(&report.subject, "PREFIX");
    let mut json: Value = serde_json::from_str(&text).unwrap();
    json["findings"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|finding| finding["fixes"] = Value::Null);
    json
}

fn errors(world: &World) -> Vec<Value> {
    let report = report(world, &TargetOptions::default());
    let errors = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] == "error");
    errors.map(|error| error["code"].clone()).collect()
}

#[test]
fn a_wheel_and_its_installation_give_one_summary_which_survives_storing() {
    let consumer = Distribution::consumer();
    let prefix = venv(&[&consumer]);
    let world = world(&prefix);
    let package = world.installed().packages.get(consumer.name).unwrap();
    let installed = Summary::from_installed(&Source::Live, package).unwrap();
    assert_eq!(installed.objects().count(), 1);
    assert_eq!(installed, *consumer.summary());
    assert_eq!(installed, postcard::from_bytes(&postcard::to_stdvec(&installed).unwrap()).unwrap());
}

#[test]
fn summaries_are_judged_as_their_installation_is() {
    let (consumer, empty) = (Distribution::consumer(), venv(&[]));
    for (symbol, verdict) in [("f", "pass"), ("g", "fail")] {
        let provider = Distribution::provider("1", symbol);
        let prefix = venv(&[&consumer, &provider]);
        let installed = report(&world(&prefix), &TargetOptions::default());
        let summarised = world(&empty).with([consumer.install(), provider.install()]);
        assert_eq!(installed["verdict"], verdict);
        assert_eq!(report(&summarised, &TargetOptions::default()), installed);
    }
    assert_eq!(fs::read_dir(empty.path().join(SITE)).unwrap().count(), 0);
}

#[test]
fn a_change_gives_another_world_and_leaves_the_first() {
    let provider = Distribution::provider("1", "f");
    let prefix = venv(&[&Distribution::consumer(), &provider]);
    let healthy = world(&prefix);

    let upgraded = healthy.with([Distribution::provider("2", "g").install()]);
    assert_eq!(errors(&upgraded), ["missing-symbol"]);
    assert!(errors(&upgraded.with([provider.install()])).is_empty());

    let removed = healthy.with([WorldChange::Uninstall(provider.name.into())]);
    assert_eq!(errors(&removed), ["missing-library"]);

    let elsewhere = venv(&[&provider]);
    let folder = elsewhere.path().join(SITE).join(provider.name);
    let on_path =
        removed.with([WorldChange::SetVariable("LD_LIBRARY_PATH".into(), Some(folder.into()))]);
    assert!(errors(&on_path).is_empty());

    assert!(errors(&healthy).is_empty());
    assert!(errors(&world(&prefix)).is_empty());
}

#[test]
#[ignore = "it needs real wheels: tests/corpus/run.py runs it, in the step `summaries`"]
fn real_wheels_are_judged_as_their_installation_is() {
    let folder = |name| PathBuf::from(std::env::var_os(name).expect(name));
    let installed = world(folder("INSTALLED_VENV"));
    let wheels = Source::Live.children(folder("WHEELS"));
    let summaries = wheels.iter().map(|wheel| Arc::new(Summary::from_wheel(wheel).unwrap()));
    let is_intact = |summary: &Arc<Summary>| {
        let package = installed.installed().packages.get(&summary.name).unwrap();
        Summary::from_installed(&Source::Live, package).unwrap() == **summary
    };
    let (intact, overwritten): (Vec<_>, Vec<_>) = summaries.partition(is_intact);
    for loser in &overwritten {
        let mut paths = intact.iter().flat_map(|summary| summary.files.keys());
        assert!(
            paths.any(|path| loser.files.contains_key(path)),
            "{} has another summary",
            loser.name
        );
    }
    let summarised = world(folder("EMPTY_VENV")).with(
        overwritten
            .into_iter()
            .chain(intact)
            .map(|summary| WorldChange::Install(summary, Origin::Wheel)),
    );

    for (gpu, driver) in
        [(None, None), (Some("h100"), Some("580.95.05")), (Some("sm_70"), Some("470.256.02"))]
    {
        let gpu = Vec::from_iter(gpu.map(|name| name.parse().unwrap()));
        let target = TargetOptions {
            gpu,
            driver: driver.map(|driver| driver.parse().unwrap()),
            ..TargetOptions::default()
        };
        let [installed, summarised] =
            [&installed, &summarised].map(|world| format!("{:#}", report(world, &target)));
        let difference = similar::TextDiff::from_lines(&installed, &summarised);
        assert!(installed == summarised, "{}", difference.unified_diff());
    }
}
