//! The known state of a process and of a shell at one point in the simulation.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::outcome::FailureImpact;
use super::syntax::Statement;
use crate::source::{Variables, paths};

/// The variables that decide where programs, libraries and modules are found. Whoever starts the
/// container may set any other variable, but is assumed to leave these as the image has them.
pub const SEARCH_PATHS: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"];

/// A string that may be only partly known, in which case `text` holds the known parts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Value {
    pub text: String,
    pub is_known: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Variable {
    /// The value, or `None` if the variable is known to be unset.
    pub value: Option<Value>,
    pub is_exported: bool,
}

/// A variable's name and its earlier state, for restoring it later.
pub type SavedVariable = (String, Option<Variable>);

/// The state that a program inherits from its parent.
#[derive(Debug, Clone)]
pub struct ProcessState {
    /// A variable that is absent here is unset, unless whoever starts the container sets it.
    pub variables: BTreeMap<String, Variable>,
    /// The working folder, or `None` if it is unknown.
    pub working_dir: Option<PathBuf>,
    pub impact: FailureImpact,
    /// The script that is being run.
    pub script: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Shell {
    pub process: ProcessState,
    /// The value of `$0`.
    pub name: Value,
    /// The positional parameters. An unknown value may stand for any number of them.
    pub args: Vec<Value>,
    pub functions: BTreeMap<String, Rc<Statement>>,
    /// Whether code that was not simulated may have defined more functions.
    pub has_unknown_functions: bool,
    /// The variables that the current function's local variables shadow.
    pub shadowed: Vec<SavedVariable>,
    pub is_dash: bool,
    /// Whether `set -e` is on.
    pub exits_on_error: bool,
    /// Whether `set -a` is on.
    pub exports_all: bool,
    /// The text written to standard output so far, for `$(...)`.
    pub output: Value,
    pub flow: Flow,
}

/// Tracks whether the shell reaches the current statement.
#[derive(Debug, Clone, Copy, Default)]
pub struct Flow {
    pub end: Option<End>,
    /// Whether the statement is in a branch whose condition is unknown.
    pub is_conditional: bool,
    pub may_have_exited: bool,
    pub may_have_returned: bool,
    pub may_have_left_loop: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// `break` or `continue` ended the iteration.
    Iteration,
    Function,
    /// `exec` or `exit 0` ended the shell.
    Shell,
    /// Any other `exit` ended the shell, as after a check of the script's arguments.
    Abort,
}

impl Value {
    pub fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_known: true }
    }

    pub fn from_path(path: Option<&Path>) -> Self {
        path.map(|path| Self::known(paths::text(path))).unwrap_or_default()
    }

    /// Joins `values` with spaces.
    pub fn joined(values: &[Self]) -> Self {
        let mut joined = Self::known("");
        for (index, value) in values.iter().enumerate() {
            joined.text.extend((index > 0).then_some(' '));
            joined.push(value);
        }
        joined
    }

    pub fn get(&self) -> Option<&str> {
        self.is_known.then_some(&self.text)
    }

    /// Appends `other`. A very long value becomes unknown, as a script can double it on each line.
    pub fn push(&mut self, other: &Self) {
        const MAX_LEN: usize = 16 << 10;
        let fits = self.text.len() + other.text.len() <= MAX_LEN;
        self.text.extend(fits.then_some(other.text.as_str()));
        self.is_known &= other.is_known && fits;
    }

    /// Merges two branches. The longer text is kept, since scripts mostly add to a search path.
    fn merge(self, other: Self) -> Self {
        let is_known = self.is_known && self == other;
        Self { is_known, ..std::cmp::max_by_key(other, self, |value| value.text.len()) }
    }
}

impl ProcessState {
    pub fn new(variables: &Variables, working_dir: &Path, impact: FailureImpact) -> Self {
        let working_dir = Some(working_dir.to_owned());
        let mut process = Self { variables: BTreeMap::new(), working_dir, impact, script: None };
        process.clear_variables();
        for name in variables.names() {
            process.export(name, variables.text(name).map(Value::known));
        }
        process
    }

    pub fn clear_variables(&mut self) {
        self.variables = SEARCH_PATHS.map(|name| (name.to_owned(), Variable::default())).into();
    }

    pub fn export(&mut self, name: &str, value: Option<Value>) {
        self.variables.insert(name.to_owned(), Variable { is_exported: value.is_some(), value });
    }

    pub fn value(&self, name: &str) -> Value {
        let value = |variable: &Variable| variable.value.clone().unwrap_or(Value::known(""));
        self.variables.get(name).map(value).unwrap_or_default()
    }

    /// Marks the search paths as unknown, after code that was not simulated may have added to them.
    pub fn forget_search_paths(&mut self) {
        for name in SEARCH_PATHS {
            self.export(name, Some(Value { is_known: false, ..self.value(name) }));
        }
    }

    /// Makes `path` absolute. Returns `None` if it is relative and the working folder is unknown.
    pub fn resolve(&self, path: &str) -> Option<PathBuf> {
        let base = self.working_dir.as_deref().or(path.starts_with('/').then_some(Path::new("/")));
        Some(base?.join(path).components().collect())
    }

    /// Returns the variables that are known, and the known parts of the search paths.
    pub fn environment(&self) -> Variables {
        let set = self.variables.iter().filter_map(|(name, var)| Some((name, var.value.as_ref()?)));
        let guessed =
            set.filter(|(name, value)| value.is_known || SEARCH_PATHS.contains(&name.as_str()));
        guessed.map(|(name, value)| (name, &value.text)).collect()
    }
}

impl Shell {
    pub fn new(process: ProcessState, name: Value) -> Self {
        Self {
            process,
            name,
            args: Vec::new(),
            functions: BTreeMap::new(),
            has_unknown_functions: false,
            shadowed: Vec::new(),
            is_dash: false,
            exits_on_error: false,
            exports_all: false,
            output: Value::known(""),
            flow: Flow::default(),
        }
    }

    pub fn assign(&mut self, name: &str, mut value: Value) {
        value.is_known &= !self.flow.may_be_skipped();
        let variable = self.process.variables.entry(name.to_owned()).or_default();
        variable.value = Some(value);
        variable.is_exported |= self.exports_all;
    }

    pub fn save_variable(&self, name: &str) -> SavedVariable {
        (name.to_owned(), self.process.variables.get(name).cloned())
    }

    /// Returns the state that a child process inherits.
    pub fn child(&self, impact: FailureImpact) -> ProcessState {
        let mut child = ProcessState { impact, ..self.process.clone() };
        child
            .variables
            .values_mut()
            .filter(|var| !var.is_exported)
            .for_each(|var| var.value = None);
        child
    }

    /// Records that code which was not simulated has run in this shell.
    pub fn mark_unknown(&mut self) {
        self.has_unknown_functions = true;
        self.process.forget_search_paths();
    }

    /// Merges the states of two branches, of which only one runs.
    pub fn merge(self, other: Self) -> Self {
        let (left, right) = (self.flow, other.flow);
        let ends = [left.end, right.end];
        let ends_by = |end| ends.contains(&Some(end));
        let has_exited = |shell: &Self| matches!(shell.flow.end, Some(End::Shell | End::Abort));
        let flow = Flow {
            end: ends.into_iter().min_by_key(|end| end.map(|end| end as u8)).flatten(),
            is_conditional: left.is_conditional,
            may_have_exited: left.may_have_exited || right.may_have_exited || ends_by(End::Shell),
            may_have_returned: left.may_have_returned
                || right.may_have_returned
                || ends_by(End::Function),
            may_have_left_loop: left.may_have_left_loop
                || right.may_have_left_loop
                || ends_by(End::Iteration),
        };
        match (has_exited(&self), has_exited(&other)) {
            (true, _) => Self { flow, ..other },
            (_, true) => Self { flow, ..self },
            _ => Self { flow, ..self.merge_state(other) },
        }
    }

    fn merge_state(mut self, mut other: Self) -> Self {
        let unknown = || Variable { value: Some(Value::default()), is_exported: false };
        for name in other.process.variables.keys() {
            self.process.variables.entry(name.clone()).or_insert_with(unknown);
        }
        for (name, own) in &mut self.process.variables {
            let theirs = other.process.variables.remove(name).unwrap_or_else(unknown);
            own.is_exported |= theirs.is_exported;
            if own.value != theirs.value {
                let value = own.value.take().unwrap_or_default();
                own.value = Some(value.merge(theirs.value.unwrap_or_default()));
            }
        }
        if self.args != other.args {
            self.args = vec![Value::default()];
        }
        self.process.working_dir.take_if(|own| other.process.working_dir.as_ref() != Some(own));
        self.functions.extend(other.functions);
        self.has_unknown_functions |= other.has_unknown_functions;
        self.exits_on_error &= other.exits_on_error;
        self.output = self.output.merge(other.output);
        self
    }
}

impl Flow {
    pub fn is_certain(self) -> bool {
        !self.is_conditional && !self.may_have_exited && !self.may_be_skipped()
    }

    /// Returns whether the shell may skip the current statement and continue after it.
    pub fn may_be_skipped(self) -> bool {
        self.may_have_returned || self.may_have_left_loop
    }
}
