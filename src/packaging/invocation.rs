//! A program with its arguments, which can be shown or run.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::process::Command;

use itertools::Itertools;

use crate::packaging::summaries::Place;
use crate::safe_url::SafeUrl;
use crate::text::quote;

/// It is displayed as a line for a shell, without the secrets in its URLs. It is run with them.
#[derive(Debug, Clone)]
pub struct Invocation {
    variables: Vec<(&'static str, OsString)>,
    program: OsString,
    arguments: Vec<Argument>,
}

#[derive(Debug, Clone)]
enum Argument {
    Text(OsString),
    /// A URL, after text such as `NAME @ `.
    Url(String, SafeUrl),
}

impl Invocation {
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { variables: Vec::new(), program: program.into(), arguments: Vec::new() }
    }

    pub fn variable(mut self, name: &'static str, value: Option<impl Into<OsString>>) -> Self {
        self.variables.extend(value.map(|value| (name, value.into())));
        self
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(words.into_iter().map(|word| Argument::Text(word.as_ref().into())));
        self
    }

    pub fn args_if(self, condition: bool, words: &[&str]) -> Self {
        if condition { self.args(words) } else { self }
    }

    /// Adds `flag` once for each value.
    pub fn option(self, flag: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        values.into_iter().fold(self, |this, value| this.args([flag.as_ref(), value.as_ref()]))
    }

    /// Adds `flag` with a value that is `prefix` and then `place`.
    pub fn place(self, flag: &str, prefix: &str, place: &Place) -> Self {
        let mut this = self.args([flag]);
        this.arguments.push(match place {
            Place::File(path) => {
                Argument::Text([prefix.as_ref(), path.as_os_str()].join("".as_ref()))
            }
            Place::Url(url) => Argument::Url(prefix.to_owned(), url.clone()),
        });
        this
    }

    /// Adds names or requirements, which must not be taken for options. One that ends in one of
    /// `urls` is run with that URL's secrets.
    pub fn operands(self, lines: &[String], urls: &[SafeUrl]) -> Self {
        let mut this = self.args_if(lines.iter().any(|line| line.starts_with('-')), &["--"]);
        this.arguments.extend(lines.iter().map(|line| match split_url(line, urls) {
            Some((prefix, url)) => Argument::Url(prefix.to_owned(), url.clone()),
            None => Argument::Text(line.into()),
        }));
        this
    }

    /// The variable `UV` names the program for `uv`.
    pub fn to_command(&self) -> Command {
        let named = std::env::var_os("UV").filter(|_| self.program == "uv");
        let mut command = Command::new(named.as_ref().unwrap_or(&self.program));
        for argument in &self.arguments {
            match argument {
                Argument::Text(text) => command.arg(text),
                Argument::Url(prefix, url) => {
                    command.arg(format!("{prefix}{}", url.with_secrets()))
                }
            };
        }
        command.envs(self.variables.iter().cloned());
        command
    }
}

/// The one of `urls` in which a requirement ends, after what comes before it.
pub(super) fn split_url<'a>(line: &'a str, urls: &'a [SafeUrl]) -> Option<(&'a str, &'a SafeUrl)> {
    urls.iter().find_map(|url| Some((line.strip_suffix(&url.to_string())?, url)))
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let variables = self.variables.iter().map(|(name, it)| format!("{name}={}", quote(it)));
        let arguments = self.arguments.iter().map(|argument| match argument {
            Argument::Text(text) => quote(text),
            Argument::Url(prefix, url) => quote(format!("{prefix}{url}")),
        });
        variables.chain([quote(&self.program)]).chain(arguments).format(" ").fmt(f)
    }
}
