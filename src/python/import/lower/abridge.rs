//! Cuts a long function down to what could matter for an import. Long functions do a package's real
//! work, seldom run at import, and would be most of a summary.

use rustc_hash::FxHashSet;

use crate::python::import::code::{
    Argument, Block, Expr, FunctionBody, Name, Statement, StatementKind,
};

/// The largest functions that are always kept whole, in bytes of a `PackedBody`.
pub const MAX_FUNCTION_SIZE: usize = 1500;
pub const MAX_METHOD_SIZE: usize = 400;

struct Abridger<'a> {
    /// Whether calls of a variable's methods are kept: it is imported, or is the first parameter.
    is_receiver: &'a dyn Fn(&Name) -> bool,
    /// The calls that are kept already, each by its receiver and its function.
    calls: FxHashSet<(Option<Name>, Name)>,
    statements: Vec<Statement>,
}

/// Keeps the imports, and the calls that are made for their effects alone, without their arguments.
pub fn abridge(body: FunctionBody, imported_names: &FxHashSet<Name>) -> FunctionBody {
    let positional: Box<[Name]> = body.positional.into_iter().take(1).collect();
    let is_receiver = |name: &Name| positional.contains(name) || imported_names.contains(name);
    let mut abridger =
        Abridger { is_receiver: &is_receiver, calls: <_>::default(), statements: Vec::new() };
    abridger.add(body.statements);
    let statements = abridger.statements.into();
    FunctionBody { positional, statements, ..FunctionBody::default() }
}

impl Abridger<'_> {
    fn add(&mut self, block: Block) {
        for Statement { line, kind } in block {
            match kind {
                StatementKind::Import { .. } | StatementKind::ImportFrom { .. } => {
                    self.statements.push(Statement { line, kind });
                }
                StatementKind::Expression(Expr::Call { function, .. }) => {
                    self.add_call(function, line)
                }
                StatementKind::If(branches) => {
                    branches.into_iter().for_each(|(_, block)| self.add(block));
                }
                StatementKind::For { body, .. }
                | StatementKind::While { body, .. }
                | StatementKind::With { body, .. } => self.add(body),
                StatementKind::Try(attempt) => {
                    self.add(attempt.body);
                    attempt.handlers.into_iter().for_each(|handler| self.add(handler.body));
                    self.add(attempt.otherwise);
                    self.add(attempt.finally);
                }
                _ => {}
            }
        }
    }

    fn add_call(&mut self, function: Box<Expr>, line: u32) {
        let key = match &*function {
            Expr::Name(name) => (None, name.clone()),
            Expr::Attribute { object, name, .. }
                if let Expr::Name(receiver) = &**object
                    && (self.is_receiver)(receiver) =>
            {
                (Some(receiver.clone()), name.clone())
            }
            _ => return,
        };
        if self.calls.insert(key) {
            let arguments = [Argument::Positional(Expr::Starred(Expr::unknown().into()))].into();
            let kind = StatementKind::Expression(Expr::Call { function, arguments, line });
            self.statements.push(Statement { line, kind });
        }
    }
}
