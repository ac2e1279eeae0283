//! Reports a probe's progress to the parent. The child resends its whole answer at every step, so
//! the parent needs only the last line, however the child ends.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, RawFd};

use serde::{Deserialize, Serialize};

use super::child::ANSWER_FD;
use crate::error::{Error, Result};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State<T> {
    pub answer: T,
    pub calling: Option<String>,
}

#[derive(Debug)]
pub struct Progress<T> {
    parent: File,
    state: State<T>,
}

impl<T: Serialize + Default> Progress<T> {
    pub fn open() -> Result<Self> {
        let number = std::env::var(ANSWER_FD).ok().and_then(|text| text.parse::<RawFd>().ok());
        // SAFETY: F_GETFD only reads a flag, and fails on a descriptor that is not open.
        let number = number.filter(|&it| it > 2 && unsafe { libc::fcntl(it, libc::F_GETFD) } >= 0);
        let number = number.ok_or_else(|| Error::usage("`probe` is internal; use `host`"))?;
        for signal in [libc::SIGSEGV, libc::SIGBUS] {
            // Rust's own handler would swallow a signal that a library raises explicitly.
            // SAFETY: the default action runs none of this program's code.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        // SAFETY: the descriptor is open, and was inherited, so nothing else here owns it.
        Ok(Self { parent: unsafe { File::from_raw_fd(number) }, state: State::default() })
    }

    /// Sends `name` to the parent, and then makes a call that may never return.
    pub fn call<R>(&mut self, name: &str, call: impl FnOnce() -> R) -> R {
        self.state.calling = Some(name.to_owned());
        self.send();
        let result = call();
        self.state.calling = None;
        self.send();
        result
    }

    pub fn record(&mut self, change: impl FnOnce(&mut T)) {
        change(&mut self.state.answer);
        self.send();
    }

    fn send(&mut self) {
        let line = serde_json::to_string(&self.state).expect("an answer's keys are strings") + "\n";
        self.parent.write_all(line.as_bytes()).expect("the parent takes the answer");
    }
}
