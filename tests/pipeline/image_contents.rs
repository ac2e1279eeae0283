//! What is found in an image, and whether its user could start it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::{Layout, SITE, command, gzip, layer, root};
use crate::support::{Report, Run, Scratch, assert_mentions};

fn check(root: &Scratch, settings: Value) -> Report {
    let folders = ["app", "etc", "lib", "opt", "root", "tmp", "usr"]
        .into_iter()
        .filter(|it| root.path(it).exists());
    let config = json!({ "os": "linux", "architecture": "amd64", "config": settings });
    Layout(root).index([(
        "v1",
        Layout(root).image(&config, &[gzip(&layer(root, &folders.collect::<Vec<_>>()))]),
    )]);
    command(root, "image oci").report()
}

fn set_mode(root: &Scratch, name: &str, mode: u32) {
    fs::set_permissions(root.path(name), Permissions::from_mode(mode)).unwrap();
}

fn script(root: &Scratch, name: &str, text: &str) {
    root.write(name, text);
    set_mode(root, name, 0o755);
}

/// A program that needs no C library, and whose loader is in the image.
fn program(root: &Scratch, name: &str, links: &[&str]) {
    root.library("lib/ld.so", "", &["-nostdlib"]);
    let mut cc = Command::new("cc");
    cc.arg(root.write("main.c", "int main;")).args([
        "-nostdlib",
        "-pie",
        "-Wl,-e,main,--no-as-needed,-I,/lib/ld.so",
    ]);
    assert_eq!(cc.args(links).arg("-o").arg(root.vacant(name)).run().status, 0);
}

#[test]
fn a_broken_environment_is_found_however_it_was_installed() {
    let pyenv = "root/.pyenv/versions/3.12.8";
    let rows = [
        ("usr/bin/python3.12", "usr/local/lib/python3.12/dist-packages", json!({})),
        (
            &format!("{pyenv}/bin/python3.12"),
            &format!("{pyenv}/lib/python3.12/site-packages"),
            json!({ "Env": ["PATH=/root/.pyenv/shims:/usr/bin"] }),
        ),
        (
            "usr/bin/python3.11",
            "app",
            json!({ "WorkingDir": "/app", "Cmd": ["python3", "-m", "serve"] }),
        ),
        ("usr/bin/python3.11", "app/vendor", json!({})),
        ("app/pkgs/venv/bin/python3.11", "app/pkgs/venv/lib/python3.11/site-packages", json!({})),
    ];
    for (python, site, settings) in rows {
        let root = root();
        fs::rename(root.path(SITE), root.vacant(site)).unwrap();
        fs::remove_dir_all(root.path("opt")).unwrap();
        ["usr/bin/python3.11", python]
            .iter()
            .for_each(|path| _ = root.library(path, "", &["-nostdlib"]));
        root.link("usr/bin/python3", "python3.11");
        script(&root, "root/.pyenv/shims/python3", "#!/usr/bin/env bash\nexec pyenv exec python3");
        check(&root, settings.clone()).assert_clean();
        root.vacant(format!("{site}/kernels/libcudart.so.12"));
        assert_eq!(check(&root, settings).codes("error"), ["missing-library"], "{site}");
    }
}

#[test]
fn poetrys_venv_is_found_in_its_cache() {
    for (venv, variable) in [
        ("root/.cache/pypoetry/virtualenvs/app-9TtSrW0h-py3.11", "A=1"),
        ("tmp/poetry/virtualenvs/app-9TtSrW0h-py3.11", "POETRY_CACHE_DIR=/tmp/poetry"),
        ("tmp/venvs/app-9TtSrW0h-py3.11", "POETRY_VIRTUALENVS_PATH=/tmp/venvs"),
    ] {
        let root = root();
        fs::rename(root.path("opt/venv"), root.vacant(venv)).unwrap();
        root.write("root/.cache/uv/builds-v0/a/pyvenv.cfg", "");
        check(&root, json!({ "Env": [variable] })).assert_clean();
        root.vacant(format!("{}/kernels/libcudart.so.12", SITE.replace("opt/venv", venv)));
        check(&root, json!({ "Env": [variable] })).only("error", "missing-library");
    }
}

#[test]
fn python_needs_its_script_and_gets_the_variables_of_its_shell() {
    let root = root();
    program(&root, "usr/bin/sh", &[]);
    let runtime = format!("{SITE}/kernels/libcudart.so.12");
    fs::rename(root.path(runtime), root.vacant("opt/x/libcudart.so.12")).unwrap();
    let started = |line: &str| check(&root, json!({ "Cmd": ["sh", "-c", line] }));
    let line = "cd /app && LD_LIBRARY_PATH=/opt/x /opt/venv/bin/python -u main.py";
    root.write("app/other.py", "");
    assert_mentions(started(line).only("error", "image-cannot-start"), &["/app/main.py"]);
    root.write("app/main.py", "import kernels");
    started(line).assert_clean();
    started("/opt/venv/bin/python /app/main.py").only("error", "missing-library");
}

#[test]
fn an_empty_venv_is_nothing_to_check() {
    let root = root();
    fs::remove_dir_all(root.path(SITE)).unwrap();
    check(&root, json!({})).only("error", "nothing-checked");
}

#[test]
fn condas_cache_is_no_environment() {
    let root = root();
    root.write("opt/conda/pkgs/a-1/info/index.json", "{}");
    root.write("opt/conda/pkgs/a-1/lib/venv/pyvenv.cfg", "");
    check(&root, json!({})).assert_clean();
}

#[test]
fn a_copy_of_python_needs_its_standard_library() {
    let root = root();
    program(&root, "opt/venv/bin/python", &[]);
    check(&root, json!({})).only("error", "broken-interpreter");
    root.write("usr/lib/python3.11/os.py", "");
    check(&root, json!({})).assert_clean();
}

#[test]
fn python_needs_its_elf_interpreter() {
    let root = root();
    root.write("usr/lib/python3.11/os.py", "");
    program(&root, "opt/venv/bin/python", &[]);
    check(&root, json!({})).assert_clean();
    program(&root, "opt/venv/bin/python", &["-Wl,-I,/lib/absent.so"]);
    assert_mentions(check(&root, json!({})).only("error", "broken-interpreter"), &["absent.so"]);
}

#[test]
fn the_images_user_must_reach_its_python() {
    let root = root();
    fs::rename(root.path("opt/venv/bin/python"), root.vacant("root/uv/bin/python3.11")).unwrap();
    root.link("opt/venv/bin/python", "/root/uv/bin/python3.11");
    root.write("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:54321:54321::/app:/bin/sh\n");
    let as_user = |user: &str| check(&root, json!({ "User": user, "Env": ["PATH=/opt/venv/bin"] }));
    as_user("app").assert_clean();
    assert_mentions(as_user("nobody").only("error", "image-cannot-start"), &["/etc/passwd"]);

    set_mode(&root, "root", 0o700);
    as_user("").assert_clean();
    for user in ["app", "54322:54322"] {
        assert_mentions(as_user(user).only("error", "broken-interpreter"), &["may not reach"]);
    }
    set_mode(&root, "root", 0o750);
    as_user(&format!("app:{}", rustix::process::getegid().as_raw())).assert_clean();

    set_mode(&root, "root", 0o755);
    let package = format!("{SITE}/kernels");
    for (closed, mode) in
        [(&package, 0o700), (&package, 0o744), (&format!("{package}/__init__.py"), 0o600)]
    {
        set_mode(&root, closed, mode);
        assert_mentions(as_user("app").only("error", "image-cannot-start"), &[closed]);
        command(&root, "image oci --env /opt/venv").report().only("error", "image-cannot-start");
        as_user("").assert_clean();
        set_mode(&root, closed, 0o755);
    }
    root.write(format!("{package}/__pycache__/a.pyc"), "");
    set_mode(&root, &format!("{package}/__pycache__"), 0o700);
    as_user("app").assert_clean();

    set_mode(&root, &format!("{SITE}/kernels/libcudart.so.12"), 0o600);
    as_user("app").only("error", "unusable-library");
    set_mode(&root, "opt/venv", 0o700);
    as_user("app").only("error", "image-cannot-start");
}

#[test]
fn the_command_must_be_there_and_be_runnable() {
    let root = root();
    let started = || check(&root, json!({ "Entrypoint": ["/app/serve"], "Cmd": ["--port", "1"] }));
    let rows = [
        ("#!/build/venv/bin/python\n", "/build/venv"),
        ("#!/opt/venv/bin/python\r\n", "Unix line endings"),
    ];
    assert_mentions(
        started().only("error", "image-cannot-start"),
        &["/app/serve is not in the image"],
    );
    for (text, expected) in rows {
        script(&root, "app/serve", text);
        assert_mentions(started().only("error", "image-cannot-start"), &[expected]);
    }
    script(&root, "app/serve", "#!/opt/venv/bin/python\n");
    started().assert_clean();
    set_mode(&root, "app/serve", 0o644);
    started().only("error", "image-cannot-start");
}

#[test]
fn a_program_is_found_through_the_entry_script() {
    let root = Scratch::new();
    let runtime = root.library("usr/lib/libcudart.so.12", "", &["-nostdlib"]);
    program(&root, "usr/bin/server", &[runtime.to_str().unwrap()]);
    program(&root, "usr/bin/sh", &[]);
    script(&root, "app/start", "#!/usr/bin/sh\nset -e\nexec server \"$@\"\n");
    let started = || {
        check(&root, json!({ "Entrypoint": ["/app/start"], "Env": ["LD_LIBRARY_PATH=/usr/lib"] }))
    };
    started().assert_clean();
    check(&root, json!({ "Cmd": ["sh"] })).only("error", "nothing-checked");
    root.vacant("usr/lib/libcudart.so.12");
    assert_eq!(
        started().only("error", "missing-library")["evidence"]["program"],
        "/usr/bin/server"
    );
    command(&root, "image oci --program /usr/bin/sh").report().assert_clean();
}
