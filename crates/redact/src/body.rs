//! Finds the secrets in a body: JSON, XML, a form, a page or plain text. It may be cut short anywhere.

use memchr::{memchr, memchr2_iter, memmem};

use crate::{
    find::{in_words, last_name, leading},
    names::{is_credential, is_secret_argument},
    secret::{Found, Kind},
};

pub(crate) fn in_body(text: &[u8], found: &mut Found) {
    in_words(text, 0, found);
    match text.trim_ascii_start() {
        [b'{' | b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'"' | b'{' | b'[', ..]) => {
            in_json(text, found)
        }
        _ => {
            by_label(text, found);
            in_elements(text, found);
            in_form_fields(text, found);
        }
    }
}

/// Every string and number under a key that names a credential.
fn in_json(text: &[u8], found: &mut Found) {
    let mut at = 0;
    let mut depth = 0usize;
    // The credential's key, and the depth of its object.
    let mut under: Option<(&[u8], usize)> = None;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += 1;
        match (byte, under) {
            (b'"', _) => {
                let string = quoted(&text[start..]);
                at = text.len().min(at + string.len() + 1);
                let is_key = text[at..].trim_ascii_start().starts_with(b":");
                match under {
                    Some((key, _)) if !is_key => {
                        found.add(start + 1..start + 1 + string.len(), key, Kind::Sure)
                    }
                    None if is_key && is_credential(string) => under = Some((string, depth)),
                    _ => {}
                }
            }
            (b'0'..=b'9', Some((key, _))) => {
                at += leading(&text[at..], |byte| byte.is_ascii_digit()).len();
                found.add(start..at, key, Kind::Number);
            }
            (b'{' | b'[', _) => depth += 1,
            (b',' | b'}' | b']', _) => {
                under.take_if(|(_, its)| *its == depth);
                depth = depth.saturating_sub(usize::from(byte != b','));
            }
            _ => {}
        }
    }
}

/// `token: VALUE`, `"token": "VALUE"` and `token = 'VALUE'`.
fn by_label(text: &[u8], found: &mut Found) {
    let mut used = 0;
    for mark in memchr2_iter(b':', b'=', text) {
        let before = text[..mark].trim_ascii_end();
        let before = if matches!(before, [.., b'"' | b'\'']) { &before[..before.len() - 1] } else { before };
        let name = last_name(before);
        // That is the prefix of an element's name.
        let is_in_a_tag = matches!(before[..before.len() - name.len()], [.., b'<'] | [.., b'<', b'/']);
        if mark < used || is_in_a_tag || !is_credential(name) {
            continue;
        }
        let start = mark + 1 + leading(&text[mark + 1..], |byte| byte == b' ').len();
        let (start, value) = match text.get(start) {
            Some(b'"' | b'\'') => (start + 1, quoted(&text[start..])),
            // That is an argument, which ends at an `&`.
            _ if text[mark] == b'=' && start == mark + 1 => continue,
            _ => (start, leading(&text[start..], |byte| !b"\r\n<\"".contains(&byte))),
        };
        used = start + value.len();
        found.add(start..used, name, Kind::Sure);
    }
}

/// All text inside an element that names a credential, whatever its prefix and attributes.
fn in_elements(text: &[u8], found: &mut Found) {
    let mut at = 0;
    // The name of the credential's element.
    let mut under: Option<&[u8]> = None;
    while at < text.len() {
        let rest = &text[at..];
        let content = if let Some(data) = rest.strip_prefix(CDATA) {
            at += CDATA.len();
            &data[..memmem::find(data, b"]]>").unwrap_or(data.len())]
        } else if let Some(tag) = rest.strip_prefix(b"<") {
            let tag = leading(tag, |byte| byte != b'<' && byte != b'>');
            at += 1 + tag.len();
            if text.get(at) == Some(&b'>') {
                at += 1;
                under = after_tag(tag, under);
            }
            continue;
        } else {
            &rest[..memchr(b'<', rest).unwrap_or(rest.len())]
        };
        if let Some(name) = under {
            let start = at + content.len() - content.trim_ascii_start().len();
            found.add(start..start + content.trim_ascii().len(), name, Kind::Sure);
        }
        at += content.len() + if rest.starts_with(CDATA) { "]]>".len() } else { 0 };
    }
}

/// The credential's element that is open after `tag`, which is what stands between `<` and `>`.
fn after_tag<'a>(tag: &'a [u8], under: Option<&'a [u8]>) -> Option<&'a [u8]> {
    let is_closing = tag.starts_with(b"/");
    let name = last_name(leading(tag, |byte| !byte.is_ascii_whitespace()));
    match under {
        Some(open) if is_closing && open.eq_ignore_ascii_case(name) => None,
        None if !is_closing && !tag.ends_with(b"/") && is_credential(name) => Some(name),
        _ => under,
    }
}

/// What has `name="token"`: a part of a multipart form, or an `<input>` or `<meta>`.
fn in_form_fields(mut text: &[u8], found: &mut Found) {
    let length = text.len();
    let find = |text: &[u8], part: &str| memmem::find(text, part.as_bytes());
    while let Some(at) = find(text, " name=\"") {
        let name = quoted(&text[at + " name=".len()..]);
        text = &text[at + " name=\"".len() + name.len()..];
        if !is_secret_argument(name) {
            continue;
        }
        let (start, value) = if text.starts_with(b"\"\r\n") || text.starts_with(b"\";") {
            let Some(start) = find(text, "\r\n\r\n").map(|at| at + 4) else { return };
            (start, find(&text[start..], "\r\n--").unwrap_or(text.len() - start))
        } else {
            let tag = leading(text, |byte| byte != b'>');
            let value = ["value=\"", "content=\""].iter().find_map(|it| Some(find(tag, it)? + it.len()));
            value.map_or((tag.len(), 0), |start| (start, quoted(&text[start - 1..]).len()))
        };
        let offset = length - text.len();
        found.add(offset + start..offset + start + value, name, Kind::Sure);
        text = &text[start + value..];
    }
}

/// What follows the quote with which `text` starts, up to its twin or else the end of the line.
pub(crate) fn quoted(text: &[u8]) -> &[u8] {
    let mut end = 1;
    while text.get(end).is_some_and(|&byte| byte != text[0] && byte != b'\n') {
        end += if text[end] == b'\\' && text[0] == b'"' { 2 } else { 1 };
    }
    &text[1..end.min(text.len())]
}

const CDATA: &[u8] = b"<![CDATA[";
