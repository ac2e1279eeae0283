//! Whole reports, as text and as JSON, so that no change to what users see goes unnoticed.
//!
//! After a change that is meant, run `INSTA_UPDATE=always cargo test --test reports` and read the
//! diff. The test of the codes may need a second run, as it reads what the others write.

// The other test programs' fixtures, of which this one uses a part.
#[allow(dead_code)]
#[path = "../machine/installed.rs"]
mod installed;
#[allow(dead_code)]
#[path = "../pipeline/fixture.rs"]
mod packing;
#[allow(dead_code)]
#[path = "../machine/recorded.rs"]
mod recorded;
#[allow(dead_code)]
#[path = "../machine/server.rs"]
mod server;
#[allow(dead_code)]
#[path = "../software/fixture.rs"]
mod software;
#[path = "../support/mod.rs"]
mod support;

mod binaries;
mod environment;
mod fleet;
mod gate;
mod gpu;
mod host;
mod image;
mod import;
mod lock;
mod lxc;
mod nvidia;
mod pin;
mod root;
mod running;
mod torch;
mod weight;

use std::fs;

fn read_all(pattern: &str) -> Vec<String> {
    let project = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let paths = glob::glob(&format!("{project}/{pattern}")).unwrap();
    let texts: Vec<_> = paths.map(|path| fs::read_to_string(path.unwrap()).unwrap()).collect();
    assert!(!texts.is_empty(), "nothing is at {pattern}");
    texts
}

#[test]
fn every_finding_code_is_in_a_snapshot() {
    let snapshots = read_all("tests/reports/snapshots/*.snap").concat();
    let tables = read_all("matrix/findings/*.toml");
    let pages = tables.iter().flat_map(|table| table.parse::<toml::Table>().unwrap());
    // The indent tells a finding's own code from one in its evidence.
    let is_pinned = |code: &String| snapshots.contains(&format!("\n      \"code\": \"{code}\",\n"));
    let unpinned: Vec<_> = pages.map(|(code, _)| code).filter(|code| !is_pinned(code)).collect();
    assert!(
        unpinned.is_empty(),
        "no snapshot has these codes (run again if one was just written): {unpinned:?}"
    );
}
