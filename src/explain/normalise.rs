//! Strips colours and line prefixes from a log, so that a phrase is found however it was wrapped.

use std::sync::LazyLock;

use regex::Regex;

/// Matches what loggers put before a line: a time, a process, a rank, a level or a box's border.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let time = "[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.,]+Z?";
    let vllm = "(?:ERROR|WARNING|INFO) [0-9]{2}-[0-9]{2} [0-9:]+";
    let process = r"\([^()]*pid=[^()]*\)";
    let rank = r"\[[^\]0-9]*[0-9][^\]]*\]:?";
    let pattern = format!(r"^(?:\s|[│|>]|{time}|{vllm}|{process}|{rank}|#[0-9]+ [0-9.]+|NVRM:)*");
    Regex::new(&pattern).expect("the pattern is valid")
});

#[derive(Debug, Default)]
pub struct NormalisedLog {
    pub lines: Vec<String>,
    /// All the lines without whitespace, since a line may be wrapped anywhere, even inside a word.
    pub compact: String,
    /// The offset in `compact` at which each line starts.
    starts: Vec<usize>,
}

impl NormalisedLog {
    pub fn new(text: &str) -> Self {
        let mut log = Self::default();
        for line in anstream::adapter::strip_str(text).to_string().lines() {
            // The systemd journal puts a date and a host name before the kernel's lines.
            let line = line.find("NVRM:").map_or(line, |start| &line[start..]);
            let line = PREFIX.find(line).map_or(line, |it| &line[it.end()..]);
            let line = line.trim_end_matches([' ', '\t', '│', '|']);
            log.starts.push(log.compact.len());
            log.compact.extend(line.split_whitespace());
            log.lines.push(line.to_owned());
        }
        log
    }

    /// Returns the index of the line that holds this offset in `compact`.
    pub fn line_at(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset).saturating_sub(1)
    }

    /// Splits the line that holds this offset in `compact` at the corresponding position.
    pub fn split_at(&self, offset: usize) -> (&str, &str) {
        let index = self.line_at(offset);
        let (line, mut left) = (&self.lines[index], offset - self.starts[index]);
        let is_at_offset = |c: char| {
            let is_at_offset = left == 0;
            left -= if c.is_whitespace() || is_at_offset { 0 } else { c.len_utf8() };
            is_at_offset
        };
        line.split_at(line.find(is_at_offset).unwrap_or(line.len()))
    }
}

pub fn strip_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}
