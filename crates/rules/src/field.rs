//! The string fields of a request, such as `http.host`, and where each gets its value.

use alloc::string::String;

use phasegate_module::host::Parts;
use phasegate_module::host::ReadFacts;
use phasegate_module::input::Facts;

use crate::value::{Buffer, Case, Test};

/// A field that is a string. None is ever missing: an absent header reads as the empty string.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Field {
    Host,
    Method,
    Version,
    Uri,
    Path,
    OriginalPath,
    Extension,
    Query,
    FullUri,
    RawUri,
    RawPath,
    RawQuery,
    RawFullUri,
    UserAgent,
    Referer,
    Cookie,
    ForwardedFor,
    Fingerprint,
    Body,
}

impl Field {
    /// The value, if the request holds it just as rules see it.
    #[inline]
    pub(crate) fn stored<'r>(self, facts: Facts<'r>) -> Option<&'r str> {
        match self {
            Self::Path => Some(facts.path()),
            Self::OriginalPath => has_own_path(facts).then(|| facts.path()),
            Self::Host => Some(facts.host()),
            Self::Method => Some(facts.method()).filter(|method| Case::Upper.fits(method.as_bytes())),
            Self::Query => Some(facts.query()),
            Self::RawUri => Some(facts.received_target()),
            _ => None,
        }
    }

    /// What a module would have to change to change it.
    pub(crate) fn parts(self) -> Parts {
        match self {
            Self::Uri | Self::Path | Self::Extension | Self::Query | Self::FullUri => Parts::TARGET,
            Self::UserAgent | Self::Referer | Self::Cookie | Self::ForwardedFor => Parts::REQUEST_HEADERS,
            _ => Parts::NONE,
        }
    }

    /// Whether `test` accepts a value of this field.
    pub(crate) fn any(self, facts: Facts<'_>, test: Test<'_>) -> bool {
        let scheme = if facts.secure() { "https://" } else { "http://" };
        let marked_query = || &facts.target()[facts.raw_path().len()..];
        match self {
            Self::Host => test(facts.host().as_bytes()),
            // Some origins read `post` as `POST`.
            Self::Method => Case::Upper.lend(facts.method().as_bytes(), test),
            Self::Version => test(facts.version().as_str().as_bytes()),
            Self::Uri => joined(&[facts.path(), marked_query()], test),
            Self::Path => test(facts.path().as_bytes()),
            Self::OriginalPath if has_own_path(facts) => test(facts.path().as_bytes()),
            Self::OriginalPath => {
                let mut normal = String::new();
                phasegate_http_head::path::normalize(received(facts).0, &mut normal);
                test(normal.as_bytes())
            }
            Self::Extension => Case::Lower.lend(extension(facts.path()).as_bytes(), test),
            Self::Query => test(facts.query().as_bytes()),
            Self::FullUri => joined(&[scheme, facts.host(), facts.path(), marked_query()], test),
            Self::RawUri => test(facts.received_target().as_bytes()),
            Self::RawPath => test(received(facts).0.as_bytes()),
            Self::RawQuery => test(received(facts).1.as_bytes()),
            Self::RawFullUri => joined(&[scheme, facts.host(), facts.received_target()], test),
            Self::UserAgent => each_line(facts, "user-agent", test),
            Self::Referer => each_line(facts, "referer", test),
            Self::Cookie => one_list(facts, "cookie", "; ", test),
            Self::ForwardedFor => one_list(facts, "x-forwarded-for", ", ", test),
            Self::Body => test(facts.body().bytes),
            Self::Fingerprint => Case::Lower.lend(facts.client_certificate().unwrap_or("").as_bytes(), test),
        }
    }
}

/// The path and the query as the client wrote them.
fn received(facts: Facts<'_>) -> (&str, &str) {
    let target = facts.received_target();
    target.split_once('?').unwrap_or((target, ""))
}

/// Whether the target still has the path that the client wrote.
fn has_own_path(facts: Facts<'_>) -> bool {
    facts.raw_path() == received(facts).0
}

fn joined(parts: &[&str], test: Test<'_>) -> bool {
    let mut joined = Buffer::new();
    parts.iter().for_each(|part| joined.extend_from_slice(part.as_bytes()));
    test(&joined)
}

/// A leading dot marks a hidden file and starts no extension.
fn extension(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).map_or("", |(_, extension)| extension)
}

/// For a header that should come once. Origins differ in which line they keep, so no line may hide another.
#[inline]
fn each_line(facts: Facts<'_>, name: &str, test: Test<'_>) -> bool {
    let mut lines = facts.request_headers().all(name);
    test(lines.next().unwrap_or_default()) || lines.any(test)
}

/// For a header whose lines are pieces of one list.
#[inline]
fn one_list(facts: Facts<'_>, name: &str, separator: &str, test: Test<'_>) -> bool {
    let mut lines = facts.request_headers().all(name);
    let first = lines.next().unwrap_or_default();
    let Some(second) = lines.next() else { return test(first) };
    let mut list = Buffer::from_slice(first);
    for line in [second].into_iter().chain(lines) {
        list.extend_from_slice(separator.as_bytes());
        list.extend_from_slice(line);
    }
    test(&list)
}
