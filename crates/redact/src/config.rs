//! Finds the secrets in a config, for the errors that quote it. The TOML may be broken, so no parser will do.

use std::ops::Range;

use memchr::memmem;

use crate::{
    Form, MASK, Redactor,
    body::quoted,
    find::{in_words, leading},
    names::{is_among, is_credential, is_descriptive, words},
    secret::{Found, Kind},
};

/// What an error shows of a TOML file.
#[derive(Debug)]
pub struct ConfigExcerpt {
    /// The line, without its secrets.
    pub line: String,
    /// The part of that line at which the error points.
    pub marked: Range<usize>,
    /// The message, without its own secrets and those of the line.
    pub message: String,
}

impl ConfigExcerpt {
    /// `line` is a line of `text` or a part of one, and `marked` lies within it.
    pub fn new(text: &str, line: Range<usize>, marked: Range<usize>, message: &str) -> Self {
        let mut found = Found::default();
        in_toml(text, line.clone(), &mut found);
        found.0.retain(|secret| secret.range.end > line.start && secret.range.start < line.end);

        let mut redactor = Redactor::default();
        // A message names the user and never the password. Hiding the name would tell that the two are the same.
        for secret in found.0.iter().filter(|secret| secret.name != "users") {
            redactor.learn_secret(&text.as_bytes()[secret.range.clone()]);
        }

        let mut shown = String::new();
        let mut used = line.start;
        let mut moved = marked.start - line.start..marked.end - line.start;
        for secret in found.merged() {
            let start = text.floor_char_boundary(secret.range.start).max(used);
            let end = text.ceil_char_boundary(secret.range.end).min(line.end);
            shown += &text[used..start];
            // A mark inside of the secret grows to cover the mask.
            let after_mask = |at: usize| shown.len() + MASK.len() + at.saturating_sub(end);
            if marked.start > start {
                moved.start = if marked.start < end { shown.len() } else { after_mask(marked.start) };
            }
            if marked.end > start {
                moved.end = after_mask(marked.end);
            }
            shown += MASK;
            used = end;
        }
        shown += &text[used..line.end];
        Self { line: shown, marked: moved, message: redactor.hide_text(Form::Words, message) }
    }
}

/// As much of a key's path as tells what its value is.
#[derive(Clone, Copy, Default)]
struct Key<'a> {
    name: &'a [u8],
    parent: &'a [u8],
    is_of_a_response: bool,
}

impl<'a> Key<'a> {
    fn child(self, name: &'a [u8]) -> Self {
        Self { name, parent: self.name, is_of_a_response: is_among(self.parent, &["response"]) }
    }

    /// The name of the secret that `value` is under this key, if it is one.
    fn secret(self, value: &[u8]) -> Option<&'a [u8]> {
        if is_among(self.parent, &["users"]) || is_among(self.name, &["users"]) {
            return Some(b"users");
        }
        let is_secret = if is_among(self.parent, &["set", "add", "headers"]) {
            let is_variable = value.starts_with(b"$") || value.starts_with(b"{{");
            let is_plain = self.is_of_a_response || is_variable || is_descriptive(self.name);
            is_credential(self.name) || (!is_plain && value.len() >= Kind::Sure.shortest_copy())
        } else if words(self.name).last().is_some_and(|it| is_among(it, &["file"])) {
            // People paste the secret where its file's name belongs.
            let holds_secrets = is_credential(self.name) || is_among(self.name, &["keys_file", "users_file"]);
            holds_secrets && !is_evidently_a_path(value)
        } else {
            // Such a key says where the secret is.
            let is_a_place = is_among(self.name, &["key", "cookie"])
                || words(self.name).last().is_some_and(|it| is_among(it, &["header", "url"]));
            let is_pem = memmem::find(value, b"PRIVATE KEY").is_some();
            is_pem || is_credential(self.name) && !is_a_place && !is_among(value, &["true", "false"])
        };
        is_secret.then_some(self.name)
    }
}

/// Whether it has a folder or an extension, and none of the capitals and signs that random text has.
fn is_evidently_a_path(value: &[u8]) -> bool {
    let extension = value.iter().rposition(|&byte| byte == b'.').map(|dot| &value[dot + 1..]);
    let has_extension = extension.is_some_and(|it| it.len() <= 8 && it.iter().all(u8::is_ascii_lowercase));
    let is_plain = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"/._-".contains(byte);
    value.iter().all(is_plain) && (has_extension || value.contains(&b'/'))
}

fn in_toml(text: &str, line: Range<usize>, found: &mut Found) {
    // It starts at the table's header, which says what the keys mean.
    let mut at = text[..line.start].rfind("\n[").unwrap_or(0);
    let text = text.as_bytes();
    let mut table = Key::default();
    let mut key = table;
    let mut wants_key = true;
    // Each open bracket, with the key that it is the value of.
    let mut open: Vec<(u8, Key<'_>)> = Vec::new();
    while at < line.end {
        let (length, content) = token(&text[at..], wants_key);
        let content = at + content.start..at + content.end;
        match (text[at], open.last().copied()) {
            (b'\n', None) => {
                key = table;
                wants_key = true;
            }
            (b'\n' | b',', Some((bracket, outer))) => {
                key = outer;
                wants_key = bracket == b'{';
            }
            (b'[', None) if wants_key => key = Key::default(),
            (b']', None) if wants_key => table = key,
            (bracket @ (b'[' | b'{'), _) => {
                open.push((bracket, key));
                wants_key = bracket == b'{';
            }
            (b']' | b'}', Some((_, outer))) => {
                open.pop();
                key = outer;
                wants_key = false;
            }
            (b'=' | b':', _) => wants_key = false,
            (b' ' | b'\t' | b'.' | b',' | b']' | b'}', _) => {}
            (first, _) if wants_key && first != b'#' => key = key.child(&text[content]),
            _ if content.end < line.start => {}
            _ => in_value(key, &text[content.clone()], content.start, found),
        }
        at += length;
    }
    // Whatever is no key or value, such as a URL on a line of its own.
    in_words(&text[line.clone()], line.start, found);
}

/// The length of the token with which `text` starts, and where its content is.
fn token(text: &[u8], wants_key: bool) -> (usize, Range<usize>) {
    let content = match text {
        [b'"', b'"', b'"', rest @ ..] | [b'\'', b'\'', b'\'', rest @ ..] => {
            3..3 + memmem::find(rest, &text[..3]).unwrap_or(rest.len())
        }
        [b'"' | b'\'', ..] => 1..1 + quoted(text).len(),
        [b'#', ..] => 0..leading(text, |byte| byte != b'\n').len(),
        [first, ..] if b" \t\n[]{},=:.".contains(first) => 0..1,
        _ if wants_key => 0..leading(text, |byte| !b" \t\n[]{},=:.".contains(&byte)).len(),
        _ => 0..leading(text, |byte| !b"\n]},".contains(&byte)).len(),
    };
    let is_closed = text[content.end..].starts_with(&text[..content.start]);
    (content.end + if is_closed { content.start } else { 0 }, content)
}

fn in_value(key: Key<'_>, value: &[u8], offset: usize, found: &mut Found) {
    if let Some(name) = key.secret(value) {
        return found.add(offset..offset + value.len(), name, Kind::Sure);
    } else if key.name.ends_with(b"when") {
        return in_condition(value, offset, found);
    }
    // A URL is often wrong just because its password has a character that ends a URL, or because it has no scheme.
    let scheme = leading(value, |byte| byte.is_ascii_alphabetic()).len();
    let start = if value[scheme..].starts_with(b"://") { scheme + 3 } else { 0 };
    let end = value.iter().rposition(|&byte| byte == b'@').unwrap_or(start);
    let has_password = value[start..end].split_last().is_some_and(|(_, rest)| rest.contains(&b':'));
    if has_password && (start > 0 || !value.contains(&b' ')) {
        found.add(offset + start..offset + end, key.name, Kind::Sure);
    }
}

/// The strings with which a credential is compared, and long ones for a header of the operator's own.
pub(crate) fn in_condition(text: &[u8], offset: usize, found: &mut Found) {
    in_words(text, offset, found);
    let mut compared: Option<(&[u8], Kind)> = None;
    let mut at = 0;
    while at < text.len() {
        let syntax = leading(&text[at..], |byte| byte != b'"');
        for word in words(syntax) {
            match word {
                b"and" | b"or" | b"xor" => compared = None,
                b"cookie" => compared = Some((word, Kind::Perhaps)),
                _ => {}
            }
        }
        let start = text.len().min(at + syntax.len() + 1);
        let string = leading(&text[start..], |byte| byte != b'"');
        at = start + string.len() + 1;

        // In TOML's double quotes, the rule's own are escaped.
        let [syntax, string] = [syntax, string].map(|part| part.strip_suffix(b"\\").unwrap_or(part));
        if syntax.ends_with(b"[") {
            let is_own = syntax.ends_with(b"headers[") && !is_descriptive(string);
            let kind = if is_credential(string) { Some(Kind::Sure) } else { is_own.then_some(Kind::Perhaps) };
            compared = kind.map(|kind| (string, kind));
        } else if let Some((name, kind)) = compared
            && (kind == Kind::Sure || string.len() >= kind.shortest_copy())
        {
            found.add(offset + start..offset + start + string.len(), name, kind);
        }
    }
}
