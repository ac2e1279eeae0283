//! Runs code that may crash or hang in a child process, and keeps the output that came before.
//!
//! The child writes one JSON value per line to the file descriptor named in [`ANSWER_FD`]. It
//! cannot use standard output, because NVIDIA's stubs and imported packages print there.
#![allow(unsafe_code)]

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const ANSWER_FD: &str = "STACKCHECK_ANSWER_FD";

/// The number of bytes that are kept from the end of each stream.
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_STDERR_BYTES: u64 = 16 << 10;

/// How long to wait for a killed child to exit. A child that is stuck in a driver never exits.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Finished<T> {
    /// The values that the child wrote, in order. Truncated or invalid lines are skipped.
    pub answers: Vec<T>,
    pub stderr: String,
    pub ending: Ending,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Ending {
    Exit { status: i32 },
    Signal { number: i32 },
    Timeout { limit_ms: u64 },
    NotStarted { reason: String },
}

/// Runs `command` in a new process group, which is killed when the command ends or times out.
pub fn run<T: DeserializeOwned>(command: Command, timeout: Duration) -> Finished<T> {
    supervise(command, timeout).unwrap_or_else(|error| Finished {
        answers: Vec::new(),
        stderr: String::new(),
        ending: Ending::NotStarted { reason: error.to_string() },
    })
}

fn supervise<T: DeserializeOwned>(command: Command, timeout: Duration) -> io::Result<Finished<T>> {
    // Unlike a pipe, an in-memory file never blocks the writer, and its reader need not wait for
    // grandchildren to close it. Unlike a temporary file, it needs no writable folder.
    let in_memory = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
    let (answers, stderr) = (in_memory("answers")?, in_memory("stderr")?);
    let ending = wait(spawn(command, &answers, &stderr)?, timeout)?;
    let answers = tail(answers, MAX_ANSWER_BYTES)?.lines().flat_map(serde_json::from_str).collect();
    Ok(Finished { answers, stderr: tail(stderr, MAX_STDERR_BYTES)?, ending })
}

fn spawn(mut command: Command, answers: &File, stderr: &File) -> io::Result<Child> {
    let descriptor = answers.as_raw_fd();
    command.env(ANSWER_FD, descriptor.to_string()).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr.try_clone()?);
    // SAFETY: the closure makes two system calls and allocates nothing, which is all that is
    // allowed after a fork. `answers` keeps the descriptor open until `spawn` has returned.
    unsafe {
        command.pre_exec(move || {
            fcntl_setfd(BorrowedFd::borrow_raw(descriptor), FdFlags::empty())?;
            // Ctrl-C does not reach another process group.
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    command.spawn()
}

fn wait(mut child: Child, timeout: Duration) -> io::Result<Ending> {
    let status = wait_up_to(&mut child, timeout);
    // This fails when no process is left in the group, which is the usual case.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    if let Some(status) = status? {
        return Ok(status.into());
    }
    wait_up_to(&mut child, KILL_TIMEOUT)?;
    Ok(Ending::Timeout { limit_ms: timeout.as_millis() as u64 })
}

/// Waits by polling, because a SIGCHLD handler would replace that of a calling Python program.
fn wait_up_to(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || start.elapsed() >= timeout {
            return Ok(status);
        }
        std::thread::sleep((start.elapsed() / 16).min(Duration::from_millis(20)));
    }
}

fn tail(mut file: File, limit: u64) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(number) => Self::Signal { number },
            None => Self::Exit { status: status.code().unwrap_or_default() },
        }
    }
}

/// Displays as the predicate of a sentence, as in "the probe was killed by SIGSEGV".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exit { status } => write!(f, "exited with status {status}"),
            Self::Signal { number } => match signal_name(*number) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {number}"),
            },
            Self::Timeout { limit_ms } => {
                write!(f, "did not finish in {:?}", Duration::from_millis(*limit_ms))
            }
            Self::NotStarted { reason } => write!(f, "could not be started: {reason}"),
        }
    }
}

fn signal_name(number: i32) -> Option<&'static str> {
    Some(match number {
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGILL => "SIGILL",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGSYS => "SIGSYS",
        libc::SIGTERM => "SIGTERM",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    fn shell(script: &str, timeout: Duration) -> Finished<u32> {
        let mut command = Command::new("bash");
        command.args(["-c", &format!("exec >&${ANSWER_FD}; {script}")]);
        run(command, timeout)
    }

    #[test]
    fn keeps_output_written_before_crash() {
        let finished = shell("echo 1; echo 2; echo oh >&2; printf '[3'; kill -SEGV $$", TIMEOUT);
        assert_eq!((finished.answers, finished.stderr.as_str()), (vec![1, 2], "oh\n"));
        assert_eq!(finished.ending.to_string(), "was killed by SIGSEGV");
    }

    #[test]
    fn kills_child_after_timeout() {
        let finished = shell("sleep 1000", Duration::from_millis(50));
        assert_eq!(finished.ending.to_string(), "did not finish in 50ms");
    }

    #[test]
    fn does_not_wait_for_grandchildren() {
        let finished = shell("sleep 1000 & echo 7; exit 3", TIMEOUT);
        assert_eq!((finished.answers, finished.ending), (vec![7], Ending::Exit { status: 3 }));
    }

    #[test]
    fn reports_missing_program_as_not_started() {
        let finished = run::<u32>(Command::new("/no/such/program"), KILL_TIMEOUT);
        assert!(matches!(finished.ending, Ending::NotStarted { .. }), "{finished:?}");
    }
}
