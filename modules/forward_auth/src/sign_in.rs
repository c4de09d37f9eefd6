//! Sends a client that the service does not know to a page where it can sign in.

use crate::Ask;
use phasegate_module::{path, prelude::*};

use crate::question;

/// A rule's `sign_in`, split at its `{{url}}`.
pub(crate) struct SignIn {
    start: String,
    end: String,
}

impl SignIn {
    pub(crate) fn parse(written: &Spanned<String>) -> Result<Self, ConfigError> {
        let is_place = ["/", "http://", "https://"].iter().any(|start| written.starts_with(start));
        let is_plain =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic() && !b"{$".contains(&byte));
        match written.split_once("{{url}}") {
            Some((start, end)) if is_place && start.contains('?') && is_plain(start) && is_plain(end) => {
                Ok(Self { start: start.into(), end: end.into() })
            }
            _ => Err(written.error(
                r#"write the page's URL with {{url}} in its query, for the way back, such as "https://auth.example/?rd={{url}}""#,
            )),
        }
    }

    /// `None` if the client should get the service's 401, in `denial`.
    pub(crate) fn redirect(&self, cx: &Cx<Ask>, denial: &Fetched) -> Option<Respond> {
        let headers = cx.get(RequestHeaders);
        let is_script = headers.get("x-requested-with").is_some()
            || headers.text("sec-fetch-mode").is_some_and(|mode| mode != "navigate");
        let origin = format!("{}://{}", if cx.get(Secure) { "https" } else { "http" }, question::host(cx));
        let page = self.start.split('?').next().unwrap_or_default();
        let would_loop = page.strip_prefix(&origin).unwrap_or(page) == cx.get(Path);
        if is_script || would_loop {
            return None;
        }
        let mut location = self.start.clone();
        let url = origin + cx.get(ReceivedTarget);
        path::push_escaped(
            url.as_bytes(),
            |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte),
            &mut location,
        );
        let mut redirect = Respond::new(302)
            .header(HeaderName::from_static("Location"), HeaderValue::escape(location + &self.end))
            .header(HeaderName::from_static("Cache-Control"), HeaderValue::from_static("no-store"));
        for cookie in denial.headers().all("set-cookie") {
            redirect = redirect.header(HeaderName::from_static("Set-Cookie"), HeaderValue::escape(cookie));
        }
        Some(redirect)
    }
}
