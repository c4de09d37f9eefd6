//! An answer as named fields, such as `header.etag` or `json.items[0].id`. Comparisons, expectations, captures and
//! ignore rules all use these names.

use std::collections::BTreeMap;

use phasegate_module::config::ConfigError;
use serde_json::Value;

use crate::{
    coding::{self, Undecoded},
    message::{Answer, Lines, Request, digest, text},
};

pub(crate) type Fields = BTreeMap<String, String>;

#[derive(Debug)]
pub(crate) struct View {
    pub(crate) answer: Answer,
    /// All that is compared, but for the status and the body.
    pub(crate) fields: Fields,
    pub(crate) content: Content,
    /// The decoded body, unless it is too large or broken.
    plain: Option<Vec<u8>>,
}

/// A body, in the form in which it is compared.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Text(String),
    Json(Fields),
    /// The origin's echo, unchanged. What is in it is compared as `upstream`.
    Echo,
    /// A length and digest.
    Opaque(String),
}

impl View {
    pub(crate) fn new(request: &Request, answer: Answer, limit: usize) -> Self {
        let mut fields = Fields::new();
        add_lines("header", &answer.headers, &mut fields);
        add_lines("trailer", &answer.trailers, &mut fields);
        add_cookies(&mut fields);
        add_upstream(&answer, &mut fields);
        fields.extend(
            answer.messages.iter().enumerate().map(|(at, it)| (format!("message[{at}]"), it.clone())),
        );
        fields.extend(answer.close.clone().map(|code| ("message.close".into(), code)));

        let codings = answer.headers.get("content-encoding").unwrap_or_default().to_ascii_lowercase();
        let plain =
            answer.body.whole().ok_or(Undecoded::TooLarge).and_then(|it| coding::decode(it, &codings, limit));
        if coding::list(&codings).next().is_none() {
            fields.remove("header.content-encoding");
            // With no body to measure, the declared length is all that tells of it.
            let length = answer.headers.get("content-length").filter(|_| request.method == "HEAD");
            fields.extend(length.map(|length| ("header.content-length".into(), length)));
        } else if plain != Err(Undecoded::TooLarge)
            && coding::is_acceptable(&codings, request.headers.get("accept-encoding").as_deref())
        {
            fields.insert("header.content-encoding".into(), "(compressed)".into());
        }
        let content = match &plain {
            Ok(plain) => Content::of(plain, &answer),
            Err(Undecoded::TooLarge) => {
                Content::Opaque(format!("over the limit; as sent, {}", answer.body.digest()))
            }
            Err(Undecoded::Broken) => {
                Content::Opaque(format!("not valid {codings}; {}", answer.body.digest()))
            }
        };
        Self { answer, fields, content, plain: plain.ok() }
    }

    /// Replaces a text wherever it would be compared.
    pub(crate) fn replace(&mut self, from: &str, to: &str) {
        let replace_in = |fields: &mut Fields| {
            let replaced =
                fields.iter().map(|(name, value)| (name.replace(from, to), value.replace(from, to)));
            *fields = replaced.collect();
        };
        replace_in(&mut self.fields);
        match &mut self.content {
            Content::Text(text) => *text = text.replace(from, to),
            Content::Json(fields) => replace_in(fields),
            Content::Echo | Content::Opaque(_) => {}
        }
    }

    /// A field's value as a user means it: headers as they were sent, and JSON strings without quotes.
    pub(crate) fn lookup(&self, field: &str) -> Option<String> {
        let upstream = || self.answer.upstream.as_ref()?.last();
        match field {
            "status" => Some(self.answer.status.to_string()),
            "body" => self.plain.as_deref().map(text),
            _ if field.starts_with("json") => {
                self.json_field(field).map(|json| serde_json::from_str(&json).unwrap_or(json))
            }
            _ => match (field.strip_prefix("header."), field.strip_prefix("upstream.header.")) {
                (Some(name), _) => self.answer.headers.get(name),
                (_, Some(name)) => upstream()?.headers.get(name),
                _ => self.fields.get(field).cloned(),
            },
        }
    }

    pub(crate) fn json_field(&self, field: &str) -> Option<String> {
        match &self.content {
            Content::Json(fields) => fields.get(field).cloned(),
            _ => json_fields(&serde_json::from_slice(self.plain.as_ref()?).ok()?)?.remove(field),
        }
    }

    /// The body in one value, for when the two sides have bodies of different kinds.
    pub(crate) fn body_summary(&self) -> String {
        match &self.content {
            Content::Opaque(digest) => digest.clone(),
            _ => self.lookup("body").unwrap_or_default(),
        }
    }
}

impl Content {
    fn of(plain: &[u8], answer: &Answer) -> Self {
        if answer.upstream.iter().flatten().any(|received| received.echo().as_bytes() == plain) {
            return Self::Echo;
        }
        let content_type = answer.headers.get("content-type").unwrap_or_default().to_ascii_lowercase();
        if is_json(answer)
            && !has_long_number(plain)
            && let Ok(json) = serde_json::from_slice(plain)
            // Parsing keeps only the last value of a repeated key, and a client may take the first.
            && keys_kept(&json) == keys_written(plain)
            && let Some(fields) = json_fields(&json)
        {
            return Self::Json(fields);
        }
        let is_text =
            !plain.contains(&0) && (content_type.starts_with("text/") || str::from_utf8(plain).is_ok());
        if is_text { Self::Text(text(plain)) } else { Self::Opaque(digest(plain)) }
    }
}

pub(crate) fn is_json(answer: &Answer) -> bool {
    answer.headers.get("content-type").is_some_and(|written| written.to_ascii_lowercase().contains("json"))
}

fn keys_kept(json: &Value) -> usize {
    match json {
        Value::Array(items) => items.iter().map(keys_kept).sum(),
        Value::Object(members) => members.len() + members.values().map(keys_kept).sum::<usize>(),
        _ => 0,
    }
}

/// Counts the colons outside strings.
fn keys_written(json: &[u8]) -> usize {
    let (mut bytes, mut is_quoted, mut keys) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b':' if !is_quoted => keys += 1,
            _ => {}
        }
    }
    keys
}

/// Whether JSON has a number that 64 bits cannot hold. Parsing would round it, and two such could pass for equal.
fn has_long_number(json: &[u8]) -> bool {
    let values = json.split(|byte| b":,[]{}".contains(byte)).map(<[u8]>::trim_ascii);
    let long = values.filter(|value| value.len() > FLOAT_DIGITS);
    long.filter_map(|value| str::from_utf8(value).ok()).any(|value| {
        let mantissa = value.split(['e', 'E']).next().unwrap_or(value);
        let digits = mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
        value.parse::<f64>().is_ok()
            && value.parse::<u64>().is_err()
            && value.parse::<i64>().is_err()
            && (digits > FLOAT_DIGITS || !value.contains(['.', 'e', 'E']))
    })
}

/// Each leaf by its path, as JSON text. `None` if the paths outgrow their limit.
pub(crate) fn json_fields(json: &Value) -> Option<Fields> {
    let (mut fields, mut pending, mut room) =
        (Fields::new(), vec![("json".to_string(), json)], MAX_JSON_PATHS);
    while let Some((path, value)) = pending.pop() {
        let mut descend = |path: String, child| {
            room = room.checked_sub(path.len() + 64)?;
            pending.push((path, child));
            Some(())
        };
        match value {
            Value::Array(items) if !items.is_empty() => {
                items.iter().enumerate().try_for_each(|(at, item)| descend(format!("{path}[{at}]"), item))?;
            }
            Value::Object(members) if !members.is_empty() => {
                members.iter().try_for_each(|(key, member)| {
                    let is_plain =
                        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
                    descend(
                        if is_plain { format!("{path}.{key}") } else { format!("{path}[{key:?}]") },
                        member,
                    )
                })?
            }
            leaf => _ = fields.insert(path, leaf.to_string()),
        }
    }
    Some(fields)
}

/// Repeated lines stay apart, and in order.
fn add_lines(part: &str, lines: &Lines, fields: &mut Fields) {
    for (name, value) in &lines.0 {
        let name = name.to_ascii_lowercase();
        if !OF_THE_CONNECTION.contains(&&*name) {
            add(format!("{part}.{name}"), &text(value), fields);
        }
    }
}

fn add(field: String, value: &str, fields: &mut Fields) {
    fields.entry(field).and_modify(|all| all.extend(["\n", value])).or_insert_with(|| value.into());
}

/// A cookie's value may be noise while its attributes are not, so each is a field.
fn add_cookies(fields: &mut Fields) {
    fn pair(part: &str) -> (&str, &str) {
        part.split_once('=').map_or((part.trim(), ""), |(name, value)| (name.trim(), value.trim()))
    }
    for line in fields.remove("header.set-cookie").iter().flat_map(|lines| lines.split('\n')) {
        let (first, attributes) = line.split_once(';').unwrap_or((line, ""));
        let (name, value) = if first.contains('=') { pair(first) } else { ("", first) };
        add(format!("cookie.{name}"), value, fields);
        for (attribute, value) in attributes.split(';').map(pair).filter(|(name, _)| !name.is_empty()) {
            let value = if value.is_empty() { "(set)" } else { value };
            add(format!("cookie.{name};{}", attribute.to_ascii_lowercase()), value, fields);
        }
    }
}

fn add_upstream(answer: &Answer, fields: &mut Fields) {
    let Some(all) = &answer.upstream else { return };
    fields.insert("upstream.requests".into(), all.len().to_string());
    if let Some(last) = all.last() {
        add_lines("upstream.header", &last.headers, fields);
        for (part, value) in [("method", &last.method), ("target", &last.target), ("body", &last.body)] {
            fields.insert(format!("upstream.{part}"), value.clone());
        }
    }
}

/// The field without its positions in lists: `json.items[].id`.
pub(crate) fn family(field: &str) -> String {
    let mut parts = field.split('[');
    let mut family = parts.next().unwrap_or("").to_string();
    parts.for_each(|part| family.extend(["[", part.trim_start_matches(|c: char| c.is_ascii_digit())]));
    family
}

pub(crate) fn check_field(field: &str) -> Result<(), ConfigError> {
    let parts = ["status", "header", "cookie", "trailer", "body", "json", "message", "upstream"];
    match field.split(['.', '[', ':']).next().unwrap_or("") {
        part if parts.contains(&part) => Ok(()),
        part => Err(ConfigError::new(format!(
            "{}; a field is written like header.etag or json.user.id",
            ConfigError::unknown("part of an answer", part, parts)
        ))),
    }
}

/// These tell how a message travelled, not what it says.
const OF_THE_CONNECTION: [&str; 5] =
    ["connection", "keep-alive", "transfer-encoding", "content-length", "sec-websocket-accept"];
const MAX_JSON_PATHS: usize = 32 << 20;
/// No float needs more digits than this to be written.
const FLOAT_DIGITS: usize = 17;
