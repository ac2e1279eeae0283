//! Credentials reach their server, and no report, message or file.

use std::os::unix::fs::PermissionsExt;

use crate::index::{NEW, User, commands, extension, kernels};
use crate::project::{Wheel, refusal};
use crate::service::Service;
use crate::support::{Run, assert_mentions};

const BROKEN_LINES: &str = "torch==2.10.0\nkernels==1.0\n";

#[test]
fn no_spelling_of_a_url_shows_its_password() {
    let Some(user) = User::of(Vec::new()) else { return };
    let server = Service::AZURE.serve(kernels(), <_>::default());
    let url = Service::AZURE.url(&server);
    user.write("requirements.txt", BROKEN_LINES);
    for url in [url.clone(), url.replace("http", "HTTP"), format!("ours={url}")] {
        for format in ["text", "json", "sarif"] {
            let outcome =
                user.stackcheck(&format!("lock -vv --index {url} --format {format}")).run();
            assert!(outcome.status == 1 && !format!("{outcome:?}").contains("hush"), "{outcome:?}");
        }
    }
    let plan = user.plan(&format!("--keep torch --index {url}"));
    assert!(!plan.to_string().contains("hush"), "{plan:#}");
    assert_mentions(
        commands(&plan).concat(),
        &[&format!("http://{}/_packaging/feed@Release/", server.address)],
    );

    let unescaped = url.replace("hush'1", "hush/hush#hush");
    for command in
        ["lock", "fix", "env", "image", "gate --policy", "lock --python", "lock --index", "host"]
    {
        for url in [&url, &unescaped].into_iter().skip(usize::from(command.ends_with("index"))) {
            let message = refusal(&mut user.stackcheck(&format!("{command} {url}")));
            assert!(!message.contains("hush"), "{message}");
        }
    }
}

#[test]
fn a_killed_run_leaves_no_token_and_the_next_run_clears_up() {
    let Some(user) = User::of(Vec::new()) else { return };
    let server = Service::GITLAB.serve(kernels(), <_>::default());
    user.write(
        "requirements.txt",
        format!("--extra-index-url {}\n{BROKEN_LINES}", Service::GITLAB.url(&server)),
    );
    // It kills the run while uv is resolving the edited copy of the file.
    let real = user.run("command -v uv; mkdir tmp").unwrap();
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *mirror*) kill -KILL $PPID; exit ;; esac\nexec {} \"$@\"\n",
        real.trim()
    );
    let killer = user.project.0.write("killer", script);
    std::fs::set_permissions(&killer, std::fs::Permissions::from_mode(0o755)).unwrap();
    let fix = || {
        let mut command = user.stackcheck("fix --keep torch");
        command.env("TMPDIR", user.project.0.path("tmp"));
        command
    };
    assert_eq!(fix().env("UV", killer).output().unwrap().status.code(), None);
    assert_eq!(user.run("stat -c %a tmp/stackcheck-* | sort -u").unwrap(), "700\n");
    assert_eq!(user.run("grep -rl hush tmp home/.cache/stackcheck || true").unwrap(), "");

    user.write("tmp/stackcheck-mine/notes", "");
    assert_eq!(fix().run().status, 1);
    assert_eq!(user.run("echo tmp/stackcheck-*").unwrap(), "tmp/stackcheck-mine\n");
}

#[test]
fn the_undo_script_is_private_and_holds_no_token() {
    let Some(user) = User::of(Vec::new()) else { return };
    let server = Service::GITLAB.serve(kernels(), <_>::default());
    let url = Service::GITLAB.url(&server);
    let wheel =
        format!("{}/files/{}", url.strip_suffix("/simple").unwrap(), kernels()[0].1.file_name);
    user.write(
        "list/requirements.txt",
        format!("torch==2.10.0\n--extra-index-url {url}\nkernels==1.0\n"),
    );
    user.write_project(
        "tied",
        &format!(
            "dependencies = ['torch==2.10.0', 'kernels==1.0']\n[[tool.uv.index]]\nurl = '{url}'"
        ),
    );
    user.write_project(
        "direct",
        &format!("dependencies = ['kernels @ {wheel}?key=hush', 'torch==2.10.0']"),
    );
    user.run("uv sync -q --project tied; uv sync -q --project direct").unwrap();
    for (folder, file) in
        [("list", "requirements.txt"), ("tied", "pyproject.toml"), ("direct", "pyproject.toml")]
    {
        let (file, keep) =
            (format!("{folder}/{file}"), if folder == "direct" { "kernels" } else { "torch" });
        let before = user.read(&file);
        let plan = user.plan(&format!("{folder} --keep {keep} --apply --yes"));
        assert!(user.read(&file) != before && !plan.to_string().contains("hush"), "{plan:#}");
        let found = user.run("grep -rl hush home/.cache/stackcheck/undo || true").unwrap();
        assert_eq!(found, "");
        user.undo(&plan).unwrap();
        assert_eq!(user.read(&file), before);
    }
    user.run("uv lock -q --check --project direct").unwrap();
    let undo = "home/.cache/stackcheck/undo";
    assert_eq!(
        user.run(&format!("stat -c %a {undo}/* {undo}/*/undo.sh | sort -u")).unwrap(),
        "600\n700\n"
    );
}

#[test]
fn offline_pip_asks_no_page_of_links() {
    let Some(user) = User::of(kernels()) else { return };
    if !user.having_pip("torch==2.10.0 kernels==1.0") {
        return;
    }
    let page = Service::PYG.serve(vec![("", Wheel::pure("other"))], <_>::default());
    let file = "home/.config/pip/pip.conf";
    user.write(file, format!("{}find-links = {}\n", user.read(file), Service::PYG.url(&page)));
    user.plan("env --keep torch");
    let requests = || user.index.requests().len() + page.requests().len();
    let before = requests();
    // Its summary is in the cache now, and pip cannot install from that.
    let fix = "fix env --no-host --keep torch --offline --apply --yes";
    assert_mentions(refusal(&mut user.stackcheck(fix)), &["nothing was changed", "--offline"]);

    user.project.add(&extension("kernels", "2.1", NEW, ""));
    let links = format!("--find-links wheels --find-links {}", Service::PYG.url(&page));
    user.stackcheck(&format!("{fix} {links}")).report().assert_clean();
    assert!(user.works("env", "kernels"));
    assert_eq!(requests(), before);
}
