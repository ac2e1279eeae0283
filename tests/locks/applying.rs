//! `fix --apply`, and how each plan lasts and is undone.

use std::os::unix::fs::PermissionsExt;

use crate::index::{BROKEN, NEW, OLD, Upload, User, commands, extension, kernels, moves};
use crate::project::{Wheel, refusal};
use crate::support::{Run, assert_mentions, has_program, skip};

#[test]
fn it_fixes_checks_again_and_can_be_undone() {
    let Some(user) = User::of(kernels()).map(|it| it.having(BROKEN)) else { return };
    assert_mentions(
        refusal(&mut user.stackcheck("fix env --no-host --apply")),
        &["kernels==2.0", "pass --yes"],
    );
    assert_eq!(user.freeze("env"), BROKEN);

    let report = user.stackcheck("fix env --no-host --apply --yes").report();
    report.assert_clean();
    assert!(user.works("env", "kernels"));
    user.undo(&report.0["plan"]).unwrap();
    assert_eq!(user.freeze("env"), BROKEN);
}

#[test]
fn on_a_terminal_it_asks() {
    let Some(user) = User::of(kernels()).map(|it| it.having(BROKEN)) else { return };
    if !has_program("script") {
        return skip("script is not installed");
    }
    for (answer, works) in [("", false), ("n", false), ("Y", true)] {
        let fix = format!("{} fix env --no-host --apply", crate::support::BINARY);
        let outcome = user.run(&format!("echo {answer} | script -qec '{fix}' /dev/null"));
        assert_eq!((outcome.is_ok(), user.works("env", "kernels")), (works, works), "{outcome:?}");
    }
}

#[test]
fn a_step_that_fails_or_is_interrupted_prints_the_way_back() {
    let Some(user) = User::of(kernels()).map(|it| it.having(BROKEN)) else { return };
    let real = user.run("command -v uv").unwrap();
    for (trouble, said) in
        [("exit 3", "exit status: 3"), ("kill -INT $PPID; sleep 1", "interrupted")]
    {
        let script = format!(
            "#!/bin/sh\n{} \"$@\" || exit\ncase \"$*\" in *--dry-run*) ;; 'pip install'*) {trouble} ;; esac\n",
            real.trim()
        );
        let wrapper = user.project.0.write("bin/uv", script);
        std::fs::set_permissions(wrapper, std::fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", user.project.0.text("bin"), std::env::var("PATH").unwrap());
        let message = refusal(user.stackcheck("fix env --no-host --apply --yes").env("PATH", path));
        assert_mentions(&message, &[said, "undo.sh"]);
        assert_ne!(user.freeze("env"), BROKEN);
        user.run(message.split("undo.sh:").last().unwrap()).unwrap();
        assert_eq!(user.freeze("env"), BROKEN);
    }
}

#[test]
fn a_python_that_the_system_manages_is_left_alone() {
    let Some(user) = User::of(Vec::new()) else { return };
    user.run("mkdir -p os/bin os/lib/python3.11/site-packages; cp /bin/true os/bin/python3.11; touch os/lib/python3.11/os.py").unwrap();
    user.write("os/lib/python3.11/site-packages/a-1.dist-info/METADATA", "Name: a\nVersion: 1\n");
    assert_eq!(user.stackcheck("fix os --no-host --apply --yes").run().status, 0);
    user.project.0.write("os/lib/python3.11/EXTERNALLY-MANAGED", "");
    assert_mentions(
        refusal(&mut user.stackcheck("fix os --no-host --apply --yes")),
        &["the system manages"],
    );
}

#[test]
fn a_step_that_deletes_files_is_left_to_the_user() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0 kernels==1.0")) else {
        return;
    };
    let site = user.run("echo env/lib/*/site-packages").unwrap();
    let stale = format!("{}/kernels-1.0.dist-info", site.trim());
    user.run(&format!(
        "cp -r {stale} old; uv pip install -q --python env kernels==2.0; mv old {stale}"
    ))
    .unwrap();
    // The modules of the two releases are the same size, so only a Python file can tell.
    let report = user.stackcheck("env env --no-host").report();
    assert!(!report.only("warning", "duplicate-package").to_string().contains("rm -r"));

    user.run(&format!("echo 'kernels/gone.py,sha256=x,1' >> {stale}/RECORD")).unwrap();
    let plan =
        user.stackcheck("fix env --no-host --apply --yes --fail-on warning").report().0["plan"]
            .take();
    assert_mentions(&plan["applied"]["left"], &["rm -r", "kernels-1.0.dist-info"]);
    assert!(plan["verified"] == false && user.project.0.path(stale).exists());
}

#[test]
fn a_projects_own_pins_change() {
    let Some(user) = User::of(kernels()) else { return };
    let project = |torch: &str| {
        format!(
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n\
         dependencies = [\"{torch}; sys_platform == 'linux'\"]\n[dependency-groups]\ndev = ['kernels==1.0']\n"
        )
    };
    // What is pinned stays, though moving it would be the smaller change.
    for (torch, expected, pin) in [
        ("torch<2.11", "torch 2.9.1", "torch==2.9.1 ; sys_platform"),
        ("torch==2.10.0", "kernels 2.0", "kernels==2.0"),
    ] {
        user.project.0.write("pyproject.toml", project(torch));
        user.run("rm -f uv.lock; uv sync -q").unwrap();
        let plan = user.plan(". --apply --yes");
        assert_eq!(moves(&plan), expected);
        user.run("uv sync -q --locked").unwrap();
        assert!(user.works(".venv", "kernels"));
        let text = user.read("pyproject.toml");
        assert!(
            text.contains(pin)
                && text.matches("kernels").count() + text.matches("torch").count() == 2,
            "{text}"
        );

        user.undo(&plan).unwrap();
        assert_eq!(
            (user.read("pyproject.toml"), user.freeze(".venv")),
            (project(torch), BROKEN.into())
        );
    }
    user.run("rm -r .venv").unwrap();
    assert_eq!(moves(&user.plan(". --apply --yes")), "kernels 2.0");
    assert!(!user.project.0.path(".venv/bin/python").exists() || user.freeze(".venv").is_empty());
    user.run("uv sync -q --locked").unwrap();
    assert!(user.works(".venv", "kernels"));
}

#[test]
fn a_project_whose_environment_has_drifted_is_brought_back() {
    let Some(user) = User::of(kernels()) else { return };
    let dependencies = "dependencies = ['torch==2.9.1', 'kernels==1.0']";
    user.project.0.write(
        "pyproject.toml",
        format!(
            "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n{dependencies}\n"
        ),
    );
    user.run("uv sync -q; uv pip install -q torch==2.10.0").unwrap();
    assert_eq!(moves(&user.plan(". --apply --yes")), "torch 2.9.1");
    assert!(user.works(".venv", "kernels") && user.read("pyproject.toml").contains(dependencies));
}

#[test]
fn a_requirements_file_changes_only_in_its_pins() {
    let Some(user) = User::of(kernels()) else { return };
    let (main, base) = (
        "# ours\r\n-r base.txt\r\nKernels[fast] == 1.0 ; os_name == 'posix'  # why\r\n",
        "torch==2.10.0",
    );
    user.project.0.write("requirements.txt", main);
    user.project.0.write("base.txt", base);
    let plan = user.plan("requirements.txt --apply --yes");
    assert_eq!(
        user.read("requirements.txt"),
        main.replace("Kernels[fast] == 1.0", "kernels[fast]==2.0")
    );
    user.stackcheck("lock requirements.txt").report().assert_clean();
    user.undo(&plan).unwrap();
    assert_eq!(user.read("requirements.txt"), main);

    user.plan("requirements.txt --keep kernels --apply --yes");
    assert_eq!(
        (user.read("requirements.txt"), user.read("base.txt")),
        (main.into(), "torch==2.9.1".into())
    );
}

#[test]
fn a_file_with_hashes_is_not_edited() {
    let Some(user) = User::of(kernels()) else { return };
    user.run(&format!(
        "printf '%s\n' {BROKEN} | uv pip compile -q - --generate-hashes -o requirements.txt"
    ))
    .unwrap();
    let before = user.read("requirements.txt");
    let plan = user.plan("requirements.txt --apply --yes");
    assert_eq!(commands(&plan), ["# in requirements.txt, require kernels==2.0"]);
    assert_mentions(&plan["unverified"], &["edited by hand"]);
    assert_eq!(
        (&plan["applied"]["left"], user.read("requirements.txt")),
        (&plan["commands"], before)
    );
}

/// Syncs a project that has these further lines, and the broken torch.
fn project(user: &User, lists: &str, sync: &str) {
    user.write_project(".", lists);
    user.run(&format!("rm -rf uv.lock .venv; uv sync -q {sync}")).unwrap();
}

fn with_wrapper() -> Vec<Upload> {
    let mut uploads = kernels();
    uploads.extend([
        (
            "2025-12-01",
            Wheel::new(
                "wrap",
                "1.0",
                "Requires-Dist: kernels<2\n",
                &[("wrap.py", b"import kernels")],
            ),
        ),
        ("2025-12-01", extension("ops", "1.0", OLD, "")),
        ("2026-02-01", extension("ops", "2.0", NEW, "")),
    ]);
    uploads
}

#[test]
fn every_list_in_use_is_fixed_and_installed() {
    let Some(user) = User::of(with_wrapper()) else { return };
    let main = "dependencies = ['torch==2.10.0']";
    let rows = [
        ("[tool.uv]\ndev-dependencies = ['kernels==1.0', 'ops==1.0']", ""),
        (
            "[project.optional-dependencies]\ngpu = ['kernels==1.0', 'ops==1.0']\n[dependency-groups]\ntest = ['kernels<2']",
            "--extra gpu",
        ),
    ];
    for (lists, sync) in rows {
        project(&user, &format!("{main}\n{lists}"), sync);
        user.stackcheck("fix . --no-host --keep torch --apply --yes").report().assert_clean();
        assert!(user.works(".venv", "kernels, ops"), "{lists}");
        assert!(user.read("pyproject.toml").contains(main));
    }
}

#[test]
fn a_line_that_was_added_after_the_lock_is_planned_for() {
    let Some(user) = User::of(with_wrapper()) else { return };
    project(&user, "dependencies = ['torch==2.10.0', 'kernels==1.0']", "");
    user.run("sed -i \"s/'kernels/'ops==1.0', &/\" pyproject.toml").unwrap();
    user.stackcheck("fix . --no-host --keep torch --apply --yes").report().assert_clean();
    assert!(user.works(".venv", "kernels, ops"));
}

#[test]
fn a_plan_that_the_whole_project_refuses_is_not_applied() {
    let Some(user) = User::of(with_wrapper()) else { return };
    let wheel = format!("http://{}/files/{}", user.index.address, kernels()[0].1.file_name);
    let rows = [
        ("[dependency-groups]\nother = ['wrap==1.0']".to_owned(), "cannot lock the whole project"),
        (
            format!("[tool.uv.sources]\nkernels = {{ url = '{wheel}' }}"),
            "would then have kernels 1.0",
        ),
    ];
    for (rest, reason) in rows {
        project(&user, &format!("dependencies = ['torch==2.10.0', 'kernels==1.0']\n{rest}"), "");
        let state = || (user.read("pyproject.toml"), user.freeze(".venv"));
        let before = state();
        assert_eq!(user.plan(". --keep torch")["verified"], false);
        assert_mentions(
            refusal(&mut user.stackcheck("fix . --no-host --keep torch --apply --yes")),
            &["nothing was changed", reason],
        );
        assert_eq!(state(), before);
    }
}

#[test]
fn a_release_for_newer_pythons_is_pinned_for_this_one() {
    let mut uploads = kernels();
    uploads[1].1 = extension("kernels", "2.0", NEW, "Requires-Python: >=3.10\n");
    let Some(user) = User::of(uploads) else { return };
    project(&user, "dependencies = ['torch==2.10.0', 'kernels']", "-P kernels==1.0");
    let plan = user.plan(". --keep torch --apply --yes");
    assert_mentions(commands(&plan)[0], &["python_version"]);
    user.run("uv sync -q --locked").unwrap();
    assert!(user.works(".venv", "kernels"));
}

#[test]
fn a_member_is_planned_for_in_its_workspaces_environment() {
    let Some(user) = User::of(kernels()) else { return };
    user.project.0.write("lib/pyproject.toml", "[project]\nname = 'lib'\nversion = '1'\ndependencies = ['kernels']\n[tool.uv]\npackage = false\n");
    project(
        &user,
        "dependencies = ['torch==2.10.0', 'kernels==1.0']\n[tool.uv.workspace]\nmembers = ['l*']",
        "",
    );
    assert_eq!(moves(&user.plan("lib --keep torch")), "kernels 2.0");
}

#[test]
fn new_lines_suit_their_file_and_hold_no_login() {
    let Some(user) = User::of(kernels()) else { return };
    user.project.0.write("app/requirements.txt", "torch==2.10.0\r\nkernels==1.0\r\n");
    user.project.0.write("app/wheels/.keep", "");
    let index = format!("{}/simple", user.index.address);
    user.plan(&format!("app/requirements.txt --index http://bob:secret@{index} --find-links app/wheels --apply --yes"));
    assert_eq!(
        user.read("app/requirements.txt"),
        format!(
            "torch==2.10.0\r\nkernels==2.0\r\n--extra-index-url http://{index}\r\n--find-links ./wheels\r\n"
        )
    );
}
