//! Describes wrapper programs such as `env` and `tini`, which run the command in their arguments.

use super::state::{ProcessState, Value};

/// The syntax of a wrapper's arguments, for finding the command among them.
pub struct Wrapper {
    names: &'static [&'static str],
    flags: &'static [&'static str],
    /// The options that take a value.
    options: &'static [&'static str],
    /// The number of arguments between the options and the command.
    operands: usize,
}

const PLAIN: Wrapper = Wrapper { names: &[], flags: &[], options: &[], operands: 0 };

const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        names: &["env"],
        flags: &["-", "-i", "--ignore-environment", "-v"],
        options: &["-u", "--unset", "-C", "--chdir"],
        ..PLAIN
    },
    Wrapper {
        names: &["tini", "tini-static", "docker-init", "catatonit"],
        flags: &["-s", "-g", "-w", "-v", "-vv", "-vvv", "-sg", "-gs"],
        options: &["-p", "-e"],
        ..PLAIN
    },
    Wrapper {
        names: &["dumb-init"],
        flags: &["-c", "--single-child", "-v", "--verbose"],
        options: &["-r", "--rewrite"],
        ..PLAIN
    },
    // The script of NVIDIA's images prints its notices, and then executes its arguments.
    Wrapper { names: &["nohup", "nvidia_entrypoint.sh"], ..PLAIN },
    Wrapper { names: &["gosu", "su-exec"], operands: 1, ..PLAIN },
    Wrapper { names: &["nice"], options: &["-n", "--adjustment"], ..PLAIN },
    Wrapper { names: &["ionice"], flags: &["-t"], options: &["-c", "-n"], ..PLAIN },
    Wrapper { names: &["setsid"], flags: &["-c", "-f", "-w", "--fork", "--wait"], ..PLAIN },
    Wrapper { names: &["stdbuf"], options: &["-i", "-o", "-e", "--output", "--error"], ..PLAIN },
    Wrapper { names: &["taskset"], flags: &["-a", "-c", "--cpu-list"], operands: 1, ..PLAIN },
    Wrapper {
        names: &["timeout"],
        flags: &["-v", "--foreground", "--preserve-status"],
        options: &["-s", "--signal", "-k", "--kill-after"],
        operands: 1,
    },
    Wrapper {
        names: &["numactl"],
        flags: &["-l", "--localalloc"],
        options: &[
            "-N",
            "--cpunodebind",
            "-m",
            "--membind",
            "-C",
            "--physcpubind",
            "-i",
            "--interleave",
        ],
        ..PLAIN
    },
];

/// The tools whose `run` subcommand starts a command in an environment of their own choosing.
const PROJECT_RUNNERS: [&str; 9] =
    ["conda", "hatch", "mamba", "micromamba", "pdm", "pipenv", "pixi", "poetry", "uv"];
/// The programs that start commands by their own rules or files, which are not modelled.
pub const LAUNCHERS: [&str; 17] = [
    "chroot",
    "chrt",
    "flock",
    "horovodrun",
    "mpiexec",
    "mpirun",
    "runsvdir",
    "runuser",
    "s6-svscan",
    "setpriv",
    "srun",
    "su",
    "sudo",
    "supervisord",
    "systemd",
    "torchrun",
    "xvfb-run",
];

pub fn is_project_runner(name: &str, args: &[Value]) -> bool {
    PROJECT_RUNNERS.contains(&name) && args.iter().any(|arg| arg.text == "run")
}

impl Wrapper {
    /// Looks up a wrapper, ignoring the architecture suffix that tini's releases have.
    pub fn from_name(name: &str) -> Option<&'static Self> {
        let name = name.trim_end_matches("-amd64").trim_end_matches("-arm64");
        WRAPPERS.iter().find(|wrapper| wrapper.names.contains(&name))
    }

    /// Returns the command that the wrapper runs, or `None` if an option is not recognised. The
    /// changes that `env` makes are applied to `process`.
    pub fn command(&self, args: &[Value], process: &mut ProcessState) -> Option<Vec<Value>> {
        let is_env = self.names == ["env"];
        let mut rest = args;
        while let [first, after @ ..] = rest
            && first.text.starts_with('-')
        {
            let argument = first.get()?;
            rest = after;
            if argument == "--" {
                break;
            }
            if let Some(line) = argument.strip_prefix("-S").filter(|_| is_env) {
                return self.split_string(line, rest, process);
            }
            let (option, value) = self.read_option(argument, &mut rest)?;
            match option {
                _ if !is_env => {}
                "-" | "-i" | "--ignore-environment" => process.clear_variables(),
                "-u" | "--unset" => process.export(value.get()?, None),
                "-C" | "--chdir" => process.working_dir = process.resolve(value.get()?),
                _ => {}
            }
        }
        while let [first, after @ ..] = rest
            && let Some((name, text)) = first.text.split_once('=').filter(|_| is_env)
        {
            process.export(name, Some(Value { text: text.to_owned(), ..*first }));
            rest = after;
        }
        Some(rest.get(self.operands..).unwrap_or_default().to_vec())
    }

    /// Parses one option. Its value is taken from `rest`, unless it is attached to the option.
    fn read_option(&self, argument: &str, rest: &mut &[Value]) -> Option<(&'static str, Value)> {
        if let Some(flag) = self.flags.iter().find(|flag| **flag == argument) {
            return Some((flag, Value::default()));
        }
        let option = self.options.iter().find(|option| argument.starts_with(**option))?;
        let value = match &argument[option.len()..] {
            "" => rest.split_off_first()?.clone(),
            attached => Value::known(attached.strip_prefix('=').unwrap_or(attached)),
        };
        Some((option, value))
    }

    /// Handles `env -S`, with which a `#!` line passes several arguments.
    fn split_string(
        &self,
        line: &str,
        rest: &[Value],
        process: &mut ProcessState,
    ) -> Option<Vec<Value>> {
        if line.is_empty() || line.contains(['"', '\'', '\\', '$']) || line.contains("-S") {
            return None;
        }
        let words = line.split_whitespace().map(Value::known).chain(rest.iter().cloned());
        self.command(&words.collect::<Vec<_>>(), process)
    }
}
