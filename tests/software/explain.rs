//! `explain`.

use crate::fixture::OLD;
use crate::support::{Run, Scratch, assert_mentions, stackcheck};

#[test]
fn each_kind_of_subject() {
    let rows: [(&str, &[&str]); 6] = [
        ("abi-mismatch", &["what", "why", "fix"]),
        ("999", &["CUDA_ERROR_UNKNOWN", "nvidia-uvm", "NVML_ERROR_UNKNOWN"]),
        ("cuda_error_no_device", &["CUDA 100"]),
        (OLD, &["torch 2.1.0 to 2.9.1", "became", "unsigned int", "2.10.0"]),
        ("libcudart.so.13", &["nvidia-cuda-runtime"]),
        ("no kernel image is available for execution on the device", &["CUDA 209"]),
    ];
    for (what, pieces) in rows {
        let outcome = stackcheck(&["explain", what]).run();
        assert_eq!(outcome.status, 0, "{what}");
        assert_mentions(outcome.stdout, pieces);
    }
}

#[test]
fn a_log_on_standard_input() {
    let scratch = Scratch::new();
    let explain = |log: String| {
        stackcheck(&["explain", "-"])
            .stdin(std::fs::File::open(scratch.write("log", log)).unwrap())
            .run()
    };
    assert_mentions(
        explain(format!("\x1b[31mundefined symbol: {}\n{}\x1b[0m\n", &OLD[..20], &OLD[20..]))
            .stdout,
        &["became"],
    );
    assert_eq!(explain("all is well".into()).status, 2);
}
