//! Finds known errors in a log, and sorts the likely root causes first.

use std::collections::BTreeSet;

use itertools::Itertools;
use regex::regex;

use super::normalise::{NormalisedLog, strip_whitespace};
use super::{Explanation, known, results, symbol};
use crate::matrix::kernel_messages::{self, Xid};
use crate::matrix::{ErrorRole, KernelMessage};
use crate::native::elf::demangle;
use crate::python::torch::releases::Releases;

/// The limit on explanations of each kind. Later errors are usually repeats or consequences.
const MAX_PER_KIND: usize = 10;
/// The maximum number of wrapped lines that are joined into one symbol or library name.
const MAX_WRAPPED_LINES: usize = 40;
/// The limit on the matches parsed for each phrase, since parsing is linear in the line's length.
const MAX_MATCHES: usize = 1000;
const MAX_FILE_NAME_LEN: usize = 255;
const XID_GPU_FELL_OFF_BUS: u32 = 79;

/// Explains the errors in `text`, sorted by role (cause, symptom, harmless) and then by line.
pub fn explain(text: &str, releases: &Releases) -> Vec<Explanation> {
    let log = &NormalisedLog::new(text);
    let matches = known::find(log);
    let harmless = matches.iter().filter(|it| it.error.role == ErrorRole::Harmless);
    let harmless: BTreeSet<_> = harmless.flat_map(|it| it.lines(log)).collect();
    let is_relevant = |line: usize| !harmless.contains(&line);
    let offsets = |phrase: &'static str| {
        let starts = log.compact.match_indices(phrase).map(|(start, _)| start);
        starts.filter(|start| is_relevant(log.line_at(*start))).take(MAX_MATCHES)
    };

    let known = matches.iter().unique_by(|it| it.id).map(|it| {
        (it.lines(log).min().unwrap_or(0), Explanation::from_known_error(it.id, it.error))
    });
    // The phrases have no spaces, because the searched text has none.
    let phrase = "undefinedsymbol:";
    let symbols = offsets(phrase).filter_map(|start| {
        Some((log.line_at(start), parse_symbol(log, start + phrase.len(), releases)?))
    });
    let symbols =
        dedup_and_limit(symbols).map(|(line, name)| (line, symbol::explain(&name, releases)));
    let ends = offsets(":cannotopensharedobject").merge(offsets("=>notfound"));
    let libraries =
        dedup_and_limit(ends.filter_map(|end| Some((log.line_at(end), parse_library(log, end)?))));
    let results = results::find(log).into_iter().filter(|(line, ..)| is_relevant(*line));
    let results = results.sorted_by_key(|(line, ..)| *line).unique_by(|(.., result)| &result.name);

    let all = known
        .chain(symbols)
        .chain(libraries.map(|(line, name)| (line, Explanation::from_library(&name))))
        .chain(results.map(|(line, kind, result)| (line, Explanation::from_result(kind, result))))
        .chain(find_kernel_messages(log));
    all.map(|(line, explanation)| Explanation { line: Some(line + 1), ..explanation })
        .sorted_by_key(|it| (it.role, it.line))
        .collect()
}

fn dedup_and_limit(
    names: impl Iterator<Item = (usize, String)>,
) -> impl Iterator<Item = (usize, String)> {
    names.unique_by(|(_, name)| name.clone()).take(MAX_PER_KIND)
}

fn find_kernel_messages(log: &NormalisedLog) -> Vec<(usize, Explanation)> {
    // Matches an Xid that is quoted outside the kernel log, such as `Xid error 79`.
    let bare_xid = regex!(r"(?i)(?-u:\b)xid(?: error)?[ :=]*([0-9]{1,3})(?-u:\b)");
    let mentions_xid = |line: &str| ["Xid", "xid", "XID"].iter().any(|word| line.contains(word));
    let lines = log.lines.iter().enumerate().filter(|(_, line)| mentions_xid(line));
    let xids = lines.filter_map(|(index, line)| match Xid::parse(&format!("NVRM: {line}")) {
        Some(xid) => Some((index, xid.number, xid.recovery())),
        None => Some((index, bare_xid.captures(line)?[1].parse().ok()?, None)),
    });
    let xids = xids.unique_by(|(_, number, _)| *number).take(MAX_PER_KIND).collect_vec();
    // These two messages are also part of a more specific one: an Xid, or the GSP firmware error.
    let is_covered = |message: &KernelMessage| match message.text.as_str() {
        "fallen off the bus" => xids.iter().any(|(_, number, _)| *number == XID_GPU_FELL_OFF_BUS),
        "installed in this system is not supported by" => log.compact.contains("SystemProcessor"),
        _ => false,
    };
    let messages = kernel_messages::all().filter(|it| !is_covered(it)).filter_map(|message| {
        let offset = log.compact.find(&strip_whitespace(&message.text))?;
        Some((log.line_at(offset), Explanation::from_kernel_message(message)))
    });
    xids.iter()
        .map(|&(line, number, recovery)| (line, Explanation::from_xid(number, recovery)))
        .chain(messages)
        .collect()
}

/// Parses the symbol at `offset`, which may be wrapped across lines. Prefers the longest candidate
/// that torch exports, and then the longest that demangles.
fn parse_symbol(log: &NormalisedLog, offset: usize, releases: &Releases) -> Option<String> {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let later = log.lines[log.line_at(offset) + 1..].iter().map(String::as_str);
    let mut candidates = Vec::new();
    for line in
        [log.split_at(offset).1.trim_start()].into_iter().chain(later).take(MAX_WRAPPED_LINES)
    {
        let fragment = &line[..line.find(|c| !is_name_char(c)).unwrap_or(line.len())];
        if fragment.is_empty() {
            break;
        }
        candidates.push(format!("{}{fragment}", candidates.last().map_or("", String::as_str)));
        if fragment.len() < line.len() {
            break;
        }
    }
    let exporters = releases.exporters(&candidates.iter().map(String::as_str).collect());
    let exported = candidates.iter().rfind(|it| exporters.contains_key(it.as_str()));
    let demangled = || candidates.iter().rfind(|it| demangle::demangle_or_raw(it) != **it);
    exported.or_else(demangled).or(candidates.first()).cloned()
}

/// Parses the library name that ends at `offset`, joining earlier lines if the name is wrapped.
fn parse_library(log: &NormalisedLog, offset: usize) -> Option<String> {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c);
    let earlier = log.lines[..log.line_at(offset)].iter().rev().map(String::as_str);
    let mut name = String::new();
    for line in
        [log.split_at(offset).0.trim_end()].into_iter().chain(earlier).take(MAX_WRAPPED_LINES)
    {
        let fragment = line.rsplit(|c| !is_name_char(c)).next()?;
        name.insert_str(0, fragment);
        if name.starts_with("lib") && name.contains(".so") {
            return Some(name).filter(|name| name.len() <= MAX_FILE_NAME_LEN);
        } else if fragment.len() < line.len() {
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
    fn parses_wrapped_symbol_with_colours_and_prefixes() {
        let message = format!("ImportError: /x/ops.so: undefined symbol: {SYMBOL}");
        for width in 8..message.len() {
            for prefix in [
                "",
                "\x1b[1;36m(Worker pid=7)\x1b[0m ERROR 12-25 10:00:00 [core.py:9] ",
                "[rank0]: ",
                "2026-12-25T10:00:00.123Z ",
            ] {
                let lines = message.as_bytes().chunks(width).map(<[u8]>::escape_ascii);
                let log: String = lines.map(|line| format!("{prefix}{line}\r\n")).collect();
                assert_eq!(subjects(&(log + "is that bad?")), [SYMBOL], "{width} {prefix}");
            }
        }
    }

    #[test]
    fn finds_libraries_and_result_codes() {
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
    fn ignores_non_cuda_errors() {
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
    fn sorts_root_cause_first_in_long_log() {
        let log = [
            "W TF-TRT Warning: Could not find TensorRT\n",
            "W Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared object file\n",
            "RuntimeError: Engine core initialization failed\n",
            &"INFO CUDA graph: no error so far\n".repeat(10_001),
            "cuInit(0) returned 999\n",
            "RuntimeError: No CUDA GPUs are available\n",
        ];
        let found = explain(&log.concat(), &Releases::default());
        assert_eq!(found[0].subject, "CUDA 999: CUDA_ERROR_UNKNOWN");
        assert_eq!(found[0].line, Some(10_005));
        let roles = found.iter().map(|it| it.role).dedup().collect_vec();
        assert_eq!(roles, [ErrorRole::Cause, ErrorRole::Symptom, ErrorRole::Harmless]);
        assert!(found.iter().all(|it| it.subject != "libnvinfer.so.7"));
    }
}
