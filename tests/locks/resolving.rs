//! Requirements, projects and `env --with`, through the real uv.

use std::process::Command;

use crate::project::{Project, Wheel, refusal};
use crate::support::{Run, assert_mentions, first_fix, has_program, skip};
use crate::web::{Reply, Server};

/// `consumer` fits the older of two releases of `provider`, and does not say so.
fn project() -> Option<Project> {
    if !has_program("uv") || !has_program("python3") {
        skip("uv or python3 is not installed");
        return None;
    }
    let project = Project::new();
    project.add(&Wheel::provider("provider", "1.0", "f"));
    project.add(&Wheel::provider("provider", "2.0", "g"));
    project.add(&Wheel::consumer(&[("libf.so", "f")], "Requires-Dist: provider"));
    project.0.write("uv.toml", "no-index = true\nfind-links = ['wheels']\n");
    Some(project)
}

fn with_uv(mut command: Command) -> Command {
    command.envs(
        ["PATH", "PYENV_ROOT"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    command
}

fn uv(project: &Project, arguments: &str) {
    let mut command = Command::new("uv");
    command.env_clear().env("HOME", project.0.path("home")).current_dir(project.0.root());
    command.args(arguments.split(' '));
    let outcome = with_uv(command).run();
    assert_eq!(outcome.status, 0, "{outcome:?}");
}

#[test]
fn requirements_are_resolved_as_installing_them_would() {
    let Some(project) = project() else { return };
    project.0.write("requirements.txt", "consumer\nprovider<2\n");
    with_uv(project.lock("")).report().assert_clean();

    for (text, line) in
        [("# ours\r\n\r\nConsumer>=1\r\n", 3), ("./wheels/consumer-1.0-py3-none-any.whl\n", 1)]
    {
        project.0.write("requirements.txt", text);
        let report = with_uv(project.lock("")).report();
        assert_eq!(report.only("error", "missing-symbol")["location"]["line"], line);
    }
    project.0.write("requirements.txt", "provider>2\n");
    assert_mentions(
        refusal(&mut with_uv(project.lock(""))),
        &["uv could not resolve", "provider>2"],
    );
    assert_mentions(refusal(project.lock("").env("PATH", "/absent")), &["pip install uv"]);
}

#[test]
fn a_finding_points_at_the_line_that_chose_its_package() {
    let Some(project) = project() else { return };
    project.0.write("lists/base.txt", "provider\n\nconsumer  # ours\n");
    project.0.write("limits.txt", "# bounds\nconsumer<2\n");
    let utf16 = "\u{feff}provider\r\nconsumer\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let for_each_platform = "consumer==0.5; os_name == 'nt'\nconsumer==1.0; os_name != 'nt'\n";
    for (text, path, line) in [
        (Vec::from(for_each_platform), "requirements.txt", 2),
        ("-r lists/base.txt\n".into(), "lists/base.txt", 3),
        ("consumer\n--constraint=limits.txt\n".into(), "limits.txt", 2),
        (utf16.collect(), "requirements.txt", 2),
    ] {
        project.0.write("requirements.txt", text);
        let report = with_uv(project.lock("")).report();
        let place = &report.only("error", "missing-symbol")["location"];
        assert_eq!(*place, serde_json::json!({ "path": path, "line": line }));
    }
}

#[test]
fn the_hashes_in_a_requirements_file_are_checked() {
    let Some(project) = project() else { return };
    let wheel = Wheel::pure("plain");
    project.add(&wheel);
    let lock = |hashes: &[&str]| {
        let options = hashes.iter().map(|hash| format!(" \\\n    --hash=sha256:{hash}"));
        project.0.write("requirements.txt", format!("plain==1.0{}\n", String::from_iter(options)));
        with_uv(project.lock(""))
    };
    let (right, wrong) = (wheel.sha256(), "0".repeat(64));
    for hashes in [&[&*right][..], &[&wrong, &right]] {
        lock(hashes).report().assert_clean();
    }
    assert_eq!(lock(&[&right]).report().skipped("hashes"), None);
    assert_mentions(refusal(&mut lock(&[&wrong])), &["plain"]);
    assert_mentions(refusal(&mut lock(&[&wrong, &"1".repeat(64)])), &["plain"]);
}

#[test]
fn a_project_that_only_has_settings_gives_way_to_its_requirements() {
    let Some(project) = project() else { return };
    project.0.write("pyproject.toml", "[tool.ruff]\nline-length = 100\n");
    project.0.write("requirements.txt", "consumer\n");
    // A lock with no environment does not hide the Python on PATH.
    project.0.write("poetry.lock", "");
    with_uv(project.command("lock")).report().only("error", "missing-symbol");
}

#[test]
fn a_project_is_held_to_its_python_and_its_lock_to_the_project() {
    let Some(project) = project() else { return };
    let ask = |list: &str| {
        let head = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'";
        project.0.write("pyproject.toml", format!("{head}\ndependencies = [{list}]\n"));
    };
    ask("'Provider <2, >=1', 'absent; python_version < \"3\"'");
    let too_old = refusal(&mut with_uv(project.command("lock --python 3.8")));
    assert_mentions(too_old, &["for Python >=3.9, not 3.8"]);

    uv(&project, "lock");
    assert_eq!(with_uv(project.lock("")).report().skipped("requirements"), None);
    ask("'provider>=1', 'consumer'");
    let report = with_uv(project.lock("")).report();
    assert_mentions(report.skipped("requirements").unwrap(), &["uv.lock is out of date"]);
}

#[test]
fn a_fix_says_what_to_change_in_the_file() {
    let Some(project) = project() else { return };
    project.add(&Wheel::consumer(&[("libcudart.so.12", "cudaMalloc")], ""));
    project.0.write("requirements.txt", "consumer\n");
    let fix = first_fix(with_uv(project.lock("")).report().only("error", "missing-library"));
    assert_mentions(fix, &["'$a nvidia-cuda-runtime-cu12' requirements.txt"]);
}

#[test]
fn a_project_is_checked_with_its_extras_and_groups_before_and_after_locking() {
    let Some(project) = project() else { return };
    let text = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['provider']\n\
                optional-dependencies.gpu = ['consumer']\n[dependency-groups]\nbench = ['consumer']\n";
    project.0.write("pyproject.toml", text);
    for file in ["pyproject.toml", "uv.lock"] {
        with_uv(project.lock(file)).report().assert_clean();
        for flag in ["--extra gpu", "--group bench"] {
            let report = with_uv(project.lock(flag)).report();
            let place = &report.only("error", "missing-symbol")["location"];
            let text = std::fs::read_to_string(project.0.path(file)).unwrap();
            assert_eq!(place["path"], file);
            assert_mentions(
                text.lines().nth(place["line"].as_u64().unwrap() as usize - 1).unwrap(),
                &["consumer"],
            );
        }
        uv(&project, "lock");
    }
}

#[test]
fn nothing_is_ever_built() {
    let Some(project) = project() else { return };
    let canary = project.0.path("was-built");
    project.0.write("tool/backend.py", format!("open({canary:?}, 'w')\n"));
    project.0.write(
        "tool/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
    );
    assert_eq!(
        Command::new("tar")
            .current_dir(project.0.root())
            .args(["czf", "wheels/kernels-1.0.tar.gz", "tool"])
            .run()
            .status,
        0
    );

    project.0.write("requirements.txt", "provider\nkernels\ntool @ ./tool\n");
    let report = with_uv(project.lock("")).report();
    assert_mentions(report.skipped("source-packages").unwrap(), &["kernels", "tool"]);
    for line in ["-e ./tool", "./tool", "kernels"] {
        project.0.write("requirements.txt", line);
        assert_mentions(refusal(&mut with_uv(project.lock(""))), &["nothing is ever built"]);
    }
    assert!(!canary.exists());
}

#[test]
fn a_private_page_of_wheels_is_read_with_the_login_in_the_file() {
    let Some(project) = project() else { return };
    let wheel = Wheel::pure("private");
    let server = Server::start(move |request, _| match request.header("authorization") {
        None => Reply::status(401),
        Some(_) if request.target().ends_with(".whl") => Reply::whole(&wheel.bytes),
        Some(_) => Reply::whole(format!("<a href='/{0}'>{0}</a>", wheel.file_name).as_bytes())
            .with("Content-Type", "text/html"),
    });
    let page = format!("--find-links http://me:${{TOKEN}}@{}/page\n", server.address);
    let run = |names| {
        project.0.write("requirements.txt", format!("{page}{names}\n"));
        let outcome = with_uv(project.lock("-vv")).env("TOKEN", "hush").run();
        assert!(!format!("{outcome:?}").contains("hush"), "{outcome:?}");
        outcome
    };
    let found = run("private");
    assert_eq!((found.status, run("absent").status), (0, 2), "{found:?}");
}

#[test]
fn with_shows_what_would_move_and_what_that_breaks_and_changes_nothing() {
    let Some(project) = project() else { return };
    uv(&project, "venv .venv");
    project.add(&Wheel::new("app", "1.0", "Requires-Dist: provider<2", &[]));
    uv(&project, "pip install app consumer provider==1.0");
    // What is installed need not be on any index.
    std::fs::remove_file(project.0.path("wheels/provider-1.0-py3-none-any.whl")).unwrap();
    project.add(&Wheel::new("plugin", "1.0", "Requires-Dist: provider", &[]));
    project.add(&Wheel::provider("rival", "1.0", "g"));
    let canary = project.0.path("was-run");
    let site = Command::new("sh")
        .current_dir(project.0.root())
        .args(["-c", "printf %s .venv/lib/*/site-packages"])
        .run()
        .stdout;
    project.0.write(format!("{site}/hook.pth"), format!("import os; open({canary:?}, 'w')\n"));
    let listing = || {
        Command::new("find").arg(project.0.path(".venv")).args(["-printf", "%p %T@\n"]).run().stdout
    };
    let before = listing();
    let with =
        |spec| with_uv(project.command(&format!("env .venv --no-host --with {spec}"))).report();

    let harmless = with("plugin");
    harmless.assert_clean();
    assert_eq!(
        harmless.0["facts"]["changes"],
        serde_json::json!([{ "package": "plugin", "from": null, "to": "1.0" }])
    );

    for spec in ["provider>1", "./wheels/provider-2.0-py3-none-any.whl"] {
        let upgraded = with(spec);
        upgraded.only("error", "missing-symbol");
        assert_eq!(
            upgraded.0["facts"]["broken_requirements"],
            serde_json::json!([{ "package": "app", "requires": "provider<2" }])
        );
        assert_eq!(
            upgraded.0["facts"]["changes"],
            serde_json::json!([{ "package": "provider", "from": "1.0", "to": "2.0" }])
        );
    }
    // A release that is replaced takes its requirements with it.
    project.add(&Wheel::new("app", "2.0", "Requires-Dist: provider>=2", &[]));
    let together = with("app==2.0");
    assert_eq!(together.0["facts"]["changes"].as_array().unwrap().len(), 2);
    assert_eq!(together.0["facts"]["broken_requirements"], serde_json::json!([]));

    let overwritten = with("rival");
    assert_mentions(overwritten.findings("error")[0], &["rival", "provider/libf.so"]);
    assert_eq!((listing(), canary.exists()), (before, false));
}
