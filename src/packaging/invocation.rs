//! A command line that can be displayed or run.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::process::Command;

use itertools::Itertools;

use super::summaries::UrlOrPath;
use crate::safe_url::SafeUrl;
use crate::text::quote;

/// A command line. `Display` formats it for a shell, without the credentials in its URLs.
#[derive(Debug, Clone)]
pub struct Invocation {
    variables: Vec<(&'static str, OsString)>,
    program: OsString,
    arguments: Vec<Argument>,
}

#[derive(Debug, Clone)]
enum Argument {
    Text(OsString),
    /// A prefix such as `NAME @ `, followed by a URL.
    Url(String, SafeUrl),
}

impl Invocation {
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { variables: Vec::new(), program: program.into(), arguments: Vec::new() }
    }

    pub fn env(mut self, name: &'static str, value: Option<impl Into<OsString>>) -> Self {
        self.variables.extend(value.map(|value| (name, value.into())));
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(args.into_iter().map(|arg| Argument::Text(arg.as_ref().into())));
        self
    }

    pub fn args_if(self, condition: bool, args: &[&str]) -> Self {
        if condition { self.args(args) } else { self }
    }

    /// Adds `flag` once for each value.
    pub fn option(self, flag: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        values.into_iter().fold(self, |this, value| this.args([flag.as_ref(), value.as_ref()]))
    }

    /// Adds `flag`, with `prefix` followed by `location` as its value.
    pub fn location_option(self, flag: &str, prefix: &str, location: &UrlOrPath) -> Self {
        let mut this = self.args([flag]);
        this.arguments.push(match location {
            UrlOrPath::File(path) => {
                Argument::Text([prefix.as_ref(), path.as_os_str()].join("".as_ref()))
            }
            UrlOrPath::Url(url) => Argument::Url(prefix.to_owned(), url.clone()),
        });
        this
    }

    /// Adds names or requirements, after `--` if any looks like an option. A requirement that ends
    /// in one of `urls` is run with that URL's credentials.
    pub fn positional_args(self, requirements: &[String], urls: &[SafeUrl]) -> Self {
        let mut this = self.args_if(requirements.iter().any(|line| line.starts_with('-')), &["--"]);
        this.arguments.extend(requirements.iter().map(|line| match split_url(line, urls) {
            Some((prefix, url)) => Argument::Url(prefix.to_owned(), url.clone()),
            None => Argument::Text(line.into()),
        }));
        this
    }

    /// Builds the `Command`, with credentials. The variable `UV` overrides the path of `uv`.
    pub fn to_command(&self) -> Command {
        let uv_path = std::env::var_os("UV").filter(|_| self.program == "uv");
        let mut command = Command::new(uv_path.as_ref().unwrap_or(&self.program));
        command.args(self.arguments.iter().map(|argument| match argument {
            Argument::Text(text) => text.clone(),
            Argument::Url(prefix, url) => format!("{prefix}{}", url.unredacted()).into(),
        }));
        command.envs(self.variables.iter().cloned());
        command
    }
}

/// Splits a requirement that ends in one of `urls` into the text before the URL, and that URL.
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
