//! Undo gives back the very files that were installed, whatever an index has by then.

use crate::index::{BROKEN, NEW, OLD, User, extension, kernels};
use crate::project::Wheel;
use crate::service::Service;
use crate::support::assert_mentions;

/// Each file of an environment, with its checksum and mode.
fn files(user: &User, prefix: &str) -> String {
    let find = format!("find {prefix} -type f ! -name '*.pyc' ! -name .lock");
    user.run(&format!("{find} -printf '%m ' -exec cksum {{}} ';' | sort")).unwrap()
}

#[test]
fn a_build_of_the_users_own_comes_back_without_any_index() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0")) else { return };
    let own = extension("kernels", "1.0", OLD, "Summary: mine");
    user.write(&format!("own/{}", own.file_name), &own.bytes);
    user.run("uv pip install -q --python env --no-index -f own kernels; rm -r own").unwrap();
    let before = files(&user, "env");
    let plan = user.plan("env --keep torch --apply --yes");
    assert!(user.works("env", "kernels"));

    user.write("overrides.txt", "kernels==2.0\n");
    user.configure_uv("offline = true");
    let script = plan["applied"]["undo"].as_str().unwrap();
    user.run(&format!("UV_OVERRIDE=$PWD/overrides.txt bash '{script}'")).unwrap();
    assert_eq!(files(&user, "env"), before);
    assert!(!std::path::Path::new(script).with_file_name("files").exists());
}

#[test]
fn an_index_that_has_only_the_new_release_does_not_hide_the_old() {
    let [old, new] = kernels().try_into().ok().unwrap();
    let Some(user) = User::of(vec![old]).map(|it| it.having(BROKEN)) else { return };
    let server = Service::GITLAB.serve(vec![new], <_>::default());
    let index = Service::GITLAB.url(&server);
    let plan = user.plan(&format!("env --keep torch --index {index} --apply --yes"));
    assert!(user.works("env", "kernels"));
    user.undo(&plan).unwrap();
    assert_eq!(user.freeze("env"), BROKEN);
}

#[test]
fn a_file_that_a_new_package_overwrites_is_named_and_put_back() {
    let vision = |name, code: &[u8]| {
        let files = [("space/__init__.py", &b""[..]), ("space/vision.py", code)];
        ("2025-01-01", Wheel::new(name, "1.0", "", &files[..1 + usize::from(!code.is_empty())]))
    };
    for (newcomer, is_harmful) in [("headless", true), ("neighbour", false)] {
        let uploads = vec![
            vision("full", b"windows = 1\n"),
            vision("headless", b"windows = 0\n"),
            vision("neighbour", b""),
            ("2025-12-01", extension("kernels", "1.0", OLD, "")),
            ("2026-02-01", extension("kernels", "2.0", NEW, &format!("Requires-Dist: {newcomer}"))),
        ];
        let Some(user) = User::of(uploads).map(|it| it.having(&format!("{BROKEN} full"))) else {
            return;
        };
        let before = files(&user, "env");
        let plan = user.plan("env --keep torch --apply --yes");
        let changes = plan["changes"].to_string();
        assert_eq!(changes.contains("overwrites 1 file of full 1.0"), is_harmful, "{changes}");
        user.undo(&plan).unwrap();
        assert_eq!(files(&user, "env"), before);
    }
}

#[test]
fn pip_replaces_a_release_even_if_it_is_set_to_ignore_what_is_installed() {
    let Some(user) = User::of(kernels()).filter(|it| it.having_pip(BROKEN)) else { return };
    user.write("env/pip.conf", "[install]\nignore-installed = true\n");
    let before = files(&user, "env");
    let plan = user.plan("env --keep torch --apply --yes");
    assert_eq!(user.run("ls env/lib/*/*/ | grep kernels-").unwrap(), "kernels-2.0.dist-info\n");
    user.undo(&plan).unwrap();
    assert_eq!(files(&user, "env"), before);
}

#[test]
fn it_stops_at_a_line_that_was_edited_and_goes_on_when_run_again() {
    let Some(user) = User::of(kernels()) else { return };
    user.write_project(".", "dependencies = ['torch==2.10.0', 'kernels==1.0']");
    user.run("uv sync -q").unwrap();
    let before = user.read("pyproject.toml");
    let plan = user.plan(". --keep torch --apply --yes");
    user.run("sed -i s/kernels==2.0/kernels/ pyproject.toml").unwrap();
    assert_mentions(user.undo(&plan).unwrap_err().stderr, &["run this script again"]);
    assert!(user.works(".venv", "kernels"));

    user.write("pyproject.toml", before);
    user.undo(&plan).unwrap();
    assert_eq!(user.freeze(".venv"), BROKEN);
    user.run("uv lock -q --check").unwrap();
}
