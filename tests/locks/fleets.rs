//! One plan for all the targets of a policy.

use serde_json::Value;

use crate::index::{User, commands, moves};
use crate::project::Wheel;
use crate::support::{Run, assert_mentions};

const FLEET: &str = "\
[targets.new]
gpu = 'h100'
driver = '580.95.05'
[targets.old]
gpu = 'a100'
driver = '535.104.05'
";

fn plan(user: &User, flags: &str) -> Value {
    user.stackcheck(&format!("fix requirements.txt {flags}")).report().0["plan"].take()
}

/// `app` imports only beside a torch for CUDA 13, and its module `tool` always fails.
fn user_of_app() -> Option<User> {
    let code =
        b"from torch.version import cuda\nif cuda.startswith('12'):\n    import cuda_13_only\n";
    let files: [(&str, &[u8]); 2] =
        [("app/__init__.py", code), ("app/tool.py", b"import absent\n")];
    let user =
        User::of(vec![("2026-04-01", Wheel::new("app", "1.0", "Requires-Dist: torch\n", &files))])?;
    user.write("requirements.txt", "app\n");
    Some(user)
}

#[test]
fn the_plan_holds_on_every_target_unless_flags_name_one() {
    let Some(user) = User::of(Vec::new()) else { return };
    user.write("requirements.txt", "torch==2.11.0\n");
    user.write("stackcheck.toml", format!("locks = ['requirements.txt']\n{FLEET}"));
    assert!(commands(&plan(&user, "--driver 580.95.05")).is_empty());
    assert!(commands(&plan(&user, "--no-policy")).is_empty());
    let statuses = || ["gate", "fix requirements.txt"].map(|it| user.stackcheck(it).run().status);
    assert_eq!(statuses(), [1, 1]);
    assert_eq!(moves(&plan(&user, "--apply --yes")), "torch 2.10.0");
    assert_eq!(statuses(), [0, 0]);
}

#[test]
fn two_targets_that_each_have_a_plan_are_named_if_they_conflict() {
    let Some(user) = user_of_app() else { return };
    let policy = format!("{FLEET}[targets.any]\ngpu = 'l4'\n");
    user.write("stackcheck.toml", &policy);
    assert_mentions(&plan(&user, "")["conflicts"], &["the target old has no plan, even by itself"]);
    let waiver = "[[waivers]]\ncode = 'missing-module'\nreason = 'unused'\n";
    user.write("stackcheck.toml", format!("{policy}{waiver}targets = ['old', 'any']"));
    assert_mentions(&plan(&user, "")["conflicts"], &["no one stack suits the targets new and old"]);
    user.write("stackcheck.toml", format!("{policy}{waiver}"));
    assert_eq!(moves(&plan(&user, "")), "torch 2.10.0");
}

#[test]
fn the_entries_of_the_policy_count_unless_flags_name_others() {
    let Some(user) = user_of_app() else { return };
    user.write("stackcheck.toml", "entries = ['app.tool', 'of_another_lock']");
    assert_eq!(plan(&user, "")["remaining"][0]["code"], "missing-module");
    assert_mentions(&plan(&user, "")["not_considered"], &["entry of_another_lock"]);
    assert_eq!(plan(&user, "--entry app")["remaining"], serde_json::json!([]));
}
