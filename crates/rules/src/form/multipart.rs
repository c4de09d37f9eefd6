//! The fields of a `multipart/form-data` body (RFC 7578).
//!
//! Parsers forgive different things, and each difference hides a field from somebody. This one takes the body
//! only as browsers and HTTP libraries write it.

use memchr::memmem;
use phasegate_module::input::BodyPrefix;

use super::{FieldTest, Unreadable, has_unreadable_charset, keeps_ascii};

pub(super) fn search(
    content_type: &[u8],
    body: BodyPrefix<'_>,
    test: FieldTest<'_>,
) -> Result<bool, Unreadable> {
    // PHP looks for the word anywhere in the header.
    let mentions = memmem::find_iter(&content_type.to_ascii_lowercase(), b"boundary=").count();
    let boundary = parameter(content_type, b"boundary")?;
    if boundary.is_empty() || mentions != 1 {
        return Err(Unreadable);
    }
    let delimiter = [b"--", boundary].concat();
    let finder = memmem::Finder::new(&delimiter);
    let cut_short = if body.is_complete { Err(Unreadable) } else { Ok(false) };

    let mut rest = body.bytes.trim_ascii_start().strip_prefix(&delimiter[..]).ok_or(Unreadable)?;
    while let Some(part) = rest.strip_prefix(b"\r\n") {
        let end = finder.find(part);
        let whole = match end {
            Some(end) => part[..end].strip_suffix(b"\r\n").ok_or(Unreadable)?,
            None => part,
        };
        let Some(head_end) = memmem::find(whole, b"\r\n\r\n") else {
            return if end.is_none() { cut_short } else { Err(Unreadable) };
        };
        let name = field_name(&whole[..head_end])?;
        let value = &whole[head_end + 4..];
        if name == b"_charset_" && !keeps_ascii(value) {
            return Err(Unreadable);
        }
        if test(name, value) {
            return Ok(true);
        }
        let Some(end) = end else { return cut_short };
        rest = &part[end + delimiter.len()..];
    }
    if rest.trim_ascii_end() == b"--" { Ok(false) } else { cut_short }
}

fn field_name(head: &[u8]) -> Result<&[u8], Unreadable> {
    let mut name = None;
    for line in head.split_inclusive(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\r\n").unwrap_or(line);
        let colon = memchr::memchr(b':', line).ok_or(Unreadable)?;
        let value = line[colon + 1..].trim_ascii();
        let is_plain = match &line[..colon].to_ascii_lowercase()[..] {
            b"content-disposition" => name.replace(parameter(value, b"name")?).is_none(),
            b"content-transfer-encoding" => {
                matches!(&value.to_ascii_lowercase()[..], b"7bit" | b"8bit" | b"binary")
            }
            b"content-type" => {
                !has_unreadable_charset(value) && !value.to_ascii_lowercase().starts_with(b"multipart/")
            }
            other => phasegate_http_head::syntax::is_token(other),
        };
        if !is_plain || line.iter().any(|byte| matches!(byte, b'\r' | b'\n' | 0)) {
            return Err(Unreadable);
        }
    }
    name.ok_or(Unreadable)
}

/// The value of the parameter `wanted` in a header, which must have it once and in plain form.
fn parameter<'a>(header: &'a [u8], wanted: &[u8]) -> Result<&'a [u8], Unreadable> {
    let mut found = None;
    let mut rest = &header[memchr::memchr(b';', header).ok_or(Unreadable)?..];
    while let Some(item) =
        rest.strip_prefix(b";").map(<[u8]>::trim_ascii_start).filter(|item| !item.is_empty())
    {
        let (name, after) = item.split_at(memchr::memchr(b'=', item).ok_or(Unreadable)?);
        let (value, following) = match &after[1..] {
            [b'"', quoted @ ..] => {
                let end = memchr::memchr(b'"', quoted).ok_or(Unreadable)?;
                (&quoted[..end], quoted[end + 1..].trim_ascii_start())
            }
            bare => bare.split_at(memchr::memchr(b';', bare).unwrap_or(bare.len())),
        };
        rest = following;
        let is_wanted =
            name.split(|&byte| byte == b'*').next().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
        // A parser that ignores quotes would find a second one within them.
        let hides_another = value.contains(&b';') && value.contains(&b'=');
        let is_escaped = name.contains(&b'*')
            || value.contains(&b'\\')
            || value.starts_with(b"'")
            || value.starts_with(b"=?");
        if !phasegate_http_head::syntax::is_token(name)
            || hides_another
            || (is_wanted && (is_escaped || found.is_some()))
        {
            return Err(Unreadable);
        }
        found = is_wanted.then_some(value.trim_ascii()).or(found);
    }
    found.filter(|_| matches!(rest, b"" | b";")).ok_or(Unreadable)
}
