//! The cache of summaries, and its exports.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use crate::project::{Project, Wheel, refusal};
use crate::support::{Run, assert_mentions};

const ENTRIES: &str = "home/.cache/stackcheck/summaries-v2";
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/caches");

fn broken_pair() -> Project {
    let project = Project::new();
    project.lock_of(&[
        &Wheel::provider("provider", "2.0", "g"),
        &Wheel::consumer(&[("libf.so", "f")], ""),
    ]);
    project
}

fn entries(project: &Project) -> Vec<PathBuf> {
    fs::read_dir(project.0.path(ENTRIES)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_damaged_entry_is_made_again() {
    let project = broken_pair();
    let report = project.lock("").report().0;
    let entry = &entries(&project)[0];
    let sound = fs::read(entry).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for damaged in [&[], &sound[..sound.len() - 1], &flipped] {
        fs::write(entry, damaged).unwrap();
        assert_eq!(project.lock("").report().0, report);
        assert_eq!(fs::read(entry).unwrap(), sound);
    }
}

#[test]
fn an_entry_under_another_wheels_hash_is_not_believed() {
    let project = broken_pair();
    let report = project.lock("").report().0;
    let [first, second] = &entries(&project)[..] else { panic!("one for each wheel") };
    fs::copy(first, second).unwrap();
    assert_eq!(project.lock("").report().0, report);
}

#[test]
fn a_warm_cache_does_not_hide_a_local_wheel_that_was_built_again() {
    let (project, consumer) = (Project::new(), Wheel::consumer(&[("libf.so", "f")], ""));
    project.lock_of(&[&Wheel::provider("provider", "1.0", "f"), &consumer]);
    for _ in ["cold", "warm"] {
        project.lock("").report().assert_clean();
    }
    project.add(&Wheel::provider("provider", "1.0", "g"));
    assert_mentions(refusal(&mut project.lock("")), &["provider-1.0", "the lock says"]);
}

#[test]
fn runs_may_share_it_and_be_killed() {
    let project = broken_pair();
    let start = |_| project.lock("").stdout(Stdio::null()).spawn().unwrap();
    let mut runs: Vec<_> = (0..8).map(start).collect();
    for (index, run) in runs.iter_mut().enumerate() {
        match index % 2 {
            0 => assert_eq!(run.wait().unwrap().code(), Some(1)),
            _ => _ = (run.kill(), run.wait()),
        }
    }
    project.0.write(format!("{ENTRIES}/.tmpAbc123"), "half of an entry");
    fs::remove_dir_all(project.0.path("wheels")).unwrap();
    project.lock("").report().only("error", "missing-symbol");
    assert_eq!(entries(&project).len(), 2);
    assert_eq!(project.command("cache export all").run().stdout, "Exported 2 summaries\n");
}

#[test]
fn one_that_cannot_be_written_changes_no_verdict() {
    let outcome = broken_pair().lock("").env("STACKCHECK_CACHE_DIR", "pylock.toml/cache").run();
    assert_eq!((outcome.status, outcome.stderr.matches("not being cached").count()), (1, 1));
}

#[test]
fn clean_removes_only_summaries() {
    let project = broken_pair();
    let own =
        |line| project.command(line).env("STACKCHECK_CACHE_DIR", project.0.root()).run().stdout;
    own("lock --python 3.11");
    assert_eq!(own("cache dir").trim(), project.0.root().to_str().unwrap());
    assert_eq!(own("cache clean"), "Removed 2 summaries\n");
    assert!(!project.0.path("summaries-v2").exists() && project.0.path("pylock.toml").exists());
}

#[test]
fn an_export_stands_in_for_the_wheels_on_another_machine() {
    let project = broken_pair();
    assert_mentions(refusal(&mut project.command("cache export all")), &["nothing to export"]);
    let report = project.lock("").report().0;
    project.lock_of(&[&Wheel::provider("provider", "1.0", "f")]).lock("").report().assert_clean();
    assert_eq!(project.command("cache export some prov*").run().stdout, "Exported 2 summaries\n");
    project.command("cache export all").run();

    let other = broken_pair();
    fs::remove_dir_all(other.0.path("wheels")).unwrap();
    let export = fs::read(project.0.path("all")).unwrap();
    let rows = [
        (&export[..export.len() - 9], "damaged"),
        (b"PK", "not an exported cache"),
        (b"stackcheck wheel summaries, format 9\n", "upgrade"),
    ];
    for (bytes, cause) in rows {
        other.0.write("export", bytes);
        assert_mentions(refusal(&mut other.command("cache import export")), &[cause]);
    }
    other.0.write("export", &export);
    assert_eq!(other.command("cache import export").run().stdout, "Imported 3 summaries\n");
    assert_eq!(
        other.lock("--offline").report().0["findings"][0]["message"],
        report["findings"][0]["message"]
    );
}

/// It holds two wheels like those of `broken_pair`, for x86-64.
#[test]
fn an_export_of_format_1_stays_readable() {
    let project = Project::new();
    let imported = project.command(&format!("cache import {FIXTURES}/format-1.summaries")).run();
    assert_eq!(imported.stdout, "Imported 2 summaries\n", "{imported:?}");
    let report =
        project.lock(&format!("{FIXTURES}/pylock.toml --offline --platform x86_64")).report();
    assert_mentions(report.only("error", "missing-symbol"), &["consumer", "ops.abi3.so"]);
    assert_mentions(report.skipped("python-code").unwrap(), &["format 1", "consumer"]);
}

#[test]
fn an_export_of_format_2_stays_readable() {
    let project = Project::new();
    let imported = project.command(&format!("cache import {FIXTURES}/format-2.summaries")).run();
    assert_eq!(imported.stdout, "Imported 2 summaries\n", "{imported:?}");
    let report = project.lock(&format!("{FIXTURES}/pylock.format-2.toml --offline")).report();
    assert_mentions(
        report.only("error", "missing-name"),
        &["app 1.0", "hub.removed", "app/cli.py"],
    );
    assert_eq!(report.skipped("files"), None);
}
