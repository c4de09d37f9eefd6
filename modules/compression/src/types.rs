//! Matches a response's `Content-Type` against the types to compress.

use phasegate_module::prelude::*;

/// The media types that are worth compressing. Each is kept as the text around its `*`, if it has one.
pub(crate) struct Types(Box<[(String, Option<String>)]>);

impl Types {
    pub(crate) fn compile(written: &Spanned<Vec<Spanned<String>>>) -> Result<Self, ConfigError> {
        if !(1..=MAX_TYPES).contains(&written.len()) {
            return Err(written.error(format!("list from 1 to {MAX_TYPES} types")));
        }
        let advice = r#"write a type without parameters, such as "text/html", "text/*", "*+json" or "*""#;
        let patterns = written.iter().map(|it| parse(it).ok_or_else(|| it.error(advice)));
        patterns.collect::<Result<_, _>>().map(Self)
    }

    /// `content_type` is the header's whole value.
    pub(crate) fn contains(&self, content_type: &[u8]) -> bool {
        let essence = content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let is =
            |part: Option<&[u8]>, text: &str| part.is_some_and(|it| it.eq_ignore_ascii_case(text.as_bytes()));
        self.0.iter().any(|(start, end)| match end {
            None => is(Some(essence), start),
            Some(end) => {
                is(essence.get(..start.len()), start)
                    && is(essence.get(essence.len().saturating_sub(end.len())..), end)
            }
        })
    }
}

impl Default for Types {
    fn default() -> Self {
        Self(DEFAULT.iter().copied().filter_map(parse).collect())
    }
}

fn parse(pattern: &str) -> Option<(String, Option<String>)> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$&-^_.+".contains(&byte))
    };
    let pattern = pattern.trim();
    match (pattern.split_once('/'), pattern.strip_prefix("*+")) {
        _ if matches!(pattern, "*" | "*/*") => Some((String::new(), Some(String::new()))),
        (_, Some(suffix)) if is_name(suffix) => Some((String::new(), Some(format!("+{suffix}")))),
        (Some((kind, "*")), _) if is_name(kind) => Some((format!("{kind}/"), Some(String::new()))),
        (Some((kind, subtype)), _) if is_name(kind) && is_name(subtype) => Some((pattern.into(), None)),
        _ => None,
    }
}

const DEFAULT: [&str; 15] = [
    "text/*",
    "application/json",
    "application/javascript",
    "application/x-javascript",
    "application/xml",
    "application/x-ndjson",
    "application/yaml",
    "application/wasm",
    "application/vnd.ms-fontobject",
    "font/otf",
    "font/ttf",
    "image/x-icon",
    "image/vnd.microsoft.icon",
    "*+xml",
    "*+json",
];
const MAX_TYPES: usize = 256;
