//! Tells how much memory a TOML text will take while it is parsed, which can be 300 times its size.

use phasegate_budget::{
    Claim,
    memory::{self, OverBudget},
};
use toml_parser::{Source, lexer::TokenKind};

/// Sets that much of the process's budget aside.
pub(crate) fn claim_for_parsing(text: &str) -> Result<Claim, OverBudget> {
    memory::claim(if text.len() <= SURELY_AFFORDABLE { 0 } else { estimate(text) })
}

fn estimate(text: &str) -> u64 {
    let mut bytes = 2 * text.len() as u64;
    let mut last_header = "";
    // Up to here, the line repeats the header before it. That opens one table, however many parts its name has.
    let mut repeats_until = 0;
    let mut starts_line = true;
    for token in Source::new(text).lex() {
        let start = token.span().start();
        if starts_line && token.kind() == TokenKind::LeftSquareBracket {
            let header = text[start..].lines().next().unwrap_or_default();
            if header.starts_with("[[") && std::mem::replace(&mut last_header, header) == header {
                repeats_until = start + header.len();
            }
            bytes += TABLE;
        }
        starts_line = token.kind() == TokenKind::Newline;
        bytes += TOKEN;
        bytes += match token.kind() {
            _ if start < repeats_until => 0,
            TokenKind::Dot | TokenKind::LeftCurlyBracket => TABLE,
            TokenKind::Equals | TokenKind::Comma => VALUE,
            TokenKind::LeftSquareBracket => 2 * VALUE,
            _ => 0,
        };
    }
    bytes
}

/// A text of up to this size is parsed whatever the budget.
pub(crate) const SURELY_AFFORDABLE: usize = 16 * 1024;

const TOKEN: u64 = 56;
const VALUE: u64 = 200;
const TABLE: u64 = 600;
