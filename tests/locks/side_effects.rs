//! What a plan does to the parts of a project that it is not about.

use crate::index::{BROKEN, Upload, User, kernels, moves};
use crate::project::Wheel;
use crate::service::Service;
use crate::support::assert_mentions;

const BUILT_BY_UV: &str = "[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'";

fn plain(version: &str) -> Upload {
    ("2025-01-01", Wheel::new("plain", version, "", &[("plain.py", b"x = 1\n")]))
}

#[test]
fn an_editable_install_over_a_locked_release_stays() {
    let Some(user) = User::of([kernels(), vec![plain("2.0")]].concat()) else { return };
    user.write_project("app", "dependencies = ['torch==2.10.0', 'kernels==1.0', 'plain']");
    user.write_project("plain", BUILT_BY_UV);
    user.write("plain/src/plain/__init__.py", "");
    user.run("cd app; uv sync -q; uv pip install -q -e ../plain").unwrap();
    let before = user.freeze("app/.venv");
    assert_eq!(moves(&user.plan("app --keep torch --apply --yes")), "kernels 2.0");
    assert_eq!(user.freeze("app/.venv"), before.replace("kernels==1.0", "kernels==2.0"));
}

#[test]
fn a_plan_names_what_it_changes_for_the_extras_that_were_not_checked() {
    let Some(user) = User::of([kernels(), vec![plain("1.0")]].concat()) else { return };
    let server = Service::PYPI.serve([kernels(), vec![plain("2.0")]].concat(), <_>::default());
    let needs = "dependencies = ['torch==2.10.0', 'kernels==1.0']";
    user.write_project("bare", needs);
    user.write_project("app", &format!("{needs}\noptional-dependencies.more = ['plain']"));
    user.run("uv sync -q --project bare; uv sync -q --project app").unwrap();
    let notes = |folder: &str| {
        let index = Service::PYPI.url(&server);
        user.plan(&format!("{folder} --keep torch --index {index}"))["not_considered"].to_string()
    };
    assert_mentions(notes("app"), &["plain 1.0 to 2.0", "extra more"]);
    assert!(!notes("bare").contains("plain") && !notes("bare").contains("extra"));
}

#[test]
fn a_project_keeps_the_folder_that_its_new_release_came_from() {
    let [old, (_, new)] = kernels().try_into().ok().unwrap();
    let Some(user) = User::of(vec![old]) else { return };
    user.write(&format!("wheels/{}", new.file_name), &new.bytes);
    user.write_project(".", "dependencies = ['torch==2.10.0', 'kernels==1.0']");
    user.run("uv sync -q").unwrap();
    let before = user.read("pyproject.toml");
    let plan = user.plan(". --keep torch --find-links wheels --apply --yes");
    user.run("uv sync -q --locked").unwrap();
    assert!(user.works(".venv", "kernels"));
    user.undo(&plan).unwrap();
    assert_eq!((user.read("pyproject.toml"), user.freeze(".venv")), (before, BROKEN.into()));
}

#[test]
fn a_member_that_is_a_link_is_edited_where_it_lies() {
    let Some(user) = User::of(kernels()) else { return };
    let workspace = "[tool.uv]\nsources.part.workspace = true\nworkspace.members = ['members/*']";
    user.write_project("app", &format!("dependencies = ['part', 'torch==2.10.0']\n{workspace}"));
    user.write_project("other/part", &format!("dependencies = ['kernels==1.0']\n{BUILT_BY_UV}"));
    user.write("other/part/src/part/__init__.py", "");
    user.run("mkdir app/members; ln -s ../../other/part app/members; uv sync -q --project app")
        .unwrap();
    user.plan("app --keep torch --apply --yes");
    assert_mentions(user.read("other/part/pyproject.toml"), &["kernels==2.0"]);
    user.run("app/.venv/bin/python -c 'import kernels'; uv lock -q --check --project app").unwrap();
}

#[test]
fn an_override_that_stands_in_the_way_is_named() {
    let Some(user) = User::of(kernels()) else { return };
    let overriding = "[tool.uv]\noverride-dependencies = ['kernels==1.0']";
    user.write_project(".", &format!("dependencies = ['torch==2.10.0', 'kernels']\n{overriding}"));
    user.run("uv sync -q").unwrap();
    assert_mentions(&user.plan(". --keep torch")["conflicts"], &["override", "kernels 1.0"]);
}
