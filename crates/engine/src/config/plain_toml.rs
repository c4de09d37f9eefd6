//! A quick reader for the plain TOML that nearly all zones are written in. With the `toml` crate, parsing is the
//! largest part of loading a fleet.
//!
//! It reports no error and decides no doubt. At anything else than tables, one-line strings, decimal integers,
//! booleans, lists and inline tables it gives up, and the `toml` crate reads the whole text.

use std::{borrow::Cow, ops::Range};

use super::tree::{Entry, Item, Toml};

/// What the `toml` crate would make of `text`, or `None`.
pub(super) fn parse(text: &str) -> Option<Toml<'_>> {
    // Apart from tabs and line ends these are an error nearly everywhere, so nothing below looks for them.
    let is_control = |byte: u8| (byte < b' ' && byte != b'\n' && byte != b'\t') || byte == 0x7f;
    if text.bytes().fold(false, |found, byte| found | is_control(byte)) {
        return None;
    }
    let (mut reader, mut root) = (Reader { text, at: 0 }, Vec::new());
    reader.lines(&mut root)?;
    while reader.peek().is_some() {
        let table = reader.header(&mut root)?;
        reader.end_of_line()?;
        reader.lines(table)?;
    }
    Some(Toml::Table(root))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

type Table<'a> = Vec<Entry<'a>>;
type Key<'a> = (Cow<'a, str>, Range<usize>);

impl<'a> Reader<'a> {
    /// Reads `key = value` lines, up to the next header or the end.
    fn lines(&mut self, table: &mut Table<'a>) -> Option<()> {
        loop {
            self.skip_empty_lines();
            if matches!(self.peek(), None | Some(b'[')) {
                return Some(());
            }
            self.pair(table, 0)?;
            self.end_of_line()?;
        }
    }

    /// Reads `[a.b]` or `[[a.b]]`, and gives the new table. One that exists already is never opened again.
    fn header<'t>(&mut self, mut table: &'t mut Table<'a>) -> Option<&'t mut Table<'a>> {
        let start = self.at;
        self.expect(b'[')?;
        let is_list = self.eat(b'[');
        let (mut key, mut depth) = (self.key()?, 0);
        while self.eat(b'.') {
            depth = deeper(depth)?;
            let item = find_or_add(table, key).filter(|item| self.is_made_by_header(item))?;
            table = match &mut item.value {
                Toml::Array(items) => items.last_mut()?.table()?,
                Toml::Table(inner) => inner,
                _ => return None,
            };
            key = self.key()?;
        }
        self.expect(b']')?;
        if !is_list {
            return add(table, key, Item { value: Toml::Table(Vec::new()), span: start..self.at })?.table();
        }
        self.expect(b']')?;
        let item = match table.iter().position(|entry| entry.key == key.0) {
            Some(at) => &mut table[at].item,
            None => add(table, key, Item { value: Toml::Array(Vec::new()), span: start..self.at })?,
        };
        let (true, Toml::Array(items)) = (self.is_made_by_header(item), &mut item.value) else { return None };
        items.push(Item { value: Toml::Table(Vec::new()), span: start..self.at });
        items.last_mut()?.table()
    }

    /// Whether a header may add to `item`. Only what came from one has its place on a header's line.
    fn is_made_by_header(&self, item: &Item<'_>) -> bool {
        let before = &self.text.as_bytes()[..=item.span.start];
        let line = &before[memchr::memrchr(b'\n', before).map_or(0, |at| at + 1)..];
        // A line of a list that spans lines may start alike, but no header can reach into such a list.
        line.len() <= MAX_HEADER && line.trim_ascii_start().starts_with(b"[")
    }

    fn pair(&mut self, mut table: &mut Table<'a>, mut depth: usize) -> Option<()> {
        let mut key = self.key()?;
        while self.eat(b'.') {
            depth = deeper(depth)?;
            let item = find_or_add(table, key)?;
            // An inline table is complete.
            if self.text.as_bytes()[item.span.start] == b'{' {
                return None;
            }
            table = item.table()?;
            key = self.key()?;
        }
        self.expect(b'=')?;
        self.skip_blanks();
        add(table, key, self.value(depth)?).map(|_| ())
    }

    /// Reads one part of a key, and the blanks around it.
    fn key(&mut self) -> Option<Key<'a>> {
        self.skip_blanks();
        let start = self.at;
        let name = match self.peek()? {
            b'"' | b'\'' => self.string()?,
            _ => self.word()?.into(),
        };
        let span = start..self.at;
        self.skip_blanks();
        Some((name, span))
    }

    fn value(&mut self, depth: usize) -> Option<Item<'a>> {
        let start = self.at;
        let value = match self.peek()? {
            b'"' | b'\'' => Toml::String(self.string()?),
            b'[' => Toml::Array(self.list(deeper(depth)?)?),
            b'{' => Toml::Table(self.inline_table(deeper(depth)?)?),
            _ => match self.word()? {
                "true" => Toml::Boolean(true),
                "false" => Toml::Boolean(false),
                digits if digits == "0" || matches!(digits.as_bytes()[0], b'1'..=b'9') => {
                    Toml::Integer(Some(digits.parse().ok()?))
                }
                _ => return None,
            },
        };
        Some(Item { value, span: start..self.at })
    }

    fn list(&mut self, depth: usize) -> Option<Vec<Item<'a>>> {
        self.expect(b'[')?;
        let mut items = Vec::new();
        loop {
            self.skip_empty_lines();
            if self.eat(b']') {
                return Some(items);
            }
            items.push(self.value(depth)?);
            self.skip_empty_lines();
            if !self.eat(b',') {
                return self.expect(b']').map(|()| items);
            }
        }
    }

    fn inline_table(&mut self, depth: usize) -> Option<Table<'a>> {
        self.expect(b'{')?;
        self.skip_blanks();
        let mut table = Vec::new();
        while !self.eat(b'}') {
            if !table.is_empty() {
                self.expect(b',')?;
            }
            self.pair(&mut table, depth)?;
            self.skip_blanks();
        }
        Some(table)
    }

    /// The opening of a multi-line string reads as an empty string and a quote, at which every caller gives up.
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let (quote, mut unescaped) = (self.peek()?, String::new());
        let escape = if quote == b'"' { b'\\' } else { quote };
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let length = memchr::memchr3(quote, escape, b'\n', rest.as_bytes())?;
            self.at += length;
            if self.eat(quote) {
                let last = &rest[..length];
                return Some(if unescaped.is_empty() { last.into() } else { (unescaped + last).into() });
            }
            self.expect(b'\\')?;
            unescaped.reserve(length + 64);
            unescaped.push_str(&rest[..length]);
            unescaped.push(match self.peek()? {
                byte @ (b'"' | b'\\') => byte.into(),
                b'n' => '\n',
                b't' => '\t',
                _ => return None,
            });
            self.at += 1;
        }
    }

    fn word(&mut self) -> Option<&'a str> {
        let start = self.at;
        self.skip(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
        (self.at > start).then(|| &self.text[start..self.at])
    }

    fn end_of_line(&mut self) -> Option<()> {
        self.skip_blanks();
        if self.eat(b'#') {
            self.skip(|byte| byte != b'\n');
        }
        (self.eat(b'\n') || self.peek().is_none()).then_some(())
    }

    fn skip_empty_lines(&mut self) {
        while self.peek().is_some() && self.end_of_line().is_some() {}
    }

    fn skip_blanks(&mut self) {
        self.skip(|byte| byte == b' ' || byte == b'\t');
    }

    fn skip(&mut self, is_skipped: impl Fn(u8) -> bool) {
        self.at += self.text.as_bytes()[self.at..].iter().take_while(|&&byte| is_skipped(byte)).count();
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then_some(())
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }
}

impl<'a> Item<'a> {
    fn table(&mut self) -> Option<&mut Table<'a>> {
        if let Toml::Table(table) = &mut self.value { Some(table) } else { None }
    }
}

/// What `key` holds, which by default is a new table.
fn find_or_add<'t, 'a>(table: &'t mut Table<'a>, key: Key<'a>) -> Option<&'t mut Item<'a>> {
    match table.iter().position(|entry| entry.key == key.0) {
        Some(at) => Some(&mut table[at].item),
        None => {
            let span = key.1.clone();
            add(table, key, Item { value: Toml::Table(Vec::new()), span })
        }
    }
}

fn add<'t, 'a>(
    table: &'t mut Table<'a>,
    (key, key_span): Key<'a>,
    item: Item<'a>,
) -> Option<&'t mut Item<'a>> {
    if table.len() == MAX_KEYS || table.iter().any(|entry| entry.key == key) {
        return None;
    }
    table.push(Entry { key, key_span, item });
    table.last_mut().map(|entry| &mut entry.item)
}

fn deeper(depth: usize) -> Option<usize> {
    (depth < MAX_DEPTH).then_some(depth + 1)
}

/// Of one table. They are searched one by one.
const MAX_KEYS: usize = 64;
/// Bytes of a header's line, which each later header looks at again.
const MAX_HEADER: usize = 256;
const MAX_DEPTH: usize = 8;

#[cfg(test)]
mod tests {
    use super::*;

    /// Says whether the quick reader took `text`.
    fn agrees(text: &str) -> bool {
        let Some(quick) = parse(text) else { return false };
        assert_eq!(Toml::parse(text).ok(), Some(quick), "{text:?}");
        true
    }

    const ZONE: &str = r#"# A shop.
hosts = [
    "shop.example", # and
    '*.shop.example',
]
lists.blocked.file = "a\\b\t\n"
lists . "é" = { a.b = 0, a.c = [[1], []], 'd' = {} }

[[modules.firewall.rules]] # one
when = "http.host eq \"é\""
status = 403
[modules.firewall.body]
[[ modules.firewall.rules ]]
shared = false
[modules.firewall.rules.more]
on = true"#;

    #[test]
    fn a_usual_zone_is_read_as_the_toml_crate_reads_it() {
        assert!(agrees(ZONE));
    }

    #[test]
    fn no_change_of_one_character_makes_them_differ() {
        for (at, old) in ZONE.char_indices() {
            for new in "\"'\\[]{}.,=#\n\r\t 0-_e\u{7f}\u{a0}".chars().map(String::from).chain([String::new()])
            {
                agrees(&[&ZONE[..at], &new, &ZONE[at + old.len_utf8()..]].concat());
            }
        }
    }

    #[test]
    fn no_order_of_tables_and_keys_makes_them_differ() {
        let lines: Vec<_> = "[a]|[[a]]|[a.b]|[[a.b]]|[a.b.c]|[b]|a = 1|a.b = 1|a.b.c = 1|b.c = 1|a = {}|\
                             a = [{}]|b = []|b = { c = {}, c.d = 1 }|'a'.c = ''|a = [\n[1], {}]"
            .split('|')
            .collect();
        let text = |number: usize| [0, 4, 8, 12].map(|shift| lines[number >> shift & 15]).join("\n");
        let taken = (0..1 << 16).filter(|&number| agrees(&text(number))).count();
        assert!(taken > 1000, "{taken}");
    }
}
