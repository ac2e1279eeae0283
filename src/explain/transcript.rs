//! A log without its colours and prefixes, in which a phrase is found however it was wrapped.

use std::sync::LazyLock;

use regex::Regex;

/// What loggers put before each line: a time, a process, a rank, a level, or a frame's edge.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"\d{4}-\d\d-\d\d[T ][\d:.,]+Z?";
    let vllm = r"(?:ERROR|WARNING|INFO) \d\d-\d\d [\d:]+";
    let process = r"\([^()]*pid=[^()]*\)";
    let pattern =
        format!(r"^(?:\s|[│|>]|{time}|{vllm}|{process}|\[[^\]\d]*\d[^\]]*\]:?|#\d+ [\d.]+|NVRM:)*");
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Debug)]
pub struct Transcript {
    pub lines: Vec<String>,
    /// All of them with no white space, since a wrap may fall anywhere, even inside a word.
    pub packed: String,
    /// Where each line starts in that.
    starts: Vec<usize>,
}

impl Transcript {
    pub fn new(text: &str) -> Self {
        let mut transcript = Self { lines: Vec::new(), packed: String::new(), starts: Vec::new() };
        for line in anstream::adapter::strip_str(text).to_string().lines() {
            // The journal puts a date and a host's name before the kernel's lines.
            let line = line.find("NVRM:").map_or(line, |start| &line[start..]);
            let line = PREFIX
                .find(line)
                .map_or(line, |it| &line[it.end()..])
                .trim_end_matches([' ', '\t', '│', '|']);
            transcript.starts.push(transcript.packed.len());
            transcript.packed.extend(line.split_whitespace());
            transcript.lines.push(line.to_owned());
        }
        transcript
    }

    /// The index of the line that holds this offset of the packed text.
    pub fn line_at(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset).saturating_sub(1)
    }

    /// That line, cut in two at the offset.
    pub fn split_at(&self, offset: usize) -> (&str, &str) {
        let index = self.line_at(offset);
        let (line, mut left) = (&self.lines[index], offset - self.starts[index]);
        let is_there = |c: char| {
            let is_there = left == 0;
            left -= if c.is_whitespace() || is_there { 0 } else { c.len_utf8() };
            is_there
        };
        line.split_at(line.find(is_there).unwrap_or(line.len()))
    }
}

pub fn pack(text: &str) -> String {
    text.split_whitespace().collect()
}
