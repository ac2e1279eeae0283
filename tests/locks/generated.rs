//! On projects of many kinds, `--apply` changes exactly what its plan lists, and undo puts it back.
//! `STACKCHECK_SEEDS=100..200` tries others.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;

use crate::index::{Upload, User, commands, kernels};
use crate::project::Wheel;
use crate::support::Run;

const LAYOUTS: [Layout; 8] = [
    Layout::Environment,
    Layout::Requirements,
    Layout::NestedRequirements,
    Layout::Project,
    Layout::Extra,
    Layout::Group,
    Layout::Workspace,
    Layout::VirtualWorkspace,
];

/// Where the pin of `kernels` is.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Layout {
    Environment,
    Requirements,
    NestedRequirements,
    Project,
    Extra,
    Group,
    Workspace,
    VirtualWorkspace,
}

/// One user's set-up, in the folder `my app`.
#[derive(Debug, Default)]
struct Case {
    /// What `fix` is pointed at.
    path: &'static str,
    prefix: Option<&'static str>,
    variables: Vec<(&'static str, String)>,
}

/// All that a plan might harm.
#[derive(Debug, PartialEq)]
struct State {
    /// The mode, the target if it is a link, and the hash of each file outside the environments.
    files: BTreeMap<String, String>,
    /// The version of each package, by the environment's prefix and the package's name.
    packages: BTreeMap<(String, String), String>,
}

#[test]
fn apply_changes_what_the_plan_lists_and_undo_restores_it() {
    let seeds = std::env::var("STACKCHECK_SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut uploads = kernels();
    uploads.extend(["plain", "byhand"].map(|name| ("2025-01-01", Wheel::pure(name))));
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        eprintln!("seed {seed}");
        if try_seed(seed, uploads.clone()).is_none() {
            return;
        }
    }
}

fn try_seed(seed: u64, uploads: Vec<Upload>) -> Option<()> {
    let (user, random) =
        (User::of(uploads)?.having("torch==2.10.0 kernels==1.0"), &mut Rng::with_seed(seed));
    let case = set_up(&user, LAYOUTS[seed as usize % LAYOUTS.len()], random);
    let before = state(&user, &case);

    let keep = pick(random, &["torch", "kernels"]);
    let mut fix = user.stackcheck(&format!("fix --no-host --keep {keep} --apply --yes"));
    fix.current_dir(user.project.0.path("my app"))
        .args(Some(case.path).filter(|it| !it.is_empty()));
    let report = fix.envs(case.variables.clone()).report();
    report.assert_clean();
    let (plan, after) = (&report.0["plan"], state(&user, &case));
    assert!(plan["verified"] == true && after != before, "{case:?}: {plan:#}");

    let mut expected = before.packages.clone();
    for (prefix, change) in
        case.prefix.iter().flat_map(|prefix| list(plan, "changes").map(move |it| (prefix, it)))
    {
        let key = (format!("my app/{prefix}"), change["package"].as_str().unwrap().to_owned());
        assert_eq!(
            expected.insert(key, change["to"].as_str().unwrap().into()).as_deref(),
            change["from"].as_str()
        );
    }
    assert_eq!(after.packages, expected, "{case:?}: {plan:#}");
    let real = |path: &str| user.project.0.path("my app").join(path).canonicalize().unwrap();
    let listed: BTreeSet<_> =
        list(plan, "edits").map(|edit| real(edit["path"].as_str().unwrap())).collect();
    let changed = after.files.iter().filter(|(path, file)| before.files.get(*path) != Some(file));
    let changed =
        changed.filter(|(path, _)| !path.ends_with("uv.lock")).map(|(path, _)| real(path));
    assert_eq!(changed.collect::<BTreeSet<_>>(), listed, "{case:?}: {plan:#}");
    assert!(after.files.keys().eq(before.files.keys()), "{case:?}");
    if let Some(prefix) = case.prefix {
        assert!(user.works(&format!("'my app'/{prefix}"), "kernels, byhand"), "{case:?}");
    }

    for _ in 0..2 {
        user.undo(plan).unwrap();
        assert_eq!(state(&user, &case), before, "{case:?}: {plan:#}");
    }

    // Pasted, the commands do the same, though uv lays a project's lists out in its own way.
    user.run(&format!("cd 'my app'\n{}", commands(plan).join("\n"))).unwrap();
    let pasted = state(&user, &case);
    assert_eq!(pasted.packages, after.packages, "{case:?}: {plan:#}");
    for (path, file) in after.files.iter().filter(|(path, _)| !path.ends_with("pyproject.toml")) {
        assert_eq!(&pasted.files[path], file, "{path} of {case:?}: {plan:#}");
    }
    Some(())
}

fn set_up(user: &User, layout: Layout, random: &mut Rng) -> Case {
    let torch = pick(
        random,
        &["torch==2.10.0", "Torch == 2.10.*", "torch>=2.10,<2.11; os_name == \"posix\""],
    );
    let kernels =
        pick(random, &["kernels==1.0", "kernels<2", "Kernels ~= 1.0 ; sys_platform == \"linux\""]);
    let (ending, mark) = (pick(random, &["\n", "\r\n"]), pick(random, &["", "", "\u{feff}"]));
    let write = |name: &str, text: String| {
        user.write(&format!("my app/{name}"), format!("{mark}{}", text.replace('\n', ending)))
    };
    let is_spread = random.bool();
    let array = |lines: &[&str]| match is_spread {
        true => format!(
            "[\n{}]",
            lines.iter().map(|line| format!("    '{line}',  # why\n")).collect::<String>()
        ),
        false => format!(
            "[{}]",
            lines.iter().map(|line| format!("'{line}'")).collect::<Vec<_>>().join(", ")
        ),
    };
    let project = |name: &str, lines: &[&str]| {
        format!(
            "# ours\n[project]\nname = '{name}'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = {}\n",
            array(lines)
        )
    };
    let members = "[tool.uv.workspace]\nmembers = ['libs/*']\n";
    let mut case = Case { path: pick(random, &["", "."]), ..Case::default() };
    let mut sync = "";
    match layout {
        Layout::Environment => {
            user.run("uv venv -q 'my app/venv'; uv pip install -q --python 'my app/venv' torch==2.10.0 kernels==1.0 byhand").unwrap();
            return Case {
                path: pick(random, &["venv", "venv/bin/python"]),
                prefix: Some("venv"),
                ..case
            };
        }
        Layout::Requirements => {
            write(
                "requirements.txt",
                format!("{kernels}  # why\n\n{torch}{}", pick(random, &["", "\nplain\n"])),
            );
            user.run("chmod 640 'my app/requirements.txt'").unwrap();
            return case;
        }
        Layout::NestedRequirements => {
            write("requirements.txt", "plain\n-r lists/base.txt\n-c limits.txt\n".into());
            write("shared/base.txt", format!("torch\n{kernels}\n"));
            write("shared/limits.txt", format!("{torch}\n"));
            user.run(
                "cd 'my app'; ln -s shared lists; ln -s \"$PWD/shared/limits.txt\" limits.txt",
            )
            .unwrap();
            return case;
        }
        Layout::Project => write("pyproject.toml", project("app", &[torch, "plain", kernels])),
        Layout::Extra => {
            write(
                "pyproject.toml",
                format!(
                    "{}[project.optional-dependencies]\ngpu = {}\n",
                    project("app", &[torch]),
                    array(&[kernels])
                ),
            );
            sync = "--extra gpu";
        }
        Layout::Group => {
            let list = pick(random, &["[dependency-groups]\ndev", "[tool.uv]\ndev-dependencies"]);
            write(
                "pyproject.toml",
                format!("{}{list} = {}\n", project("app", &[torch]), array(&[kernels])),
            );
        }
        Layout::Workspace | Layout::VirtualWorkspace => {
            let root =
                if layout == Layout::Workspace { project("app", &[torch]) } else { String::new() };
            write("pyproject.toml", root + members);
            write("libs/ops/pyproject.toml", project("ops", &[torch, kernels]));
            write("libs/other/pyproject.toml", project("other", &["plain"]));
            case.path = pick(random, &["", "libs/ops"]);
            sync = pick(random, &["--all-packages", "--package ops"]);
        }
    }
    // An extra is only checked where it is installed or named.
    match if layout == Layout::Extra { 2 } else { random.u8(..4) } {
        0 => {}
        1 => _ = user.run("cd 'my app'; uv lock -q").unwrap(),
        _ => {
            let prefix = pick(random, &[".venv", "envs/gpu"]);
            let named = user.project.0.text(&format!("my app/{prefix}"));
            user.run(&format!("cd 'my app'; UV_PROJECT_ENVIRONMENT='{named}' uv sync -q {sync}; uv pip install -q --python '{named}' byhand")).unwrap();
            case.prefix = Some(prefix);
            case.variables.extend((prefix != ".venv").then_some(("UV_PROJECT_ENVIRONMENT", named)));
            // The other environment is the active one, and must stay as it is.
            case.variables.extend(
                (!case.path.is_empty()).then(|| ("VIRTUAL_ENV", user.project.0.text("env"))),
            );
        }
    }
    if random.bool() {
        user.write(
            "my app/.python-version",
            if case.prefix.is_some() { "3.29\n" } else { "3.12\n" },
        );
    }
    let variable =
        pick(random, &["UV_NO_DEV", "UV_FROZEN", "UV_LOCKED", "UV_NO_SYNC", "UV_SYSTEM_PYTHON"]);
    case.variables.push((variable, "1".into()));
    case
}

fn state(user: &User, case: &Case) -> State {
    let find = "cd 'my app'; find . -name '*venv' -prune -o -name envs -prune -o ! -type d -printf '%p|%m %l ' -exec sh -c '[ -L \"$0\" ] && echo || sha256sum < \"$0\"' {} ';'";
    let files = user.run(find).unwrap();
    let files = files
        .lines()
        .map(|line| line.split_once('|').unwrap())
        .map(|(path, rest)| (path.into(), rest.into()));
    let mut packages = BTreeMap::new();
    for prefix in case.prefix.map(|it| format!("my app/{it}")).into_iter().chain(["env".into()]) {
        for (name, version) in
            user.freeze(&format!("'{prefix}'")).split(' ').filter_map(|pin| pin.split_once("=="))
        {
            packages.insert((prefix.clone(), name.into()), version.into());
        }
    }
    State { files: files.collect(), packages }
}

fn list<'a>(plan: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    plan[key].as_array().unwrap().iter()
}

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}
