//! Compares the model with the real CPython, on generated packages. The model may never predict a
//! failure that does not happen. On forms that it can decide, it must give the real outcome, the
//! real failing line, and the real order of library loads.

mod forms;
mod limits;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use super::{
    Cause, Entry, Evaluation, FileKind, Interpreter, Listing, ModuleCode, NativeLoad, Outcome,
    Runtime, evaluate,
};

/// Imports `app` from each folder in a fresh process, and prints what happened.
const IMPORTER: &str = r#"
import ctypes, importlib.metadata, json, os, sys, traceback
for folder in sys.argv[1:]:
    if os.fork() == 0:
        sys.path.append(folder)
        result = {"loads": [], "failure": None}
        def audit(event, arguments):
            if event == "ctypes.dlopen":
                result["loads"].append(os.path.basename(arguments[0]))
        sys.addaudithook(audit)
        try:
            import app
        except BaseException as error:
            while error.args and isinstance(error.args[0], Exception):
                error = error.args[0]
            frames = traceback.extract_tb(error.__traceback__)
            last = [it for it in frames if it.filename.startswith(folder + "/app/")][-1]
            result["failure"] = [os.path.basename(last.filename), last.lineno, repr(error)]
        print(json.dumps(result), flush=True)
        os._exit(0)
    os.wait()
"#;

#[derive(Debug, Deserialize)]
struct RealImport {
    loads: Vec<String>,
    /// The file and the line of the package's last frame, and the exception.
    failure: Option<(String, u32, String)>,
}

/// The files of a test, in which each shared object with `bad` in its name is damaged.
struct Files;

impl Runtime for Files {
    fn list(&self, folder: &Path) -> Option<Arc<Listing>> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| {
            let kind = if entry.path().is_dir() { FileKind::Folder } else { FileKind::File };
            (entry.file_name().into_string().unwrap(), kind)
        });
        Some(Arc::new(entries.collect()))
    }

    fn code(&self, file: &Path) -> Option<ModuleCode> {
        ModuleCode::parse(&fs::read(file).unwrap()).ok()
    }

    fn version(&self, distribution: &str) -> Option<String> {
        (distribution == "dep").then(|| "2.10.1".into())
    }

    fn open(&self, load: &NativeLoad, _: bool) -> super::LoadResult {
        super::LoadResult::failing_if(
            load.file.file_name().unwrap().to_string_lossy().contains("bad"),
        )
    }
}

/// Evaluates `import app` in a folder, for a Python with this version and standard library.
fn predict(folder: &Path, minor_version: u8, standard_library: Option<PathBuf>) -> Evaluation {
    let interpreter = Interpreter {
        minor_version,
        standard_library,
        import_path: vec![folder.to_owned()],
        extension_suffixes: vec![".so".into()],
        ..Interpreter::default()
    };
    evaluate(&interpreter, &Files, &[Entry::Module("app".into())]).unwrap()
}

fn python(arguments: &[&str], folders: &[PathBuf]) -> Option<String> {
    let output = Command::new("python3")
        .args(["-I", "-S", "-B"])
        .args(arguments)
        .args(folders)
        .output()
        .ok()?;
    assert!(output.status.success(), "{output:?}");
    Some(String::from_utf8(output.stdout).unwrap())
}

/// Returns the text that the real exception must have, for it to have this cause.
fn expected_text(cause: &Cause) -> &str {
    match cause {
        Cause::MissingModule { name, .. } | Cause::MissingName { name, .. } => name,
        Cause::MissingDistribution(name) => name,
        Cause::Version { .. } => "needs another dep",
        Cause::NativeLoad(_) => "bad",
    }
}

/// Returns what is wrong with a prediction.
fn disagreement(
    predicted: &Evaluation,
    real: &RealImport,
    is_decidable: bool,
) -> Option<&'static str> {
    let name = |path: &Path| path.file_name().unwrap().to_string_lossy().into_owned();
    let loads =
        predicted.native_loads.iter().map(|it| name(&it.file)).filter(|it| it.starts_with("lib"));
    let is_fatal = |load: &NativeLoad| load.is_required && name(&load.file).contains("bad");
    match (&predicted.outcomes[0].1, &real.failure) {
        (_, None) if predicted.native_loads.iter().any(is_fatal) => Some("a load is not required"),
        (Outcome::Unexplained { .. }, _) => Some("the exception is unexplained"),
        (Outcome::Fails(_), None) => Some("a false alarm"),
        // An earlier failure that could not be decided may come first.
        _ if !is_decidable => None,
        (Outcome::Unproven { .. }, _) | (Outcome::NoFailure, Some(_)) => Some("a miss"),
        (Outcome::Fails(failure), Some((file, line, error))) => {
            let last = failure.traceback.iter().rfind(|it| it.module.starts_with("app")).unwrap();
            let is_same = (&name(&last.file), last.line) == (file, *line);
            (!is_same || !error.contains(expected_text(&failure.cause)))
                .then_some("another failure")
        }
        (Outcome::NoFailure, None) => (loads.collect_vec() != real.loads).then_some("other loads"),
    }
}

#[test]
fn generated_packages_import_as_in_cpython() {
    let script = "import os, sys; print(sys.version_info[1], os.path.dirname(os.__file__))";
    let Some(facts) = python(&["-c", script], &[]) else {
        assert!(std::env::var_os("STACKCHECK_FORBID_SKIPS").is_none(), "python3 is not installed");
        return eprintln!("SKIPPED: python3 is not installed");
    };
    let (minor, library) = facts.trim().split_once(' ').unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let good_library = scratch.path().join("libgood.so");
    let mut cc = Command::new("cc");
    assert!(
        cc.args(["-shared", "-xc", "/dev/null", "-o"])
            .arg(&good_library)
            .status()
            .unwrap()
            .success()
    );

    let count = std::env::var("STACKCHECK_IMPORT_CASES").map_or(200, |it| it.parse().unwrap());
    let folders = (0..count).map(|seed: u64| scratch.path().join(seed.to_string())).collect_vec();
    let cases = (0..count)
        .zip(&folders)
        .map(|(seed, folder)| forms::write_case(seed, folder, &good_library));
    let cases = cases.collect_vec();
    let answers = python(&["-c", IMPORTER], &folders).unwrap();
    let answers =
        answers.lines().map(|line| serde_json::from_str::<RealImport>(line).unwrap()).collect_vec();

    for ((folder, case), real) in folders.iter().zip_eq(&cases).zip_eq(&answers) {
        let predicted = predict(folder, minor.parse().unwrap(), Some(library.into()));
        if let Some(fault) = disagreement(&predicted, real, case.is_decidable) {
            panic!("{fault} in {folder:?}:\n{}\n{real:?}\n{:?}", case.listing, predicted.outcomes);
        }
    }
    let failing = answers.iter().filter(|real| real.failure.is_some()).count();
    assert!((answers.len() / 5..answers.len() * 4 / 5).contains(&failing), "{failing} cases fail");
}
