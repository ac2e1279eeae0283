//! Finds CUDA's and NVML's results in a log, by their numbers, their names and their words.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use itertools::Itertools;
use regex::Regex;

use super::Kind;
use super::transcript::{Transcript, pack};
use crate::matrix::{ResultCode, result_codes};

/// How near CUDA must be named before words that any program may print, such as "unknown error".
const CONTEXT: usize = 40;

/// torch's own words for a result of CUDA's.
const NO_DEVICE: (&str, i32) = ("No CUDA GPUs are available", 100);

static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)(?:cuinit|cuda)\w*(?:\(\w*\))?[ :=]*(?:(?:error|failed|failure|returned|code|with|status)[ :=]*)+(\d{1,3})\b";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Each sighting, after the index of its line.
pub fn find(log: &Transcript) -> Vec<(usize, Kind, &'static ResultCode)> {
    let cuda = result_codes::all_cuda().iter().map(|it| (Kind::CudaCode, it));
    let all = cuda
        .chain(result_codes::all_nvml().iter().map(|it| (Kind::NvmlCode, it)))
        .filter(|(_, it)| it.code != 0);
    let phrases = all.flat_map(|(kind, result)| {
        let words = if kind == Kind::NvmlCode {
            format!("NVML:{}", result.message)
        } else {
            result.message.clone()
        };
        let of_torch =
            (kind == Kind::CudaCode && result.code == NO_DEVICE.1).then_some(NO_DEVICE.0);
        let exact =
            [Some(&*result.name), result.runtime_name.as_deref(), of_torch].into_iter().flatten();
        exact
            .map(|text| (pack(text), false))
            .chain([(pack(&words), result.is_common)])
            .map(move |phrase| (phrase, kind, result))
    });
    let phrases = phrases.collect_vec();
    let mut searcher = AhoCorasick::builder();
    searcher.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
    let searcher =
        searcher.build(phrases.iter().map(|((text, _), ..)| text)).expect("there are few phrases");
    let by_words = searcher.find_iter(&log.packed).filter_map(|found| {
        let ((_, is_common), kind, result) = phrases[found.pattern()];
        let is_longer_name = log.packed[found.end()..].starts_with('_');
        (!is_longer_name && (!is_common || is_about_cuda(log, found.start(), result)))
            .then(|| (log.line_at(found.start()), kind, result))
    });

    let words = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(["error", "fail", "return", "code", "status"]);
    let words = words.expect("there are few words");
    let suspects = log.lines.iter().enumerate().filter(|(_, line)| {
        ["cu", "Cu", "CU"].iter().any(|it| line.contains(it)) && words.is_match(line)
    });
    let by_number = suspects.filter_map(|(index, line)| {
        let result = result_codes::cuda(NUMBERED.captures(line)?[1].parse().ok()?)?;
        (result.code != 0).then_some((index, Kind::CudaCode, result))
    });
    by_words.chain(by_number).collect()
}

fn is_about_cuda(log: &Transcript, offset: usize, result: &ResultCode) -> bool {
    let before = |length: usize| {
        String::from_utf8_lossy(&log.packed.as_bytes()[offset.saturating_sub(length)..offset])
            .to_lowercase()
    };
    let names_cuda = |text: &str| {
        // A path such as /usr/local/cuda says nothing of whose error it is.
        let last = text.rfind("cuda").or(text.rfind("cuinit"));
        last.is_some_and(|start| {
            !text[start..].contains(['/', '.']) || text[start..].contains("()")
        })
    };
    let is_numbered = before(CONTEXT).ends_with(&format!("error{}:", result.code));
    names_cuda(&before(CONTEXT)) || (is_numbered && before(4 * CONTEXT).contains("cuda"))
}
