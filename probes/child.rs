//! Runs code that may crash or hang in a child process, and keeps whatever it said before it did.
//!
//! The child writes one JSON value a line to the descriptor named in [`ANSWER_FD`]. Standard output
//! will not do: NVIDIA's stubs and imported packages print there.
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

/// How much is kept of the end of each stream.
const ANSWER_LIMIT: u64 = 64 << 20;
const STDERR_LIMIT: u64 = 16 << 10;

/// How long a killed child gets to die. One that is stuck inside a driver never does.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Finished<T> {
    /// In the order given. A line that was cut short or is no `T` is left out.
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

/// Runs `command` in a process group of its own, which is killed when it ends or `limit` passes.
pub fn run<T: DeserializeOwned>(command: Command, limit: Duration) -> Finished<T> {
    supervise(command, limit).unwrap_or_else(|error| Finished {
        answers: Vec::new(),
        stderr: String::new(),
        ending: Ending::NotStarted { reason: error.to_string() },
    })
}

fn supervise<T: DeserializeOwned>(command: Command, limit: Duration) -> io::Result<Finished<T>> {
    // Unlike a pipe, a file in memory never blocks the writer, and its reader need not wait for
    // grandchildren to close it. Unlike a temporary file, it needs no writable folder.
    let in_memory = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
    let (answers, stderr) = (in_memory("answers")?, in_memory("stderr")?);
    let ending = wait(spawn(command, &answers, &stderr)?, limit)?;
    let answers = tail(answers, ANSWER_LIMIT)?.lines().flat_map(serde_json::from_str).collect();
    Ok(Finished { answers, stderr: tail(stderr, STDERR_LIMIT)?, ending })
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

fn wait(mut child: Child, limit: Duration) -> io::Result<Ending> {
    let status = wait_up_to(&mut child, limit);
    // This fails when no process is left in the group, which is the usual case.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    if let Some(status) = status? {
        return Ok(status.into());
    }
    wait_up_to(&mut child, GRACE)?;
    Ok(Ending::Timeout { limit_ms: limit.as_millis() as u64 })
}

/// Polls, because a SIGCHLD handler would disturb a Python program that has one of its own.
fn wait_up_to(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || start.elapsed() >= limit {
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

impl Ending {
    pub fn is_success(&self) -> bool {
        *self == Self::Exit { status: 0 }
    }
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(number) => Self::Signal { number },
            None => Self::Exit { status: status.code().unwrap_or_default() },
        }
    }
}

/// Reads on from a subject: "the probe was killed by SIGSEGV".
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

    fn shell(script: &str, limit: Duration) -> Finished<u32> {
        let mut command = Command::new("bash");
        command.args(["-c", &format!("exec >&${ANSWER_FD}; {script}")]);
        run(command, limit)
    }

    #[test]
    fn what_came_before_a_crash_is_kept() {
        let finished = shell("echo 1; echo 2; echo oh >&2; printf '[3'; kill -SEGV $$", GRACE * 60);
        assert_eq!((finished.answers, finished.stderr.as_str()), (vec![1, 2], "oh\n"));
        assert_eq!(finished.ending.to_string(), "was killed by SIGSEGV");
    }

    #[test]
    fn a_hang_ends_at_the_limit() {
        let finished = shell("sleep 1000", Duration::from_millis(50));
        assert_eq!(finished.ending.to_string(), "did not finish in 50ms");
    }

    #[test]
    fn a_grandchild_that_lingers_is_not_waited_for() {
        let finished = shell("sleep 1000 & echo 7; exit 3", GRACE * 60);
        assert_eq!((finished.answers, finished.ending), (vec![7], Ending::Exit { status: 3 }));
    }

    #[test]
    fn a_missing_program_is_an_ending() {
        let finished = run::<u32>(Command::new("/no/such/program"), GRACE);
        assert!(matches!(finished.ending, Ending::NotStarted { .. }), "{finished:?}");
    }
}
