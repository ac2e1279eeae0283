//! What the kernel has logged about the driver since it booted.

use std::io::{self, BufRead, BufReader};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::matrix::kernel_messages::{self, Xid};
use crate::source::Source;

/// Past this, only the lines that are understood are kept.
const MAX_LINES: usize = 200;
/// Each read of `/dev/kmsg` gives one record, and fails if that does not fit.
const LARGEST_RECORD: usize = 16 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KernelLog {
    /// The oldest first, and each once.
    Lines(Vec<String>),
    Unreadable(String),
}

impl KernelLog {
    pub(super) fn read(source: &Source) -> Self {
        match source.open_kernel_log() {
            Ok(device) => Self::parse(BufReader::with_capacity(LARGEST_RECORD, device)),
            Err(error) => Self::Unreadable(format!("/dev/kmsg: {error}")),
        }
    }

    /// A record is `PRIORITY,NUMBER,TIME,FLAGS;TEXT`, with its line breaks escaped.
    fn parse(records: impl BufRead) -> Self {
        let mut lines = Vec::new();
        for record in records.split(b'\n') {
            let record = match record {
                Ok(record) => String::from_utf8_lossy(&record).into_owned(),
                // The device has no end: it has nothing more to give yet.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The oldest records were overwritten while they were being read.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => continue,
                Err(error) => return Self::Unreadable(format!("/dev/kmsg: {error}")),
            };
            let text = record.split_once(';').map_or("", |(_, text)| text);
            if text.contains("NVRM:") || kernel_messages::refuses_signature(text) {
                let text = text.replace(r"\x0aNVRM:", " ").replace(r"\x0a", " ");
                lines.push(text.split_whitespace().join(" "));
            }
        }
        let mut lines = lines.iter().unique_by(|line| gist(line)).cloned().collect_vec();
        if lines.len() > MAX_LINES {
            lines.retain(|line| {
                kernel_messages::recognise(line).is_some() || Xid::parse(line).is_some()
            });
            lines.truncate(MAX_LINES);
        }
        Self::Lines(lines)
    }
}

/// What stays the same when an Xid is repeated for another process or channel.
fn gist(line: &str) -> String {
    let of_xid = |xid: Xid| format!("{} {} {:?}", xid.slot, xid.number, xid.recovery());
    Xid::parse(line).map_or_else(|| line.to_owned(), of_xid)
}
