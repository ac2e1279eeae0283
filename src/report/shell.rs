//! Spells a fix's steps as commands that can be pasted where the fault is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::words::is_unprintable;
use super::{Install, Step};
use crate::python::requirements::name_in;
use crate::source::System;

/// An environment that uv made is often copied into a last stage that has no uv.
const BORROW_UV: &str = "--mount=from=ghcr.io/astral-sh/uv,source=/uv,target=/bin/uv";

#[derive(Debug, Clone, Default)]
pub struct Shell {
    pub installer: Installer,
    /// The environment's interpreter.
    pub python: Option<PathBuf>,
    pub conda_prefix: Option<PathBuf>,
    /// Whether the steps become lines of a Dockerfile.
    pub in_image: bool,
    has_uv: bool,
    needs_sudo: bool,
    system_installer: SystemInstaller,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Installer {
    #[default]
    Pip,
    Uv,
    /// The project in this folder has a `uv.lock`, which would undo a plain install.
    UvProject(PathBuf),
}

#[derive(Debug, Clone, Copy, Default)]
enum SystemInstaller {
    #[default]
    Apt,
    Dnf,
}

impl Shell {
    pub fn on(system: &System) -> Self {
        let has_dnf = ["/usr/bin/dnf", "/usr/bin/yum"].iter().any(|it| system.source.exists(it));
        let uses_dnf = has_dnf && !system.source.exists("/usr/bin/apt-get");
        Self {
            has_uv: system.which("uv").is_some(),
            needs_sudo: system.is_live() && !rustix::process::geteuid().is_root(),
            system_installer: if uses_dnf { SystemInstaller::Dnf } else { SystemInstaller::Apt },
            ..Self::default()
        }
    }

    pub(super) fn commands(&self, step: &Step) -> Vec<String> {
        let sudo = if self.needs_sudo { "sudo " } else { "" };
        let commands = match step {
            Step::SetVariable { name, value } => {
                return vec![self.assignment(name, value.as_ref().map(quote))];
            }
            Step::PrependPath { name, folder } => {
                let value = format!("{}\"${{{name}:+:${name}}}\"", quote(folder));
                return vec![self.assignment(name, Some(value))];
            }
            Step::Install(install) => vec![self.install(install)],
            Step::Uninstall { packages } => vec![self.uninstall(packages)],
            Step::CondaInstall { packages, reinstall } => {
                let prefix = self.conda_prefix.iter().map(|it| format!(" --prefix {}", quote(it)));
                let force = if *reinstall { " --force-reinstall" } else { "" };
                vec![format!(
                    "conda install --yes{}{force} {}",
                    prefix.format(""),
                    operands(packages)
                )]
            }
            Step::SystemInstall { debian, fedora } => vec![match self.system_installer {
                SystemInstaller::Apt => {
                    format!("{sudo}apt-get update && {sudo}apt-get install -y {}", quote(debian))
                }
                SystemInstaller::Dnf => format!("{sudo}dnf install -y {}", quote(fedora)),
            }],
            Step::AppendLine { path, line } => {
                // A file may lack its last newline. The kernel's take the value alone.
                let start = if Path::new(path).starts_with("/sys") { "" } else { r"\n" };
                let (line, path) = (quote(line), quote(path));
                vec![format!(r"printf '{start}%s\n' {line} | {sudo}tee -a {path}")]
            }
            Step::Run { command, as_root } => {
                vec![format!("{}{}", if *as_root { sudo } else { "" }, join(command))]
            }
        };
        commands.into_iter().map(|command| self.as_line(command)).collect()
    }

    fn as_line(&self, command: String) -> String {
        match self.in_image {
            false => command,
            true if command.starts_with("uv ") && !self.has_uv => {
                format!("RUN {BORROW_UV} {command}")
            }
            true => format!("RUN {command}"),
        }
    }

    fn assignment(&self, name: &str, value: Option<String>) -> String {
        match (self.in_image, value) {
            (true, value) => format!("ENV {name}={}", value.unwrap_or_default()),
            (false, Some(value)) => format!("export {name}={value}"),
            (false, None) => format!("unset {name}"),
        }
    }

    fn install(&self, install: &Install) -> String {
        let each = |flag| {
            let names = install.packages.iter().map(|requirement| quote(name_in(requirement)));
            names.map(|name| format!("{flag} {name}")).join(" ")
        };
        let index = install.index_url.as_deref().map(quote);
        let mut words = Vec::new();
        match &self.installer {
            Installer::Pip => {
                words.push(format!("{} -m pip install", self.python()));
                words.extend(install.reinstall.then(|| "--force-reinstall --no-deps".into()));
                words.extend(
                    install.from_source.then(|| "--no-cache-dir --no-build-isolation".into()),
                );
                words.extend(install.from_source.then(|| each("--no-binary")));
                words.extend(index.map(|url| format!("--extra-index-url {url}")));
            }
            Installer::Uv => {
                words.push(format!("uv pip install --python {}", self.python()));
                words.extend(install.reinstall.then(|| "--reinstall --no-deps".into()));
                words.extend(install.from_source.then(|| "--no-cache --no-build-isolation".into()));
                words.extend(install.from_source.then(|| each("--no-binary")));
                words.extend(
                    index.map(|url| format!("--index {url} --index-strategy unsafe-best-match")),
                );
            }
            Installer::UvProject(project) if install.reinstall && !install.from_source => {
                return format!(
                    "uv sync --project {} {}",
                    quote(project),
                    each("--reinstall-package")
                );
            }
            Installer::UvProject(project) => {
                words.push(format!("uv add --project {}", quote(project)));
                let flags =
                    ["--reinstall-package", "--no-binary-package", "--no-build-isolation-package"];
                words.extend(flags.into_iter().filter(|_| install.from_source).map(each));
                words.extend(index.map(|url| format!("--index {url}")));
            }
        }
        words.push(operands(&install.packages));
        words.join(" ")
    }

    fn uninstall(&self, packages: &[String]) -> String {
        let (python, packages) = (self.python(), operands(packages));
        match &self.installer {
            Installer::Pip => format!("{python} -m pip uninstall --yes {packages}"),
            Installer::Uv => format!("uv pip uninstall --python {python} {packages}"),
            // `uv remove` refuses what the project does not list, and a sync removes just that.
            Installer::UvProject(project) => {
                let project = quote(project);
                format!("uv remove --project {project} {packages} || uv sync --project {project}")
            }
        }
    }

    fn python(&self) -> String {
        self.python.as_ref().map_or_else(|| "python".to_owned(), quote)
    }
}

/// Package names, which must not be taken for options.
fn operands(names: &[String]) -> String {
    let guard = if names.iter().any(|name| name.starts_with('-')) { "-- " } else { "" };
    format!("{guard}{}", join(names))
}

fn join(words: &[impl AsRef<OsStr>]) -> String {
    words.iter().map(quote).join(" ")
}

/// One shell word that stands for exactly these bytes, with nothing in it that a terminal acts on.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.to_owned(),
        Some(text) if !text.chars().any(is_unprintable) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        // dash, which runs a Dockerfile's lines, has no `$'`, and would end the word at a `\'`.
        _ => format!("$'{}'", word.as_bytes().escape_ascii().to_string().replace(r"\'", r"\x27")),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::report::Word;

    #[test]
    fn a_real_shell_reads_back_every_word() {
        let words: [&[u8]; 9] = [
            b"\x01'\\'\\",
            b"torch==2.9.1",
            b"",
            b"a b",
            b"it's",
            b"$(id) `id` \"x\" \\",
            b"a\nb\x1b[2J",
            b"caf\xe9",
            b"~*;&",
        ];
        for word in words {
            let script = format!("printf %s {}", quote(OsStr::from_bytes(word)));
            assert!(!script.chars().any(is_unprintable), "{script}");
            assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }

    #[test]
    fn a_word_stays_one_word_in_a_plain_posix_shell() {
        let script = format!("set -- {}\necho $#", quote("a\x01'; echo ran #"));
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, b"1\n");
    }

    #[test]
    fn a_name_is_never_an_option() {
        let commands = Shell::default().commands(&Step::install(["--index-url=x".into()]));
        assert_eq!(commands, ["python -m pip install -- --index-url=x"]);
    }

    #[test]
    fn a_line_is_not_joined_to_an_unfinished_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "old").unwrap();
        let append =
            |path: &Path| Shell::default().commands(&Step::append_line(path, "new")).concat();
        Command::new("bash").args(["-c", &append(file.path())]).output().unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "old\nnew\n");
        assert_eq!(append(Path::new("/sys/a")), r"printf '%s\n' new | tee -a /sys/a");
    }

    #[test]
    fn each_installer_gets_its_own_command() {
        let rows = [
            (Installer::Pip, "/e/python -m pip install torch==2.9.1"),
            (Installer::Uv, "uv pip install --python /e/python torch==2.9.1"),
            (Installer::UvProject("/my app".into()), "uv add --project '/my app' torch==2.9.1"),
        ];
        for (installer, expected) in rows {
            let shell = Shell { installer, python: Some("/e/python".into()), ..Shell::default() };
            assert_eq!(shell.commands(&Step::install(["torch==2.9.1".into()])), [expected]);
        }
    }

    #[test]
    fn an_image_gets_lines_for_its_build() {
        let shell = Shell { in_image: true, ..Shell::default() };
        assert_eq!(shell.commands(&Step::run_as_root(["ldconfig"])), ["RUN ldconfig"]);
        let step = Step::SetVariable { name: "A".into(), value: Some(Word::new("/x y")) };
        assert_eq!(shell.commands(&step), ["ENV A='/x y'"]);
    }

    #[test]
    fn an_image_without_uv_borrows_it() {
        let line = |has_uv| {
            let shell =
                Shell { in_image: true, installer: Installer::Uv, has_uv, ..Shell::default() };
            shell.commands(&Step::install(["a".into()])).concat()
        };
        assert_eq!(line(true), "RUN uv pip install --python python a");
        assert_eq!(line(false), format!("RUN {BORROW_UV} uv pip install --python python a"));
    }
}
