//! Simulates a shell: its command line, and the control flow of its script.

use std::path::{Path, PathBuf};

use super::outcome::FailureImpact;
use super::parse::parse;
use super::simulator::Simulator;
use super::state::{End, ProcessState, Shell, Value};
use super::syntax::{Arm, Statement, read_script};
use crate::source::paths;
use crate::text::quote;

const STATEMENT_COST: usize = 20;

/// Whether a statement succeeds, or `None` if that is unknown.
pub type Status = Option<bool>;

/// The position of a statement, which decides the effect of its failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// The statement's status becomes the shell's exit status.
    Last,
    /// The statement's failure ends the shell only under `set -e`.
    Middle,
    /// The statement's status is discarded, as for a background job.
    Ignored,
    /// The statement's status is used as a condition.
    Tested,
}

impl Position {
    pub fn impact(self, shell: &Shell) -> FailureImpact {
        shell.process.impact.min(match self {
            _ if !shell.flow.is_certain() => FailureImpact::Uncertain,
            Self::Last => FailureImpact::Fatal,
            Self::Middle if shell.exits_on_error => FailureImpact::Fatal,
            Self::Middle | Self::Ignored => FailureImpact::Partial,
            Self::Tested => FailureImpact::Uncertain,
        })
    }

    /// Returns the position of a sub-statement that is followed by others.
    fn before_others(self) -> Self {
        if self == Self::Last { Self::Middle } else { self }
    }

    /// Returns the position of a sub-statement to which `set -e` does not apply.
    fn unchecked(self) -> Self {
        if self == Self::Middle { Self::Ignored } else { self }
    }
}

impl Simulator<'_> {
    /// Simulates the shell `program` with the given arguments.
    pub fn start_shell(&mut self, program: &Path, mut args: &[Value], process: ProcessState) {
        let mut shell = Shell::new(process, Value::from_path(Some(program)));
        let real = self.as_root.system.source.canonicalize(program).unwrap_or_default();
        shell.is_dash = paths::file_name(&real) == "dash";
        let flags = take_flags(&mut args, &mut shell);
        let has_startup_file = !shell.is_dash && !shell.process.value("BASH_ENV").text.is_empty();
        if flags.contains(['l', 'i']) || has_startup_file {
            shell.mark_unknown();
        }
        // Without a positional argument, the shell reads commands from standard input.
        let operands = args.split_first().filter(|_| !flags.contains(['s', 'n']));
        let Some((operand, rest)) = operands else { return };
        if flags.contains('c') {
            if let Some((name, rest)) = rest.split_first() {
                (shell.name, shell.args) = (name.clone(), rest.to_vec());
            }
            self.run_code(operand, &mut shell, Position::Last);
        } else {
            (shell.name, shell.args) = (operand.clone(), rest.to_vec());
            let name = self.script_on_path(operand, &shell.process, false);
            if let Some(script) = self.find_script(&name, &shell.process) {
                self.run_script(script, &mut shell, Position::Last);
            }
        }
    }

    /// Searches `PATH` for a script as Bash does: first for `source`, and last for `bash SCRIPT`.
    pub fn script_on_path(
        &self,
        name: &Value,
        process: &ProcessState,
        prefers_path: bool,
    ) -> Value {
        let is_file = |path: &PathBuf| self.as_root.system.source.is_file(path);
        let is_here = process.resolve(&name.text).is_some_and(|path| is_file(&path));
        if !name.is_known || name.text.contains('/') || is_here && !prefers_path {
            return name.clone();
        }
        let path = process.value("PATH");
        let folders = path.text.split(':').filter_map(|folder| process.resolve(folder));
        let mut paths = folders.map(|folder| folder.join(&name.text));
        paths.find(is_file).map_or(name.clone(), |found| Value::from_path(Some(&found)))
    }

    pub fn run_script(&mut self, script: PathBuf, shell: &mut Shell, position: Position) -> Status {
        match read_script(&self.as_root.system.source, &script) {
            Ok(text) => {
                let outer = shell.process.script.replace(script);
                let status = self.run_code(&Value::known(text), shell, position);
                shell.process.script = outer;
                status
            }
            Err(why) => {
                self.record_gap(format!("{} was not read: {why}", quote(script)));
                self.effects.may_have_created_anything = true;
                shell.mark_unknown();
                None
            }
        }
    }

    pub fn run_code(&mut self, code: &Value, shell: &mut Shell, position: Position) -> Status {
        let Some(code) = code.get() else {
            self.record_skipped("shell code that is known only at run time", &shell.process);
            shell.mark_unknown();
            return None;
        };
        self.with_budget(code.len(), |sim| sim.run(&parse(code), shell, position))
    }

    pub fn run(&mut self, statement: &Statement, shell: &mut Shell, position: Position) -> Status {
        if shell.flow.end.is_some() {
            return None;
        }
        // Most statements copy the shell's state.
        let size = shell.process.variables.len() + shell.functions.len() + shell.args.len();
        self.with_budget(STATEMENT_COST + size, |sim| sim.dispatch(statement, shell, position))
    }

    fn dispatch(&mut self, statement: &Statement, shell: &mut Shell, position: Position) -> Status {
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
                None if position != Position::Last
                    || position.impact(shell) != FailureImpact::Fatal =>
                {
                    self.run_maybe(right, shell, position).filter(|succeeds| !succeeds)
                }
                left => {
                    self.run(right, shell, position).filter(|succeeds| left.is_some() || !succeeds)
                }
            },
            Statement::Or(left, right) => {
                let is_required = position != Position::Tested && exits_with_failure(right);
                let left_position = if is_required { Position::Last } else { Position::Tested };
                match self.run(left, shell, left_position) {
                    Some(true) => Some(true),
                    Some(false) => self.run(right, shell, position),
                    None => self.run_maybe(right, shell, position).filter(|succeeds| *succeeds),
                }
            }
            Statement::Not(inner) => self.run(inner, shell, Position::Tested).map(|ok| !ok),
            Statement::Pipeline(parts) => {
                for (index, part) in parts.iter().enumerate() {
                    let is_last = index + 1 == parts.len();
                    let position = if is_last { position } else { position.unchecked() };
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
                    self.effects.record_output(&file, &shell.process);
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
                let what = format!("code that was not understood, from line {line}");
                self.record_skipped(&what, &shell.process);
                shell.mark_unknown();
                // The statements that follow may belong to a block that starts here.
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
        let is_wait = |next: &Statement| matches!(next.literal_command(), Some(("wait", _)));
        let is_exit = |next: &Statement| next.literal_command() == Some(("exit", None));
        let last_wait = statements.iter().rposition(is_wait);
        let mut status = Some(true);
        for (index, statement) in statements.iter().enumerate() {
            let is_last = match statement {
                // A background job that the script waits for is the container's main process.
                Statement::Background(_) => Some(index) < last_wait,
                _ => statements.get(index + 1).is_none_or(is_exit),
            };
            if shell.flow.end.is_none() {
                let position = if is_last { position } else { position.before_others() };
                status = self.run(statement, shell, position);
            }
        }
        status
    }

    /// Runs a statement in a copy of `shell`, and returns its status and its output.
    pub fn run_in_subshell(
        &mut self,
        statement: &Statement,
        shell: &Shell,
        position: Position,
    ) -> (Status, Value) {
        let mut subshell = Shell { output: Value::known(""), ..shell.clone() };
        subshell.process.impact = position.impact(shell);
        let status = self.run(statement, &mut subshell, Position::Last);
        (status.filter(|_| subshell.flow.is_certain()), subshell.output)
    }

    /// Runs a statement that may be skipped, and merges both outcomes.
    fn run_maybe(&mut self, body: &Statement, shell: &mut Shell, position: Position) -> Status {
        let (branch, status) = self.run_branch(body, shell, position);
        *shell = shell.clone().merge(branch);
        status
    }

    /// Runs each of `bodies` as an alternative, and merges the outcomes.
    fn run_one_of(
        &mut self,
        bodies: &[&Statement],
        shell: &mut Shell,
        position: Position,
    ) -> Status {
        if let [only] = bodies {
            return self.run(only, shell, position);
        }
        let branches = bodies.iter().map(|body| self.run_branch(body, shell, position).0);
        *shell = branches.reduce(Shell::merge)?;
        None
    }

    fn run_branch(
        &mut self,
        body: &Statement,
        shell: &Shell,
        position: Position,
    ) -> (Shell, Status) {
        let mut branch = shell.clone();
        branch.flow.is_conditional = true;
        let status = self.run(body, &mut branch, position);
        branch.flow.is_conditional = shell.flow.is_conditional;
        (branch, status)
    }

    /// Runs a loop body once. That stands for any number of runs, so what it changes is unknown.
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
        let may_have_left_outer_loop = shell.flow.may_have_left_loop;
        *shell = shell.clone().merge(after);
        shell.flow.may_have_left_loop = may_have_left_outer_loop;
        shell.flow.end.take_if(|end| *end == End::Iteration);
    }

    /// Returns the bodies of the arms that may match. An empty body stands for no match.
    fn matching_arms<'s>(
        &mut self,
        subject: &Value,
        arms: &'s [Arm],
        shell: &mut Shell,
    ) -> Vec<&'s Statement> {
        let mut bodies = Vec::new();
        for Arm { patterns, body } in arms {
            let matches: Vec<_> =
                patterns.iter().map(|pattern| self.matches(pattern, subject, shell)).collect();
            bodies.extend(matches.iter().any(|status| *status != Some(false)).then_some(body));
            if matches.contains(&Some(true)) {
                return bodies;
            }
        }
        bodies.push(const { &Statement::Sequence(Vec::new()) });
        bodies
    }
}

/// Removes the leading options from the arguments of a shell or of `set`, and applies `-e` and
/// `-a`. Returns the letters of all the options that were turned on.
pub fn take_flags(args: &mut &[Value], shell: &mut Shell) -> String {
    let mut flags = String::new();
    while let Some(option) = args.first().and_then(Value::get)
        && option.starts_with(['-', '+'])
    {
        *args = &args[1..];
        let mut letters = match option {
            "--" | "-" => return flags + "-",
            "--login" => "l",
            "--rcfile" | "--init-file" => "O",
            long if long.starts_with("--") => "",
            short => &short[1..],
        }
        .to_owned();
        if letters.contains(['o', 'O']) {
            match args.split_off_first().and_then(Value::get) {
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

/// Returns whether the statement is a failing `exit`, or a group that ends with one.
fn exits_with_failure(statement: &Statement) -> bool {
    match statement {
        Statement::Sequence(statements) => statements.last().is_some_and(exits_with_failure),
        _ => matches!(statement.literal_command(), Some(("exit", status)) if status != Some("0")),
    }
}
