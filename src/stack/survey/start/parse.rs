//! From a script's text to its [`Statement`]s, through tree-sitter's grammar of Bash.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{NoExpand, Regex};
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::syntax::{Arm, Assignment, Piece, PieceKind, Statement, Word};

/// Deeper than any real script, and shallow enough for the stack.
const MAX_DEPTH: usize = 64;
/// The parser reports every hundred steps. Its recovery from errors can take quadratic time.
const MAX_PROGRESS_REPORTS: usize = 20_000;

/// The grammar takes one of these for a command's name only where it has lost its way.
const RESERVED: [&str; 15] = [
    "case", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "then", "until",
    "while", "{", "}",
];

/// An expansion of zsh's or ksh's, such as a venv's `activate` has in branches for those shells.
static FOREIGN_EXPANSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{[(.][^}\n]{0,80}\}").expect("the pattern is valid"));

/// Like a shell, it takes the statements that come before one that cannot be parsed.
pub fn parse(text: &str) -> Statement {
    let text = FOREIGN_EXPANSION.replace_all(text, NoExpand("${_}"));
    let (mut statements, mut broken_line) = parse_until_error(&text);
    // An error can spoil the line before it, as in the launchers of pip that go on in Python.
    if let Some(line) = broken_line
        && let (whole, None) = parse_until_error(&text.lines().take(line).join("\n"))
    {
        (statements, broken_line) = (whole, Some(line + 1));
    }
    statements.extend(broken_line.map(Statement::Unparsed));
    Statement::Sequence(statements)
}

/// The statements before the first that is broken, and the line on which that one starts.
fn parse_until_error(text: &str) -> (Vec<Statement>, Option<usize>) {
    let Some(tree) = tree_of(text) else { return (Vec::new(), Some(1)) };
    let all = children(tree.root_node());
    let is_stray = |node: &Node| !node.is_named() && !matches!(node.kind(), ";" | "&" | "\n");
    let broken = all.iter().find(|node| is_stray(node) || node.has_error());
    let broken_row = broken.map(|node| node.start_position().row);
    // The start of the broken line may look like a whole statement.
    let sound =
        all.iter().take_while(|it| broken_row.is_none_or(|row| it.end_position().row < row));
    (Reader { text, depth: 0 }.statements(sound.copied()), broken_row.map(|row| row + 1))
}

fn tree_of(text: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar suits the parser");
    let mut reports = 0..MAX_PROGRESS_REPORTS;
    let mut limit = |_: &ParseState| {
        reports.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
    };
    parser.parse_with_options(
        &mut |offset, _| text.as_bytes().get(offset..).unwrap_or_default(),
        None,
        Some(ParseOptions::new().progress_callback(&mut limit)),
    )
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    text: &'a str,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn text_of(self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn deeper(self) -> Option<Self> {
        (self.depth < MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..self })
    }

    /// `nodes` may hold keywords and separators too.
    fn statements<'t>(self, nodes: impl IntoIterator<Item = Node<'t>>) -> Vec<Statement> {
        let mut statements = Vec::new();
        for node in nodes {
            if node.kind() == "&" {
                let last = statements.pop();
                statements.extend(last.map(|last| Statement::Background(Box::new(last))));
            } else if node.is_named() {
                statements.push(self.statement(node));
            }
        }
        statements
    }

    fn sequence<'t>(self, nodes: impl IntoIterator<Item = Node<'t>>) -> Box<Statement> {
        Statement::Sequence(self.statements(nodes)).into()
    }

    fn statement(self, node: Node) -> Statement {
        self.deeper().and_then(|it| it.known_statement(node)).unwrap_or_else(|| unparsed(node))
    }

    fn known_statement(self, node: Node) -> Option<Statement> {
        let all = children(node);
        let field = |name| node.child_by_field_name(name);
        let boxed = |node: Node| Box::new(self.statement(node));
        Some(match node.kind() {
            "command" if RESERVED.contains(&self.text_of(field("name")?)) => return None,
            "command" | "unset_command" | "variable_assignments" => self.command(&all),
            "variable_assignment" => self.command(&[node]),
            "declaration_command" => {
                let (assignments, words) = self.assignments_and_words(&all[1..]);
                Statement::Declaration { keyword: all[0].kind().to_owned(), assignments, words }
            }
            "redirected_statement" => self.redirected(node)?,
            "test_command" => self.test(*all.get(1)?),
            "list" => match all[..] {
                [left, and, right] if and.kind() == "&&" => {
                    Statement::And(boxed(left), boxed(right))
                }
                [left, _, right] => Statement::Or(boxed(left), boxed(right)),
                _ => return None,
            },
            "negated_command" => Statement::Not(self.sequence(all)),
            "pipeline" => Statement::Pipeline(self.statements(all)),
            "subshell" => Statement::Subshell(self.sequence(all)),
            "compound_statement" if all.first()?.kind() == "((" => self.arithmetic(&all),
            "compound_statement" | "do_group" | "else_clause" => *self.sequence(all),
            "if_statement" => self.conditional(&all)?,
            "case_statement" => {
                let arms = all.iter().filter(|it| it.kind() == "case_item");
                let arms = arms.map(|item| self.arm(*item)).collect::<Option<_>>()?;
                Statement::Case { subject: self.word(field("value")?), arms }
            }
            "for_statement" => {
                let mut values =
                    fields(node, "value").into_iter().map(|it| self.word(it)).collect_vec();
                if values.is_empty() {
                    values.push(vec![quoted(parameter("@"))]);
                }
                let name = self.text_of(field("variable")?).to_owned();
                Statement::For { name, values, body: boxed(field("body")?) }
            }
            "while_statement" => {
                let mut condition = self.sequence(fields(node, "condition"));
                if all.first()?.kind() == "until" {
                    condition = Statement::Not(condition).into();
                }
                Statement::While { condition, body: boxed(field("body")?) }
            }
            "c_style_for_statement" => Statement::While {
                condition: self.arithmetic(all.split_last()?.1).into(),
                body: boxed(field("body")?),
            },
            "function_definition" => Statement::Function {
                name: self.text_of(field("name")?).to_owned(),
                body: self.statement(field("body")?).into(),
            },
            _ => return None,
        })
    }

    fn command(self, nodes: &[Node]) -> Statement {
        let (assignments, words) = self.assignments_and_words(nodes);
        Statement::Command { assignments, words }
    }

    fn assignments_and_words(self, nodes: &[Node]) -> (Vec<Assignment>, Vec<Word>) {
        let nodes = nodes.iter().filter(|node| !node.kind().ends_with("_redirect"));
        let (assignments, words): (Vec<_>, Vec<_>) =
            nodes.partition(|node| node.kind() == "variable_assignment");
        (
            assignments.into_iter().filter_map(|node| self.assignment(node)).collect(),
            words.into_iter().map(|node| self.word(node)).collect(),
        )
    }

    fn assignment(self, node: Node) -> Option<Assignment> {
        let target = node.child_by_field_name("name")?;
        if let Some(array) = target.child_by_field_name("name") {
            let name = self.text_of(array).to_owned();
            return Some(Assignment { name, value: vec![quoted(PieceKind::Unknown)] });
        }
        let name = self.text_of(target);
        let earlier = (node.child(1)?.kind() == "+=").then(|| quoted(parameter(name)));
        let value = node.child_by_field_name("value").into_iter().flat_map(|it| self.word(it));
        Some(Assignment {
            name: name.to_owned(),
            value: earlier.into_iter().chain(value).collect(),
        })
    }

    /// The grammar files under a redirection whatever follows it on its line.
    fn redirected(self, node: Node) -> Option<Statement> {
        let body = node.child_by_field_name("body");
        let mut body = body.map_or(Statement::Sequence(Vec::new()), |body| self.statement(body));
        let (mut files, mut pending) = (Vec::new(), fields(node, "redirect"));
        while let Some(redirect) = pending.pop() {
            let mut words = fields(redirect, "destination").into_iter().map(|it| self.word(it));
            let writes = |it: &Node| matches!(it.kind(), ">" | ">>" | "&>" | "&>>" | ">|");
            files.extend(words.next().filter(|_| children(redirect).iter().any(writes)));
            let arguments = fields(redirect, "argument").into_iter().map(|it| self.word(it));
            for word in words.chain(arguments) {
                let Statement::Command { words, .. } = &mut body else { return None };
                words.push(word);
            }
            let goes_on = |it: &Node| matches!(it.kind(), "pipeline" | "&&" | "||");
            if children(redirect).iter().any(goes_on) {
                return None;
            }
            pending.extend(fields(redirect, "redirect"));
        }
        Some(Statement::Redirected { body: body.into(), files })
    }

    /// Rewrites what stands in `[ ]` or `[[ ]]` as calls of `test`.
    fn test(self, expression: Node) -> Statement {
        let unevaluated = Statement::Unevaluated(Vec::new());
        let Some(inner) = self.deeper() else { return unevaluated };
        let all = children(expression);
        match all[..] {
            [left, and, right] if and.kind() == "&&" => {
                Statement::And(inner.test(left).into(), inner.test(right).into())
            }
            [left, or, right] if or.kind() == "||" => {
                Statement::Or(inner.test(left).into(), inner.test(right).into())
            }
            [not, operand] if not.kind() == "!" => Statement::Not(inner.test(operand).into()),
            _ if matches!(expression.kind(), "unary_expression" | "binary_expression") => {
                let name = vec![quoted(PieceKind::Text("test".into()))];
                let words = [name].into_iter().chain(all.iter().map(|it| inner.word(*it)));
                Statement::Command { assignments: Vec::new(), words: words.collect() }
            }
            _ => unevaluated,
        }
    }

    fn arithmetic(self, nodes: &[Node]) -> Statement {
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let names = nodes.iter().flat_map(|node| self.text_of(*node).split(is_separator));
        Statement::Unevaluated(names.filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    /// `nodes` are those of an `if`, or of an `elif` followed by the clauses after it.
    fn conditional(self, nodes: &[Node]) -> Option<Statement> {
        let then = nodes.iter().position(|node| node.kind() == "then")?;
        let is_clause = |node: &Node| matches!(node.kind(), "elif_clause" | "else_clause");
        let (own, clauses) =
            nodes.split_at(nodes.iter().position(is_clause).unwrap_or(nodes.len()));
        let otherwise = match clauses {
            [elif, rest @ ..] if elif.kind() == "elif_clause" => {
                self.deeper()?.conditional(&[&children(*elif), rest].concat())?.into()
            }
            _ => self.sequence(clauses.iter().copied()),
        };
        Some(Statement::If {
            condition: self.sequence(own.get(..then)?.iter().copied()),
            then: self.sequence(own[then..].iter().copied()),
            otherwise,
        })
    }

    /// `None` for one that falls through to the next.
    fn arm(self, item: Node) -> Option<Arm> {
        let patterns = fields(item, "value").into_iter().map(|it| self.word(it)).collect();
        let body = children(item).into_iter().skip_while(|node| node.kind() != ")");
        item.child_by_field_name("fallthrough")
            .is_none()
            .then(|| Arm { patterns, body: *self.sequence(body) })
    }

    fn word(self, node: Node) -> Word {
        let (text, unknown) = (self.text_of(node), || vec![unquoted(PieceKind::Unknown)]);
        let Some(inner) = self.deeper() else { return unknown() };
        match node.kind() {
            "command_name" | "concatenation" => {
                children(node).into_iter().flat_map(|it| inner.word(it)).collect()
            }
            "raw_string" => vec![quoted(PieceKind::Text(text.trim_matches('\'').to_owned()))],
            "string" => inner.string(node),
            "simple_expansion" | "expansion" => {
                vec![unquoted(inner.expansion(node).unwrap_or(PieceKind::Unknown))]
            }
            "command_substitution" => {
                vec![unquoted(PieceKind::Output(*inner.sequence(children(node))))]
            }
            // Braces may expand to several words, and a pattern's quotes are not parsed.
            _ if text.contains(['{', '(', '"', '\'', '$', '`']) => unknown(),
            _ if node.child_count() == 0 => bare_word(text),
            _ => unknown(),
        }
    }

    fn string(self, node: Node) -> Word {
        let literal = |range| {
            let text = self.text.get(range).filter(|text: &&str| !text.is_empty());
            text.map(|text| quoted(PieceKind::Text(unescape_in_quotes(text))))
        };
        let (mut word, mut start) = (Vec::new(), node.start_byte() + self.indent_of(node) + 1);
        let is_expansion = |it: &Node| it.is_named() && it.kind() != "string_content";
        for expansion in children(node).into_iter().filter(is_expansion) {
            word.extend(literal(start..expansion.start_byte() + self.indent_of(expansion)));
            word.extend(self.word(expansion).into_iter().map(|piece| quoted(piece.kind)));
            start = expansion.end_byte();
        }
        word.extend(literal(start..node.end_byte() - 1));
        word.extend(word.is_empty().then(|| quoted(PieceKind::Text(String::new()))));
        word
    }

    /// Inside quotes, the grammar may count the white space before a node as part of it.
    fn indent_of(self, node: Node) -> usize {
        let text = self.text_of(node);
        text.len() - text.trim_start().len()
    }

    fn expansion(self, node: Node) -> Option<PieceKind> {
        let all = children(node);
        let inside = all.get(1..all.len().checked_sub(usize::from(node.kind() == "expansion"))?)?;
        let (name, rest) = inside.split_first()?;
        let name = match self.text_of(*name) {
            "BASH_SOURCE[0]" => "BASH_SOURCE",
            text if name.kind().ends_with("variable_name") => text,
            _ => return None,
        };
        let operation = rest.split_first().map(|(operator, operand)| {
            let operand = operand.iter().flat_map(|node| self.word(*node));
            (self.text_of(*operator).to_owned(), operand.collect())
        });
        Some(PieceKind::Parameter { name: name.to_owned(), operation })
    }
}

/// A backslash quotes the next character, and a leading `~/` stands for the home folder.
fn bare_word(text: &str) -> Word {
    let (mut word, mut rest) = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            (vec![quoted(parameter("HOME"))], rest)
        }
        Some(_) => return vec![quoted(PieceKind::Unknown)],
        None => (Vec::new(), text),
    };
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let (character, after) = escaped.split_at(escaped.chars().next().map_or(0, char::len_utf8));
        word.push(unquoted(PieceKind::Text(plain.to_owned())));
        word.push(quoted(PieceKind::Text(character.replace('\n', ""))));
        rest = after;
    }
    word.push(unquoted(PieceKind::Text(rest.to_owned())));
    word
}

fn unescape_in_quotes(text: &str) -> String {
    let (mut plain, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && "$`\"\\\n".contains(*next)) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(character)),
        }
    }
    plain
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn fields<'t>(node: Node<'t>, name: &str) -> Vec<Node<'t>> {
    node.children_by_field_name(name, &mut node.walk())
        .filter(|it| it.kind() != "comment")
        .collect()
}

fn unparsed(node: Node) -> Statement {
    Statement::Unparsed(node.start_position().row + 1)
}

fn parameter(name: &str) -> PieceKind {
    PieceKind::Parameter { name: name.to_owned(), operation: None }
}

fn quoted(kind: PieceKind) -> Piece {
    Piece { kind, is_quoted: true }
}

fn unquoted(kind: PieceKind) -> Piece {
    Piece { kind, is_quoted: false }
}
