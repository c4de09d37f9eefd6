//! Internal redirects that replace a response: an error page, and an upstream's `X-Accel-Redirect`.

use std::mem;

use phasegate_http_head::{Header, Headers, Known, RequestHead, ResponseHead, path, syntax};
use phasegate_module::{Bytes, Text, host::Slots, input::Source};

use super::{
    Event, Run,
    actions::{BadPath, describes_body},
    reentry::{MAX_REENTRIES, Pause},
};
use crate::{Plan, trace::Trace};

/// How an upstream has asked for its response to be sent.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Delivery {
    /// `X-Accel-Buffering: no`
    pub is_unbuffered: bool,
    /// `X-Accel-Limit-Rate`, in bytes a second. Zero is no limit.
    pub max_rate: Option<u64>,
}

/// What waits for the response to the new target.
#[derive(Default)]
pub(super) struct Detour {
    /// The client's, for the log.
    method: String,
    /// Those of the response that had `X-Accel-Redirect`.
    carried: Headers,
    page: Option<Interrupted>,
}

/// A run in its `error` stage, as it was when it left for a page.
struct Interrupted {
    request: RequestHead,
    path: String,
    response: ResponseHead,
    source: Source,
    answer: Option<Bytes>,
    answered_by: Option<&'static str>,
    upstream: Option<Text>,
    values: Slots,
    next: usize,
    /// The trace's `has_passed`, `was_forwarded` and `refusal`.
    marks: Option<(bool, bool, Option<u16>)>,
}

impl Run {
    /// Whether the running request is the one for an error page.
    pub fn is_fetching_page(&self) -> bool {
        self.reentry.detour.as_ref().is_some_and(|detour| detour.page.is_some())
    }

    /// Obeys and removes the `X-Accel-*` headers of the upstream's response. Returns whether that is gone.
    #[cold]
    pub(super) fn obey_upstream(&mut self, plan: &Plan) -> bool {
        let headers = &mut self.exchange.response.headers;
        if let Some(word) = headers.get("x-accel-buffering") {
            self.delivery.is_unbuffered = word.eq_ignore_ascii_case(b"no");
        }
        if let Some(rate) = headers.get("x-accel-limit-rate") {
            self.delivery.max_rate = Some(syntax::decimal(rate).unwrap_or(0));
        }
        let escaped = |line| {
            let mut target = String::new();
            path::push_escaped(line, |byte| byte.is_ascii_graphic(), &mut target);
            target
        };
        let targets: Vec<_> = headers.all("x-accel-redirect").map(escaped).collect();
        // An edge's cache must still hear that a response is not to be stored.
        let is_for_edge =
            |header: Header<'_>| self.is_from_edge && header.name.eq_ignore_ascii_case(b"x-accel-expires");
        headers.retain(|header| header.known != Some(Known::XAccel) || is_for_edge(header));
        let why_not = match &targets[..] {
            [] => return false,
            [_, _, ..] => "the response has several",
            [target] if !target.starts_with('/') => "it is not a path",
            [_] if !plan.can_reenter => "the zone has no routes",
            [_] if self.exchange.reentries >= MAX_REENTRIES => "it follows ten internal redirects",
            [target] => match self.follow(plan, target) {
                Ok(()) => return true,
                Err(BadPath) => "its path has a .. or a NUL",
            },
        };
        self.disobey(plan, why_not);
        true
    }

    pub(super) fn disobey(&mut self, plan: &Plan, why: &str) {
        let words = format!("cannot obey the upstream's X-Accel-Redirect: {why}");
        if let Some(trace) = &mut self.trace {
            trace.remark(Trace::PROXY, format_args!("{words}"));
        }
        self.events.push((Trace::PROXY, Event::BadRedirect(words)));
        self.refuse(plan, 502);
    }

    fn follow(&mut self, plan: &Plan, target: &str) -> Result<(), BadPath> {
        let headers = mem::take(&mut self.exchange.response.headers);
        let bypasses_cache = self.exchange.cache.as_ref().is_some_and(|cache| cache.policy().bypass);
        self.reentry.is_uncached |= bypasses_cache || headers.iter().any(|header| forbids_sharing(&header));
        overlay(&mut self.begin_detour().carried, headers.iter().filter(is_carried));
        self.start_again(plan, target)?;
        self.pause(plan.forward_at, Pause::RequireRoute);
        Ok(())
    }

    /// Puts the run aside, so that it can go on in its `error` stage when the page has come.
    pub(super) fn leave_for_page(&mut self) {
        self.save_start();
        let page = Interrupted {
            request: self.exchange.request.clone(),
            path: self.exchange.path.clone(),
            response: mem::take(&mut self.exchange.response),
            source: self.exchange.source,
            answer: self.answer.take(),
            answered_by: self.answered_by,
            upstream: self.upstream.take(),
            values: self.values.split_off(self.reentry.values.unwrap_or(0)),
            next: self.next,
            marks: self.trace.as_ref().map(|trace| (trace.has_passed, trace.was_forwarded, trace.refusal)),
        };
        self.begin_detour().page = Some(page);
    }

    fn begin_detour(&mut self) -> &mut Detour {
        self.reentry.has_dropped_body = true;
        let method = &self.exchange.request.method;
        self.reentry
            .detour
            .get_or_insert_with(|| Detour { method: method.clone(), ..Detour::default() }.into())
    }

    /// The new target has its response, on which no `error` phase has run.
    #[cold]
    pub(super) fn end_detour(&mut self, plan: &Plan) {
        let Some(detour) = self.reentry.detour.take() else { return };
        let Detour { method, carried, page } = *detour;
        self.exchange.request.method = method;
        let response = &mut self.exchange.response;
        let has_succeeded = matches!(response.status, 200..300 | 304);
        let is_multipart = response.status == 206 && response.headers.get("content-range").is_none();
        let still_holds = |header: &Header<'_>| match header.name {
            name if name.eq_ignore_ascii_case(b"content-type") => has_succeeded && !is_multipart,
            name => has_succeeded || name.eq_ignore_ascii_case(b"set-cookie") || forbids_sharing(header),
        };
        overlay(&mut response.headers, carried.iter().filter(still_holds));
        if let Some(interrupted) = page {
            self.return_from_page(plan, interrupted);
        }
        self.warn_edge();
    }

    fn return_from_page(&mut self, plan: &Plan, interrupted: Interrupted) {
        let page = mem::replace(&mut self.exchange.response, interrupted.response);
        let status = self.exchange.response.status;
        // An application's own error page comes with the status that it is for.
        let has_page =
            page.status == 200 || (page.status == status && self.exchange.source == Source::Upstream);
        self.exchange.request = interrupted.request;
        self.exchange.path = interrupted.path;
        self.exchange.source = interrupted.source;
        self.answered_by = interrupted.answered_by;
        self.upstream = interrupted.upstream;
        self.values.recycle_after(self.reentry.values.unwrap_or(0), &mut self.outbox.spare);
        self.values.append(interrupted.values);
        self.next = interrupted.next;
        if let Some((trace, marks)) = self.trace.as_mut().zip(interrupted.marks) {
            trace.has_passed = marks.0;
            trace.was_forwarded = marks.1;
            trace.refusal = marks.2;
            trace.covered = interrupted.next;
            let verdict = if has_page { "takes that page as the body of its" } else { "has no page for its" };
            trace.remark(Trace::PROXY, format_args!("{verdict} {status}"));
        }
        if has_page {
            let response = &mut self.exchange.response;
            response.version = page.version;
            response.headers.retain(|header| !describes_body(header.name));
            for header in
                page.headers.iter().filter(|header| belongs_to_page(header) || forbids_sharing(header))
            {
                response.headers.append(header.name, header.value);
            }
            self.exchange.source = Source::Module;
        } else if interrupted.answer.is_some() {
            self.answer = interrupted.answer;
        } else {
            self.respond(plan, interrupted.source, status, None);
        }
    }
}

/// Sets `lines` in place of those of the same names. Cookies and the names in `Vary` add up.
fn overlay<'a>(headers: &mut Headers, lines: impl Iterator<Item = Header<'a>> + Clone) {
    let is_replaced = |name: &[u8]| lines.clone().any(|line| line.name.eq_ignore_ascii_case(name));
    headers.retain(|header| is_among(header.name, &["set-cookie", "vary"]) || !is_replaced(header.name));
    lines.clone().for_each(|line| headers.append(line.name, line.value));
}

/// What an application says of a download holds, such as its name, its type and who may keep it. What it says of its
/// own empty body does not.
fn is_carried(header: &Header<'_>) -> bool {
    let is_of_own_message = match header.known {
        Some(known) => known.is_hop_by_hop() || known == Known::Date,
        None => is_among(header.name, &["location", "age", "cache-status"]),
    };
    let is_of_download = is_among(header.name, &["content-type", "content-disposition", "content-language"]);
    !header.value.is_empty() && !is_of_own_message && (is_of_download || !describes_body(header.name))
}

fn belongs_to_page(header: &Header<'_>) -> bool {
    is_among(header.name, &["content-type", "content-length", "content-encoding", "content-language", "vary"])
}

fn forbids_sharing(header: &Header<'_>) -> bool {
    let mut directives = header.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    is_among(header.name, &["cache-control"])
        && directives.any(|directive| is_among(directive, &["private", "no-store"]))
}

fn is_among(word: &[u8], words: &[&str]) -> bool {
    words.iter().any(|other| word.eq_ignore_ascii_case(other.as_bytes()))
}
