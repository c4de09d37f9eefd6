//! Splits text into words as NGINX does, and skips Lua blocks as its Lua module does.

pub(super) struct Lexer<'a> {
    rest: &'a str,
    pub(super) line: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Token {
    Word(String),
    Semicolon,
    Open,
    Close,
    End,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1 }
    }

    /// The next token, and the line on which it starts.
    pub(super) fn next(&mut self) -> (usize, Result<Token, &'static str>) {
        loop {
            self.skip(self.rest.len() - self.rest.trim_start_matches(BLANKS).len());
            if !self.rest.starts_with('#') {
                return (self.line, self.token());
            }
            self.skip_line();
        }
    }

    fn token(&mut self) -> Result<Token, &'static str> {
        let token = match self.rest.chars().next() {
            None => return Ok(Token::End),
            Some(';') => Token::Semicolon,
            Some('{') => Token::Open,
            Some('}') => Token::Close,
            Some(quote @ ('"' | '\'')) => {
                let end = self.closing(quote).ok_or("this quote is never closed")?;
                let word = unescape(&self.rest[1..end]);
                self.skip(end + 1);
                return Ok(Token::Word(word));
            }
            Some(_) => return Ok(Token::Word(self.bare_word())),
        };
        self.skip(1);
        Ok(token)
    }

    fn bare_word(&mut self) -> String {
        let (mut is_escaped, mut after_dollar) = (false, false);
        let end = self.rest.char_indices().find(|&(_, c)| {
            let ends = !is_escaped && (BLANKS.contains(&c) || c == ';' || (c == '{' && !after_dollar));
            is_escaped = !is_escaped && c == '\\';
            after_dollar = c == '$';
            ends
        });
        let end = end.map_or(self.rest.len(), |(at, _)| at);
        let word = unescape(&self.rest[..end]);
        self.skip(end);
        word
    }

    /// Gives a Lua block up to its closing `}`, and skips that. Braces in strings and comments do not count.
    pub(super) fn lua(&mut self) -> Result<&'a str, &'static str> {
        let start = self.rest;
        const UNCLOSED: &str = "this Lua block is never closed";
        let mut depth = 1usize;
        while depth > 0 {
            let next = self.rest.chars().next().ok_or(UNCLOSED)?;
            let comment = self.rest.strip_prefix("--");
            if let Some(closer) = long_bracket_closer(comment.unwrap_or(self.rest)) {
                self.skip(self.rest.find(&closer).ok_or(UNCLOSED)? + closer.len());
            } else if comment.is_some() {
                self.skip_line();
            } else if matches!(next, '"' | '\'') {
                self.skip(self.closing(next).ok_or(UNCLOSED)? + 1);
            } else {
                depth = depth + usize::from(next == '{') - usize::from(next == '}');
                self.skip(next.len_utf8());
            }
        }
        Ok(&start[..start.len() - self.rest.len() - 1])
    }

    /// Where the string that starts here ends.
    fn closing(&self, quote: char) -> Option<usize> {
        let mut is_escaped = false;
        let found = self.rest.char_indices().skip(1).find(|&(_, c)| {
            let ends = !is_escaped && c == quote;
            is_escaped = !is_escaped && c == '\\';
            ends
        });
        found.map(|(at, _)| at)
    }

    fn skip_line(&mut self) {
        self.skip(self.rest.find('\n').unwrap_or(self.rest.len()));
    }

    fn skip(&mut self, bytes: usize) {
        let (skipped, rest) = self.rest.split_at(bytes);
        self.line += skipped.bytes().filter(|&byte| byte == b'\n').count();
        self.rest = rest;
    }
}

/// `]==]` for text that starts with `[==[`.
fn long_bracket_closer(text: &str) -> Option<String> {
    let inner = text.strip_prefix('[')?;
    let after = inner.trim_start_matches('=');
    after.starts_with('[').then(|| format!("]{}]", &inner[..inner.len() - after.len()]))
}

/// Any other backslash stays, which is how `\.` reaches a regex.
fn unescape(word: &str) -> String {
    if !word.contains('\\') {
        return word.into();
    }
    let (mut out, mut characters) = (String::new(), word.chars().peekable());
    while let Some(character) = characters.next() {
        out.push(match characters.next_if(|next| character == '\\' && "\"'\\trn".contains(*next)) {
            Some('t') => '\t',
            Some('r') => '\r',
            Some('n') => '\n',
            Some(escaped) => escaped,
            None => character,
        });
    }
    out
}

const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_end_where_they_do_for_nginx() {
        let mut lexer = Lexer::new("a#b ${c}d \"e; \\\"f\" \\.g\\\\ h} # i\r\n'';");
        for word in ["a#b", "${c}d", "e; \"f", "\\.g\\", "h}", ""] {
            assert_eq!(lexer.next().1, Ok(Token::Word(word.into())));
        }
        assert_eq!(lexer.next(), (2, Ok(Token::Semicolon)));
    }

    #[test]
    fn braces_in_lua_strings_and_comments_do_not_count() {
        let mut lexer = Lexer::new("t = {#x, '}'} -- it's }\n s = [=[ ]] } ]=] --[[\n } ]] } next");
        assert!(lexer.lua().unwrap().ends_with("} ]] "));
        assert_eq!(lexer.next(), (3, Ok(Token::Word("next".into()))));
    }
}
