//! What is known of a process, and of a shell, at one point of the command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::outcome::Stake;
use super::syntax::Statement;
use crate::source::{Variables, paths};

/// They decide where programs, libraries and modules are found. Whoever starts the container may
/// set any other variable, and is taken to leave these as the image has them.
pub const SEARCH_PATHS: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"];

/// A string. If it is not known, `text` holds the parts of it that are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Value {
    pub text: String,
    pub is_known: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Variable {
    /// `None` if it is surely unset.
    pub value: Option<Value>,
    pub is_exported: bool,
}

/// What a program inherits from the one that starts it.
#[derive(Debug, Clone)]
pub struct Process {
    /// One that is not here is unset, unless whoever starts the container sets it.
    pub variables: BTreeMap<String, Variable>,
    /// `None` if it is not known.
    pub working_dir: Option<PathBuf>,
    pub stake: Stake,
    /// The script that is being run.
    pub script: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Shell {
    pub process: Process,
    /// `$0`.
    pub name: Value,
    /// An unknown one may stand for any number of arguments.
    pub arguments: Vec<Value>,
    pub functions: BTreeMap<String, Rc<Statement>>,
    /// Whether code that was not followed may have defined further functions.
    pub has_unknown_functions: bool,
    /// What the current function's local variables hide.
    pub hidden: Vec<(String, Option<Variable>)>,
    pub is_dash: bool,
    /// `set -e`.
    pub exits_on_error: bool,
    /// `set -a`.
    pub exports_all: bool,
    /// What it has written to standard output, for `$(...)`.
    pub output: Value,
    pub flow: Flow,
}

/// Whether the shell gets to the current statement.
#[derive(Debug, Clone, Copy, Default)]
pub struct Flow {
    pub end: Option<End>,
    /// It is in a branch whose condition is not known.
    pub is_conditional: bool,
    pub may_have_exited: bool,
    pub may_have_returned: bool,
    pub may_have_left_loop: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// By `break` or `continue`.
    Iteration,
    Function,
    /// By `exec`, or by an `exit` that may succeed.
    Shell,
    /// By an `exit` that fails, as after a check of the script's arguments.
    Abort,
}

impl Value {
    pub fn known(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_known: true }
    }

    pub fn of_path(path: Option<&Path>) -> Self {
        path.map(|path| Self::known(paths::text(path))).unwrap_or_default()
    }

    /// With a space between each two.
    pub fn joined(values: &[Self]) -> Self {
        let mut whole = Self::known("");
        for (index, value) in values.iter().enumerate() {
            whole.text.extend((index > 0).then_some(' '));
            whole.push(value);
        }
        whole
    }

    pub fn get(&self) -> Option<&str> {
        self.is_known.then_some(&self.text)
    }

    /// A script can double a value on each line, so a very long one becomes unknown.
    pub fn push(&mut self, other: &Self) {
        const LIMIT: usize = 16 << 10;
        let fits = self.text.len() + other.text.len() <= LIMIT;
        self.text.extend(fits.then_some(other.text.as_str()));
        self.is_known &= other.is_known && fits;
    }

    /// Scripts add to a search path far more often than they shorten it, so the longer text stays.
    fn either(self, other: Self) -> Self {
        let is_known = self.is_known && self == other;
        Self { is_known, ..std::cmp::max_by_key(other, self, |value| value.text.len()) }
    }
}

impl Process {
    pub fn new(variables: &Variables, working_dir: &Path, stake: Stake) -> Self {
        let working_dir = Some(working_dir.to_owned());
        let mut process = Self { variables: BTreeMap::new(), working_dir, stake, script: None };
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

    /// After code that was not followed, and that may have added to them.
    pub fn forget_search_paths(&mut self) {
        for name in SEARCH_PATHS {
            self.export(name, Some(Value { is_known: false, ..self.value(name) }));
        }
    }

    /// `None` for a relative path in an unknown folder.
    pub fn locate(&self, path: &str) -> Option<PathBuf> {
        let base = self.working_dir.as_deref().or(path.starts_with('/').then_some(Path::new("/")));
        Some(base?.join(path).components().collect())
    }

    /// The variables that are known, and the known parts of the search paths.
    pub fn environment(&self) -> Variables {
        let set = self.variables.iter().filter_map(|(name, it)| Some((name, it.value.as_ref()?)));
        let guessed =
            set.filter(|(name, value)| value.is_known || SEARCH_PATHS.contains(&name.as_str()));
        guessed.map(|(name, value)| (name, &value.text)).collect()
    }
}

impl Shell {
    pub fn new(process: Process, name: Value, arguments: &[Value]) -> Self {
        Self {
            process,
            name,
            arguments: arguments.to_vec(),
            functions: BTreeMap::new(),
            has_unknown_functions: false,
            hidden: Vec::new(),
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

    /// What a program that it starts inherits.
    pub fn child(&self, stake: Stake) -> Process {
        let mut child = Process { stake, ..self.process.clone() };
        child.variables.values_mut().filter(|it| !it.is_exported).for_each(|it| it.value = None);
        child
    }

    /// After code that was not followed has run in this shell.
    pub fn lose_track(&mut self) {
        self.has_unknown_functions = true;
        self.process.forget_search_paths();
    }

    /// What is known after one of two branches has run.
    pub fn either(self, other: Self) -> Self {
        let ends = [self.flow.end, other.flow.end];
        let has_exited = |shell: &Self| matches!(shell.flow.end, Some(End::Shell | End::Abort));
        let flow = Flow {
            end: ends.into_iter().min_by_key(|end| end.map(|end| end as u8)).flatten(),
            is_conditional: self.flow.is_conditional,
            may_have_exited: self.flow.may_have_exited
                || other.flow.may_have_exited
                || ends.contains(&Some(End::Shell)),
            may_have_returned: self.flow.may_have_returned
                || other.flow.may_have_returned
                || ends.contains(&Some(End::Function)),
            may_have_left_loop: self.flow.may_have_left_loop
                || other.flow.may_have_left_loop
                || ends.contains(&Some(End::Iteration)),
        };
        match (has_exited(&self), has_exited(&other)) {
            (true, _) => Self { flow, ..other },
            (_, true) => Self { flow, ..self },
            _ => Self { flow, ..self.merged_with(other) },
        }
    }

    fn merged_with(mut self, mut other: Self) -> Self {
        let unknown = || Variable { value: Some(Value::default()), is_exported: false };
        for name in other.process.variables.keys() {
            self.process.variables.entry(name.clone()).or_insert_with(unknown);
        }
        for (name, own) in &mut self.process.variables {
            let theirs = other.process.variables.remove(name).unwrap_or_else(unknown);
            own.is_exported |= theirs.is_exported;
            if own.value != theirs.value {
                let value = own.value.take().unwrap_or_default();
                own.value = Some(value.either(theirs.value.unwrap_or_default()));
            }
        }
        if self.arguments != other.arguments {
            self.arguments = vec![Value::default()];
        }
        self.process.working_dir.take_if(|own| other.process.working_dir.as_ref() != Some(own));
        self.functions.extend(other.functions);
        self.has_unknown_functions |= other.has_unknown_functions;
        self.exits_on_error &= other.exits_on_error;
        self.output = self.output.either(other.output);
        self
    }
}

impl Flow {
    pub fn is_certain(self) -> bool {
        !self.is_conditional && !self.may_have_exited && !self.may_be_skipped()
    }

    /// Whether the shell may jump over the current statement, and go on after it.
    pub fn may_be_skipped(self) -> bool {
        self.may_have_returned || self.may_have_left_loop
    }
}
