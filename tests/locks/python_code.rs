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
