//! Reads the driver's messages from the kernel log.

use std::io::{self, BufRead, BufReader};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::matrix::kernel_messages::{self, Xid};
use crate::source::Source;

/// If the log has more lines than this, only the recognised lines are kept.
const MAX_LINES: usize = 200;
/// Each read of `/dev/kmsg` returns one record, and fails if the buffer is too small for it.
const MAX_RECORD_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KernelLog {
    /// The messages, oldest first and without duplicates.
    Lines(Vec<String>),
    Unreadable(String),
}

impl KernelLog {
    pub(super) fn read(source: &Source) -> Self {
        match source.open_kernel_log() {
            Ok(device) => Self::parse(BufReader::with_capacity(MAX_RECORD_BYTES, device)),
            Err(error) => Self::Unreadable(format!("/dev/kmsg: {error}")),
        }
    }

    /// Parses records of the form `PRIORITY,NUMBER,TIME,FLAGS;TEXT`, with line breaks escaped.
    fn parse(records: impl BufRead) -> Self {
        let mut lines = Vec::new();
        for record in records.split(b'\n') {
            let record = match record {
                Ok(record) => String::from_utf8_lossy(&record).into_owned(),
                // The device never reports end of file. This error means that no record is left.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The oldest records were overwritten while they were being read.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => continue,
                Err(error) => return Self::Unreadable(format!("/dev/kmsg: {error}")),
            };
            let text = record.split_once(';').map_or("", |(_, text)| text);
            if text.contains("NVRM:") || kernel_messages::is_signature_error(text) {
                let text = text.replace(r"\x0aNVRM:", " ").replace(r"\x0a", " ");
                lines.push(text.split_whitespace().join(" "));
            }
        }
        let mut lines = lines.iter().unique_by(|line| dedup_key(line)).cloned().collect_vec();
        let is_known = |line: &str| kernel_messages::recognise(line).is_some();
        if lines.len() > MAX_LINES {
            lines.retain(|line| is_known(line) || Xid::parse(line).is_some());
            lines.truncate(MAX_LINES);
        }
        Self::Lines(lines)
    }
}

/// Returns a key that stays the same when an Xid is repeated for another process or channel.
fn dedup_key(line: &str) -> String {
    let xid_key = |xid: Xid| format!("{} {} {:?}", xid.slot, xid.number, xid.recovery());
    Xid::parse(line).map_or_else(|| line.to_owned(), xid_key)
}
