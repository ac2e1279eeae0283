use std::fs;

use serde_json::{Value, json};

use crate::fixture::{SITE, command, layer, refusal, root, saved, wheel};
use crate::support::{Report, Run, Scratch, assert_mentions};

/// The environment needs CUDA 12, for which `old` has too old a driver.
pub const TWO_TARGETS: &str = r#"environments = ["opt/venv"]

[targets.new]
driver = "580.95.05"

[targets.old]
driver = "470.256.02"
"#;

pub const WAIVER: &str = "[[waivers]]\ncode = \"driver-too-old\"\nreason = \"Being retired\"\n";

fn gate(root: &Scratch, policy: &str) -> Report {
    root.write("stackcheck.toml", policy);
    command(root, "gate").report()
}

fn verdicts(report: &Report) -> Vec<&str> {
    let results = report.0["results"].as_array().unwrap().iter();
    results.map(|result| result["verdict"].as_str().unwrap()).collect()
}

#[test]
fn one_target_passes_and_the_other_fails_until_it_is_waived() {
    let root = root();
    let report = gate(&root, TWO_TARGETS);
    assert_eq!(verdicts(&report), ["pass", "fail"]);
    let finding = report.only("error", "driver-too-old");
    assert_eq!((&finding["subject"], &finding["targets"]), (&json!("opt/venv"), &json!(["old"])));
    let table = "Subject    new    old\nopt/venv   pass   FAIL (1 error)\n";
    assert_mentions(command(&root, "gate").run().stdout, &[table, "--> opt/venv on old"]);

    let report = gate(&root, &format!("{TWO_TARGETS}{WAIVER}"));
    assert_eq!(verdicts(&report), ["pass", "pass"]);
    assert_eq!(report.only("error", "driver-too-old")["waiver"], "Being retired");
    let shown = ["pass (1 waived)", "waived error[driver-too-old]", "waived: Being retired"];
    assert_mentions(command(&root, "gate").run().stdout, &shown);
}

#[test]
fn a_fault_on_several_targets_is_named_once() {
    let report = gate(&root(), &TWO_TARGETS.replace("580.95.05", "470.256.02"));
    assert_eq!(report.only("error", "driver-too-old")["targets"], json!(["new", "old"]));
}

#[test]
fn a_waiver_holds_only_for_its_package_its_targets_and_its_time() {
    let root = root();
    let rows = [
        ("package = \"Kernels\"", "pass", None),
        ("package = \"torch\"", "fail", Some("waiver-unused")),
        ("targets = [\"old\"]", "pass", None),
        ("targets = [\"new\"]", "fail", Some("waiver-unused")),
        ("expires = 2999-01-01", "pass", None),
        ("expires = \"2020-01-01\"", "fail", Some("waiver-expired")),
    ];
    for (key, verdict, warning) in rows {
        let report = gate(&root, &format!("{TWO_TARGETS}{WAIVER}{key}"));
        assert_eq!(report.0["verdict"], verdict, "{key}");
        assert_eq!(report.codes("warning"), Vec::from_iter(warning), "{key}");
        assert!(report.findings("warning").iter().all(|it| it["location"]["line"] == 8));
    }
}

#[test]
fn env_and_image_honour_the_same_waivers() {
    let root = root();
    root.write("app.tar", saved(&[layer(&root, &["opt"])], &[]));
    root.write("stackcheck.toml", format!("{TWO_TARGETS}{WAIVER}targets = [\"old\"]"));
    let rows = [
        ("--driver 470.256.02", "pass"),
        ("--driver 580.95.05 --fail-on warning", "pass"),
        ("--driver 470.57.02", "fail"),
        ("--driver 470.256.02 --no-policy", "fail"),
        ("--driver 470.57.02 --ignore driver-too-old:kernels", "pass"),
        ("--driver 470.57.02 --ignore driver-too-old:torch", "fail"),
        ("--driver 580.95.05 --ignore driver-too-old --fail-on warning", "fail"),
    ];
    for subject in ["env opt/venv", "image app.tar"] {
        for (options, verdict) in rows {
            let report = command(&root, &format!("{subject} {options}")).report();
            assert_eq!(report.0["verdict"], verdict, "{subject} {options}");
        }
    }
}

#[test]
fn nothing_that_uses_cuda_passes_on_a_machine_where_cuda_fails() {
    let root = root();
    root.write("app.tar", saved(&[layer(&root, &["opt"])], &[]));
    root.write("stackcheck.toml", "images = ['app.tar']\ntargets.a.snapshot = 'node.json'");
    let mut node: Value =
        serde_json::from_str(include_str!("../fixtures/snapshots/format-1.json")).unwrap();
    node["host"]["probes"]["cuda"]["init"] = 802.into();
    root.write("node.json", node.to_string());
    for arguments in ["env opt/venv --target node.json", "image app.tar --target node.json", "gate"]
    {
        let report = command(&root, arguments).report();
        assert_mentions(report.only("error", "fabric-not-ready"), &["on the target"]);
    }
    command(&root, "env opt/venv --target node.json --driver 580.95.05").report().assert_clean();

    root.write("plain/site-packages/a-1.dist-info/METADATA", "Name: a\nVersion: 1\n");
    command(&root, "env plain/site-packages --target node.json").report().assert_clean();
}

#[test]
fn a_required_check_may_not_be_skipped() {
    let root = root();
    for check in ["gpu-code", "cuda-init", "gpu-count", "driver-symbols"] {
        let report =
            gate(&root, &format!("environments = [\"opt/venv\"]\nrequire = [\"{check}\"]"));
        assert_eq!(report.only("error", "check-skipped")["evidence"]["check"], check);
    }
    let report = gate(&root, "environments = [\"opt/venv\"]");
    assert_mentions(report.skipped("gpu-code").unwrap(), &["the target's `gpu`"]);
    let met = "environments = [\"opt/venv\"]\nrequire = [\"gpu-code\"]\ntargets.a.gpu = \"h100\"";
    gate(&root, met).assert_clean();
}

#[test]
fn a_check_that_was_not_made_says_where() {
    let root = root();
    let report = gate(&root, &format!("{TWO_TARGETS}gpu = \"a100\""));
    assert!(report.skipped("gpu-code").unwrap().ends_with("(on new)"));
    assert!(!report.skipped("import").unwrap().ends_with(')'));
}

#[test]
fn a_wheel_meets_a_required_binding_only_with_an_environment() {
    let root = root();
    wheel(&root);
    let policy = |wheel| format!("require = [\"symbols\", \"requirements\"]\nwheels = [{wheel}]");
    gate(&root, &policy("'dist/*'")).only("error", "check-skipped");
    gate(&root, &policy("{ path = 'dist/*', environment = 'opt/venv' }")).assert_clean();
}

#[test]
fn a_policy_is_found_in_pyproject_from_a_folder_below() {
    let root = root();
    let policy = TWO_TARGETS.replace("[targets", "[tool.stackcheck.targets");
    root.write("pyproject.toml", format!("[project]\nname = \"a\"\n[tool.stackcheck]\n{policy}"));
    root.write("opt/pyproject.toml", "[project]\nname = \"b\"");
    let report = command(&root, "gate").current_dir(root.path("opt")).report();
    assert_eq!(report.only("error", "driver-too-old")["subject"], "../opt/venv");

    root.write("opt/.git", "");
    assert_mentions(refusal(command(&root, "gate").current_dir(root.path("opt"))), &["--init"]);
}

#[test]
fn a_mistake_in_a_policy_is_named_with_its_line() {
    let root = Scratch::new();
    let rows = [
        ("\nenviroments = []", "line 2: unknown field `enviroments`"),
        ("[[images]]\npath = \"a\"\ntags = \"b\"", "line 3: unknown field `tags`"),
        ("[targets.a]\ngpu = \"h1000\"", "line 2: `h1000` is not a known GPU"),
        ("\n[targets.a]", "line 2: the target `a` takes"),
        ("[[waivers]]\ncode = \"abi\"", "line 2: `abi` is not a finding code"),
        ("[[waivers]]\ncode = \"no-gpu-code\"", "line 1: missing field `reason`"),
        ("[[waivers]]\nexpires = \"01/02/2027\"", "line 2: expected a date"),
        (&format!("{WAIVER}targets = [\"a\"]"), "line 4: there is no target named `a`"),
        ("require = [\"launch\"]", "line 1: `gate` never runs"),
        ("future = 1\nformat = 2", "line 2: a policy of format 2"),
        ("wheels = [\n\"dist/*.whl\"]", "line 2: nothing is at dist/*.whl"),
        ("", "it lists nothing to check"),
        (&"#".repeat(2 << 20), "larger than"),
    ];
    for (policy, expected) in rows {
        root.write("stackcheck.toml", policy);
        assert_mentions(
            refusal(&mut command(&root, "gate")),
            &[&format!("stackcheck.toml: {expected}")],
        );
    }
}

#[test]
fn a_policy_saved_on_windows_gives_the_same_report() {
    let root = root();
    let windows = format!("\u{feff}{}", TWO_TARGETS.replace('\n', "\r\n"));
    assert_eq!(gate(&root, &windows).0, gate(&root, TWO_TARGETS).0);
}

#[test]
fn init_writes_a_policy_that_works_and_replaces_nothing() {
    let root = root();
    root.link("venv", "opt/venv");
    assert_eq!(command(&root, "gate --init").run().status, 0);
    assert_eq!(verdicts(&command(&root, "gate").report()), ["pass"]);
    let in_pyproject = refusal(&mut command(&root, "gate --init --policy pyproject.toml"));
    assert_mentions(in_pyproject, &["[tool.stackcheck]"]);
    root.write("stackcheck.toml", "# mine");
    assert_mentions(refusal(&mut command(&root, "gate --init")), &["exists already"]);
    assert_eq!(fs::read_to_string(root.path("stackcheck.toml")).unwrap(), "# mine");
}

#[test]
fn the_first_format_still_opens() {
    let root = root();
    wheel(&root);
    root.write("app.tar", saved(&[layer(&root, &["opt"])], &[]));
    assert_eq!(command(&root, "snapshot --root . -o node.json").run().status, 0);
    let report = gate(&root, include_str!("../fixtures/policies/format-1.toml"));
    assert_eq!(verdicts(&report), ["pass"; 15], "{:#}", report.0["findings"]);
    assert_eq!(report.codes("error"), ["driver-too-old"; 5]);
}

#[test]
fn a_misspelt_entry_is_refused() {
    let root = root();
    root.write("app.tar", saved(&[layer(&root, &["opt"])], &[]));
    for subject in ["environments = ['opt/venv']", "images = ['app.tar']"] {
        let with_entries = |entries: &str| {
            root.write("stackcheck.toml", format!("{subject}\nentries = [{entries}]\n"));
            command(&root, "gate")
        };
        with_entries("'kernels', 'kernels._C'").report().assert_clean();
        assert_mentions(
            refusal(&mut with_entries("'kernels', 'kernel'")),
            &["line 2", "module kernel,"],
        );
        assert_mentions(refusal(&mut with_entries("''")), &["line 2", "not a module's name"]);
    }
}

#[test]
fn an_empty_environment_does_not_pass() {
    let root = root();
    root.write("stackcheck.toml", "environments = ['opt/venv']");
    let lines = ["gate", "env opt/venv --no-host"];
    lines.iter().for_each(|line| command(&root, line).report().assert_clean());
    fs::remove_dir_all(root.path(SITE)).unwrap();
    root.write(format!("{SITE}/pip-25.0.dist-info/METADATA"), "Name: pip\nVersion: 25.0\n");
    lines
        .iter()
        .for_each(|line| _ = command(&root, line).report().only("error", "nothing-checked"));
}

#[test]
fn a_waiver_for_no_target_waives_nothing() {
    let root = root();
    root.vacant(format!("{SITE}/kernels/libcudart.so.12"));
    let policy =
        "environments = ['opt/venv']\n[[waivers]]\ncode = 'missing-library'\nreason = 'r'\n";
    for (targets, status) in [("", 0), ("targets = []", 1)] {
        root.write("stackcheck.toml", format!("{policy}{targets}"));
        for line in ["gate", "env opt/venv --no-host"] {
            assert_eq!(command(&root, line).run().status, status, "{line} {targets}");
        }
    }
    assert_eq!(command(&root, "gate").report().codes("warning"), ["waiver-unused"]);
}
