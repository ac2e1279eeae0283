//! Records the shared objects that the code loads, and what their failure would lead to.

use std::path::Path;
use std::rc::Rc;

use super::state::Evaluator;
use super::value::{Eval, Exception, Value};
use crate::python::import::code::{Statement, StatementKind};
use crate::python::import::outcome::{Cause, LoadKind, NativeLoad};
use crate::python::import::runtime::LoadResult;

impl Evaluator<'_> {
    /// Opens a shared object for a top-level package, and raises if that surely fails.
    pub fn load_native(&mut self, file: &Path, kind: LoadKind, package: &str) -> Eval<()> {
        // A package that opens other libraries before it tries again may have supplied what was missing.
        let is_retry = self.failed_loads.get(file).is_some_and(|it| *it < self.ctypes_calls);
        let load = NativeLoad {
            file: file.to_owned(),
            kind,
            entry: self.result.outcomes.len(),
            is_conditional: self.heap.regions.is_conditional,
            is_required: self.is_required() && !is_retry,
        };
        let result = self.runtime.open(&load, self.ctypes_users.contains(package));
        self.result.native_loads.push(load);
        let LoadResult::Fails(message) = result else {
            self.heap.regions.may_raise();
            return Ok(());
        };
        let class = match kind {
            LoadKind::Import => "builtins.ImportError",
            LoadKind::Ctypes { .. } => "builtins.OSError",
            LoadKind::Pathfinder => "builtins.RuntimeError",
        };
        let mut exception = self.exception(class, Some(Cause::NativeLoad(file.to_owned())));
        let is_sure = message.is_some() || !is_retry;
        Rc::make_mut(&mut exception).message = message.map(Into::into);
        if !is_sure {
            self.may_raise(exception);
            return Ok(());
        }
        self.failed_loads.insert(file.to_owned(), self.ctypes_calls);
        Err(exception)
    }

    /// Returns whether the entry point surely fails if the current code does.
    pub fn is_required(&self) -> bool {
        !self.heap.regions.is_conditional && !self.is_guarded && self.doubt.is_none()
    }

    /// Runs code whose exceptions may be swallowed, if `is_guarded`.
    pub fn guarded_if<T>(&mut self, is_guarded: bool, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.is_guarded;
        self.is_guarded |= is_guarded;
        let result = run(self);
        self.is_guarded = outer;
        result
    }

    /// Records that an exception might be raised here, and remembers it if a failed load causes it.
    pub fn may_raise(&mut self, exception: Rc<Exception>) {
        self.heap.regions.may_raise();
        if failed_load(&exception).is_some() {
            self.possible_exceptions.push(exception);
        }
    }

    /// Forgets the possible exceptions, from the one at `first` on, that a handler swallows.
    pub fn swallow_possible(&mut self, first: usize, swallows: impl Fn(&Self, &Exception) -> bool) {
        let mut possible = self.possible_exceptions.split_off(first);
        possible.retain(|exception| !swallows(self, exception));
        self.possible_exceptions.append(&mut possible);
    }

    /// Moves the possible exceptions that have reached the entry point to the result.
    pub fn report_possible_exceptions(&mut self) {
        let possible = self.possible_exceptions.drain(..);
        let files = possible.filter_map(|it| failed_load(&it).map(Path::to_owned));
        self.result.possible_load_failures.extend(files);
    }
}

/// Returns whether a handler plainly ends in `raise`.
pub fn always_raises(handler: &[Statement]) -> bool {
    matches!(handler.last(), Some(Statement { kind: StatementKind::Raise(_), .. }))
        && !may_jump(handler)
}

/// Returns whether a block has a `return`, a `break` or a `continue`.
pub fn may_jump(block: &[Statement]) -> bool {
    block.iter().any(|statement| {
        matches!(
            statement.kind,
            StatementKind::Return(_) | StatementKind::Break | StatementKind::Continue
        ) || statement.kind.blocks().into_iter().any(|block| may_jump(block))
    })
}

pub fn failed_load(exception: &Exception) -> Option<&Path> {
    if let Cause::NativeLoad(file) = &exception.failure.as_ref()?.cause { Some(file) } else { None }
}

/// Returns the text of an exception that the dynamic loader has caused.
pub fn loader_message(exception: &Exception) -> Option<Value> {
    let is_reworded = exception.failure.as_ref()?.message.is_some();
    failed_load(exception).filter(|_| !is_reworded)?;
    exception.message.clone().map(Value::Str)
}
