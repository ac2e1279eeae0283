//! `lock`, `fix` and `env --with`, against indexes that behave as the real services do.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::index::{NEW, OLD, Upload, User, commands, extension, kernels, moves, torch};
use crate::project::{Wheel, refusal};
use crate::service::Service;
use crate::support::{Run, assert_mentions};
use crate::web::{Reply, Server};

fn common(version: &str) -> Upload {
    ("2025-01-01", Wheel::new("common", version, "", &[("common.py", b"x = 1\n")]))
}

/// torch and `common` are on the default index. `kernels` is on the service alone, beside an old
/// copy of `common`, as PyTorch's index has of requests and tqdm.
fn main_scenarios(service: Service) {
    let Some(user) = User::of(vec![common("1.0")]).map(|it| it.having("torch==2.10.0 common==1.0"))
    else {
        return;
    };
    let server = service.serve([kernels(), vec![common("0.5")]].concat(), <_>::default());
    let url = service.url(&server);
    let check = |arguments: &str| {
        let report = user.stackcheck(arguments).report();
        assert!(!report.0.to_string().contains("hush"), "{}: {:#}", service.name, report.0);
        report
    };
    // Another index on the same server has a token of its own.
    let sibling =
        service.token.map(|_| format!("http://me:hush-other@{}/other/simple", server.address));

    let option = if service.is_flat { "--find-links" } else { "--extra-index-url" };
    let first = sibling.iter().map(|url| format!("--extra-index-url {url}\n")).collect::<String>();
    let listed = format!("{first}{option} {url}\ntorch==2.10.0\nkernels==1.0\ncommon==1.0\n");
    user.write("pip/requirements.txt", &listed);
    check("lock pip").only("error", "abi-mismatch");
    check("fix pip --keep torch --apply --yes").assert_clean();
    assert_eq!(user.read("pip/requirements.txt"), listed.replace("kernels==1.0", "kernels==2.0"));

    let format = if service.is_flat { "flat" } else { "simple" };
    // uv knows by the real host's name that its 403 is no refusal.
    let index = format!(
        "url = \"{url}\"\nformat = '{format}'\nignore-error-codes = [{}]",
        service.status_for_missing
    );
    let tied = format!(
        "[tool.uv.sources]\nkernels.index = 'own'\n[[tool.uv.index]]\nname = 'own'\nexplicit = true\n{index}"
    );
    user.write_project(
        "app",
        &format!("dependencies = ['torch==2.10.0', 'kernels==1.0', 'common']\n{tied}"),
    );
    user.run("uv sync -q --project app").unwrap();
    check("lock app").only("error", "abi-mismatch");
    check("fix app --no-host --keep torch --apply --yes").assert_clean();
    assert!(user.works("app/.venv", "kernels"), "{}", service.name);

    user.configure_uv(&format!("index-strategy = 'unsafe-best-match'\n[[index]]\n{index}"));
    check("env env --no-host --with kernels==2.0").assert_clean();
    check("env env --no-host --with kernels==1.0").only("error", "abi-mismatch");
    user.run("uv pip install -q --python env kernels==1.0").unwrap();
    user.paste(&check("fix env --no-host --keep torch").0["plan"]);
    assert!(user.works("env", "kernels"), "{}", service.name);
}

macro_rules! against {
    ($($test:ident: $service:ident,)*) => {
        $(#[test] fn $test() { main_scenarios(Service::$service) })*
    };
}

against! {
    against_a_plain_web_server: PLAIN,
    against_pytorchs_index: PYTORCH,
    against_githubs_releases: GITHUB,
    against_pygs_pages: PYG,
    against_nexus: NEXUS,
    against_gitlab: GITLAB,
    against_azure_artifacts: AZURE,
}

#[test]
fn hashes_are_checked_where_the_index_gives_none() {
    let Some(user) = User::of(Vec::new()) else { return };
    let upload = common("1.0");
    let (right, wrong) = (upload.1.sha256(), "1".repeat(64));
    let server = Service::PYTORCH.serve(vec![upload], <_>::default());
    let lock = |first: &str| {
        let hashes = format!("--hash=sha256:{first} --hash=sha256:{}", "2".repeat(64));
        let index = Service::PYTORCH.url(&server);
        user.write("requirements.txt", format!("-i {index}\ncommon==1.0 {hashes}\n"));
        user.stackcheck("lock requirements.txt")
    };
    assert_eq!(lock(&right).report().skipped("hashes"), None);
    assert_mentions(refusal(&mut lock(&wrong)), &["common", "--hash"]);
}

#[test]
fn a_folder_of_wheels_is_found_beside_its_file_from_any_working_folder() {
    let Some(user) = User::of(Vec::new()) else { return };
    let wheel = common("1.0").1;
    user.write(&format!("my app/wheels/{}", wheel.file_name), &wheel.bytes);
    user.write("my app/requirements.txt", "--find-links \\\n  ./wheels\ncommon\n");
    user.stackcheck("lock").arg("my app").report().assert_clean();
}

/// The project from uv's guide to PyTorch, with one extension more.
#[test]
fn each_extra_of_the_pytorch_guide_stays_on_its_own_index() {
    let Some(user) = User::of(Vec::new()) else { return };
    let serve = |build: &str, cuda: &str| {
        let with_build = |version: &str| format!("{version}+{build}");
        let wheels = [
            torch(&with_build("2.9.1"), cuda, OLD),
            torch(&with_build("2.10.0"), cuda, NEW),
            extension("vision", &with_build("1.0"), OLD, ""),
            extension("vision", &with_build("2.0"), NEW, ""),
        ];
        Service::PYTORCH.serve(wheels.map(|wheel| ("", wheel)).into(), <_>::default())
    };
    let builds = [("cpu", "cpu", serve("cpu", "")), ("gpu", "cu128", serve("cu128", "12.8"))];
    let project = |cpu: &str, gpu: &str| {
        let indexes = builds.iter().map(|(extra, _, server)| {
            let url = Service::PYTORCH.url(server);
            format!("[[tool.uv.index]]\nname = 'pytorch-{extra}'\nurl = '{url}'\nexplicit = true\n")
        });
        let sources =
            "[{ index = 'pytorch-cpu', extra = 'cpu' }, { index = 'pytorch-gpu', extra = 'gpu' }]";
        format!(
            "dependencies = []\n[project.optional-dependencies]\n\
             cpu = ['torch>=2.9', 'vision=={cpu}']\ngpu = ['torch>=2.9', 'vision=={gpu}']\n\
             [tool.uv]\nconflicts = [[{{ extra = 'cpu' }}, {{ extra = 'gpu' }}]]\n\
             [tool.uv.sources]\ntorch = {sources}\nvision = {sources}\n{}",
            String::from_iter(indexes)
        )
    };
    for ((extra, build, _), (other, ..)) in builds.iter().zip(builds.iter().rev()) {
        let text = if *extra == "cpu" { project("1.0", "2.0") } else { project("2.0", "1.0") };
        user.write_project(".", &text);
        user.run(&format!("rm -rf uv.lock .venv; uv sync -q --extra {extra}")).unwrap();
        let lock = |extra| user.stackcheck(&format!("lock --extra {extra}")).report();
        lock(extra).only("error", "abi-mismatch");
        assert_eq!(lock(other).0["verdict"], "pass");

        let before = user.freeze(".venv");
        for (keep, moved) in [("torch", "vision 2.0"), ("vision", "torch 2.9.1")] {
            let report =
                user.stackcheck(&format!("fix . --no-host --keep {keep} --apply --yes")).report().0;
            assert_eq!(moves(&report["plan"]), format!("{moved}+{build}"));
            assert_eq!(report["scope"]["extras"], serde_json::json!([extra]));
            user.run(&format!("uv sync -q --locked --extra {extra}")).unwrap();
            assert!(
                user.works(".venv", "vision") && user.freeze(".venv").matches(build).count() == 2
            );
            assert_eq!(lock(other).0["verdict"], "pass");
            user.undo(&report["plan"]).unwrap();
            assert_eq!(user.freeze(".venv"), before);
        }
        let plan = user.plan(&format!("uv.lock --extra {extra} --keep torch"));
        user.paste(&plan);
        assert_eq!(lock(extra).0["verdict"], "pass", "{plan:#}");
    }
}

/// An address at which nothing listens.
fn closed_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[test]
fn an_index_that_is_down_or_refuses_is_left_out_and_named() {
    let Some(user) = User::of(kernels()).map(|it| it.having("torch==2.10.0 kernels==1.0")) else {
        return;
    };
    let refusing = [401, 403].map(|status| Server::start(move |_, _| Reply::status(status)));
    for address in [closed_address(), refusing[0].address.clone(), refusing[1].address.clone()] {
        let plan = user.plan(&format!("env --keep torch --index http://{address}/simple"));
        assert_eq!(moves(&plan), "kernels 2.0", "{plan:#}");
        assert_mentions(&plan["not_considered"], &[&address]);
    }

    let dead = format!("http://{}/simple", refusing[0].address);
    user.write(
        "requirements.txt",
        format!("--extra-index-url {dead}\ntorch==2.10.0\nkernels==1.0\n"),
    );
    let report = user.stackcheck("lock").report();
    report.only("error", "abi-mismatch");
    assert_mentions(report.skipped("indexes").unwrap(), &[&dead, "401"]);
    user.write("requirements.txt", format!("--extra-index-url {dead}\nprivate\n"));
    assert_mentions(refusal(&mut user.stackcheck("lock")), &["private", "was left out"]);
    user.write("requirements.txt", "torch==2.10.0\n");
    assert_eq!(user.stackcheck("lock").report().skipped("indexes"), None);
}

/// NGC's images give pip an extra index whose name no longer resolves.
#[test]
fn pip_goes_on_without_a_dead_index_and_so_does_a_plan_for_it() {
    let Some(user) = User::of(kernels()) else { return };
    if !user.having_pip("torch==2.10.0 kernels==1.0") {
        return;
    }
    let (file, dead) = ("home/.config/pip/pip.conf", closed_address());
    // `[download]` is for another of pip's commands.
    let settings = format!(
        "retries = 0\nextra-index-url =\n    http://{dead}/simple\n[download]\nno-index = true\n"
    );
    user.write(file, user.read(file) + &settings);
    let plan = user.plan("env --keep torch --apply --yes");
    assert_mentions(&plan["not_considered"], &[&dead]);
    assert_mentions(commands(&plan)[0], &["pip install kernels==2.0"]);
    assert!(user.works("env", "kernels"));
}

#[test]
fn a_lock_without_hashes_costs_no_download_for_another_platform() {
    let Some(user) = User::of(Vec::new()) else { return };
    let own = common("1.0");
    let mut other = own.clone();
    other.1.file_name = "common-1.0-py3-none-win_amd64.whl".into();
    let sent = Arc::new(AtomicUsize::new(0));
    let size = own.1.bytes.len();
    let server = Service::PYTORCH.serve(vec![own, other], Arc::clone(&sent));
    let index = format!("[[tool.uv.index]]\nurl = '{}'", Service::PYTORCH.url(&server));
    user.write_project(".", &format!("dependencies = ['common']\n{index}"));
    user.run("uv lock -q; uv cache clean -q").unwrap();
    assert_mentions(user.read("uv.lock"), &["win_amd64"]);
    sent.store(0, Ordering::Relaxed);
    user.stackcheck("lock").report().assert_clean();
    assert_eq!(sent.load(Ordering::Relaxed), size);
}
