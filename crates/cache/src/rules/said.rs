//! What a response says to shared caches, in `Cache-Control`, `Expires` and the headers that only they read.

use std::time::Duration;

use phasegate_http_head::{Headers, Known, syntax};
use sfv::{BareItem, Dictionary, ListEntry, Parser};

use super::{date, directives, is_named, items, seconds};

/// All of those headers, as one set of directives. A list of headers after `private` or `no-cache` is taken to name
/// them all.
#[derive(Default)]
pub(super) struct Said {
    /// It is one client's, or is not to be stored for another reason.
    pub(super) forbids_sharing: bool,
    pub(super) public: bool,
    pub(super) no_cache: bool,
    pub(super) must_revalidate: bool,
    /// Also from `Expires`.
    pub(super) max_age: Option<Duration>,
    pub(super) s_maxage: Option<Duration>,
    pub(super) stale_while_revalidate: Option<Duration>,
    pub(super) stale_if_error: Option<Duration>,
}

impl Said {
    /// `now` stands in for a missing `Date`.
    pub(super) fn by(headers: &Headers, now: Duration) -> Self {
        let sent = headers.first(Known::Date).and_then(date).unwrap_or(now);
        let for_cdns = Self::in_cdn_cache_control(headers);
        let cdn_lifetime = for_cdns.as_ref().and_then(|said| said.s_maxage.or(said.max_age));
        // RFC 9213 §2.2: a valid one takes the place of both `Cache-Control` and `Expires`.
        let cdn_no_cache = for_cdns.as_ref().is_some_and(|said| said.no_cache);
        let mut said = for_cdns.unwrap_or_else(|| Self::in_cache_control(headers, sent));
        said.forbids_sharing = forbids_sharing(headers, cdn_lifetime.is_some());

        let for_surrogates = Self::in_surrogate_control(headers);
        let accel_lifetimes = headers.all("x-accel-expires").map(|line| accel_lifetime(line, sent));
        if let Some(shortest) = accel_lifetimes.flatten().chain(for_surrogates.max_age).min() {
            // They speak to us alone, so they outrank what is meant for browsers too.
            let lifetime = cdn_lifetime.map_or(shortest, |other| other.min(shortest));
            said.max_age = Some(lifetime);
            said.s_maxage = said.s_maxage.map(|_| lifetime);
            said.no_cache = cdn_no_cache;
        }
        said.no_cache |= for_surrogates.no_cache;
        said.must_revalidate |= for_surrogates.must_revalidate;
        said.stale_while_revalidate = for_surrogates.stale_while_revalidate.or(said.stale_while_revalidate);
        said.stale_if_error = for_surrogates.stale_if_error.or(said.stale_if_error);
        said
    }

    fn in_cache_control(headers: &Headers, sent: Duration) -> Self {
        let mut said = Self::default();
        for (name, argument) in headers.all("cache-control").flat_map(directives) {
            said.note(&name, argument.and_then(seconds));
        }
        let expires = headers.get("expires").map(|text| date(text).unwrap_or_default().saturating_sub(sent));
        said.max_age = said.max_age.or(expires);
        said
    }

    /// `None` if it is missing, empty or no structured dictionary, all of which count alike (RFC 9213 §2.1).
    fn in_cdn_cache_control(headers: &Headers) -> Option<Self> {
        let value = headers.all("cdn-cache-control").collect::<Vec<_>>().join(&b", "[..]);
        let dictionary = Parser::new(&value).parse::<Dictionary>().ok().filter(|it| !it.is_empty())?;
        let mut said = Self::default();
        for (name, member) in &dictionary {
            let time = match member {
                ListEntry::Item(item) if item.bare_item == BareItem::Boolean(false) => continue,
                ListEntry::Item(item) => item.bare_item.as_integer(),
                ListEntry::InnerList(_) => None,
            };
            said.note(name.as_str().as_bytes(), time.and_then(|time| seconds(time.to_string().as_bytes())));
        }
        Some(said)
    }

    /// By the W3C's Edge Architecture Specification. We announce no device token, so a directive that ends in
    /// `;token` is another surrogate's. The extension in `max-age=60+600` is not used.
    fn in_surrogate_control(headers: &Headers) -> Self {
        let mut said = Self::default();
        let for_all = headers.all("surrogate-control").flat_map(items).filter(|item| !item.contains(&b';'));
        for (name, argument) in for_all.flat_map(directives) {
            let lifetime = argument.and_then(|argument| argument.split(|&byte| byte == b'+').next());
            said.note(&name, lifetime.and_then(seconds));
        }
        said
    }

    /// A time that is invalid is zero, and of two the shorter counts (RFC 9111 §4.2.1).
    fn note(&mut self, directive: &[u8], time: Option<Duration>) {
        let time = time.unwrap_or_default();
        let shorten =
            |known: &mut Option<Duration>| *known = Some(known.map_or(time, |known| known.min(time)));
        match directive {
            b"public" => self.public = true,
            b"no-cache" => self.no_cache = true,
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            _ => {}
        }
    }
}

/// A refusal counts in every header, however it is spelled, and whatever the others allow. The one exception is how
/// RFC 9213 §3.1 has an origin keep a response from browsers alone: `no-store` beside a lifetime for CDNs.
fn forbids_sharing(headers: &Headers, has_cdn_lifetime: bool) -> bool {
    let says = |header, refusals: &[&str]| {
        let mut words = headers.all(header).flat_map(words);
        words.any(|word| refusals.iter().any(|refusal| is_named(word, refusal)))
    };
    let is_accel_refusal =
        |line: &[u8]| !line.starts_with(b"@") && seconds(line).is_none_or(|lifetime| lifetime.is_zero());
    says("cache-control", if has_cdn_lifetime { &["private"] } else { &["private", "no-store"] })
        || says("cdn-cache-control", &["private", "no-store"])
        || says("surrogate-control", &["private", "no-store", "no-store-remote"])
        || headers.all("x-accel-expires").any(is_accel_refusal)
        // No request has a header `Cookie Accept`, so all would seem to agree in it.
        || headers.all("vary").flat_map(items).any(|name| name == b"*" || !syntax::is_token(name))
}

/// Whatever separates or quotes them.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte))
}

/// NGINX's header holds seconds, or `@` and the Unix time at which they end.
fn accel_lifetime(line: &[u8], sent: Duration) -> Option<Duration> {
    match line.strip_prefix(b"@") {
        Some(end) => Some(Duration::from_secs(syntax::decimal(end).unwrap_or(0)).saturating_sub(sent)),
        None => seconds(line),
    }
}
