//! A wheel's Python code is checked before it is installed.

use crate::project::{Project, Wheel};
use crate::support::{Run, assert_mentions};

fn hub(version: &str, name: &str) -> Wheel {
    Wheel::new(
        "hub",
        version,
        "",
        &[("hub/__init__.py", format!("def {name}(): pass\n").as_bytes())],
    )
}

#[test]
fn a_lock_fails_for_a_name_that_a_wheel_lacks() {
    let files: [(&str, &[u8]); 3] = [
        ("app/__init__.py", b"import hub\n"),
        ("app/cli.py", b"def load():\n    return hub.download\nimport hub\nload()\n"),
        ("app-1.0.dist-info/entry_points.txt", b"[console_scripts]\napp = app.cli:main\n"),
    ];
    let app = Wheel::new("app", "1.0", "Requires-Dist: hub\n", &files);
    let project = Project::new();
    project.lock_of(&[&app, &hub("1.0", "download")]).lock("").report().assert_clean();
    project.lock_of(&[&app, &hub("2.0", "fetch")]);
    for _ in ["cold", "warm"] {
        let report = project.lock("").report();
        let finding = report.only("error", "missing-name");
        assert_mentions(finding, &["app 1.0 needs hub.download", "hub 2.0"]);
        assert_eq!(finding["evidence"]["traceback"][1]["line"], 2);
    }
    project.lock("--entry app").report().assert_clean();
}

#[test]
fn a_module_that_does_not_parse_is_listed() {
    let (project, app) =
        (Project::new(), Wheel::new("app", "1", "", &[("app.py", b"print 'a'\n")]));
    let report = project.lock_of(&[&app]).lock("").report();
    assert_mentions(report.skipped("files").unwrap(), &["app.py", "syntax error in line 1"]);
}

#[test]
fn a_script_is_checked_with_the_modules_beside_it_and_without_what_is_installed() {
    let project = Project::new();
    project.0.write("train.py", "import helpers.models\n");
    project.0.write("helpers/models.py", "from hub import download\n");
    project.0.write(".venv/lib/python3.11/site-packages/extra.py", "");
    project.lock_of(&[&hub("1.0", "download")]).lock("--entry train.py").report().assert_clean();
    let report = project.lock_of(&[&hub("2.0", "fetch")]).lock("--entry train.py").report();
    assert_mentions(report.only("error", "missing-name"), &["helpers/models.py", "hub 2.0"]);
    project.0.write("train.py", "import extra\n");
    project.lock("--entry train.py").report().only("error", "missing-module");
    // What other folders hold is not known.
    project.0.write("train.py", "import sys\nsys.path.append('/opt/common')\nimport extra\n");
    project.lock("--entry train.py").report().assert_clean();
}
