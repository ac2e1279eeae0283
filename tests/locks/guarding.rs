//! A plan changes what it shows and nothing else, or else it changes nothing.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::index::{BROKEN, User, commands, kernels, moves};
use crate::project::{Wheel, refusal};
use crate::support::{Run, assert_mentions};
use crate::web::{Reply, Server};

const BROKEN_LIST: &str = "dependencies = ['torch==2.10.0', 'kernels==1.0']";
const APPLY: &str = "--no-host --keep torch --apply --yes";

fn with_plain() -> Option<User> {
    User::of([kernels(), vec![("2025-01-01", Wheel::pure("plain"))]].concat())
}

#[test]
fn uv_is_told_which_environment_and_which_python() {
    let Some(user) = with_plain().map(|it| it.having(BROKEN)) else { return };
    for is_pasted in [false, true] {
        user.write_project("app", BROKEN_LIST);
        user.run("cd app; rm -rf .python-version uv.lock; uv sync -q; uv pip install -q plain; echo 3.29 > .python-version").unwrap();
        let other = user.project.0.text("env");
        let arguments = if is_pasted { "--no-host --keep torch" } else { APPLY };
        let report = user
            .stackcheck(&format!("fix app/.venv {arguments}"))
            .env("UV_PROJECT_ENVIRONMENT", &other)
            .report();
        if is_pasted {
            user.run(&format!(
                "export UV_PROJECT_ENVIRONMENT={other}\n{}",
                commands(&report.0["plan"]).join("\n")
            ))
            .unwrap();
        }
        assert_eq!(user.freeze("app/.venv"), "kernels==2.0 plain==1.0 torch==2.10.0");
        assert_eq!(user.freeze("env"), BROKEN);
    }
    // Pointed at the project, it takes the environment that the variable names.
    user.write_project("app", BROKEN_LIST);
    user.stackcheck(&format!("fix app {APPLY}"))
        .env("UV_PROJECT_ENVIRONMENT", user.project.0.path("env"))
        .report()
        .assert_clean();
    assert!(
        user.works("env", "kernels") && user.read("app/pyproject.toml").contains("kernels==2.0")
    );
}

#[test]
fn an_installer_that_would_do_something_else_is_not_run() {
    let Some(user) = with_plain().map(|it| it.having(BROKEN)) else { return };
    user.write_project(".", "dependencies = ['torch==2.10.0', 'kernels==1.0', 'plain']");
    user.run("uv sync -q").unwrap();
    let state = || {
        [
            user.read("pyproject.toml"),
            user.read("uv.lock"),
            user.freeze(".venv"),
            user.freeze("env"),
        ]
    };
    let before = state();
    let rows = [
        ("python-preference = 'only-managed'", ".", "make it again"),
        ("reinstall-package = ['plain']", ".", "also change plain"),
        ("pip.target = 'elsewhere'", "env", "sends packages elsewhere"),
        ("pip.require-hashes = true", "env", "dry run fails"),
    ];
    for (setting, subject, reason) in rows {
        user.write("uv.toml", setting);
        assert_mentions(
            refusal(&mut user.stackcheck(&format!("fix {subject} {APPLY}"))),
            &["nothing was changed", reason],
        );
        user.write("uv.toml", "");
        assert_eq!(state(), before, "{setting}");
    }
    assert_eq!(user.run("ls home/.cache/stackcheck/undo").unwrap(), "");

    // A setting that would upgrade the rest has nothing to act on.
    user.write("uv.toml", "pip.upgrade = true");
    user.stackcheck(&format!("fix env {APPLY}")).report().assert_clean();
    assert_eq!(user.freeze("env"), "kernels==2.0 torch==2.10.0");
}

#[test]
fn a_run_waits_for_another_and_then_looks_again() {
    let Some(user) = with_plain().map(|it| it.having(BROKEN)) else { return };
    let lines = "torch==2.10.0\nkernels==1.0\n";
    let rows = [
        ("list", "sed -i '1i plain' list/requirements.txt", 2),
        ("env", "uv pip install -q --python env plain", 2),
        ("list", "true", 0),
        ("env", "true", 0),
    ];
    for (subject, meanwhile, status) in rows {
        user.write("list/requirements.txt", lines);
        let other_run = File::open(user.project.0.path(subject)).unwrap();
        other_run.lock().unwrap();
        let mut fix = user.stackcheck(&format!("fix {subject} {APPLY}"));
        let mut fix = fix.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(fix.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(said.any(|line| line.starts_with("Waiting")));
        user.run(meanwhile).unwrap();
        let before = (user.read("list/requirements.txt"), user.freeze("env"));
        other_run.unlock().unwrap();

        let rest: String = said.collect();
        assert_eq!(fix.wait().unwrap().code(), Some(status), "{rest}");
        assert_eq!(rest.contains("has changed since the plan was made"), status == 2, "{rest}");
        assert_eq!(before == (user.read("list/requirements.txt"), user.freeze("env")), status == 2);
    }
}

#[test]
fn a_pasted_edit_finds_its_line_or_fails() {
    let Some(user) = with_plain() else { return };
    user.write("requirements.txt", "torch==2.10.0\nkernels==1.0\n");
    let plan = user.plan("--keep torch");
    assert_mentions(
        plan["edits"][0]["diff"].as_str().unwrap(),
        &["\n-kernels==1.0\n+kernels==2.0\n"],
    );
    assert_mentions(
        user.stackcheck("fix --keep torch").run().stdout,
        &["-kernels==1.0\n  +kernels==2.0"],
    );

    let others = "plain\n# kernels==1.0\nkernels==1.0.1; os_name == 'nt'\nmy-kernels==1.0\n";
    user.write("requirements.txt", format!("{others}kernels==1.0\n"));
    user.paste(&plan);
    assert_eq!(user.read("requirements.txt"), format!("{others}kernels==2.0\n"));
    user.write("requirements.txt", others);
    assert_mentions(
        user.run(&(commands(&plan).join("\n") + "\ntrue")).unwrap_err().stderr,
        &["has changed"],
    );
    assert_eq!(user.read("requirements.txt"), others);
}

#[test]
fn undo_keeps_later_changes_however_often_it_runs() {
    let Some(user) = with_plain() else { return };
    user.write_project(".", BROKEN_LIST);
    user.run("uv sync -q").unwrap();
    let before = user.read("pyproject.toml");
    let plan = user.plan(". --keep torch --apply --yes");
    user.run("echo '# later' >> pyproject.toml").unwrap();
    user.undo(&plan).unwrap();
    assert_eq!(
        (user.read("pyproject.toml"), user.freeze(".venv")),
        (before + "# later\n", BROKEN.into())
    );

    user.run("uv add -q plain kernels==2.0").unwrap();
    let state = || [user.read("pyproject.toml"), user.read("uv.lock"), user.freeze(".venv")];
    let later = state();
    user.undo(&plan).unwrap();
    assert_eq!(state(), later);

    user.write("pins.txt", "torch==2.10.0\nkernels==1.0\n");
    let plan = user.plan("pins.txt --keep torch --apply --yes");
    user.write("pins.txt", "torch==2.10.0\nkernels==3.0\n");
    assert_mentions(user.undo(&plan).unwrap_err().stderr, &["left as it is"]);
    assert_eq!(user.read("pins.txt"), "torch==2.10.0\nkernels==3.0\n");
}

#[test]
fn a_plan_holds_only_if_the_file_that_it_leaves_resolves() {
    let Some(user) = with_plain() else { return };
    user.write_project("local", "dependencies = ['kernels==1.0']");
    let remote = Server::start(|_, _| Reply::whole(b"kernels==1.0\n"));
    for other_pin in ["-e ./local".to_owned(), format!("-r http://{}/base.txt", remote.address)] {
        let lines = format!("{other_pin}\ntorch==2.10.0\nkernels==1.0\n");
        user.write("requirements.txt", &lines);
        assert_eq!(user.plan("--keep torch")["verified"], false);
        assert_mentions(
            refusal(&mut user.stackcheck(&format!("fix {APPLY}"))),
            &["nothing was changed", "kernels==1.0"],
        );
        assert_eq!(user.read("requirements.txt"), lines);

        // With torch free to move, the next plan does hold.
        let plan = user.plan("--apply --yes");
        assert_eq!((moves(&plan), &plan["verified"]), ("torch 2.9.1".into(), &true.into()));
        user.run("uv pip compile -q requirements.txt").unwrap();
    }
}

#[test]
fn a_plan_that_cannot_be_tried_says_why_and_is_not_applied() {
    let Some(user) = with_plain() else { return };
    user.write_project(".", BROKEN_LIST);
    user.run("uv sync -q").unwrap();
    user.write("tool/setup.py", "");
    user.write_project(".", &format!("{BROKEN_LIST}\n[dependency-groups]\nother = ['tool']\n[tool.uv.sources]\ntool.path = 'tool'"));
    let before = user.read("pyproject.toml");
    assert_mentions(
        refusal(&mut user.stackcheck(&format!("fix . {APPLY}"))),
        &["nothing was changed", "only a build can tell what tool requires"],
    );
    assert_eq!((user.read("pyproject.toml"), user.freeze(".venv")), (before, BROKEN.into()));
}

#[test]
fn a_plan_lists_what_a_fresh_resolution_moves_with_it() {
    let helper =
        |version| ("2025-01-01", Wheel::new("helper", version, "", &[("helper.py", b"x = 1\n")]));
    let mut uploads = vec![helper("1.0"), helper("2.0"), kernels()[1].clone()];
    uploads.push((
        "2025-12-01",
        crate::index::extension("kernels", "1.0", crate::index::OLD, "Requires-Dist: helper<2"),
    ));
    let Some(user) = User::of(uploads) else { return };
    user.write("requirements.txt", "torch==2.10.0\nkernels==1.0\nhelper\n");
    assert_eq!(moves(&user.plan("--keep torch")), "kernels 2.0, helper 2.0");
}
