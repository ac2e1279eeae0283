//! The cache of parsed modules changes the time, and never the answer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::fixture::*;
use crate::support::{Report, Run};

fn with_hub() -> Env {
    let env = Env::new();
    env.package("hub", "1").text("hub.py", "aaa = 1").install();
    env.package("app", "1").requires("hub").text("app.py", "from hub import aaa\n").install();
    env
}

fn check(env: &Env, arguments: &[&str]) -> Report {
    env.command(arguments).env("STACKCHECK_CACHE_DIR", env.path("cache")).report()
}

fn entries(env: &Env) -> Vec<PathBuf> {
    let entries = fs::read_dir(env.path("cache/modules-v2/entries")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_noticed() {
    let env = with_hub();
    check(&env, &[]).assert_clean();
    assert_eq!(entries(&env).len(), 2);
    let file = env.in_site("hub.py");
    let modified = fs::metadata(&file).unwrap().modified().unwrap();
    fs::write(&file, "bbb = 1").unwrap();
    fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
    check(&env, &[]).only("error", "missing-name");
}

#[test]
fn a_damaged_entry_is_made_again() {
    let env = with_hub();
    check(&env, &[]).assert_clean();
    let entry = &entries(&env)[0];
    let sound = fs::read(entry).unwrap();
    fs::write(entry, &sound[..sound.len() - 1]).unwrap();
    check(&env, &[]).assert_clean();
    assert_eq!(fs::read(entry).unwrap(), sound);
}

#[test]
fn a_cache_that_cannot_be_written_is_no_error() {
    let env = with_hub();
    let file = env.write("cache", "not a folder");
    let outcome = env.command(&[]).env("STACKCHECK_CACHE_DIR", file).run();
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
}

#[test]
fn the_users_own_code_is_not_cached() {
    let env = with_hub();
    env.write("env/train.py", "import hub, lib.settings");
    env.write("env/lib/settings.py", "TOKEN = 'secret'");
    check(&env, &["--entry", &env.text("env/train.py")]).assert_clean();
    let [hub] = &entries(&env)[..] else { panic!("only hub.py is installed") };
    assert_eq!(fs::metadata(hub).unwrap().permissions().mode() & 0o077, 0);
}
