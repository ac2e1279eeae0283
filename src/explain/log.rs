//! Finds what is known in a pasted log, and puts the first cause first.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::transcript::{Transcript, pack};
use super::{Explanation, known, results, symbol};
use crate::matrix::kernel_messages::{self, Xid};
use crate::matrix::{KernelMessage, Role};
use crate::native::elf::demangle;
use crate::python::torch::releases::Releases;

/// A log repeats itself, and its first errors are the causes.
const MAX_OF_A_KIND: usize = 10;
/// The most lines from which a symbol or a library's name is put together.
const MAX_PIECES: usize = 40;
/// Reading a name takes time in proportion to its line, so only this many are read.
const MAX_NAMES: usize = 1000;

static BARE_XID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\bxid(?: error)?[ :=]*(\d{1,3})\b").expect("the pattern is valid")
});

/// Causes come before symptoms and harmless lines, and each kind is in the log's order.
pub fn explain(text: &str, releases: &Releases) -> Vec<Explanation> {
    let log = &Transcript::new(text);
    let matches = known::find(log);
    let harmless = matches.iter().filter(|it| it.error.role == Role::Harmless);
    let harmless: BTreeSet<_> = harmless.flat_map(|it| it.lines(log)).collect();
    let matters = |line: usize| !harmless.contains(&line);
    let places = |phrase: &'static str| {
        let starts = log.packed.match_indices(phrase).map(|(start, _)| start);
        starts.filter(|start| matters(log.line_at(*start))).take(MAX_NAMES)
    };

    let known = matches
        .iter()
        .unique_by(|it| it.id)
        .map(|it| (it.lines(log).min().unwrap_or(0), Explanation::of_known(it.id, it.error)));
    let phrase = "undefinedsymbol:";
    let symbols = places(phrase).filter_map(|start| {
        Some((log.line_at(start), symbol_at(log, start + phrase.len(), releases)?))
    });
    let symbols = first_few(symbols).map(|(line, name)| (line, symbol::explain(&name, releases)));
    let ends = places(":cannotopensharedobject").merge(places("=>notfound"));
    let libraries =
        first_few(ends.filter_map(|end| Some((log.line_at(end), library_before(log, end)?))));
    let results = results::find(log)
        .into_iter()
        .filter(|(line, ..)| matters(*line))
        .sorted_by_key(|(line, ..)| *line);
    let results = results.unique_by(|(_, _, result)| &result.name);

    let all = known
        .chain(symbols)
        .chain(libraries.map(|(line, name)| (line, Explanation::of_library(&name))))
        .chain(results.map(|(line, kind, result)| (line, Explanation::of_result(kind, result))))
        .chain(kernel_messages_in(log));
    all.map(|(line, explanation)| Explanation { line: Some(line + 1), ..explanation })
        .sorted_by_key(|it| (it.role, it.line))
        .collect()
}

fn first_few(
    names: impl Iterator<Item = (usize, String)>,
) -> impl Iterator<Item = (usize, String)> {
    names.unique_by(|(_, name)| name.clone()).take(MAX_OF_A_KIND)
}

fn kernel_messages_in(log: &Transcript) -> Vec<(usize, Explanation)> {
    let suspects = log
        .lines
        .iter()
        .enumerate()
        .filter(|(_, line)| ["Xid", "xid", "XID"].iter().any(|word| line.contains(word)));
    let xids = suspects.filter_map(|(index, line)| match Xid::parse(&format!("NVRM: {line}")) {
        Some(xid) => Some((index, xid.number, xid.recovery())),
        None => Some((index, BARE_XID.captures(line)?[1].parse().ok()?, None)),
    });
    let xids = xids.unique_by(|(_, number, _)| *number).take(MAX_OF_A_KIND).collect_vec();
    let is_part_of_another = |message: &KernelMessage| match message.text.as_str() {
        "fallen off the bus" => xids.iter().any(|(_, number, _)| *number == 79),
        "installed in this system is not supported by" => log.packed.contains("SystemProcessor"),
        _ => false,
    };
    let messages = kernel_messages::all()
        .filter(|message| !is_part_of_another(message))
        .filter_map(|message| {
            Some((
                log.line_at(log.packed.find(&pack(&message.text))?),
                Explanation::of_kernel_message(message),
            ))
        });
    xids.iter()
        .map(|&(line, number, recovery)| (line, Explanation::of_xid(number, recovery)))
        .chain(messages)
        .collect()
}

/// A symbol that reaches the end of its line may go on in the next. The longest reading that is a
/// known symbol wins, then the longest that is a valid one.
fn symbol_at(log: &Transcript, offset: usize, releases: &Releases) -> Option<String> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let later = log.lines[log.line_at(offset) + 1..].iter().map(String::as_str);
    let mut readings = Vec::new();
    for line in [log.split_at(offset).1.trim_start()].into_iter().chain(later).take(MAX_PIECES) {
        let piece = &line[..line.find(|c| !is_part(c)).unwrap_or(line.len())];
        if piece.is_empty() {
            break;
        }
        readings.push(format!("{}{piece}", readings.last().map_or("", String::as_str)));
        if piece.len() < line.len() {
            break;
        }
    }
    let known = releases.exporters(&readings.iter().map(String::as_str).collect());
    let valid = || readings.iter().rfind(|it| demangle::readable(it) != **it);
    readings
        .iter()
        .rfind(|it| known.contains_key(it.as_str()))
        .or_else(valid)
        .or(readings.first())
        .cloned()
}

/// A name that reaches the start of its line may have begun in the one before.
fn library_before(log: &Transcript, offset: usize) -> Option<String> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c);
    let earlier = log.lines[..log.line_at(offset)].iter().rev().map(String::as_str);
    let mut name = String::new();
    for line in [log.split_at(offset).0.trim_end()].into_iter().chain(earlier).take(MAX_PIECES) {
        let piece = line.rsplit(|c| !is_part(c)).next()?;
        name.insert_str(0, piece);
        if name.starts_with("lib") && name.contains(".so") {
            return Some(name).filter(|name| name.len() < 256);
        } else if piece.len() < line.len() {
            break;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOL: &str = "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib";

    fn subjects(log: &str) -> Vec<String> {
        explain(log, &Releases::default()).into_iter().map(|it| it.subject).collect()
    }

    #[test]
    fn a_symbol_survives_a_wrap_at_any_column_with_colours_and_prefixes() {
        let message = format!("ImportError: /x/ops.so: undefined symbol: {SYMBOL}");
        for width in 8..message.len() {
            for prefix in [
                "",
                "\x1b[1;36m(Worker pid=7)\x1b[0m ERROR 12-25 10:00:00 [core.py:9] ",
                "[rank0]: ",
                "2026-12-25T10:00:00.123Z ",
            ] {
                let lines = message
                    .as_bytes()
                    .chunks(width)
                    .map(|it| format!("{prefix}{}\r\n", it.escape_ascii()));
                assert_eq!(
                    subjects(&(lines.collect::<String>() + "is that bad?")),
                    [SYMBOL],
                    "{width} {prefix}"
                );
            }
        }
    }

    #[test]
    fn libraries_and_results_are_found() {
        let rows = [
            ("OSError: libnvrtc.so.\n13: cannot open shared\nobject file", "libnvrtc.so.13"),
            (
                "failed to load library libcudart.so.12: cannot open shared object file",
                "libcudart.so.12",
            ),
            (
                "failed to load library\nlibcudart.so.12: cannot open shared object file",
                "libcudart.so.12",
            ),
            (
                "\tlibm.so.6 => /lib/libm.so.6 (0x7f)\n\tlibcublas.so.12 => not found",
                "libcublas.so.12",
            ),
            ("cuInit(0) returned 999", "CUDA 999: CUDA_ERROR_UNKNOWN"),
            (
                "cudaGetDevice() failed. Status: initialization error",
                "CUDA 3: CUDA_ERROR_NOT_INITIALIZED",
            ),
            (
                "cudaGetDeviceCount(). Error 802: system not yet initialized",
                "CUDA 802: CUDA_ERROR_SYSTEM_NOT_READY",
            ),
            (
                "NumCudaDevices() that might have already set an error? Error 2: out of memory",
                "CUDA 2: CUDA_ERROR_OUT_OF_MEMORY",
            ),
            ("main.c:9 'invalid device ordinal'", "CUDA 101: CUDA_ERROR_INVALID_DEVICE"),
            ("status = cudaErrorNoKernelImageForDevice", "CUDA 209: CUDA_ERROR_NO_BINARY_FOR_GPU"),
            ("NVML: Function Not Found", "NVML 13: NVML_ERROR_FUNCTION_NOT_FOUND"),
            ("undefined symbol: ncclCommRegister\nDuring handling", "ncclCommRegister"),
        ];
        for (log, subject) in rows {
            assert_eq!(subjects(log), [subject], "{log}");
        }
    }

    #[test]
    fn other_programs_errors_are_not_taken_for_cudas() {
        for log in [
            "HTTP error 100: continue\nunknown error",
            "Using device cuda:0\nredis.exceptions.ConnectionError: Error 101 connecting to cache:6379. Network is unreachable.",
            "execute(): redis: Error 101: Network is unreachable",
            "chown: /usr/local/cuda/lib64: Operation not permitted",
        ] {
            assert_eq!(subjects(log), [""; 0], "{log}");
        }
    }

    #[test]
    fn the_first_cause_leads_a_long_log() {
        let log = [
            "W TF-TRT Warning: Could not find TensorRT\n",
            "W Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared object file\n",
            "RuntimeError: Engine core initialization failed\n",
            &"INFO CUDA graph: no error so far\n".repeat(10_001),
            "cuInit(0) returned 999\n",
            "RuntimeError: No CUDA GPUs are available\n",
        ];
        let found = explain(&log.concat(), &Releases::default());
        assert_eq!(
            (&*found[0].subject, found[0].line),
            ("CUDA 999: CUDA_ERROR_UNKNOWN", Some(10_005))
        );
        assert_eq!(
            found.iter().map(|it| it.role).dedup().collect_vec(),
            [Role::Cause, Role::Symptom, Role::Harmless]
        );
        assert!(found.iter().all(|it| it.subject != "libnvinfer.so.7"));
    }
}
