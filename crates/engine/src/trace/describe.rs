//! Every output, effect and result, in words. A new kind needs one line here.

use std::fmt::{self, Arguments};

use phasegate_module::host::{Body, Drafted, Errand, FileKind};
use phasegate_module::{
    HeaderName, HeaderValue,
    cache::CachePolicy,
    effect::Verify,
    host::{Action, Ask, Edit, Reply},
};

/// The part of a request's treatment that an output or effect bears on.
#[derive(Clone, Debug)]
pub enum Aspect {
    /// The response's status and body.
    Answer,
    /// The path or the query.
    Target,
    /// The choice of upstream.
    Upstream,
    /// Whether the legacy proxy gets the request.
    Fallback,
    /// This header of the request.
    RequestHeader(HeaderName),
    /// This header of the response.
    ResponseHeader(HeaderName),
    /// Nothing that a client or a server would notice by itself.
    Bookkeeping,
    /// Something that shows in no head, so that two runs can only be compared by its words.
    Other,
}

/// The words are formatted only if they are wanted.
pub(crate) type Say<'a> = &'a mut dyn FnMut(Aspect, Arguments<'_>);

/// A header is written as `header NAME: VALUE` at the end of the words, which is where captures redact it.
#[rustfmt::skip]
pub(crate) fn action(action: &Action, say: Say<'_>) {
    use Aspect::{Answer, Bookkeeping, Fallback, Other, Target, Upstream};
    match action {
        Action::Respond { status, headers, .. } => {
            say(Answer, format_args!("answers {status}"));
            for (name, value) in headers {
                say(Aspect::ResponseHeader(name.clone()), format_args!("with the header {}", Line(name, value)));
            }
        }
        Action::SetPath(path) => say(Target, format_args!("sets the path to {path}")),
        Action::SetRawPath(path) => say(Target, format_args!("sets the raw path to {path}")),
        Action::SetQuery(query) if query.is_empty() => say(Target, format_args!("removes the query")),
        Action::SetQuery(query) => say(Target, format_args!("sets the query to {query}")),
        Action::UseUpstream(name) => say(Upstream, format_args!("chooses the upstream {name}")),
        Action::UseOrigin(url) => say(Upstream, format_args!("chooses the origin {}", url.origin())),
        Action::Authenticated => say(Bookkeeping, format_args!("marks the request as a user's")),
        Action::Dispatch(it) => say(Other, format_args!("dispatches {} {}", it.method, it.url)),
        Action::InternalRedirect(it) => match &it.upstream {
            Some(name) => say(Upstream, format_args!("chooses the upstream {name} for {}", it.target)),
            None => say(Other, format_args!("redirects internally to {}", it.target)),
        },
        Action::Fallback => say(Fallback, format_args!("asks for the legacy proxy")),
        Action::RequestHeader(change) => edit(change, "request", Aspect::RequestHeader, say),
        Action::ResponseHeader(change) => edit(change, "response", Aspect::ResponseHeader, say),
        Action::Transform(_) => say(Other, format_args!("transforms the response body")),
        Action::Compress(it) => match it.choice() {
            Some((coding, level)) => say(Other, format_args!("compresses with {} at level {level}", coding.token())),
            None => say(Aspect::ResponseHeader(HeaderName::from_static("Vary")), format_args!("varies by Accept-Encoding")),
        },
        Action::UseCache(it) if it.policy().bypass => say(Other, format_args!("bypasses the cache")),
        Action::UseCache(it) => say(Other, format_args!("uses the cache{}", Policy(it.policy()))),
        Action::Drafted(Drafted::Pass(destination)) => say(Upstream, format_args!("chooses the upstream {}", destination.name())),
        Action::Drafted(Drafted::Respond(_, Body::Upstream)) => say(Bookkeeping, format_args!("passes the response on")),
        Action::Drafted(Drafted::Respond(status, _)) => say(Answer, format_args!("answers {status}")),
        Action::Drafted(Drafted::Close(_)) => say(Answer, format_args!("closes the connection without an answer")),
        Action::Drafted(Drafted::Fallback) => say(Fallback, format_args!("asks for the legacy proxy")),
        Action::Metric(name) => say(Bookkeeping, format_args!("counts the event {name}")),
        Action::LogField(key, value) => say(Bookkeeping, format_args!("logs {key} = {value}")),
    }
}

/// It must not give away what is verified.
#[rustfmt::skip]
pub(crate) fn ask(ask: &Ask, say: Say<'_>) {
    use Aspect::{Bookkeeping, Other};
    match ask {
        Ask::Count(count) if count.is_in_flight() => say(Bookkeeping, format_args!("asks for a count of requests in flight")),
        Ask::Count(count) => say(Bookkeeping, format_args!("asks for a count per {:?}", count.window())),
        Ask::FindFile(it) if it.max_size.is_some() => say(Other, format_args!("reads {} from {}", it.path, it.folder)),
        Ask::FindFile(it) => say(Bookkeeping, format_args!("looks for {} in {}", it.path, it.folder)),
        Ask::Fetch(fetch) if &*fetch.method == "GET" => say(Other, format_args!("asks for {}", fetch.url)),
        Ask::Fetch(fetch) => say(Other, format_args!("sends {} {}", fetch.method, fetch.url)),
        Ask::Compute(what) => say(Bookkeeping, format_args!("asks for {what:?}")),
        Ask::Errand(Errand::Look { path, .. }) => say(Bookkeeping, format_args!("looks at {}", path.escape_ascii())),
        Ask::Errand(Errand::Subrequest { destination, .. }) => say(Other, format_args!("asks {}", destination.name())),
        Ask::Errand(Errand::ReadRequest(_) | Errand::ReadResponse) => say(Bookkeeping, format_args!("reads a body")),
        Ask::Errand(_) => say(Bookkeeping, format_args!("asks whether a limit has room")),
        Ask::Call(call) => say(Other, format_args!("calls {}", call.name)),
        Ask::Verify(Verify::Password { .. }) => say(Bookkeeping, format_args!("asks whether the password is right")),
        Ask::Verify(_) => say(Bookkeeping, format_args!("asks whether the signature holds")),
    }
}

pub(crate) fn reply(reply: &Reply) -> String {
    match reply {
        Reply::Fetched(page) => format!("gets {} with {} bytes", page.status, page.body.len()),
        Reply::Counted(it) if it.resets_in.is_zero() => format!("gets {}", it.count),
        Reply::Counted(it) => format!("gets {}, with {:?} of the window left", it.count, it.resets_in),
        Reply::Verified(holds) => format!("gets {}", if *holds { "yes" } else { "no" }),
        Reply::Computed(bytes) | Reply::Called(bytes) => format!("gets {} bytes", bytes.len()),
        Reply::Looked(found) => match found.kind {
            FileKind::File => format!("finds a file of {} bytes", found.size),
            FileKind::Folder => "finds a folder".into(),
            FileKind::Forbidden | FileKind::Unreadable => "cannot read it".into(),
            _ => "finds no file".into(),
        },
        Reply::Failed(failed) => format!("gets a failure: {failed}"),
    }
}

fn edit(edit: &Edit, side: &str, aspect: fn(HeaderName) -> Aspect, say: Say<'_>) {
    let (Edit::Set(name, _) | Edit::Add(name, _) | Edit::Remove(name)) = edit;
    let aspect = aspect(name.clone());
    match edit {
        Edit::Set(_, value) => say(aspect, format_args!("sets the {side} header {}", Line(name, value))),
        Edit::Add(_, value) => say(aspect, format_args!("adds the {side} header {}", Line(name, value))),
        Edit::Remove(_) => say(aspect, format_args!("removes the {side} header {}", name.as_str())),
    }
}

/// What differs from the default, by the keys of the `cache` module.
struct Policy<'a>(&'a CachePolicy);

impl fmt::Display for Policy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let its = self.0;
        let usual = CachePolicy::default();
        let mut gap = ", with";
        let mut say = |words: Arguments<'_>| write!(f, "{} {words}", std::mem::replace(&mut gap, ","));
        for (key, lifetimes) in
            [("default_lifetime", &its.default_lifetimes), ("force_lifetime", &its.forced_lifetimes)]
        {
            for (statuses, time) in lifetimes {
                match (statuses.start(), statuses.end()) {
                    (first, last) if first == last => say(format_args!("{key} {time:?} for {first}"))?,
                    (first, last) => say(format_args!("{key} {time:?} for {first} to {last}"))?,
                }
            }
        }
        for (key, time, default) in [
            ("max_heuristic_lifetime", its.max_heuristic_lifetime, usual.max_heuristic_lifetime),
            ("stale_while_revalidate", its.stale_while_revalidate, usual.stale_while_revalidate),
            ("stale_if_error", its.stale_if_error, usual.stale_if_error),
            ("max_wait", its.max_wait, usual.max_wait),
        ] {
            if time != default {
                say(format_args!("{key} {time:?}"))?;
            }
        }
        for (key, names) in [
            ("ignore_params", &its.query.ignore),
            ("headers", &its.key_headers),
            ("cookies", &its.key_cookies),
        ] {
            if !names.is_empty() {
                say(format_args!("key.{key} {names:?}"))?;
            }
        }
        match &its.query.only {
            Some(names) if names.is_empty() => say(format_args!("key.query ignored"))?,
            Some(names) => say(format_args!("key.only_params {names:?}"))?,
            None => {}
        }
        if its.query.sort {
            say(format_args!("key.query sorted"))?;
        }
        if its.obey_clients { Ok(()) } else { say(format_args!("obey_clients false")) }
    }
}

struct Line<'a>(&'a HeaderName, &'a HeaderValue);

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.as_str(), String::from_utf8_lossy(self.1.as_bytes()))
    }
}
