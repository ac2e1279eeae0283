//! The probes, against a stand-in driver that succeeds, fails, crashes and hangs.

use std::process::Command;

use crate::server::fake_driver;
use crate::support::{Run, Scratch, assert_mentions, stackcheck};

fn host(driver: &Scratch, behaviour: &str, flags: &[&str]) -> Command {
    let mut command = stackcheck(&["host"]);
    command.args(flags).env("LD_LIBRARY_PATH", driver.root()).env("FAKE_CUDA", behaviour);
    command
}

#[test]
fn each_result_reaches_the_report() {
    let driver = fake_driver();
    let finding = |code| host(&driver, code, &[]).report().findings("error")[0].clone();
    let [three, unknown, future] = ["3", "999", "4242"].map(finding);
    assert_eq!(three["evidence"]["cuinit_name"], "CUDA_ERROR_NOT_INITIALIZED");
    assert_eq!(unknown["evidence"]["cuinit_name"], "CUDA_ERROR_UNKNOWN");
    assert_ne!(three["code"], unknown["code"]);
    assert_eq!(
        (&future["code"], &future["evidence"]["cuinit"]),
        (&"cuda-init-failed".into(), &4242.into())
    );
}

#[test]
fn a_crash_an_exit_and_a_hang_are_findings() {
    let driver = fake_driver();
    let report = host(&driver, "crash", &[]).env("FAKE_NVML", "crash").report();
    assert_mentions(report.only("error", "probe-crashed"), &["SIGSEGV, in cuInit", "last words"]);
    host(&driver, "exit", &[]).report().only("error", "probe-crashed");
    assert_mentions(
        host(&driver, "hang", &["--timeout", "2"]).report().only("error", "probe-hung"),
        &["2s"],
    );
    host(&driver, "0", &[]).env("FAKE_NVML", "crash").report().only("warning", "probe-crashed");
}

#[test]
fn gpus_are_listed_counted_and_launched_on() {
    let driver = fake_driver();
    let outcome =
        host(&driver, "0", &["--launch", "--expect-gpus", "3"]).env("FAKE_GPUS", "3").run();
    assert_eq!(outcome.status, 0, "{outcome:?}");
    let text = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows =
        ["0000:61:00.0", "sm_120 97887 MiB", "ran on 3 GPUs", "from 0 - yes no from 1 yes - no"];
    assert_mentions(text, &rows);
    host(&driver, "0", &["--expect-gpus", "3"]).report().only("error", "gpu-count");
}

#[test]
fn a_launch_that_fails_or_miscalculates_names_its_gpu() {
    let driver = fake_driver();
    for (behaviour, words) in
        [("second-is-busy", "DEVICE_UNAVAILABLE"), ("second-is-faulty", "wrong result")]
    {
        assert!(host(&driver, behaviour, &[]).report().skipped("launch").is_some());
        let report = host(&driver, behaviour, &["--launch"]).report();
        assert_mentions(&report.only("error", "launch-failed")["message"], &["on GPU 1,", words]);
    }
}

#[test]
fn cudarc_is_kept_from_another_libcuda() {
    let driver = fake_driver();
    driver.library("libcuda.so", "int cuInit(int flags) { return 34; }", &[]);
    let report = host(&driver, "0", &[]).report();
    assert_eq!(report.0["facts"]["gpus"][1]["index"], 1);

    let report =
        host(&driver, "0", &["--expect-gpus", "2"]).env("TMPDIR", "/no/such/folder").report();
    report.assert_clean();
    assert_mentions(report.skipped("devices").unwrap(), &["another libcuda.so"]);
}

#[test]
fn a_libcuda_that_does_not_load_gives_the_loaders_reason() {
    let driver = fake_driver();
    driver.library("libcuda.so.1", "extern int absent; int cuInit() { return absent; }", &[]);
    let report = host(&driver, "0", &[]).report();
    assert_mentions(report.only("error", "driver-library-missing"), &["undefined symbol: absent"]);
}
