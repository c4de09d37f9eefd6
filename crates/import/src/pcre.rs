//! The part of PCRE that means the same in a rule.

use regex_syntax::hir::{
    Class, Hir, HirKind, Look,
    literal::{ExtractKind, Extractor},
};

use crate::condition::Condition;

pub(crate) struct Regex {
    pub(crate) text: String,
    hir: Hir,
}

/// What is certain of a group's text, in a path that has no `//` and no `/.`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Group {
    pub(crate) starts_with_slash: bool,
    pub(crate) follows_slash: bool,
    pub(crate) precedes_slash: bool,
    /// It is not empty, and has neither a slash nor a dot.
    pub(crate) is_word: bool,
}

impl Regex {
    /// Nothing, if the two dialects could read it differently.
    pub(crate) fn new(pattern: &str, ignores_case: bool) -> Option<Self> {
        let differs =
            [r"\<", r"\>", r"\v", r"\b{", r"\u", r"\x", "&&", "--", "~~", "++", "*+", "?+", "}+", "{,"];
        let mut groups = pattern.split("(?").skip(1);
        let has_flags =
            groups.any(|rest| ![":", "i)", "i:", "<", "P<"].iter().any(|ok| rest.starts_with(ok)));
        let is_plain = pattern.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if !is_plain || has_flags || nests_classes(pattern) || differs.iter().any(|it| pattern.contains(it)) {
            return None;
        }
        let text = format!("{}{pattern}", if ignores_case { "(?i)" } else { "" });
        let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).nest_limit(64).build();
        Some(Self { hir: parser.parse(&text).ok()?, text })
    }

    pub(crate) fn on_path(&self) -> Option<Condition> {
        let start = match self.parts() {
            [only] if is_start(only) => return Some(Condition::ALWAYS),
            [first, second, ..] if is_start(first) => literal(second).map(String::from_utf8_lossy),
            _ => None,
        };
        Condition::Regex(self.text.clone(), start.unwrap_or_default().into()).if_valid()
    }

    /// Nothing, unless the group stands at the top level.
    pub(crate) fn group(&self, number: u32) -> Option<Group> {
        let parts = self.parts();
        let (at, inner) = parts.iter().enumerate().find_map(|(at, part)| match part.kind() {
            HirKind::Capture(capture) if capture.index == number => Some((at, &*capture.sub)),
            _ => None,
        })?;
        let first = if let HirKind::Concat(inner) = inner.kind() { &inner[0] } else { inner };
        let opens_with_slash = |hir| literal(hir).is_some_and(|text| text.starts_with(b"/"));
        let is_filled = inner.properties().minimum_len().is_some_and(|length| length > 0);
        let is_whole = parts[..at].iter().all(is_start)
            && parts[at + 1..].iter().all(|part| matches!(part.kind(), HirKind::Look(Look::End)))
            && matches!(inner.kind(), HirKind::Repetition(it) if it.greedy && it.max.is_none() && may_hold(&it.sub, b'/'))
            && (at > 0 || self.text.starts_with("(."));
        Some(Group {
            starts_with_slash: is_whole || opens_with_slash(first),
            follows_slash: parts[..at].last().and_then(literal).is_some_and(|text| text.ends_with(b"/")),
            precedes_slash: parts.get(at + 1).is_some_and(opens_with_slash),
            is_word: is_filled && !may_hold(inner, b'/') && !may_hold(inner, b'.'),
        })
    }

    /// Whether, in any letter case, it might match a folder's path and `name` but not the folder's alone.
    pub(crate) fn may_end_in(&self, name: &str) -> bool {
        let (path, looks) = (format!("/{name}").to_ascii_lowercase(), self.hir.properties());
        let endings = Extractor::new().kind(ExtractKind::Suffix).extract(&self.hir);
        let Some(endings) = endings.literals().filter(|_| !looks.look_set().contains_word()) else {
            return true;
        };
        let shortest = if looks.look_set_suffix().contains(Look::End) { path.len() } else { 2 };
        (shortest..=path.len()).map(|length| &path.as_bytes()[..length]).any(|start| {
            let mut endings = endings.iter().map(|ending| ending.as_bytes().to_ascii_lowercase());
            endings.any(|ending| start.ends_with(&ending) || ending.ends_with(start))
        })
    }

    fn parts(&self) -> &[Hir] {
        if let HirKind::Concat(parts) = self.hir.kind() { parts } else { std::slice::from_ref(&self.hir) }
    }
}

/// A condition that holds at least wherever a pattern that [`Regex::new`] refuses would match.
pub(crate) fn superset(pattern: &str, ignores_case: bool) -> Condition {
    let mut wider = pattern.to_owned();
    while let Some(start) = ["(?!", "(?=", "(?<!", "(?<="].iter().find_map(|opener| wider.find(opener)) {
        match wider[start + 1..].find(['(', ')', '[']).map(|length| start + 1 + length) {
            Some(end) if wider[end..].starts_with(')') && !wider[..end].ends_with('\\') => {
                wider.replace_range(start..=end, "(?:)");
            }
            _ => break,
        }
    }
    Regex::new(&wider, ignores_case).and_then(|regex| regex.on_path()).unwrap_or(Condition::ALWAYS)
}

/// PCRE reads a `[` within a class as itself.
fn nests_classes(pattern: &str) -> bool {
    let (mut is_inside, mut bytes) = (false, pattern.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'[' if is_inside => return true,
            b'[' | b']' => is_inside = byte == b'[',
            _ => {}
        }
    }
    false
}

fn is_start(hir: &Hir) -> bool {
    matches!(hir.kind(), HirKind::Look(Look::Start))
}

fn literal(hir: &Hir) -> Option<&[u8]> {
    if let HirKind::Literal(literal) = hir.kind() { Some(&literal.0) } else { None }
}

fn may_hold(hir: &Hir, byte: u8) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&byte),
        HirKind::Class(Class::Bytes(class)) => class.iter().any(|it| (it.start()..=it.end()).contains(&byte)),
        HirKind::Class(Class::Unicode(_)) => true,
        other => other.subs().iter().any(|part| may_hold(part, byte)),
    }
}
