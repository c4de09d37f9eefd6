//! What becomes of the service's answer.

use phasegate_module::prelude::*;

use crate::{Approval, rule::Rule};

pub(crate) fn approval(fetched: &Fetched, rule: &Rule) -> Approval {
    let headers = fetched.headers();
    let lines = |names: &[HeaderName]| {
        let mut lines = Vec::new();
        for name in names {
            lines.extend(headers.all(name.as_str()).map(|value| (name.clone(), HeaderValue::escape(value))));
        }
        lines
    };
    let user = rule.user_from.iter().find_map(|name| headers.get(name.as_str()));
    Approval {
        user: user.map(|user| Text::from(&*String::from_utf8_lossy(user))),
        headers: lines(&rule.upstream_headers),
        for_client: lines(&rule.client_headers),
    }
}

/// The service's own response. If it has no body, or had one that was too large, it gets the stock one.
pub(crate) fn denial(fetched: &Fetched) -> Respond {
    let headers = fetched.headers();
    let has_body = !fetched.body.is_empty();
    let for_connection: Vec<&[u8]> =
        headers.all("connection").flat_map(|line| line.split(|&byte| byte == b',')).collect();
    let is_left_out = |name: &[u8]| {
        name.eq_ignore_ascii_case(b"content-type")
            || name.eq_ignore_ascii_case(b"trailer")
            || (!has_body && name.eq_ignore_ascii_case(b"content-encoding"))
            || for_connection.iter().any(|option| option.trim_ascii().eq_ignore_ascii_case(name))
    };
    let mut denial = Respond::new(fetched.status);
    for (name, value) in headers.iter().filter(|(name, _)| !is_left_out(name)) {
        // Those that frame the message do not parse.
        if let Some(name) = str::from_utf8(name).ok().and_then(|name| name.parse().ok()) {
            denial = denial.header(name, HeaderValue::escape(value));
        }
    }
    let content_type = headers.get("content-type").map_or(HeaderValue::TEXT, HeaderValue::escape);
    if has_body { denial.body(content_type, fetched.body.clone()) } else { denial }
}
