//! Simple commands: the shell's own, its functions, and the way out to other programs.

use std::path::Path;

use itertools::Itertools;

use super::outcome::{Obstacle, Stake};
use super::shell::{Position, Status, take_flags};
use super::state::{End, Shell, Value, Variable};
use super::syntax::{Assignment, Word};
use super::walk::{Caller, Walk};
use crate::source::paths;

/// They change nothing that is modelled.
const INERT: [&str; 26] = [
    "[", "bg", "bind", "caller", "compgen", "complete", "dirs", "disown", "enable", "fg", "hash",
    "help", "history", "jobs", "kill", "let", "logout", "shopt", "suspend", "times", "trap",
    "type", "ulimit", "umask", "unalias", "wait",
];
/// dash, which is `/bin/sh` on Debian and Ubuntu, looks for these on `PATH`.
const NOT_IN_DASH: [&str; 4] = ["source", "pushd", "popd", "shopt"];

impl Walk<'_> {
    pub fn run_simple(
        &mut self,
        assignments: &[Assignment],
        words: &[Word],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        let command = self.expand(words, shell);
        // Before a command, assignments hold for that command alone.
        let earlier = assignments.iter().filter(|_| !command.is_empty());
        let earlier = earlier
            .map(|it| (it.name.clone(), shell.process.variables.get(&it.name).cloned()))
            .collect_vec();
        let mut status = Some(true);
        for Assignment { name, value } in assignments {
            let value = self.expand_to_one(value, shell);
            status = status.filter(|_| value.is_known && !value.text.is_empty());
            match command.is_empty() {
                true => shell.assign(name, value),
                false => shell.process.export(name, Some(value)),
            }
        }
        if let Some((name, arguments)) = command.split_first() {
            status = match name.get().and_then(|name| shell.functions.get(name)).cloned() {
                Some(body) => self
                    .call(shell, Some(arguments), |walk, shell| walk.run(&body, shell, position)),
                None => self.run_builtin_or_program(&command, shell, position),
            };
        }
        restore(earlier, shell);
        status
    }

    pub fn declare(
        &mut self,
        keyword: &str,
        assignments: &[Assignment],
        words: &[Value],
        shell: &mut Shell,
    ) {
        let has_flag =
            |flag| words.iter().any(|it| it.text.starts_with('-') && it.text.contains(flag));
        let (exports, is_reference) = (keyword == "export" || has_flag('x'), has_flag('n'));
        if words.iter().any(|word| !word.is_known) && exports {
            shell.process.forget_search_paths();
        }
        let plain = words.iter().filter_map(Value::get).filter(|word| !word.starts_with('-'));
        let plain = plain.map(|word| match word.split_once('=') {
            Some((name, text)) => (name, Some(Value::known(text))),
            None => (word, None),
        });
        let assigned =
            assignments.iter().map(|it| (&*it.name, Some(self.expand_to_one(&it.value, shell))));
        for (name, value) in assigned.chain(plain).collect_vec() {
            if keyword == "local" {
                shell.hidden.push((name.to_owned(), shell.process.variables.get(name).cloned()));
            }
            let is_new = keyword == "local" || !shell.process.variables.contains_key(name);
            if value.is_some() || is_new {
                shell.assign(name, value.filter(|_| !is_reference).unwrap_or_default());
            }
            shell
                .process
                .variables
                .entry(name.to_owned())
                .and_modify(|it| it.is_exported |= exports);
        }
    }

    /// Runs a function or a sourced file, which `return` leaves.
    fn call(
        &mut self,
        shell: &mut Shell,
        arguments: Option<&[Value]>,
        body: impl FnOnce(&mut Self, &mut Shell) -> Status,
    ) -> Status {
        let outer_arguments =
            arguments.map(|it| std::mem::replace(&mut shell.arguments, it.to_vec()));
        let (outer_hidden, outer_flow) = (std::mem::take(&mut shell.hidden), shell.flow);
        let status = body(self, shell).filter(|_| !shell.flow.may_have_returned);
        restore(std::mem::replace(&mut shell.hidden, outer_hidden), shell);
        if let Some(arguments) = outer_arguments {
            shell.arguments = arguments;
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
        let (name, mut arguments) = command.split_first()?;
        let name = name.get().filter(|name| !(shell.is_dash && NOT_IN_DASH.contains(name)));
        let first = arguments.first().map(Value::get);
        match name.unwrap_or_default() {
            ":" | "true" => return Some(true),
            "false" => return Some(false),
            "test" => return self.test(arguments, shell),
            "cd" | "pushd" => return self.change_folder(arguments, shell, position),
            "popd" => shell.process.working_dir = None,
            "set" => {
                let flags = take_flags(&mut arguments, shell);
                if flags.ends_with('-') || !arguments.is_empty() {
                    set_arguments(arguments.to_vec(), shell);
                }
            }
            "shift" => {
                let count = first.map_or(Some(1), |count| count?.parse().ok());
                let split = count.and_then(|count| shell.arguments.split_at_checked(count));
                let rest = split.filter(|(dropped, _)| dropped.iter().all(|it| it.is_known));
                set_arguments(
                    rest.map_or(vec![Value::default()], |(_, rest)| rest.to_vec()),
                    shell,
                );
            }
            "unset" if first == Some(Some("-f")) => {
                arguments.iter().for_each(|name| _ = shell.functions.remove(&name.text));
            }
            "unset" => arguments.iter().for_each(|name| shell.process.export(&name.text, None)),
            "read" | "getopts" | "mapfile" | "readarray" | "printf" => {
                let names = arguments
                    .iter()
                    .filter(|_| name != Some("printf") || first == Some(Some("-v")));
                names.for_each(|name| shell.assign(&name.text, Value::default()));
                shell.output.is_known = false;
                return None;
            }
            "alias" => {
                let defines = |it: &Value| it.get().is_none_or(|text| text.contains('='));
                shell.has_unknown_functions |= arguments.iter().any(defines);
                return None;
            }
            // These come here only in an unusual form, such as after `command`.
            keyword @ ("declare" | "export" | "local" | "readonly" | "typeset") => {
                self.declare(keyword, &[], arguments, shell);
            }
            "break" | "continue" => shell.flow.end = Some(End::Iteration),
            "return" => {
                shell.flow.end = Some(End::Function);
                return Some(first?? == "0");
            }
            "exit" => return self.exit(first.flatten(), shell),
            "eval" => return self.run_code(&Value::joined(arguments), shell, position),
            "." | "source" => return self.source(arguments, shell, position),
            "exec" => self.exec(arguments, shell),
            "command" if matches!(first, Some(Some("-v" | "-V"))) => {
                return self.look_up(arguments.get(1)?, shell);
            }
            "command" | "builtin" | "time" => {
                let command = &arguments[usize::from(matches!(first, Some(Some("-p" | "--"))))..];
                return self.within_limits(1, |walk| {
                    walk.run_builtin_or_program(command, shell, position)
                });
            }
            name if INERT.contains(&name) => {
                shell.output.is_known = false;
                return None;
            }
            name => {
                let Some(output) = self.output_of(name, arguments, shell) else {
                    self.execute(command, shell.child(position.stake(shell)), caller(shell));
                    shell.output.is_known = false;
                    return None;
                };
                shell.output.push(&output);
                shell.output.push(&Value::known("\n"));
            }
        }
        Some(true)
    }

    /// What the commands print with which a script finds its own folder. `None` for any other.
    fn output_of(&self, name: &str, arguments: &[Value], shell: &Shell) -> Option<Value> {
        let (options, operands): (Vec<_>, Vec<_>) =
            arguments.iter().partition(|it| it.text.starts_with('-'));
        let operand = operands.iter().exactly_one().ok().and_then(|it| it.get());
        let real = |path: &str| self.system.source.canonicalize(&shell.process.locate(path)?).ok();
        Some(match name {
            "echo" if options.is_empty() => Value::joined(arguments),
            "echo" => Value::default(),
            "pwd" if options.is_empty() => Value::of_path(shell.process.working_dir.as_deref()),
            "pwd" => Value::of_path(real(".").as_deref()),
            "dirname" => {
                let folder = operand.map(|path| paths::folder_of(path.as_ref()));
                Value::of_path(folder.map(|it| if it == "" { Path::new(".") } else { it }))
            }
            "basename" => {
                Value::of_path(operand.and_then(|it| Some(Path::new(it).file_name()?.as_ref())))
            }
            "realpath" => Value::of_path(operand.and_then(real).as_deref()),
            "readlink" if options.iter().any(|it| it.text == "-f") => {
                Value::of_path(operand.and_then(real).as_deref())
            }
            _ => return None,
        })
    }

    fn exec(&mut self, mut command: &[Value], shell: &mut Shell) {
        while let Some(option) = command.first().filter(|it| it.text.starts_with('-')) {
            command = command.get(1 + usize::from(option.text == "-a")..).unwrap_or_default();
        }
        // With no command, it only redirects the shell's own output.
        if !command.is_empty() {
            self.execute(command, shell.child(Position::Last.stake(shell)), Caller::Program);
            shell.flow.end = Some(End::Shell);
            shell.output.is_known = false;
        }
    }

    fn exit(&mut self, status: Option<&str>, shell: &mut Shell) -> Status {
        let fails = status.is_some_and(|status| status != "0");
        if fails && Position::Last.stake(shell) == Stake::Fatal {
            self.unfollowed(
                "`exit` with the image's own arguments, so the rest was not followed",
                &shell.process,
            );
        }
        shell.flow.end = Some(if status == Some("0") { End::Shell } else { End::Abort });
        status.map(|_| !fails)
    }

    fn source(&mut self, arguments: &[Value], shell: &mut Shell, position: Position) -> Status {
        let (name, arguments) = arguments.split_first()?;
        let name = self.script_on_path(name, &shell.process, true);
        let Some(script) = self.find_script(&name, &shell.child(position.stake(shell))) else {
            shell.lose_track();
            return None;
        };
        let arguments = Some(arguments).filter(|it| !it.is_empty());
        self.call(shell, arguments, |walk, shell| walk.run_script(script, shell, position))
    }

    fn change_folder(
        &mut self,
        arguments: &[Value],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        let operand = arguments.iter().find(|it| it.text == "-" || !it.text.starts_with('-'));
        let operand = operand.cloned().unwrap_or_else(|| shell.process.value("HOME"));
        let folder = operand.get().filter(|it| *it != "-").and_then(|it| shell.process.locate(it));
        let folder = folder.map(|it| paths::tidy(&it)).filter(|_| !shell.flow.may_be_skipped());
        let is_open = folder.as_ref().is_some_and(|it| self.system.source.may_enter(it));
        if let Some(folder) = folder.as_ref().filter(|_| !is_open) {
            let process = shell.child(position.stake(shell));
            match self.whole.system.source.is_dir(folder) {
                true => self.block(Obstacle::Forbidden(folder.clone()), &process),
                false => self.absent(
                    folder,
                    std::slice::from_ref(folder),
                    Obstacle::NoFile(folder.clone()),
                    &process,
                ),
            }
        }
        shell.process.working_dir = folder.filter(|_| is_open);
        is_open.then_some(true)
    }

    /// `command -v`. What is not in the image may be a builtin, or be added by the runtime.
    fn look_up(&self, name: &Value, shell: &mut Shell) -> Status {
        let found = name.get().and_then(|name| self.find_program(name, &shell.process));
        shell.output.push(&Value::of_path(found.as_deref()));
        found.map(|_| true)
    }

    /// A file that the image lacks may be mounted, so only its presence decides a test.
    fn test(&self, arguments: &[Value], shell: &Shell) -> Status {
        let source = &self.system.source;
        let words: Vec<_> = arguments.iter().map(Value::get).collect::<Option<_>>()?;
        let numbers =
            |left: &str, right: &str| Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
        match words[..] {
            ["-n", text] => Some(!text.is_empty()),
            ["-z", text] => Some(text.is_empty()),
            [operator, path] if !path.is_empty() => {
                let path = shell.process.locate(path).filter(|path| source.exists(path))?;
                match operator {
                    "-e" => Some(true),
                    "-f" => Some(source.is_file(&path)),
                    "-d" => Some(source.is_dir(&path)),
                    "-x" => source.may_run(&path).then_some(true),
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

fn set_arguments(arguments: Vec<Value>, shell: &mut Shell) {
    shell.arguments = if shell.flow.may_be_skipped() { vec![Value::default()] } else { arguments };
}

fn restore(variables: Vec<(String, Option<Variable>)>, shell: &mut Shell) {
    for (name, variable) in variables.into_iter().rev() {
        match variable {
            Some(variable) => shell.process.variables.insert(name, variable),
            None => shell.process.variables.remove(&name),
        };
    }
}
