//! Whether the legacy proxy and the modules treated a request alike. Plain functions of the two responses.

use std::collections::BTreeSet;

use phasegate_engine::ShadowConfig;
use phasegate_http_head::{Headers, Known, ResponseHead, reason_phrase};
use phasegate_module::{host::Exchange, input::Source};
use phasegate_redact::{MASK, is_credential, without_arguments};
use phasegate_upstream::BodySample;

/// What the legacy proxy did with the request.
pub struct Answer {
    pub head: ResponseHead,
    pub body: BodySample,
    /// Known if `legacy.upstream_status_header` is set.
    pub reached_upstream: Option<bool>,
    /// The start of the request's body, and whether that is all of it.
    pub request_body: (Vec<u8>, bool),
}

impl Answer {
    /// The status under which NGINX closes a connection without answering.
    pub const CLOSED: u16 = 444;
}

pub enum Verdict {
    Match,
    Mismatch(Difference),
    /// Nothing can be said, for this reason.
    Skipped(&'static str),
}

pub struct Difference {
    /// `action`, `status`, `header`, `body` or `fault`.
    pub kind: &'static str,
    /// What requests with the same cause have in common. It never holds a client's text.
    pub cause: String,
    pub legacy: String,
    pub new: String,
}

pub struct Comparison<'a> {
    pub legacy: &'a Answer,
    /// After our `response` phases. Unless the comparison is deep, a request that we pass is given the legacy
    /// proxy's response as if it were the upstream's.
    pub ours: &'a Exchange,
    /// Whether our phases let the request through to an upstream.
    pub has_passed: bool,
    /// The module that answered before any upstream.
    pub answered_by: Option<&'static str>,
    pub config: &'a ShadowConfig,
}

impl Comparison<'_> {
    /// From the legacy proxy's response alone: the action, the status, the headers that our modules set, and the
    /// `page` that they made, if any.
    pub fn shallow(&self, page: Option<&BodySample>) -> Verdict {
        let made_by_legacy = self.made_by_legacy();
        let action = match (self.has_passed, made_by_legacy) {
            (true, Some(true)) => Some(self.action()),
            (false, Some(false)) if self.legacy.reached_upstream.is_some() => Some(self.action()),
            _ => self.status(),
        };
        match action.or_else(|| self.headers(&[])).or_else(|| self.body(page?)) {
            Some(difference) => Verdict::Mismatch(difference),
            None if self.has_passed && made_by_legacy.is_none() => Verdict::Skipped("unattributed"),
            None => Verdict::Match,
        }
    }

    /// With our own response, all the way from the upstream.
    pub fn deep(&self, body: &BodySample) -> Verdict {
        let excused: &[&str] = if self.is_recoded() { &["vary"] } else { &[] };
        self.status()
            .or_else(|| self.headers(excused))
            .or_else(|| self.body(body))
            .map_or(Verdict::Match, Verdict::Mismatch)
    }

    fn body(&self, body: &BodySample) -> Option<Difference> {
        let status = self.ours.response.status;
        let is_our_stock_page = body.start == format!("{status} {}\n", reason_phrase(status)).as_bytes();
        let is_built_in = |body: &BodySample| body.length < 1024 && body.mentions("<hr><center>");
        // No client shows the body of a redirect, and each proxy has its own words for a bare status.
        let is_excused = (is_our_stock_page && (self.is_stock_page() || self.legacy.body.length == 0))
            || (self.is_stock_page() && is_built_in(body))
            || (300..400).contains(&status)
            || &*self.ours.request.method == "HEAD"
            || self.is_recoded();
        (!is_excused && !body.agrees_with(&self.legacy.body, &self.ours.id)).then(|| Difference {
            kind: "body",
            cause: format!("the body differs at status {status}"),
            legacy: format!("{} bytes", self.legacy.body.length),
            new: format!("{} bytes", body.length),
        })
    }

    fn is_recoded(&self) -> bool {
        self.legacy.head.headers.get("content-encoding") != self.ours.response.headers.get("content-encoding")
    }

    /// A refusal or a redirect may be the legacy proxy's own or its origin's. `None` if the response does not tell.
    pub fn made_by_legacy(&self) -> Option<bool> {
        match (self.legacy.reached_upstream, self.legacy.head.status) {
            (_, Answer::CLOSED) => Some(true),
            (Some(reached), _) => Some(!reached),
            // Not even NGINX's own page tells, since the origin may be an NGINX too.
            (None, 301..=303 | 307 | 308 | 400..500 | 503) => None,
            (None, _) => Some(false),
        }
    }

    fn is_stock_page(&self) -> bool {
        let is_short_error = self.legacy.head.status >= 300 && self.legacy.body.length < 1024;
        is_short_error
            && ["<hr><center>nginx", "<hr><center>openresty"]
                .iter()
                .any(|mark| self.legacy.body.mentions(mark))
    }

    fn actions(&self) -> (&'static str, &'static str) {
        let of = |status| match status {
            ..300 => "answered",
            300..400 => "redirected",
            _ => "blocked",
        };
        let legacy =
            if self.made_by_legacy() == Some(false) { "passed" } else { of(self.legacy.head.status) };
        (legacy, if self.has_passed { "passed" } else { of(self.ours.response.status) })
    }

    fn action(&self) -> Difference {
        let (legacy, new) = self.actions();
        let by = self.answered_by.map(|module| format!(" ({module})")).unwrap_or_default();
        let with_status = |action, status| {
            if action == "passed" { "passed".into() } else { format!("{action} with {status}") }
        };
        let legacy = with_status(legacy, self.legacy.head.status);
        let new = with_status(new, self.ours.response.status);
        Difference { kind: "action", cause: format!("legacy {legacy}, new {new}{by}"), legacy, new }
    }

    fn status(&self) -> Option<Difference> {
        let legacy = self.legacy.head.status;
        let new = self.ours.response.status;
        if legacy == new {
            return None;
        }
        let (legacy_action, new_action) = self.actions();
        // If we passed and still changed the legacy proxy's status, an error page did, whoever refused.
        let is_by_page = self.has_passed && self.ours.source != Source::Upstream;
        if legacy_action != new_action && !is_by_page {
            return Some(self.action());
        }
        let by = self.answered_by.map(|module| format!(" ({module})")).unwrap_or_default();
        let cause = format!("legacy sent {legacy}, new {new}{by}");
        Some(Difference { kind: "status", cause, legacy: legacy.to_string(), new: new.to_string() })
    }

    /// The first header that differs.
    fn headers(&self, excused: &[&str]) -> Option<Difference> {
        let theirs = &self.legacy.head.headers;
        let ours = &self.ours.response.headers;
        let lines = ours.iter().chain(theirs.iter());
        let lines = lines.filter(|line| !line.known.is_some_and(Known::is_hop_by_hop));
        let names: BTreeSet<_> =
            lines.map(|line| String::from_utf8_lossy(line.name).to_ascii_lowercase()).collect();
        let is_ignored = |name: &str| {
            let listed =
                self.config.ignore_headers.iter().any(|ignored| ignored.as_str().eq_ignore_ascii_case(name));
            let describes_our_body = self.ours.source != Source::Upstream
                && name.starts_with("content-")
                && name != "content-security-policy";
            listed || describes_our_body || VARYING.contains(&name) || excused.contains(&name)
        };
        names.iter().filter(|name| !is_ignored(name)).find_map(|name| {
            let legacy = self.values(theirs, name);
            let new = self.values(ours, name);
            let agree = legacy == new || (!legacy.is_empty() && self.agree_loosely(name, &legacy, &new));
            let show = |values: &BTreeSet<String>| match values
                .iter()
                .map(|value| shown(name, value))
                .collect::<Vec<_>>()
            {
                shown if shown.is_empty() => "(absent)".into(),
                shown => shown.join(", "),
            };
            let how = match (legacy.is_empty(), new.is_empty()) {
                (true, _) => "only new sends",
                (_, true) => "only legacy sends",
                _ => "different values of",
            };
            (!agree).then(|| Difference {
                kind: "header",
                cause: format!("{how} {name}"),
                legacy: show(&legacy),
                new: show(&new),
            })
        })
    }

    /// As a set, since a module's `add` also runs on a response that has the line already.
    fn values(&self, headers: &Headers, name: &str) -> BTreeSet<String> {
        let value = |value| match String::from_utf8_lossy(value) {
            cookie if name == "set-cookie" => cookie.split_once('=').unwrap_or_default().0.into(),
            value => value.into_owned(),
        };
        headers.all(name).map(value).collect()
    }

    fn agree_loosely(&self, name: &str, legacy: &BTreeSet<String>, new: &BTreeSet<String>) -> bool {
        let (Some(theirs), Some(ours)) = (legacy.first(), new.first()) else { return false };
        match name {
            _ if !self.ours.id.is_empty() && new.iter().any(|value| value.contains(&self.ours.id)) => true,
            // The two windows open, and are read, a moment apart.
            "retry-after" => {
                let seconds = theirs.parse::<u64>().ok().zip(ours.parse().ok());
                seconds.is_some_and(|(theirs, ours)| theirs.abs_diff(ours) <= 1 + theirs / 100)
            }
            // NGINX makes a redirect to a path absolute.
            "location" => theirs
                .strip_suffix(&**ours)
                .and_then(|origin| origin.split_once("://"))
                .is_some_and(|(_, authority)| {
                    let port = authority.strip_prefix(&self.ours.host);
                    ours.starts_with('/')
                        && port.is_some_and(|port| {
                            port.is_empty() || (port.starts_with(':') && !port.contains('/'))
                        })
                }),
            _ => false,
        }
    }
}

/// A header's value, fit for the status page.
fn shown(name: &str, value: &str) -> String {
    match name {
        // Only a cookie's name is compared.
        "set-cookie" => format!("{value}={MASK}"),
        _ if is_credential(name) || name.ends_with("authenticate") => MASK.into(),
        _ => without_arguments(value),
    }
}

/// Headers that differ between two equal answers, or that only describe how the body is packed.
const VARYING: [&str; 11] = [
    "accept-ranges",
    "age",
    "content-encoding",
    "content-length",
    "date",
    "etag",
    "expires",
    "last-modified",
    "server",
    "via",
    "x-request-id",
];
