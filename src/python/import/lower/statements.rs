//! Lowers statements.

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{self as ast, Stmt};

use super::expressions::operator;
use super::lowering::Lowering;
use crate::python::import::code::{
    Argument, Block, Expr, Handler, Name, OuterScope, Statement, StatementKind, Try, member_path,
};

impl Lowering {
    pub(super) fn block(&mut self, body: &[Stmt]) -> Block {
        let mut statements = Vec::with_capacity(body.len());
        for statement in body {
            let line = self.line(statement);
            let mut emit = |kind| statements.push(Statement { line, kind });
            self.nested(|lowering| lowering.statement(statement, &mut emit));
        }
        statements.into()
    }

    fn statement(&mut self, statement: &Stmt, emit: &mut dyn FnMut(StatementKind)) {
        let kind = match statement {
            Stmt::FunctionDef(function) => {
                let parameters = function.parameters.iter().filter_map(|it| it.annotation());
                let annotations = parameters.chain(function.returns.as_deref());
                annotations.filter_map(|it| self.annotation(it)).for_each(&mut *emit);
                self.function_definition(function)
            }
            Stmt::ClassDef(class) => self.class_definition(class),
            Stmt::Assign(assign) => {
                self.record_exports(&assign.targets[0], &assign.value);
                let targets = assign.targets.iter().map(|it| self.expr(it)).collect();
                StatementKind::Assign { targets, value: self.expr(&assign.value) }
            }
            Stmt::AugAssign(assign) => {
                self.record_exports(&assign.target, &assign.value);
                let (target, value) = (self.boxed(&assign.target), self.boxed(&assign.value));
                StatementKind::AugmentedAssign { target, operator: operator(assign.op), value }
            }
            Stmt::AnnAssign(assign) => {
                if let Some(value) = &assign.value {
                    let targets = [self.expr(&assign.target)].into();
                    emit(StatementKind::Assign { targets, value: self.expr(value) });
                }
                // The annotation of a local variable is never evaluated.
                match self.annotation(&assign.annotation) {
                    Some(annotation) if !self.scope.is_function => annotation,
                    _ => return,
                }
            }
            Stmt::TypeAlias(alias) => assign_unknown(self.expr(&alias.name)),
            Stmt::Delete(delete) => {
                return delete
                    .targets
                    .iter()
                    .for_each(|it| emit(StatementKind::Delete(self.expr(it))));
            }
            Stmt::Import(import) => {
                return import
                    .names
                    .iter()
                    .for_each(|alias| emit(self.import(alias, import.is_lazy)));
            }
            Stmt::ImportFrom(import) => return self.import_from(import, emit),
            Stmt::If(first) => {
                let mut branches = vec![(self.expr(&first.test), self.block(&first.body))];
                for clause in &first.elif_else_clauses {
                    let test = clause.test.as_ref().map_or(Expr::Bool(true), |it| self.expr(it));
                    branches.push((test, self.block(&clause.body)));
                }
                StatementKind::If(branches.into())
            }
            Stmt::Match(statement) => {
                emit(StatementKind::Expression(self.expr(&statement.subject)));
                StatementKind::If(statement.cases.iter().map(|case| self.case(case)).collect())
            }
            Stmt::Assert(assert) => self.assertion(assert),
            Stmt::For(each) => StatementKind::For {
                target: self.boxed(&each.target),
                items: self.boxed(&each.iter),
                body: self.block(&each.body),
                otherwise: self.block(&each.orelse),
            },
            Stmt::While(repeat) => StatementKind::While {
                test: self.boxed(&repeat.test),
                body: self.block(&repeat.body),
                otherwise: self.block(&repeat.orelse),
            },
            Stmt::Try(attempt) => StatementKind::Try(Box::new(Try {
                body: self.block(&attempt.body),
                handlers: attempt.handlers.iter().map(|it| self.handler(it)).collect(),
                otherwise: self.block(&attempt.orelse),
                finally: self.block(&attempt.finalbody),
            })),
            Stmt::With(with) => {
                self.scope.may_catch = true;
                let managers = with.items.iter().map(|item| {
                    let target = item.optional_vars.as_deref().map(|it| self.expr(it));
                    (self.expr(&item.context_expr), target)
                });
                StatementKind::With { managers: managers.collect(), body: self.block(&with.body) }
            }
            Stmt::Raise(raise) => {
                StatementKind::Raise(raise.exc.as_deref().map(|it| self.expr(it)))
            }
            Stmt::Return(result) => StatementKind::Return(self.or_none(result.value.as_deref())),
            Stmt::Break(_) => StatementKind::Break,
            Stmt::Continue(_) => StatementKind::Continue,
            Stmt::Global(global) => return self.declare(&global.names, OuterScope::Global),
            Stmt::Nonlocal(outer) => return self.declare(&outer.names, OuterScope::Nonlocal),
            Stmt::Expr(statement) if statement.value.is_literal_expr() => return,
            Stmt::Expr(statement) => StatementKind::Expression(self.expr(&statement.value)),
            Stmt::Pass(_) | Stmt::IpyEscapeCommand(_) => return,
        };
        emit(kind);
    }

    fn annotation(&mut self, annotation: &ast::Expr) -> Option<StatementKind> {
        let can_fail = !annotation.is_name_expr() && !annotation.is_literal_expr();
        (can_fail && !self.defers_annotations)
            .then(|| StatementKind::Annotation(self.expr(annotation)))
    }

    /// Records the names in a literal `__all__`.
    fn record_exports(&mut self, target: &ast::Expr, value: &ast::Expr) {
        let (ast::Expr::List(ast::ExprList { elts, .. })
        | ast::Expr::Tuple(ast::ExprTuple { elts, .. })) = value
        else {
            return;
        };
        if target.as_name_expr().is_some_and(|name| name.id == "__all__") {
            for text in elts.iter().filter_map(ast::Expr::as_string_literal_expr) {
                let name = self.name(text.value.to_str());
                self.declared_names.push(name);
            }
        }
    }

    fn declare(&mut self, names: &[ast::Identifier], scope: OuterScope) {
        for name in names {
            let name = self.name(name);
            self.declared_names.extend((scope == OuterScope::Global).then(|| name.clone()));
            self.scope.outer_names.push((name, scope));
        }
    }

    fn imported_name(&mut self, text: &str) -> Name {
        let name = self.bound_name(text);
        self.imported_names.insert(name.clone());
        name
    }

    fn import(&mut self, alias: &ast::Alias, is_lazy: bool) -> StatementKind {
        let top_level = alias.name.split('.').next().unwrap_or_default();
        let bound = self.imported_name(alias.asname.as_deref().unwrap_or(top_level));
        self.record_import(&alias.name);
        if is_lazy {
            return assign_unknown(Expr::Name(bound));
        }
        let module = self.name(&alias.name);
        StatementKind::Import { module, alias: alias.asname.is_some().then_some(bound) }
    }

    fn import_from(&mut self, import: &ast::StmtImportFrom, emit: &mut dyn FnMut(StatementKind)) {
        let dots = ".".repeat(import.level as usize);
        let module = self.name(&(dots + import.module.as_deref().unwrap_or_default()));
        let has = |name: &str| import.names.iter().any(|alias| alias.name.as_str() == name);
        self.defers_annotations |= &*module == "__future__" && has("annotations");
        for alias in &import.names {
            self.record_import(&member_path(&module, &alias.name));
        }
        if has("*") {
            self.has_star_import = true;
            return emit(StatementKind::ImportStar { module });
        }
        let names = import.names.iter().map(|alias| {
            (
                self.name(&alias.name),
                self.imported_name(alias.asname.as_ref().unwrap_or(&alias.name)),
            )
        });
        match import.is_lazy {
            true => names.for_each(|(_, bound)| emit(assign_unknown(Expr::Name(bound)))),
            false => emit(StatementKind::ImportFrom { module, names: names.collect() }),
        }
    }

    fn handler(
        &mut self,
        ast::ExceptHandler::ExceptHandler(handler): &ast::ExceptHandler,
    ) -> Handler {
        self.scope.may_catch = true;
        Handler {
            classes: handler.type_.as_deref().map(|it| self.expr(it)),
            name: handler.name.as_ref().map(|name| self.bound_name(name)),
            body: self.block(&handler.body),
        }
    }

    fn assertion(&mut self, assert: &ast::StmtAssert) -> StatementKind {
        let line = self.line(assert);
        let function = Expr::Name(self.name("AssertionError")).into();
        let arguments = assert.msg.iter().map(|it| Argument::Positional(self.expr(it))).collect();
        let kind = StatementKind::Raise(Some(Expr::Call { function, arguments, line }));
        let test = Expr::Not(self.boxed(&assert.test));
        StatementKind::If([(test, [Statement { line, kind }].into())].into())
    }

    /// Lowers a case to a branch that may or may not be taken, and whose captures are unknown.
    fn case(&mut self, case: &ast::MatchCase) -> (Expr, Block) {
        let mut captures = Captures::default();
        captures.visit_pattern(&case.pattern);
        let line = self.line(case);
        let names = captures.0.into_iter().map(|name| Expr::Name(self.bound_name(name)));
        let mut body: Vec<_> =
            names.map(|it| Statement { line, kind: assign_unknown(it) }).collect();
        body.extend(self.block(&case.body));
        (Expr::unknown(), body.into())
    }
}

fn assign_unknown(target: Expr) -> StatementKind {
    StatementKind::Assign { targets: [target].into(), value: Expr::unknown() }
}

/// Collects the names that a pattern binds.
#[derive(Default)]
struct Captures<'a>(Vec<&'a str>);

impl<'a> Visitor<'a> for Captures<'a> {
    fn visit_pattern(&mut self, pattern: &'a ast::Pattern) {
        self.0.extend(match pattern {
            ast::Pattern::MatchAs(it) => it.name.as_deref(),
            ast::Pattern::MatchStar(it) => it.name.as_deref(),
            ast::Pattern::MatchMapping(it) => it.rest.as_deref(),
            _ => None,
        });
        visitor::walk_pattern(self, pattern);
    }
}
