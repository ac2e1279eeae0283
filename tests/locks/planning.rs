//! Which plan `fix` finds. The real uv carries each out, and the real interpreter judges it.

use std::sync::atomic::Ordering;

use crate::index::{
    NEW, OLD, User, commands, extension, extension_of, extension_with, kernels, module_code, moves,
};
use crate::project::{Wheel, refusal};
use crate::service::Service;
use crate::support::{Run, Scratch, assert_mentions};
use crate::web::{Reply, Server};

#[test]
fn a_healthy_stack_gets_no_change_and_no_request() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0 kernels==2.0")) else {
        return;
    };
    let before = user.index.requests().len();
    let plan = user.plan("env --apply --yes");
    assert!(commands(&plan).is_empty() && plan["verified"] == true, "{plan:#}");
    assert_eq!(user.index.requests().len(), before);
}

#[test]
fn the_smaller_move_wins_and_keep_makes_the_other() {
    for service in [Service::PYPI, Service::PLAIN] {
        let Some(user) = User::with_service(kernels(), service) else { return };
        let user = user.having("torch==2.10.0 kernels==1.0");
        assert!(!user.works("env", "kernels"));
        assert_eq!(moves(&user.plan("env --keep Kernels")), "torch 2.9.1");
        let plan = user.plan("env");
        assert_eq!((moves(&plan), &plan["verified"]), ("kernels 2.0".into(), &true.into()));
        assert_mentions(&plan["changes"][0]["why"], &["kernels 1.0 was built for torch"]);
        user.paste(&plan);
        assert!(user.works("env", "kernels"));
    }
}

#[test]
fn the_report_is_envs_with_a_plan() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0 kernels==1.0")) else {
        return;
    };
    let [env, mut fix] =
        ["env", "fix"].map(|it| user.stackcheck(&format!("{it} env --no-host")).report().0);
    let plan = fix.as_object_mut().unwrap().remove("plan").unwrap();
    fix["command"] = "env".into();
    assert_eq!(env, fix);
    assert!(plan["download_bytes"].as_u64() > Some(0));
    for format in ["text", "markdown"] {
        let text = user.stackcheck(&format!("fix env --no-host --format {format}")).run().stdout;
        assert_mentions(&text, &["to download: the result was checked", "kernels==2.0"]);
        assert!(!text.contains("torch==2.9.1"), "{text}");
    }
    assert_mentions(refusal(&mut user.stackcheck("fix env --keep troch")), &["no package troch"]);
}

#[test]
fn binding_alone_recommends_nothing() {
    let dated = [("2025-03-01", "0.5"), ("2025-12-01", "1.0"), ("2026-11-01", "1.5")];
    let mut uploads: Vec<_> =
        dated.map(|(day, version)| (day, extension("kernels", version, OLD, ""))).into();
    uploads.push(("2026-02-01", extension("kernels", "2.0", NEW, "")));
    let misfit = "torch==2.9.1 kernels==2.0";
    let Some(user) = User::of(uploads.clone()).map(|it| it.having(misfit)) else { return };
    assert_eq!(moves(&user.plan("env --keep torch")), "kernels 1.0");

    uploads.remove(1);
    let plan = User::of(uploads).unwrap().having(misfit).plan("env --keep torch");
    assert_eq!(moves(&plan), "");
    assert_mentions(
        &plan["conflicts"],
        &["0.5 was released too long before or after", "1.5 was released too long"],
    );
}

#[test]
fn with_no_plan_it_names_both_needs_and_only_then_a_build() {
    let old = |version| extension("kernels", version, OLD, "");
    let uploads = vec![("2025-12-01", old("1.0")), ("2026-02-01", old("1.1"))];
    let Some(user) = User::of(uploads.clone()).map(|it| it.having("torch==2.10.0 kernels==1.0"))
    else {
        return;
    };
    let plan = user.plan("env --keep torch --apply --yes");
    assert!(
        commands(&plan).is_empty() && plan["remaining"][0]["code"] == "abi-mismatch",
        "{plan:#}"
    );
    let said = [
        "no release of kernels fits torch 2.10.0",
        "c10_cuda_check",
        "--keep holds torch 2.10.0",
        "most likely to 2.9.1",
    ];
    assert_mentions(&plan["conflicts"][0], &said);
    assert_mentions(&plan["conflicts"][0]["fixes"], &["no index has the source"]);

    let sdist = Wheel { file_name: "kernels-1.0.tar.gz".into(), ..old("1.0") };
    let user = User::of([uploads, vec![("2025-12-01", sdist)]].concat())
        .unwrap()
        .having("torch==2.10.0 kernels==1.0");
    assert_mentions(
        &user.plan("env --keep torch")["conflicts"][0]["fixes"],
        &["--no-binary kernels"],
    );
}

#[test]
fn a_driver_moves_torch_and_every_extension_with_it() {
    let mut uploads = kernels();
    uploads.push(("2026-04-01", extension("kernels", "3.0", NEW, "Requires-Dist: torch==2.11.0")));
    let Some(user) = User::of(uploads).map(|it| it.having("torch==2.11.0 kernels==3.0")) else {
        return;
    };
    let plan = user.plan("env --driver 550.54.15");
    assert_eq!(moves(&plan), "torch 2.10.0, kernels 2.0");
    user.paste(&plan);
    assert!(user.works("env", "kernels"));
    user.stackcheck("env env --driver 550.54.15")
        .report()
        .only("warning", "driver-older-than-runtime");
    assert_mentions(
        &user.plan("env --driver 470.256.02")["conflicts"],
        &["no other torch", "upgrade the driver"],
    );
}

#[test]
fn no_plan_breaks_a_requirement() {
    let server = |version, headers| {
        Wheel::new("server", version, headers, &[("server.py", b"import kernels\n")])
    };
    let mut uploads = kernels();
    uploads.push(("2025-12-02", server("1.0", "Requires-Dist: kernels==1.0")));
    let pins = "torch==2.10.0 kernels==1.0 server==1.0";
    let Some(user) = User::of(uploads.clone()).map(|it| it.having(pins)) else { return };
    assert_eq!(moves(&user.plan("env")), "torch 2.9.1");
    assert_mentions(
        &user.plan("env --keep torch")["conflicts"],
        &["kernels==2.0 cannot be installed", "server"],
    );

    uploads.push(("2026-02-02", server("2.0", "Requires-Dist: kernels==2.0")));
    let user = User::of(uploads).unwrap().having(pins);
    let plan = user.plan("env --keep torch");
    assert_eq!(moves(&plan), "kernels 2.0, server 2.0");
    assert_mentions(&plan["changes"][1]["why"], &["requires kernels==1.0"]);
    user.paste(&plan);
    assert!(user.works("env", "server"));
}

#[test]
fn no_plan_adds_an_error() {
    let mut uploads = kernels();
    uploads.truncate(1);
    uploads.push(("2026-02-01", extension("other", "1.0", NEW, "")));
    let Some(user) = User::of(uploads).map(|it| it.having("torch==2.10.0 kernels==1.0 other==1.0"))
    else {
        return;
    };
    let plan = user.plan("env");
    assert_eq!(moves(&plan), "");
    assert_mentions(&plan["conflicts"], &["with torch 2.9.1, no release of other would fit"]);
    // A waiver says that the fault does not matter.
    assert!(user.plan("env --ignore abi-mismatch:kernels")["conflicts"][0].is_null());
}

#[test]
fn a_page_of_links_may_have_a_wheel_for_each_torch() {
    let Some(user) = User::of(Vec::new()) else { return };
    let builds = [
        (
            "local",
            [extension("kernels", "1.0+pt29", OLD, ""), extension("kernels", "1.0+pt210", NEW, "")],
        ),
        (
            "tagged",
            [(1, OLD), (2, NEW)].map(|(tag, symbol)| {
                extension("kernels", "1.0", symbol, "").tagged(&format!("{tag}-py3-none-any"))
            }),
        ),
    ];
    for (folder, wheels) in builds {
        let paths =
            wheels.map(|it| user.project.0.write(format!("{folder}/{}", it.file_name), it.bytes));
        for (torch, misfit) in [("2.10.0", &paths[0]), ("2.9.1", &paths[1])] {
            user.run(&format!(
                "uv venv -q --clear env; uv pip install -q --python env torch=={torch} {}",
                misfit.display()
            ))
            .unwrap();
            assert!(!user.works("env", "kernels"));
            user.paste(&user.plan(&format!("env --keep torch --find-links {folder}")));
            assert!(user.works("env", "kernels"), "{folder} {torch}");
        }
    }
}

#[test]
fn a_private_package_never_moves_to_a_namesake() {
    let Some(user) = User::of(kernels()) else { return };
    let own = extension("kernels", "0.3", OLD, "");
    let path = user.project.0.write(&own.file_name, &own.bytes);
    let user = user.having(&format!("torch==2.10.0 {}", path.display()));
    assert_eq!(moves(&user.plan("env")), "torch 2.9.1");
    assert_mentions(&user.plan("env --keep torch")["conflicts"], &["may be a stranger's"]);
}

#[test]
fn a_package_that_is_not_torch_moves_too() {
    let providers = [("1.0", "f"), ("1.1", "f"), ("2.0", "g")]
        .map(|(version, symbol)| ("2026-01-01", Wheel::provider("provider", version, symbol)));
    let consumer = Wheel::consumer(&[("libf.so", "f")], "Requires-Dist: provider");
    let Some(user) = User::of([&providers[..], &[("2026-01-01", consumer)]].concat()) else {
        return;
    };
    assert_eq!(moves(&user.having("provider==2.0 consumer==1.0").plan("env")), "provider 1.1");
}

#[test]
fn a_release_is_ruled_out_by_its_first_bytes() {
    let mut uploads = kernels();
    uploads.push(("2026-03-01", extension_with("kernels", "3.0", OLD, "", 12 << 20)));
    let Some(user) = User::of(uploads).map(|it| it.having("torch==2.10.0 kernels==1.0")) else {
        return;
    };
    assert_eq!(moves(&user.plan("env --keep torch")), "kernels 2.0");
    let cold = user.sent.load(Ordering::Relaxed);
    assert!(
        user.index.requests().iter().any(|it| it.target().contains("kernels-3.0"))
            && cold < 1 << 20,
        "{cold}"
    );
    let before = user.index.requests().len();
    user.plan("env --keep torch");
    assert!(!user.index.requests()[before..].iter().any(|it| it.target().contains("kernels-3.0")));
}

#[test]
fn offline_it_plans_from_the_cache_and_says_so() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0 kernels==1.0")) else {
        return;
    };
    let before = user.index.requests().len();
    let plan = user.plan("env --keep torch --offline");
    assert_eq!((moves(&plan), user.index.requests().len()), (String::new(), before));
    assert_mentions(&plan["not_considered"], &["0 of kernels"]);

    user.plan("env --keep torch");
    let before = user.index.requests().len();
    assert_eq!(moves(&user.plan("env --keep torch --offline")), "kernels 2.0");
    assert_eq!(user.index.requests().len(), before);
}

#[test]
fn an_index_that_fails_is_no_lack_of_releases() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0 kernels==1.0")) else {
        return;
    };
    let locked = Server::start(|_, _| Reply::status(401));
    user.project.0.write(
        "home/.config/uv/uv.toml",
        format!("index-url = 'http://me:secret@{}/simple'\n", locked.address),
    );
    let message = refusal(&mut user.stackcheck("fix env --no-host"));
    assert!(message.contains("401") && !message.contains("secret"), "{message}");
}

#[test]
fn an_environment_of_pips_is_searched_on_pips_index() {
    let Some(user) = User::of(kernels()) else { return };
    user.write("home/.config/uv/uv.toml", "no-index = true");
    if !user.having_pip("torch==2.10.0 kernels==1.0") {
        return;
    }
    let constraints = user.project.0.write("constraints.txt", "kernels<2");
    let held = user.stackcheck("fix env --no-host").env("PIP_CONSTRAINT", constraints).report();
    assert_eq!(moves(&held.0["plan"]), "torch 2.9.1");
    let plan = user.plan("env --apply --yes");
    assert_mentions(commands(&plan)[0], &["-m pip install kernels==2.0"]);
    assert!(user.works("env", "kernels"));
}

#[test]
fn a_plan_also_moves_an_extension_that_only_pins_another_torch() {
    let mut uploads = kernels();
    uploads.extend([
        ("2026-01-21", extension("audio", "2.10.0", NEW, "Requires-Dist: torch==2.10.0\n")),
        ("2026-03-23", extension("audio", "2.11.0", NEW, "Requires-Dist: torch==2.11.0\n")),
    ]);
    let Some(user) =
        User::of(uploads).map(|it| it.having("torch==2.10.0 kernels==1.0 audio==2.11.0"))
    else {
        return;
    };
    user.paste(&user.plan("env"));
    assert!(user.works("env", "kernels, audio"));
}

#[test]
fn nvidias_wheels_go_with_the_release_that_required_them() {
    let requires = "Requires-Dist: nvidia-old-cu12\nRequires-Dist: helper";
    let uploads = vec![
        ("2025-12-01", extension("kernels", "1.0", OLD, requires)),
        ("2026-02-01", extension("kernels", "2.0", NEW, "")),
        ("2025-01-01", Wheel { name: "nvidia-old-cu12".into(), ..Wheel::pure("nvidia_old_cu12") }),
        ("2025-01-01", Wheel::pure("helper")),
    ];
    let pins = "torch==2.10.0 kernels==1.0 nvidia-old-cu12 helper";
    let Some(user) = User::of(uploads).map(|it| it.having(pins)) else { return };
    user.paste(&user.plan("env --keep torch"));
    assert_eq!(user.freeze("env"), "helper==1.0 kernels==2.0 torch==2.10.0");
}

#[test]
fn torch_moves_to_where_an_extension_has_a_sound_release() {
    let unsound = extension_of("kernels", "1.0", OLD, "", "extern int gone; int *also = &gone;");
    let sound = extension("kernels", "2.0", NEW, "Requires-Dist: torch==2.10.0");
    let uploads = vec![("2025-12-01", unsound), ("2026-02-01", sound)];
    // From 2.11.0, the release that the symbols of kernels 1.0 ask for is a dead end.
    for torch in ["2.9.1", "2.11.0"] {
        let pins = format!("torch=={torch} kernels==1.0");
        let Some(user) = User::of(uploads.clone()).map(|it| it.having(&pins)) else { return };
        assert_mentions(&user.plan("env --keep torch")["conflicts"], &["--keep holds torch"]);
        let plan = user.plan("env");
        assert_eq!(moves(&plan), "torch 2.10.0, kernels 2.0", "{plan:#}");
        user.paste(&plan);
        assert!(user.works("env", "kernels"));
    }
}

#[test]
fn two_faults_that_each_need_a_variable_both_get_it() {
    let scratch = Scratch::new();
    let tls = r#"__thread char a[2632] __attribute__((tls_model("initial-exec"))); char *f() { return a; }"#;
    let package = |name: &str, library: &str, code: &str, flags: &[&str]| {
        let built = scratch.library(library, code, &[]);
        let module = module_code("ops", "f");
        let flags = [&[built.to_str().unwrap()], flags].concat();
        let module = std::fs::read(scratch.library("ops.abi3.so", &module, &flags)).unwrap();
        let files = [
            (&*format!("{name}/__init__.py"), &b"from . import ops\n"[..]),
            (&format!("{name}/ops.abi3.so"), &module),
        ];
        let libraries = [(&*format!("{name}_libs/{library}"), &*std::fs::read(built).unwrap())];
        [
            Wheel::new(name, "1.0", "", &files),
            Wheel::new(&format!("{name}_libs"), "1.0", "", &libraries),
        ]
    };
    let off_path = package("first", "libfirst.so", "int f;", &[]);
    let static_tls = package("second", "libsecond.so", tls, &["-Wl,-rpath,$ORIGIN/../second_libs"]);
    let uploads = off_path.into_iter().chain(static_tls).map(|it| ("2026-01-01", it)).collect();
    let Some(user) = User::of(uploads) else { return };
    let user = user.having("first first_libs second second_libs");
    assert!(!user.works("env", "first") && !user.works("env", "second"));

    let plan = user.plan("env");
    assert_eq!(plan["remaining"], serde_json::json!([]), "{plan:#}");
    let script = commands(&plan).join("\n") + "\nenv/bin/python -c 'import first, second'";
    user.run(&script).unwrap();
}
