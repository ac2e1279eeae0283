//! Shows the progress of a long read: a bar on a terminal, or a few plain lines in a log.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::printable;

/// A log gets at most this many lines, and at most one for every `MIN_STEP` bytes.
const MAX_LINES: u64 = 10;
const MIN_STEP: u64 = 256 << 20;

#[derive(Debug)]
pub struct Progress {
    title: &'static str,
    bar: ProgressBar,
    total: u64,
    done: AtomicU64,
}

impl Progress {
    pub fn new(title: &'static str, total: u64) -> Self {
        let template = "{prefix} {wide_bar} {bytes} of {total_bytes}";
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { title, bar: bar.with_prefix(title), total, done: AtomicU64::new(0) }
    }

    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        let (done, step) = (before + bytes, MIN_STEP.max(self.total / MAX_LINES));
        if self.bar.is_hidden() && done / step > before / step {
            let (done, total) = (HumanBytes(done), HumanBytes(self.total));
            // A closed stderr must not stop the read.
            let _ = writeln!(io::stderr(), "{}: {done} of {total}", self.title);
        }
    }

    /// Counts skipped bytes without logging a line, since skipping takes no time.
    pub fn skip(&self, bytes: u64) {
        self.bar.inc(bytes);
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Tells a user at a terminal which step of a long search is running.
pub fn announce(step: impl Display) {
    if io::stderr().is_terminal() {
        let _ = writeln!(io::stderr(), "{}", printable(&step.to_string()));
    }
}
