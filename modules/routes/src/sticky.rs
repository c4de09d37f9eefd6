//! Tells clients apart, so that each keeps its place in a split.

use core::net::IpAddr;

use crate::Choose;
use phasegate_module::prelude::*;
use phasegate_rules::{Selected, Selector};

use crate::split::hash;

/// A rule's `sticky`.
#[derive(Deserialize)]
pub(crate) struct StickyConfig {
    /// An expression whose value names the client.
    by: Option<Spanned<String>>,
    /// The name of a cookie to set, for a client without such a value.
    cookie: Option<Spanned<String>>,
    /// How long the cookie lasts. By default, until the browser closes.
    max_age: Option<Spanned<TimeSpan>>,
}

/// By default, each request is a client of its own.
#[derive(Default)]
pub(crate) struct Sticky {
    by: Option<Selector>,
    cookie: Option<Cookie>,
}

/// It holds a number for the client, and not an upstream, so the weights always have the last word.
struct Cookie {
    /// The name and `=`.
    start: String,
    attributes: String,
}

impl Sticky {
    pub(crate) fn compile(config: &Spanned<StickyConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        let cookie = match (&config.cookie, &config.max_age) {
            (Some(name), max_age) => Some(Cookie::compile(name, max_age.as_ref())?),
            (None, Some(unused)) => return Err(unused.error(r#"this has no effect without "cookie""#)),
            (None, None) if config.by.is_none() => return Err(config.error(r#"give "by", "cookie" or both"#)),
            (None, None) => None,
        };
        let by = config.by.as_ref().map(|by| Selector::compile::<stage::Route>(by, setup)).transpose()?;
        Ok(Self { by, cookie })
    }

    pub(crate) fn sets_cookie(&self) -> bool {
        self.cookie.is_some()
    }

    /// The client's number, and the `Set-Cookie` that makes it keep that number, if it needs one.
    pub(crate) fn identify(&self, cx: &Cx<Choose>) -> (u64, Option<HeaderValue>) {
        let by_key = self.by.as_ref().and_then(|by| by.select(cx.get(Fields), hash_of));
        if let Some(known) = by_key.or_else(|| self.cookie.as_ref()?.read(cx)) {
            return (known, None);
        }
        let new = hash(cx.get(RequestId).as_bytes());
        (new, self.cookie.as_ref().map(|cookie| cookie.write(new, cx.get(Secure))))
    }
}

fn hash_of(value: Selected) -> Option<u64> {
    Some(match value {
        Selected::Text(text) if !text.is_empty() => hash(text),
        Selected::Number(number) => hash(&number.to_le_bytes()),
        Selected::Bool(holds) => hash(&[holds.into()]),
        Selected::Address(IpAddr::V4(address)) => hash(&address.octets()),
        // A device changes the rest of its IPv6 address from day to day.
        Selected::Address(IpAddr::V6(address)) => hash(&address.octets()[..8]),
        _ => return None,
    })
}

impl Cookie {
    fn compile(name: &Spanned<String>, max_age: Option<&Spanned<TimeSpan>>) -> Result<Self, ConfigError> {
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !is_name || !(1..=128).contains(&name.len()) {
            return Err(name.error("a cookie's name has up to 128 letters, digits, dashes, dots and _"));
        }
        let mut attributes = String::from("; Path=/; HttpOnly; SameSite=Lax");
        if let Some(max_age) = max_age {
            if max_age.0.as_secs() == 0 {
                return Err(max_age.error(r#"a cookie lasts at least "1s""#));
            }
            attributes += &format!("; Max-Age={}", max_age.0.as_secs());
        }
        Ok(Self { start: format!("{}=", **name), attributes })
    }

    fn read(&self, cx: &Cx<Choose>) -> Option<u64> {
        let mut pairs =
            cx.get(RequestHeaders).all("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.find_map(|pair| {
            let digits = pair.trim_ascii().strip_prefix(self.start.as_bytes()).filter(|it| it.len() == 16)?;
            u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
        })
    }

    fn write(&self, client: u64, secure: bool) -> HeaderValue {
        let secure = if secure { "; Secure" } else { "" };
        HeaderValue::escape(format!("{}{client:016x}{}{secure}", self.start, self.attributes))
    }
}
