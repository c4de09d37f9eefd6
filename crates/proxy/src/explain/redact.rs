//! Takes credentials out of a capture, and leaves their shape so that it still replays.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use phasegate_traffic::is_credential;

use super::inputs::split_header;

/// What a piece of text is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// `Name: value`
    Header,
    /// A request line, a URL or a note of the trace.
    Words,
    Body,
}

pub(super) struct Redactor {
    /// Whether a credential held, if a module had one checked. A replay then needs a token's claims, and the
    /// name of a user who is known.
    verdict: Option<bool>,
    /// Each with what stands in its place.
    secrets: BTreeMap<Vec<u8>, Vec<u8>>,
    names: BTreeSet<String>,
}

/// `text` without the credentials in its URLs, and in a `header NAME: VALUE` at its end.
pub fn redacted(text: &str) -> String {
    String::from_utf8_lossy(&Redactor::new(None).hide(Form::Words, text.as_bytes())).into()
}

impl Redactor {
    pub(super) fn new(verdict: Option<bool>) -> Self {
        Self { verdict, secrets: BTreeMap::new(), names: BTreeSet::new() }
    }

    /// Replaces the values whose names mark them as credentials.
    pub(super) fn hide(&mut self, form: Form, text: &[u8]) -> Vec<u8> {
        match form {
            Form::Header => self.header(text),
            Form::Words => match find(text, b" header ") {
                Some(at) => [self.pairs(&text[..at + 8]), self.header(&text[at + 8..])].concat(),
                None => self.pairs(text),
            },
            Form::Body => {
                let is_json = matches!(text.trim_ascii_start(), [b'{' | b'[', ..]);
                let text = if is_json { self.json(text) } else { self.multipart(text) };
                self.pairs(&text)
            }
        }
    }

    /// Gives the names of what was hidden, and a function that replaces copies of it.
    pub(super) fn finish(self) -> (Vec<String>, impl Fn(Form, &[u8]) -> Vec<u8>) {
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(self.secrets.keys());
        let stand_ins: Vec<_> = self.secrets.into_values().collect();
        let scrub = move |form, text: &[u8]| match &finder {
            _ if form == Form::Header
                && text.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"host:")) =>
            {
                text.into()
            }
            Ok(finder) => finder.replace_all_bytes(text, &stand_ins),
            Err(_) => REDACTED.into(),
        };
        (self.names.into_iter().collect(), scrub)
    }

    fn header(&mut self, line: &[u8]) -> Vec<u8> {
        let Some((name, value)) = split_header(line) else { return self.pairs(line) };
        let lower = String::from_utf8_lossy(name).to_lowercase();
        let hidden = match &*lower {
            "cookie" => self.cookies(&lower, value, usize::MAX),
            "set-cookie" => self.cookies(&lower, value, 1),
            _ if lower.contains("authorization") => self.authorization(&lower, value),
            // The cache's flag, which a replay must see as it is.
            "phasegate-credentials" if value == b"?1" => value.into(),
            _ if is_credential(&lower) => self.secret(&lower, value, MIN_COPY),
            "sec-websocket-key" | "surrogate-key" => value.into(),
            // A browser's WebSocket can set no other header, so tokens travel among its protocols.
            "sec-websocket-protocol" => self.secret(&lower, value, MIN_RUN),
            _ if lower.ends_with("-key") || lower.ends_with("_key") => self.secret(&lower, value, MIN_RUN),
            _ => self.pairs(value),
        };
        if hidden == value { line.into() } else { [name, b": ", &hidden].concat() }
    }

    /// Keeps the names, and all but the first `count` items.
    fn cookies(&mut self, header: &str, value: &[u8], count: usize) -> Vec<u8> {
        let items = value.split(|&byte| byte == b';').enumerate().map(|(at, item)| {
            let (name, value) = item.split_at(find(item, b"=").map_or(0, |at| at + 1));
            // A short value such as `active` is more likely a preference, and would be found in paths.
            let is_named = is_credential(String::from_utf8_lossy(name).trim_matches([' ', '=']));
            let min_copy = if is_named { MIN_COPY } else { MIN_RUN };
            if at < count { [name, &self.secret(header, value, min_copy)].concat() } else { item.into() }
        });
        items.collect::<Vec<_>>().join(&b';')
    }

    /// Keeps a well-known scheme. Any other first word may be a part of the secret.
    fn authorization(&mut self, header: &str, value: &[u8]) -> Vec<u8> {
        let (scheme, rest) = value.split_at(find(value, b" ").map_or(0, |at| at + 1));
        let known = String::from_utf8_lossy(scheme).trim().to_lowercase();
        if !SCHEMES.contains(&&*known) {
            self.remember(rest, REDACTED, MIN_COPY);
            return self.secret(header, value, MIN_COPY);
        }
        let rest = rest.trim_ascii();
        let decoded = BASE64_STANDARD.decode(rest).ok().filter(|_| known == "basic").unwrap_or_default();
        let Some(colon) = find(&decoded, b":") else {
            return [scheme, &self.secret(header, rest, MIN_COPY)].concat();
        };
        // Some services take their key as the user's name.
        let user = if self.verdict == Some(true) { &decoded[..colon] } else { REDACTED };
        self.remember(&decoded[..colon], user, MIN_RUN);
        self.remember(&decoded[colon + 1..], REDACTED, MIN_COPY);
        let stand_in = BASE64_STANDARD.encode([user, b":", REDACTED].concat());
        self.remember(rest, stand_in.as_bytes(), MIN_COPY);
        self.names.insert(header.into());
        [scheme, stand_in.as_bytes()].concat()
    }

    /// What shows by its shape, under any name: a JSON Web Token, and the user and password of a URL.
    fn shapes(&mut self, mut text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some(at) = text.windows(3).position(|it| it == b"eyJ" || it == b"://") {
            let is_url = text[at] == b':';
            let (done, rest) = text.split_at(if is_url { at + 3 } else { at });
            out.extend_from_slice(done);
            let marks: &[u8] = if is_url { b"-_.~%!$*+=:@" } else { b"-_." };
            let length =
                rest.iter().take_while(|it| it.is_ascii_alphanumeric() || marks.contains(it)).count();
            let word = &rest[..length];
            text = &rest[length..];
            match word.iter().rposition(|&byte| byte == b'@') {
                Some(end) => {
                    out.extend(self.secret("the user of a URL", &word[..end], MIN_RUN));
                    out.extend_from_slice(&word[end..]);
                }
                None if !is_url
                    && word.split(|&byte| byte == b'.').filter(|it| !it.is_empty()).count() > 2 =>
                {
                    out.extend(self.secret("a JSON Web Token", word, MIN_COPY));
                }
                None => out.extend_from_slice(word),
            }
        }
        [&out, text].concat()
    }

    /// `name=value` anywhere, also inside of an escaped URL.
    fn pairs(&mut self, text: &[u8]) -> Vec<u8> {
        let named = self.named_pairs(text);
        self.shapes(&named)
    }

    fn named_pairs(&mut self, text: &[u8]) -> Vec<u8> {
        let (mut out, mut at, mut name_start) = (Vec::new(), 0, 0);
        while let Some(&byte) = text.get(at) {
            let is_escaped = text.get(at..at + 3).is_some_and(|it| it.eq_ignore_ascii_case(b"%3d"));
            if byte != b'=' && !is_escaped {
                out.push(byte);
                at += 1;
                let is_in_a_name = byte.is_ascii_alphanumeric() || b"-_.[]%".contains(&byte);
                if !is_in_a_name || [b"%26", b"%3F", b"%3f"].iter().any(|mark| text[..at].ends_with(*mark)) {
                    name_start = at;
                }
                continue;
            }
            let name = String::from_utf8_lossy(&text[name_start..at]).to_lowercase();
            let start = at + if is_escaped { 3 } else { 1 };
            out.extend_from_slice(&text[at..start]);
            at = start;
            if is_credential(&name) || ["code", "pass", "otp"].contains(&&*name) {
                let ends = |&end: &usize| {
                    b"& \t\r\n\"<>#".contains(&text[end]) || (is_escaped && text[end..].starts_with(b"%26"))
                };
                at = (start..text.len()).find(ends).unwrap_or(text.len());
                at -= text[start..at].iter().rev().take_while(|byte| b";,'\\)".contains(byte)).count();
                out.extend(self.secret(&name, &text[start..at], MIN_COPY));
            }
            name_start = at;
        }
        out
    }

    /// Every string and number under a key that names a credential. The text may be cut short.
    fn json(&mut self, text: &[u8]) -> Vec<u8> {
        let (mut out, mut at, mut depth) = (Vec::new(), 0, 0usize);
        // The credential's key, and the depth of its object.
        let mut under: Option<(String, usize)> = None;
        while let Some(&byte) = text.get(at) {
            let start = at;
            at += 1;
            match (byte, &under) {
                (b'"', _) => {
                    while text.get(at).is_some_and(|&byte| byte != b'"') {
                        at = text.len().min(at + 1 + usize::from(text[at] == b'\\'));
                    }
                    let (string, end) = (&text[start + 1..at], at);
                    at = text.len().min(at + 1);
                    let is_key = text[at..].trim_ascii_start().starts_with(b":");
                    if let Some((key, _)) = under.as_ref().filter(|_| !is_key) {
                        out.extend([b"\"", &self.secret(key, string, MIN_COPY)[..], &text[end..at]].concat());
                        continue;
                    }
                    let key = String::from_utf8_lossy(string);
                    if is_key && under.is_none() && is_credential(&key) {
                        under = Some((key.to_lowercase(), depth));
                    }
                }
                (b'0'..=b'9', Some((key, _))) => {
                    at += text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                    self.names.insert(key.clone());
                    out.push(b'0');
                    continue;
                }
                (b',' | b'}', Some((_, its))) if depth == *its => under = None,
                _ => {}
            }
            match byte {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            out.extend_from_slice(&text[start..at]);
        }
        out
    }

    /// The parts of a form whose names are those of credentials.
    fn multipart(&mut self, mut text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some(name) = find(text, b" name=\"").map(|at| at + 7) {
            let Some(value) = find(&text[name..], b"\r\n\r\n").map(|at| name + at + 4) else { break };
            let name = text[name..value].split(|&byte| byte == b'"').next().unwrap_or_default();
            let name = String::from_utf8_lossy(name).to_lowercase();
            out.extend_from_slice(&text[..value]);
            text = &text[value..];
            if is_credential(&name) {
                let end = find(text, b"\r\n--").unwrap_or(text.len());
                out.extend(self.secret(&name, &text[..end], MIN_COPY));
                text = &text[end..];
            }
        }
        [&out, text].concat()
    }

    /// What stands in for `value`. Of a JSON Web Token in a request that was checked, only the signature goes.
    fn secret(&mut self, name: &str, value: &[u8], min_copy: usize) -> Vec<u8> {
        if value.trim_ascii().is_empty() {
            return value.into();
        }
        let is_token = self.verdict.is_some()
            && value.starts_with(b"eyJ")
            && value.iter().filter(|&&byte| byte == b'.').count() == 2
            && !value.ends_with(b".");
        let kept = value.iter().rposition(|&byte| is_token && byte == b'.').map_or(0, |dot| dot + 1);
        self.names.insert(name.chars().take(64).collect());
        self.remember(&value[kept..], REDACTED, min_copy);
        [&value[..kept], REDACTED].concat()
    }

    /// A copy may have been escaped, which leaves only its runs of letters and digits as they were.
    fn remember(&mut self, secret: &[u8], stand_in: &[u8], min_copy: usize) {
        if secret.len() >= min_copy && secret != stand_in {
            let runs = secret.split(|byte| !byte.is_ascii_alphanumeric()).filter(|run| run.len() >= MIN_RUN);
            // The stand-in of a user's name and password begins as they do.
            let runs = runs.filter(|run| find(stand_in, run).is_none());
            self.secrets.extend(runs.map(|run| (run.into(), REDACTED.into())));
            self.secrets.insert(secret.into(), stand_in.into());
        }
    }
}

fn find(text: &[u8], part: &[u8]) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part)
}

const REDACTED: &[u8] = b"REDACTED";
const SCHEMES: [&str; 8] =
    ["basic", "bearer", "digest", "negotiate", "ntlm", "dpop", "token", "aws4-hmac-sha256"];
/// A shorter secret is not looked for elsewhere, since it would be found by chance.
const MIN_COPY: usize = 6;
/// The same for what is only perhaps a secret.
const MIN_RUN: usize = 12;

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(form: Form, verdict: Option<bool>, text: &str) -> String {
        let once = Redactor::new(verdict).hide(form, text.as_bytes());
        assert_eq!(Redactor::new(verdict).hide(form, &once), once, "a replay is redacted again");
        String::from_utf8(once).unwrap()
    }

    #[test]
    fn headers_keep_their_shape() {
        for (line, expected) in [
            ("Authorization: Bearer abc", "Authorization: Bearer REDACTED"),
            ("Proxy-Authorization: abc def", "Proxy-Authorization: REDACTED"),
            ("Cookie: a=1; b=x=y;nameless", "Cookie: a=REDACTED; b=REDACTED;REDACTED"),
            ("Set-Cookie: a=1; Path=/", "Set-Cookie: a=REDACTED; Path=/"),
            ("x_api_key:1", "x_api_key: REDACTED"),
            ("Referer: /a?b=1&access_token=x;y&c", "Referer: /a?b=1&access_token=REDACTED&c"),
            ("Location: /in?to=%2F%3Fsig%3Dx%26a%3D1", "Location: /in?to=%2F%3Fsig%3DREDACTED%26a%3D1"),
            ("Accept:*/*", "Accept:*/*"),
            ("X-Origin-Key: abc", "X-Origin-Key: REDACTED"),
            ("Sec-WebSocket-Key: abc", "Sec-WebSocket-Key: abc"),
            ("Sec-WebSocket-Protocol: bearer, abc", "Sec-WebSocket-Protocol: REDACTED"),
            ("Referer: https://u:p@a.example/b@c", "Referer: https://REDACTED@a.example/b@c"),
            (
                "Referer: /reset/eyJh.eyJz.c2ln?t=eyJh.eyJz.c2ln&u=eyJh",
                "Referer: /reset/REDACTED?t=REDACTED&u=eyJh",
            ),
        ] {
            assert_eq!(hidden(Form::Header, None, line), expected);
        }
    }

    #[test]
    fn who_it_is_stays_only_if_a_module_has_checked_it() {
        let basic = |pair: &str| format!("Authorization: Basic {}", BASE64_STANDARD.encode(pair));
        assert_eq!(hidden(Form::Header, Some(true), &basic("ada:pw")), basic("ada:REDACTED"));
        assert_eq!(hidden(Form::Header, Some(false), &basic("ada:pw")), basic("REDACTED:REDACTED"));
        let token = "Authorization: Bearer eyJh.eyJz.c2ln";
        assert_eq!(hidden(Form::Header, Some(false), token), "Authorization: Bearer eyJh.eyJz.REDACTED");
        assert_eq!(hidden(Form::Header, None, token), "Authorization: Bearer REDACTED");
    }

    #[test]
    fn fields_of_bodies_are_found_in_each_format() {
        for (body, expected) in [
            ("user=a&user%5Bpassword%5D=b+c", "user=a&user%5Bpassword%5D=REDACTED"),
            (
                r#"{"a":{"token":"x\"y"},"secrets":["p",{"q":12}],"b":"c","password":"cut"#,
                r#"{"a":{"token":"REDACTED"},"secrets":["REDACTED",{"q":0}],"b":"c","password":"REDACTED"#,
            ),
            (
                "--b\r\nX: y; name=\"password\"\r\n\r\np q\r\n--b\r\nX: y; name=\"a\"\r\n\r\n1\r\n--b--",
                "--b\r\nX: y; name=\"password\"\r\n\r\nREDACTED\r\n--b\r\nX: y; name=\"a\"\r\n\r\n1\r\n--b--",
            ),
        ] {
            assert_eq!(hidden(Form::Body, None, body), expected);
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces = [
            "{", "\"", "\\", ":", "token", "=", "%3D", "%2", " header ", " name=\"", "\r\n\r\n", ";", "1",
            "}", "://", "eyJ",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let text: String =
                (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for form in [Form::Header, Form::Words, Form::Body] {
                let once = Redactor::new(None).hide(form, text.as_bytes());
                assert!(text.contains("token") || once == text.as_bytes(), "{text:?}");
            }
        }
    }
}
