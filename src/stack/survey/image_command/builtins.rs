//! Simulates simple commands: shell builtins, function calls and calls of other programs.

use std::path::Path;

use itertools::Itertools;

use super::outcome::{FailureImpact, StartupError};
use super::shell::{Position, Status, take_flags};
use super::simulator::{Caller, Simulator};
use super::state::{End, SavedVariable, Shell, Value};
use super::syntax::{Assignment, Word};
use crate::source::paths;

/// The builtins that change no modelled state.
const INERT_BUILTINS: [&str; 26] = [
    "[", "bg", "bind", "caller", "compgen", "complete", "dirs", "disown", "enable", "fg", "hash",
    "help", "history", "jobs", "kill", "let", "logout", "shopt", "suspend", "times", "trap",
    "type", "ulimit", "umask", "unalias", "wait",
];
/// The Bash builtins that dash, the `/bin/sh` of Debian and Ubuntu, looks for on `PATH`.
const NOT_IN_DASH: [&str; 4] = ["source", "pushd", "popd", "shopt"];

impl Simulator<'_> {
    pub fn run_simple(
        &mut self,
        assignments: &[Assignment],
        words: &[Word],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        let command = self.expand(words, shell);
        // Assignments before a command apply to that command alone.
        let temporary = assignments.iter().filter(|_| !command.is_empty());
        let saved = temporary.map(|assignment| shell.save_variable(&assignment.name)).collect();
        let mut status = Some(true);
        for Assignment { name, value } in assignments {
            let value = self.expand_to_one(value, shell);
            status = status.filter(|_| value.is_known && !value.text.is_empty());
            match command.is_empty() {
                true => shell.assign(name, value),
                false => shell.process.export(name, Some(value)),
            }
        }
        if let Some((name, args)) = command.split_first() {
            status = match name.get().and_then(|name| shell.functions.get(name)).cloned() {
                Some(body) => {
                    self.call(shell, Some(args), |sim, shell| sim.run(&body, shell, position))
                }
                None => self.run_builtin_or_program(&command, shell, position),
            };
        }
        restore(saved, shell);
        status
    }

    pub fn declare(
        &mut self,
        keyword: &str,
        assignments: &[Assignment],
        words: &[Value],
        shell: &mut Shell,
    ) {
        let options = || words.iter().filter(|word| word.text.starts_with('-'));
        let has_flag = |flag| options().any(|option| option.text.contains(flag));
        let (exports, is_reference) = (keyword == "export" || has_flag('x'), has_flag('n'));
        if words.iter().any(|word| !word.is_known) && exports {
            shell.process.forget_search_paths();
        }
        let plain = words.iter().filter_map(Value::get).filter(|word| !word.starts_with('-'));
        let plain = plain.map(|word| match word.split_once('=') {
            Some((name, text)) => (name, Some(Value::known(text))),
            None => (word, None),
        });
        let assigned = assignments
            .iter()
            .map(|item| (&*item.name, Some(self.expand_to_one(&item.value, shell))));
        for (name, value) in assigned.chain(plain).collect_vec() {
            if keyword == "local" {
                shell.shadowed.push(shell.save_variable(name));
            }
            let is_new = keyword == "local" || !shell.process.variables.contains_key(name);
            if value.is_some() || is_new {
                shell.assign(name, value.filter(|_| !is_reference).unwrap_or_default());
            }
            let variable = shell.process.variables.entry(name.to_owned());
            variable.and_modify(|variable| variable.is_exported |= exports);
        }
    }

    /// Runs a function or a sourced file, up to its `return`.
    fn call(
        &mut self,
        shell: &mut Shell,
        args: Option<&[Value]>,
        body: impl FnOnce(&mut Self, &mut Shell) -> Status,
    ) -> Status {
        let outer_args = args.map(|args| std::mem::replace(&mut shell.args, args.to_vec()));
        let (outer_shadowed, outer_flow) = (std::mem::take(&mut shell.shadowed), shell.flow);
        let status = body(self, shell).filter(|_| !shell.flow.may_have_returned);
        restore(std::mem::replace(&mut shell.shadowed, outer_shadowed), shell);
        if let Some(args) = outer_args {
            shell.args = args;
        }
        shell.flow.may_have_returned = outer_flow.may_have_returned;
        shell.flow.end.take_if(|end| *end == End::Function);
        status
    }

    fn run_builtin_or_program(
        &mut self,
        command: &[Value],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        let (name, mut args) = command.split_first()?;
        let name = name.get().filter(|name| !(shell.is_dash && NOT_IN_DASH.contains(name)));
        let first = args.first().map(Value::get);
        match name.unwrap_or_default() {
            ":" | "true" => return Some(true),
            "false" => return Some(false),
            "test" => return self.test(args, shell),
            "cd" | "pushd" => return self.change_folder(args, shell, position),
            "popd" => shell.process.working_dir = None,
            "set" => {
                let flags = take_flags(&mut args, shell);
                if flags.ends_with('-') || !args.is_empty() {
                    set_args(args.to_vec(), shell);
                }
            }
            "shift" => {
                let count = first.map_or(Some(1), |count| count?.parse().ok());
                let split = count.and_then(|count| shell.args.split_at_checked(count));
                let rest = split.filter(|(dropped, _)| dropped.iter().all(|arg| arg.is_known));
                let rest = rest.map_or(vec![Value::default()], |(_, rest)| rest.to_vec());
                set_args(rest, shell);
            }
            "unset" if first == Some(Some("-f")) => {
                args.iter().for_each(|name| _ = shell.functions.remove(&name.text));
            }
            "unset" => args.iter().for_each(|name| shell.process.export(&name.text, None)),
            "read" | "getopts" | "mapfile" | "readarray" | "printf" => {
                if name != Some("printf") || first == Some(Some("-v")) {
                    args.iter().for_each(|name| shell.assign(&name.text, Value::default()));
                }
                shell.output.is_known = false;
                return None;
            }
            "alias" => {
                let defines = |arg: &Value| arg.get().is_none_or(|text| text.contains('='));
                shell.has_unknown_functions |= args.iter().any(defines);
                return None;
            }
            // The parser handles these, unless they are in an unusual form, as after `command`.
            keyword @ ("declare" | "export" | "local" | "readonly" | "typeset") => {
                self.declare(keyword, &[], args, shell);
            }
            "break" | "continue" => shell.flow.end = Some(End::Iteration),
            "return" => {
                shell.flow.end = Some(End::Function);
                return Some(first?? == "0");
            }
            "exit" => return self.exit(first.flatten(), shell),
            "eval" => return self.run_code(&Value::joined(args), shell, position),
            "." | "source" => return self.source(args, shell, position),
            "exec" => self.exec(args, shell),
            "command" if matches!(first, Some(Some("-v" | "-V"))) => {
                return self.look_up(args.get(1)?, shell);
            }
            "command" | "builtin" | "time" => {
                let command = &args[usize::from(matches!(first, Some(Some("-p" | "--"))))..];
                return self
                    .with_budget(1, |sim| sim.run_builtin_or_program(command, shell, position));
            }
            name if INERT_BUILTINS.contains(&name) => {
                shell.output.is_known = false;
                return None;
            }
            name => {
                let Some(output) = self.known_output(name, args, shell) else {
                    self.execute(command, shell.child(position.impact(shell)), caller(shell));
                    shell.output.is_known = false;
                    return None;
                };
                shell.output.push(&output);
                shell.output.push(&Value::known("\n"));
            }
        }
        Some(true)
    }

    /// Returns the output of a command that scripts use to find their own folder, or else `None`.
    fn known_output(&self, name: &str, args: &[Value], shell: &Shell) -> Option<Value> {
        let (options, operands): (Vec<_>, Vec<_>) =
            args.iter().partition(|arg| arg.text.starts_with('-'));
        let operand = operands.iter().exactly_one().ok().and_then(|arg| arg.get());
        let real = |path: &str| self.system.source.canonicalize(&shell.process.resolve(path)?).ok();
        Some(match name {
            "echo" if options.is_empty() => Value::joined(args),
            "echo" => Value::default(),
            "pwd" if options.is_empty() => Value::from_path(shell.process.working_dir.as_deref()),
            "pwd" => Value::from_path(real(".").as_deref()),
            "dirname" => {
                let folder = operand.map(|path| paths::parent(path.as_ref()));
                Value::from_path(folder.map(|path| if path == "" { Path::new(".") } else { path }))
            }
            "basename" => Value::from_path(
                operand.and_then(|path| Some(Path::new(path).file_name()?.as_ref())),
            ),
            "realpath" => Value::from_path(operand.and_then(real).as_deref()),
            "readlink" if options.iter().any(|option| option.text == "-f") => {
                Value::from_path(operand.and_then(real).as_deref())
            }
            _ => return None,
        })
    }

    fn exec(&mut self, mut command: &[Value], shell: &mut Shell) {
        while let Some(option) = command.first().filter(|arg| arg.text.starts_with('-')) {
            command = command.get(1 + usize::from(option.text == "-a")..).unwrap_or_default();
        }
        // Without a command, `exec` only redirects the shell's own output.
        if !command.is_empty() {
            self.execute(command, shell.child(Position::Last.impact(shell)), Caller::Program);
            shell.flow.end = Some(End::Shell);
            shell.output.is_known = false;
        }
    }

    fn exit(&mut self, status: Option<&str>, shell: &mut Shell) -> Status {
        let fails = status.is_some_and(|status| status != "0");
        if fails && Position::Last.impact(shell) == FailureImpact::Fatal {
            let what = "`exit` with the image's default arguments, so the rest was not checked";
            self.record_skipped(what, &shell.process);
        }
        shell.flow.end = Some(if status == Some("0") { End::Shell } else { End::Abort });
        status.map(|_| !fails)
    }

    fn source(&mut self, args: &[Value], shell: &mut Shell, position: Position) -> Status {
        let (name, args) = args.split_first()?;
        let name = self.script_on_path(name, &shell.process, true);
        let Some(script) = self.find_script(&name, &shell.child(position.impact(shell))) else {
            shell.mark_unknown();
            return None;
        };
        let args = Some(args).filter(|args| !args.is_empty());
        self.call(shell, args, |sim, shell| sim.run_script(script, shell, position))
    }

    fn change_folder(&mut self, args: &[Value], shell: &mut Shell, position: Position) -> Status {
        let operand = args.iter().find(|arg| arg.text == "-" || !arg.text.starts_with('-'));
        let operand = operand.cloned().unwrap_or_else(|| shell.process.value("HOME"));
        let folder =
            operand.get().filter(|path| *path != "-").and_then(|path| shell.process.resolve(path));
        let folder =
            folder.map(|path| paths::normalise(&path)).filter(|_| !shell.flow.may_be_skipped());
        let can_enter = folder.as_ref().is_some_and(|path| self.system.source.can_enter(path));
        if let Some(folder) = folder.as_ref().filter(|_| !can_enter) {
            let process = shell.child(position.impact(shell));
            match self.as_root.system.source.is_dir(folder) {
                true => self.record_error(StartupError::PermissionDenied(folder.clone()), &process),
                false => self.record_missing_file(folder, &process),
            }
        }
        shell.process.working_dir = folder.filter(|_| can_enter);
        can_enter.then_some(true)
    }

    /// Simulates `command -v`. A name that is not in the image may be a builtin, or be mounted.
    fn look_up(&self, name: &Value, shell: &mut Shell) -> Status {
        let found = name.get().and_then(|name| self.find_program(name, &shell.process));
        shell.output.push(&Value::from_path(found.as_deref()));
        found.map(|_| true)
    }

    /// Evaluates `test`. A missing file may be mounted later, so a test of it has no known result.
    fn test(&self, args: &[Value], shell: &Shell) -> Status {
        let source = &self.system.source;
        let words: Vec<_> = args.iter().map(Value::get).collect::<Option<_>>()?;
        let numbers =
            |left: &str, right: &str| Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
        match words[..] {
            ["-n", text] => Some(!text.is_empty()),
            ["-z", text] => Some(text.is_empty()),
            [operator, path] if !path.is_empty() => {
                let path = shell.process.resolve(path).filter(|path| source.exists(path))?;
                match operator {
                    "-e" => Some(true),
                    "-f" => Some(source.is_file(&path)),
                    "-d" => Some(source.is_dir(&path)),
                    "-x" => source.is_executable(&path).then_some(true),
                    _ => None,
                }
            }
            [left, "=" | "==", right] => Some(left == right),
            [left, "!=", right] => Some(left != right),
            [left, "-eq", right] => Some(numbers(left, right)?.is_eq()),
            [left, "-ne", right] => Some(numbers(left, right)?.is_ne()),
            [left, "-gt", right] => Some(numbers(left, right)?.is_gt()),
            [left, "-ge", right] => Some(numbers(left, right)?.is_ge()),
            [left, "-lt", right] => Some(numbers(left, right)?.is_lt()),
            [left, "-le", right] => Some(numbers(left, right)?.is_le()),
            _ => None,
        }
    }
}

fn caller(shell: &Shell) -> Caller {
    if shell.has_unknown_functions { Caller::ShellWithUnknownFunctions } else { Caller::Program }
}

fn set_args(args: Vec<Value>, shell: &mut Shell) {
    shell.args = if shell.flow.may_be_skipped() { vec![Value::default()] } else { args };
}

fn restore(variables: Vec<SavedVariable>, shell: &mut Shell) {
    for (name, variable) in variables.into_iter().rev() {
        match variable {
            Some(variable) => shell.process.variables.insert(name, variable),
            None => shell.process.variables.remove(&name),
        };
    }
}
