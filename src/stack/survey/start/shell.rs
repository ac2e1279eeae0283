//! Following a shell through the statements of its script.

use std::path::{Path, PathBuf};

use super::outcome::Stake;
use super::parse::parse;
use super::state::{End, Flow, Process, Shell, Value};
use super::syntax::{Arm, Statement, read_script};
use super::walk::Walk;
use crate::source::paths;
use crate::text::quote;

const STATEMENT_COST: usize = 20;

/// Whether a statement succeeds, if that is known.
pub type Status = Option<bool>;

/// Where a statement stands, which decides what its failure leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// Its status becomes the shell's own.
    Last,
    /// Its failure ends the shell only under `set -e`.
    Middle,
    /// Its status is lost, as in the background.
    Ignored,
    /// Its status is a condition.
    Tested,
}

impl Position {
    pub fn stake(self, shell: &Shell) -> Stake {
        shell.process.stake.min(match self {
            _ if !shell.flow.is_certain() => Stake::Uncertain,
            Self::Last => Stake::Fatal,
            Self::Middle if shell.exits_on_error => Stake::Fatal,
            Self::Middle | Self::Ignored => Stake::Partial,
            Self::Tested => Stake::Uncertain,
        })
    }

    /// The position of a part of this statement that others follow.
    fn before_others(self) -> Self {
        if self == Self::Last { Self::Middle } else { self }
    }

    /// The position of a part of this statement that `set -e` does not apply to.
    fn unchecked(self) -> Self {
        if self == Self::Middle { Self::Ignored } else { self }
    }
}

impl Walk<'_> {
    /// Follows `program`, which is a shell, from its command line.
    pub fn start_shell(&mut self, program: &Path, mut arguments: &[Value], process: Process) {
        let mut shell = Shell::new(process, Value::of_path(Some(program)), &[]);
        let real = self.whole.system.source.canonicalize(program).unwrap_or_default();
        shell.is_dash = paths::file_name(&real) == "dash";
        let flags = take_flags(&mut arguments, &mut shell);
        let has_startup_file = !shell.is_dash && !shell.process.value("BASH_ENV").text.is_empty();
        if flags.contains(['l', 'i']) || has_startup_file {
            shell.lose_track();
        }
        // Without an operand, it reads commands from its standard input.
        let Some((operand, rest)) = arguments.split_first().filter(|_| !flags.contains(['s', 'n']))
        else {
            return;
        };
        if flags.contains('c') {
            if let Some((name, rest)) = rest.split_first() {
                (shell.name, shell.arguments) = (name.clone(), rest.to_vec());
            }
            self.run_code(operand, &mut shell, Position::Last);
        } else {
            (shell.name, shell.arguments) = (operand.clone(), rest.to_vec());
            let name = self.script_on_path(operand, &shell.process, false);
            if let Some(script) = self.find_script(&name, &shell.process) {
                self.run_script(script, &mut shell, Position::Last);
            }
        }
    }

    /// Bash looks for a script on `PATH` too: `source` does so first, and `bash SCRIPT` last.
    pub fn script_on_path(&self, name: &Value, process: &Process, prefers_path: bool) -> Value {
        let is_file = |path: &PathBuf| self.whole.system.source.is_file(path);
        let is_here = process.locate(&name.text).is_some_and(|path| is_file(&path));
        if !name.is_known || name.text.contains('/') || is_here && !prefers_path {
            return name.clone();
        }
        let path = process.value("PATH");
        let mut places =
            path.text.split(':').filter_map(|it| Some(process.locate(it)?.join(&name.text)));
        places.find(is_file).map_or(name.clone(), |found| Value::of_path(Some(&found)))
    }

    pub fn run_script(&mut self, script: PathBuf, shell: &mut Shell, position: Position) -> Status {
        match read_script(&self.whole.system.source, &script) {
            Ok(text) => {
                let outer = shell.process.script.replace(script);
                let status = self.run_code(&Value::known(text), shell, position);
                shell.process.script = outer;
                status
            }
            Err(why) => {
                self.gap(format!("{} was not read: {why}", quote(script)));
                self.changes.may_have_created_anything = true;
                shell.lose_track();
                None
            }
        }
    }

    pub fn run_code(&mut self, code: &Value, shell: &mut Shell, position: Position) -> Status {
        let Some(code) = code.get() else {
            self.unfollowed("shell code that is known only at run time", &shell.process);
            shell.lose_track();
            return None;
        };
        self.within_limits(code.len(), |walk| walk.run(&parse(code), shell, position))
    }

    pub fn run(&mut self, statement: &Statement, shell: &mut Shell, position: Position) -> Status {
        if shell.flow.end.is_some() {
            return None;
        }
        // Most statements copy the shell's state.
        let size = shell.process.variables.len() + shell.functions.len() + shell.arguments.len();
        self.within_limits(STATEMENT_COST + size, |walk| {
            walk.run_by_kind(statement, shell, position)
        })
    }

    fn run_by_kind(
        &mut self,
        statement: &Statement,
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        match statement {
            Statement::Command { assignments, words } => {
                self.run_simple(assignments, words, shell, position)
            }
            Statement::Declaration { keyword, assignments, words } => {
                let words = self.expand(words, shell);
                self.declare(keyword, assignments, &words, shell);
                Some(true)
            }
            Statement::Sequence(statements) => self.run_sequence(statements, shell, position),
            Statement::And(left, right) => match self.run(left, shell, position.unchecked()) {
                Some(false) => Some(false),
                // At the end of a script, the right side has to run for the script to succeed.
                None if position != Position::Last || position.stake(shell) != Stake::Fatal => {
                    self.run_perhaps(right, shell, position).filter(|succeeds| !succeeds)
                }
                left => {
                    self.run(right, shell, position).filter(|succeeds| left.is_some() || !succeeds)
                }
            },
            Statement::Or(left, right) => {
                let is_required = position != Position::Tested && exits_with_failure(right);
                match self.run(
                    left,
                    shell,
                    if is_required { Position::Last } else { Position::Tested },
                ) {
                    Some(true) => Some(true),
                    Some(false) => self.run(right, shell, position),
                    None => self.run_perhaps(right, shell, position).filter(|succeeds| *succeeds),
                }
            }
            Statement::Not(inner) => {
                self.run(inner, shell, Position::Tested).map(|succeeds| !succeeds)
            }
            Statement::Pipeline(parts) => {
                for (index, part) in parts.iter().enumerate() {
                    let position =
                        if index + 1 == parts.len() { position } else { position.unchecked() };
                    self.run_in_subshell(part, shell, position);
                }
                shell.output.is_known = false;
                None
            }
            Statement::Background(inner) => {
                self.run_in_subshell(inner, shell, position.unchecked());
                Some(true)
            }
            Statement::Subshell(inner) => {
                let (status, output) = self.run_in_subshell(inner, shell, position);
                shell.output.push(&output);
                status
            }
            Statement::If { condition, then, otherwise } => {
                match self.run(condition, shell, Position::Tested) {
                    Some(holds) => self.run(if holds { then } else { otherwise }, shell, position),
                    None => self.run_one_of(&[then, otherwise], shell, position),
                }
            }
            Statement::Case { subject, arms } => {
                let subject = self.expand_to_one(subject, shell);
                let bodies = self.matching_arms(&subject, arms, shell);
                self.run_one_of(&bodies, shell, position)
            }
            Statement::For { name, values, body } => {
                for value in self.expand(values, shell) {
                    let is_certain = value.is_known;
                    shell.assign(name, value);
                    self.run_iteration(body, is_certain, shell, position);
                }
                None
            }
            Statement::While { condition, body } => {
                let holds = self.run(condition, shell, Position::Tested);
                if holds != Some(false) {
                    self.run_iteration(body, holds.is_some(), shell, position);
                }
                None
            }
            Statement::Function { name, body } => {
                shell.functions.insert(name.clone(), body.clone());
                Some(true)
            }
            Statement::Redirected { body, files } => {
                for file in self.expand(files, shell) {
                    self.changes.note_output(&file, &shell.process);
                }
                let status = self.run(body, shell, position);
                shell.output.is_known = false;
                status
            }
            Statement::Unevaluated(names) => {
                names.iter().for_each(|name| shell.assign(name, Value::default()));
                None
            }
            Statement::Unparsed(line) => {
                self.unfollowed(
                    &format!("code that was not understood, from line {line}"),
                    &shell.process,
                );
                shell.lose_track();
                // What follows may belong to a block that starts here.
                shell.flow.may_have_returned = true;
                None
            }
        }
    }

    fn run_sequence(
        &mut self,
        statements: &[Statement],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        let is_wait = |it: &Statement| matches!(it.literal_command(), Some(("wait", _)));
        let last_wait = statements.iter().rposition(is_wait);
        let mut status = Some(true);
        for (index, statement) in statements.iter().enumerate() {
            let is_last = match statement {
                // A job that the script waits for is what the container is there to run.
                Statement::Background(_) => Some(index) < last_wait,
                _ => statements
                    .get(index + 1)
                    .is_none_or(|next| next.literal_command() == Some(("exit", None))),
            };
            if shell.flow.end.is_none() {
                status = self.run(
                    statement,
                    shell,
                    if is_last { position } else { position.before_others() },
                );
            }
        }
        status
    }

    /// Gives its status and its output. Nothing that it sets outlives it.
    pub fn run_in_subshell(
        &mut self,
        statement: &Statement,
        shell: &Shell,
        position: Position,
    ) -> (Status, Value) {
        let mut subshell = Shell { output: Value::known(""), ..shell.clone() };
        subshell.process.stake = position.stake(shell);
        let status = self.run(statement, &mut subshell, Position::Last);
        (status.filter(|_| subshell.flow.is_certain()), subshell.output)
    }

    fn run_perhaps(
        &mut self,
        statement: &Statement,
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        let (branch, status) = self.run_branch(statement, shell, position);
        *shell = shell.clone().either(branch);
        status
    }

    /// It is not known which of several statements runs.
    fn run_one_of(
        &mut self,
        statements: &[&Statement],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        if let [only] = statements {
            return self.run(only, shell, position);
        }
        let branches = statements.iter().map(|it| self.run_branch(it, shell, position).0);
        *shell = branches.reduce(Shell::either)?;
        None
    }

    fn run_branch(
        &mut self,
        statement: &Statement,
        shell: &Shell,
        position: Position,
    ) -> (Shell, Status) {
        let mut branch =
            Shell { flow: Flow { is_conditional: true, ..shell.flow }, ..shell.clone() };
        let status = self.run(statement, &mut branch, position);
        branch.flow.is_conditional = shell.flow.is_conditional;
        (branch, status)
    }

    /// One iteration stands for any number of them, so whatever it changes becomes unknown.
    fn run_iteration(
        &mut self,
        body: &Statement,
        is_certain: bool,
        shell: &mut Shell,
        position: Position,
    ) {
        let mut after = shell.clone();
        after.flow.is_conditional |= !is_certain;
        self.run(body, &mut after, position.before_others());
        *shell = shell.clone().either(after).outside_loop(shell.flow);
    }

    /// The bodies of which one runs. An empty one stands for no match.
    fn matching_arms<'s>(
        &mut self,
        subject: &Value,
        arms: &'s [Arm],
        shell: &mut Shell,
    ) -> Vec<&'s Statement> {
        let mut bodies = Vec::new();
        for Arm { patterns, body } in arms {
            let matches: Vec<_> =
                patterns.iter().map(|it| self.matches(it, subject, shell)).collect();
            bodies.extend(matches.iter().any(|it| *it != Some(false)).then_some(body));
            if matches.contains(&Some(true)) {
                return bodies;
            }
        }
        bodies.push(const { &Statement::Sequence(Vec::new()) });
        bodies
    }
}

impl Shell {
    fn outside_loop(mut self, before: Flow) -> Self {
        self.flow.may_have_left_loop = before.may_have_left_loop;
        self.flow.end.take_if(|end| *end == End::Iteration);
        self
    }
}

/// Takes the options from the front of the arguments of a shell or of `set`, applies those that
/// matter, and returns the letters of all that were turned on.
pub fn take_flags(arguments: &mut &[Value], shell: &mut Shell) -> String {
    let mut flags = String::new();
    while let Some(option) =
        arguments.first().and_then(Value::get).filter(|it| it.starts_with(['-', '+']))
    {
        *arguments = &arguments[1..];
        let mut letters = match option {
            "--" | "-" => return flags + "-",
            "--login" => "l",
            "--rcfile" | "--init-file" => "O",
            long if long.starts_with("--") => "",
            short => &short[1..],
        }
        .to_owned();
        if letters.contains(['o', 'O']) {
            match arguments.split_off_first().and_then(Value::get) {
                Some("errexit") => letters.push('e'),
                Some("allexport") => letters.push('a'),
                _ => {}
            }
        }
        let is_on = option.starts_with('-');
        shell.exits_on_error = if letters.contains('e') { is_on } else { shell.exits_on_error };
        shell.exports_all = if letters.contains('a') { is_on } else { shell.exports_all };
        flags.extend(is_on.then_some(letters));
    }
    flags
}

/// Whether it is `exit 1`, or a group that ends so.
fn exits_with_failure(statement: &Statement) -> bool {
    match statement {
        Statement::Sequence(statements) => statements.last().is_some_and(exits_with_failure),
        _ => matches!(statement.literal_command(), Some(("exit", status)) if status != Some("0")),
    }
}
