//! PCRE's patterns, matched against bytes.
//!
//! Most run in linear time. Those with look-around or back-references backtrack, up to a limit on their steps.

use std::{fmt::Write, sync::OnceLock};

use fancy_regex::{BytesMode, RegexBuilder};
use regex_automata::{Input, meta, util::syntax};

pub struct Regex {
    engine: Engine,
    /// Whether it has any group that captures.
    pub has_groups: bool,
    /// For each named group, its number and the variable that it sets.
    pub named: Vec<(usize, usize)>,
}

enum Engine {
    /// Built for its first match, so that thousands of servers load quickly.
    Linear(String, OnceLock<Option<meta::Regex>>),
    Backtracking(Box<fancy_regex::Regex>),
}

/// Where each group starts and ends. One that took no part is empty.
pub type Groups = Vec<(usize, usize)>;

/// Matching took more steps or memory than any pattern may.
#[derive(Debug)]
pub struct TooCostly;

impl Regex {
    /// `variable` gives the variable for a group's name.
    pub fn new(
        pattern: &str,
        ignores_case: bool,
        mut variable: impl FnMut(&str) -> usize,
    ) -> Result<Self, String> {
        if pattern.len() > MAX_LENGTH {
            return Err(format!("a regex may have {MAX_LENGTH} bytes"));
        }
        let Translated { mut text, groups, backtracks } = translate(pattern)?;
        if ignores_case {
            text.insert_str(0, "(?i)");
        }
        let engine = if !backtracks && syntax::parse_with(&text, &on_bytes()).is_ok() {
            Engine::Linear(text, OnceLock::new())
        } else {
            let built =
                RegexBuilder::new(&text).bytes_mode(BytesMode::Ascii).backtrack_limit(MAX_STEPS).build();
            Engine::Backtracking(built.map_err(|error| format!("this regex cannot be used: {error}"))?.into())
        };
        let named = (1..).zip(&groups).filter_map(|(number, name)| Some((number, variable(name.as_ref()?))));
        Ok(Self { engine, has_groups: !groups.is_empty(), named: named.collect() })
    }

    /// On a match, writes over `groups`. They are left empty by a pattern without any.
    pub fn find(&self, subject: &[u8], groups: &mut Groups) -> Result<bool, TooCostly> {
        match &self.engine {
            Engine::Linear(text, built) => {
                let regex = built.get_or_init(|| build(text)).as_ref().ok_or(TooCostly)?;
                if !regex.is_match(subject) {
                    return Ok(false);
                }
                groups.clear();
                if self.has_groups {
                    let mut found = regex.create_captures();
                    regex.search_captures(&Input::new(subject), &mut found);
                    groups.extend(found.iter().map(|span| span.map_or((0, 0), |it| (it.start, it.end))));
                }
            }
            Engine::Backtracking(regex) => {
                let Some(found) = regex.captures(subject).map_err(|_| TooCostly)? else { return Ok(false) };
                groups.clear();
                let spans =
                    (0..found.len()).map(|at| found.get(at).map_or((0, 0), |it| (it.start(), it.end())));
                groups.extend(spans.filter(|_| self.has_groups));
            }
        }
        Ok(true)
    }
}

fn on_bytes() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false)
}

fn build(text: &str) -> Option<meta::Regex> {
    meta::Builder::new().syntax(on_bytes()).configure(meta::Config::new().utf8_empty(false)).build(text).ok()
}

/// The names of the groups in a word that may be a pattern.
pub(crate) fn group_names(word: &str) -> Vec<String> {
    translate(word).map(|it| it.groups.into_iter().flatten().collect()).unwrap_or_default()
}

#[derive(Default)]
struct Translated {
    text: String,
    /// Those that capture, each with its name.
    groups: Vec<Option<String>>,
    backtracks: bool,
}

/// Spells a pattern of PCRE so that our engines read it in the same way.
fn translate(pattern: &str) -> Result<Translated, String> {
    let mut out = Translated::default();
    let mut rest = pattern.as_bytes();
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'\\' => out.escape(&mut rest, false)?,
            b'[' => out.class(&mut rest)?,
            b'(' => out.group(&mut rest)?,
            // PCRE's `$` also holds before a line break at the very end.
            b'$' => out.text.push_str(r"(?:\n?\z)"),
            b'{' => match repetition(rest) {
                Some(length) => {
                    out.text.push('{');
                    out.text.extend(rest[..length].iter().map(|&byte| char::from(byte)));
                    rest = &rest[length..];
                    out.backtracks |= rest.first() == Some(&b'+');
                }
                None => out.literal(byte),
            },
            b'*' | b'+' | b'?' => {
                out.text.push(byte.into());
                out.backtracks |= rest.first() == Some(&b'+');
            }
            b'.' | b'^' | b'|' | b')' => out.text.push(byte.into()),
            _ => out.literal(byte),
        }
    }
    Ok(out)
}

/// The length of `2,5}` at the start of `rest`. Any other brace stands for itself.
fn repetition(rest: &[u8]) -> Option<usize> {
    let end = rest.iter().position(|byte| !byte.is_ascii_digit() && *byte != b',')?;
    let has_one_comma = rest[..end].iter().filter(|&&byte| byte == b',').count() <= 1;
    (rest[0].is_ascii_digit() && rest[end] == b'}' && has_one_comma).then_some(end + 1)
}

impl Translated {
    fn literal(&mut self, byte: u8) {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'_') {
            self.text.push(byte.into());
        } else {
            _ = write!(self.text, r"\x{byte:02X}");
        }
    }

    fn escape(&mut self, rest: &mut &[u8], is_in_class: bool) -> Result<(), String> {
        let byte = *rest.split_off_first().ok_or("this regex ends in a backslash")?;
        match byte {
            b'Q' => {
                let length = rest.windows(2).position(|pair| pair == br"\E").unwrap_or(rest.len());
                rest[..length].iter().for_each(|&byte| self.literal(byte));
                *rest = rest.get(length + 2..).unwrap_or_default();
            }
            b'x' => {
                let length = rest.iter().take(2).take_while(|byte| byte.is_ascii_hexdigit()).count();
                let digits = str::from_utf8(&rest[..length]).unwrap_or_default();
                self.literal(u8::from_str_radix(digits, 16).map_err(|_| r"write \x with two digits")?);
                *rest = &rest[length..];
            }
            b'0' if !rest.first().is_some_and(u8::is_ascii_digit) => self.literal(0),
            b'e' => self.literal(0x1b),
            b'h' => self.text.push_str(r"[\x20\t\xA0]"),
            b'b' if is_in_class => self.literal(8),
            b'Z' => self.text.push_str(r"(?:\n?\z)"),
            b'1'..=b'9' if !is_in_class => {
                self.backtracks = true;
                self.text.extend(['\\', byte.into()]);
            }
            b'd' | b'D' | b'w' | b'W' | b's' | b'S' | b'b' | b'B' | b'A' | b'z' | b'n' | b'r' | b't'
            | b'f' | b'a' => {
                self.text.extend(['\\', byte.into()]);
            }
            _ if byte.is_ascii_alphanumeric() => {
                return Err(format!(r"\{} is not supported in a regex", char::from(byte)));
            }
            _ => self.literal(byte),
        }
        Ok(())
    }

    fn class(&mut self, rest: &mut &[u8]) -> Result<(), String> {
        self.text.push('[');
        if rest.first() == Some(&b'^') {
            self.text.push('^');
            *rest = &rest[1..];
        }
        let mut is_first = true;
        // Whether the last item is one character, at which a range could start.
        let mut may_start_range = false;
        let mut is_in_range = false;
        loop {
            let byte = *rest.split_off_first().ok_or("a [ in this regex is never closed")?;
            let is_set = |rest: &[u8]| rest.first().is_some_and(|letter| b"dDwWsSh".contains(letter));
            let mut is_single = true;
            match byte {
                b']' if !is_first => break,
                b'-' if may_start_range
                    && rest.first() != Some(&b']')
                    && !rest.strip_prefix(b"\\").is_some_and(is_set) =>
                {
                    self.text.push('-');
                    may_start_range = false;
                    is_in_range = true;
                    continue;
                }
                b'\\' => {
                    is_single = !is_set(rest);
                    self.escape(rest, true)?;
                }
                b'[' if rest.starts_with(b":")
                    && let Some(end) = rest.windows(2).position(|pair| pair == b":]") =>
                {
                    self.text.push('[');
                    self.text.push_str(&String::from_utf8_lossy(&rest[..end + 2]));
                    *rest = &rest[end + 2..];
                    is_single = false;
                }
                _ => self.literal(byte),
            }
            may_start_range = is_single && !std::mem::take(&mut is_in_range);
            is_first = false;
        }
        self.text.push(']');
        Ok(())
    }

    fn group(&mut self, rest: &mut &[u8]) -> Result<(), String> {
        let Some(inner) = rest.strip_prefix(b"?") else {
            self.groups.push(None);
            self.text.push('(');
            return Ok(());
        };
        let kinds = ["=", "!", "<=", "<!", ">"];
        if let Some(kind) = kinds.iter().find(|kind| inner.starts_with(kind.as_bytes())) {
            self.backtracks = true;
            _ = write!(self.text, "(?{kind}");
            *rest = &inner[kind.len()..];
        } else if let Some(named) =
            [&b"P<"[..], b"<", b"'"].iter().find_map(|start| inner.strip_prefix(*start))
        {
            let length =
                named.iter().position(|byte| b">'".contains(byte)).ok_or("a group's name never ends")?;
            self.groups.push(Some(String::from_utf8_lossy(&named[..length]).into()));
            self.text.push('(');
            *rest = &named[length + 1..];
        } else {
            let length =
                inner.iter().position(|byte| !b"is-".contains(byte)).filter(|&at| b":)".contains(&inner[at]));
            let length = length
                .ok_or("of the groups that start with (?, this regex has one that is not supported")?
                + 1;
            _ = write!(self.text, "(?{}", String::from_utf8_lossy(&inner[..length]));
            *rest = &inner[length..];
        }
        Ok(())
    }
}

const MAX_LENGTH: usize = 16 * 1024;
const MAX_STEPS: usize = 1_000_000;

#[cfg(test)]
mod tests {
    use super::*;

    fn find(pattern: &str, subject: &[u8]) -> Option<Groups> {
        let mut groups = Groups::new();
        Regex::new(pattern, false, |_| 0).unwrap().find(subject, &mut groups).unwrap().then_some(groups)
    }

    #[test]
    fn patterns_mean_what_they_do_in_pcre() {
        for (pattern, matching, other) in [
            (r"\.php$", &b"/a.php\n"[..], &b"/a.php\nx"[..]),
            (r"^/[a[]&&\<x{a}$", b"/[&&<x{a}", b"/b&&<x{a}"),
            (r"^[\w-.]+$", b"a-.", b"a,"),
            (r"^[]a-c-e]$", b"-", b"d"),
            (r"^/.é$", b"/\xff\xc3\xa9", b"/\xc3\xa9\xc3\xa9"),
            (r"/\.(?!well-known).*é", b"/.git\xff\xc3\xa9", b"/.well-known\xc3\xa9"),
            (r"^a++b|^(c)\1", b"cc", b"ac"),
            (r"^\Q.*\E[[:digit:]]{2}", b".*12", b"a12"),
        ] {
            assert!(find(pattern, matching).is_some(), "{pattern}");
            assert!(find(pattern, other).is_none(), "{pattern}");
        }
    }

    #[test]
    fn named_groups_are_numbered_too() {
        assert_eq!(find("(?<a>x)(y)?(?P<b>z)", b"xz"), Some(vec![(0, 2), (0, 1), (0, 0), (1, 2)]));
        assert_eq!(group_names("(?'a'x)(?<=y)(?<b>z)"), ["a", "b"]);
    }

    #[test]
    fn endless_backtracking_is_cut_short() {
        let regex = Regex::new(r"^(a|aa|(?=a)a)+\1b", false, |_| 0).unwrap();
        assert!(regex.find(&[&[b'a'; 200][..], b"cb"].concat(), &mut Groups::new()).is_err());
    }
}
