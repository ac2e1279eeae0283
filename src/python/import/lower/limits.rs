//! Bounds the memory that one file can take. ruff's parser accepts any depth of nesting.

use ruff_python_ast::token::TokenKind;
use ruff_python_parser::{Mode, lexer};

pub const MAX_SOURCE_LEN: usize = 16 << 20;
/// The deepest tree that is lowered. CPython's own limits are of this order.
pub const MAX_DEPTH: usize = 400;
/// A file of this size cannot nest deeply enough to matter, so it is not lexed twice.
const MAX_UNCHECKED_LEN: usize = 64 << 10;
const MAX_NESTED_TOKENS: usize = 20_000;

/// Returns whether too many tokens may be nested in each other. Tokens may be so unless a comma or
/// the end of a statement is between them.
pub fn is_too_deep_to_parse(source: &str) -> bool {
    if source.len() <= MAX_UNCHECKED_LEN {
        return false;
    }
    let mut lexer = lexer::lex(source, Mode::Module);
    // A lambda's parameters have commas, so lambdas are counted apart.
    let (mut depth, mut lambdas, mut depth_at_brackets) = (0, 0, Vec::new());
    while depth + lambdas <= MAX_NESTED_TOKENS {
        match lexer.next_token() {
            TokenKind::EndOfFile => return false,
            TokenKind::Newline | TokenKind::Semi if depth_at_brackets.is_empty() => {
                (depth, lambdas) = (0, 0);
            }
            TokenKind::Lpar | TokenKind::Lsqb | TokenKind::Lbrace => {
                depth += 1;
                depth_at_brackets.push(depth);
            }
            TokenKind::Rpar | TokenKind::Rsqb | TokenKind::Rbrace => {
                depth = depth_at_brackets.pop().unwrap_or(depth);
            }
            TokenKind::Comma => depth = depth_at_brackets.last().copied().unwrap_or(0),
            TokenKind::Lambda => lambdas += 1,
            TokenKind::String | TokenKind::Comment | TokenKind::NonLogicalNewline => {}
            _ => depth += 1,
        }
    }
    true
}
