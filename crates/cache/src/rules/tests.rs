//! Tests of the rules of RFC 9111.

use std::time::Duration;

use phasegate_http_head::{Headers, ResponseHead};
use phasegate_module::{cache::CachePolicy, host::Exchange};

use super::{Freshness, Wishes, judge, tailor};

/// Sun, 06 Nov 1994 08:49:37 GMT.
const NOW: Duration = Duration::from_secs(784_111_777);

fn at(seconds: u64) -> Duration {
    NOW + Duration::from_secs(seconds)
}

fn headers(lines: &str) -> Headers {
    let mut headers = Headers::default();
    lines
        .lines()
        .filter_map(|line| line.split_once(": "))
        .for_each(|(name, value)| headers.append(name, value));
    headers
}

fn request(lines: &str) -> Exchange {
    let mut exchange = Exchange::default();
    exchange.request.method = "GET".into();
    exchange.request.headers = headers(lines);
    exchange
}

fn response(status: u16, lines: &str) -> ResponseHead {
    let mut head = ResponseHead::default();
    head.status = status;
    head.headers = headers(lines);
    head
}

fn wishes(lines: &str) -> Wishes {
    Wishes::of(&request(lines), &CachePolicy::default())
}

fn judged(policy: &CachePolicy, asked: &str, answered: &str) -> Option<Freshness> {
    judge(&response(200, answered), &wishes(asked), policy, NOW, NOW)
}

fn forced() -> CachePolicy {
    let mut policy = CachePolicy::default();
    policy.forced_lifetimes = vec![(200..=599, Duration::from_secs(7))];
    policy
}

#[test]
fn lifetimes_follow_the_headers() {
    for (answered, ttl) in [
        ("Cache-Control: max-age=60", Some(60)),
        ("cache-control: MAX-AGE=\"60\"", Some(60)),
        ("Cache-Control: max-age=60, s-maxage=5", Some(5)),
        ("Cache-Control: max-age=60\nCache-Control: max-age=5", Some(5)),
        ("Cache-Control: max-age=60\nAge: 20", Some(40)),
        ("Cache-Control: max-age=60\nAge: 60", None),
        ("Cache-Control: max-age=99999999999999999999999", Some(1 << 31)),
        ("Cache-Control: max-age=-1", None),
        ("Cache-Control: x=\"a, max-age=60\"", None),
        ("Cache-Control: no-cache, max-age=60\nETag: \"a\"", Some(0)),
        ("Cache-Control: max-age=60\nExpires: 0", Some(60)),
        ("Expires: Sun, 06 Nov 1994 08:50:37 GMT", Some(60)),
        ("Expires: Sun, 06 Nov 1994 07:00:30 GMT\nDate: Sun, 06 Nov 1994 07:00:00 GMT", Some(30)),
        ("Expires: 0\nLast-Modified: Sun, 06 Nov 1994 08:39:37 GMT", Some(0)),
        ("Last-Modified: Sun, 06 Nov 1994 08:39:37 GMT", None),
        ("Cache-Control: public\nLast-Modified: Sun, 06 Nov 1994 08:39:37 GMT", None),
        ("ETag: \"a\"", None),
        ("", None),
    ] {
        assert_eq!(judged(&CachePolicy::default(), "", answered).map(|it| it.ttl(NOW)), ttl, "{answered}");
    }
}

#[test]
fn headers_for_shared_caches_outrank_cache_control() {
    for (answered, ttl) in [
        ("CDN-Cache-Control: max-age=600\nCache-Control: s-maxage=60", Some(600)),
        ("CDN-Cache-Control: max-age=5\nCache-Control: max-age=60", Some(5)),
        ("CDN-Cache-Control: max-age=0\nExpires: Sun, 06 Nov 1994 08:50:37 GMT", None),
        ("CDN-Cache-Control: max-age=600\nCache-Control: no-store", Some(600)),
        ("CDN-Cache-Control: no-cache\nCache-Control: max-age=60\nETag: \"a\"", Some(0)),
        ("CDN-Cache-Control: a=(1 2)\nCDN-Cache-Control: max-age=9;b\nAge: 4", Some(5)),
        ("CDN-Cache-Control: must-revalidate\nCache-Control: max-age=60", None),
        ("CDN-Cache-Control: max-age=600, &\nCache-Control: max-age=60", Some(60)),
        ("CDN-Cache-Control: max-age=\"600\"\nCache-Control: max-age=60", None),
        ("Surrogate-Control: max-age=30+600, content=\"ESI/1.0\"\nCache-Control: no-cache", Some(30)),
        ("Surrogate-Control: max-age=600;other\nCache-Control: max-age=60", Some(60)),
        ("Surrogate-Control: max-age=0\nCache-Control: s-maxage=60", None),
        ("X-Accel-Expires: 5\nCache-Control: s-maxage=60", Some(5)),
        ("X-Accel-Expires: @784111877", Some(100)),
        ("X-Accel-Expires: @1\nCache-Control: max-age=60", None),
        ("X-Accel-Expires: 70\nSurrogate-Control: max-age=80\nCDN-Cache-Control: max-age=9", Some(9)),
    ] {
        assert_eq!(judged(&CachePolicy::default(), "", answered).map(|it| it.ttl(NOW)), ttl, "{answered}");
    }
}

#[test]
fn a_lifetime_is_guessed_only_when_asked_for_and_never_for_a_cookie() {
    let mut policy = CachePolicy::default();
    policy.max_heuristic_lifetime = Duration::from_secs(3600);
    let ttl = |asked, answered| judged(&policy, asked, answered).map(|it| it.ttl(NOW));
    assert_eq!(ttl("", "Last-Modified: Sun, 06 Nov 1994 08:39:37 GMT"), Some(60));
    assert_eq!(ttl("", "Last-Modified: Sat, 06 Nov 1993 08:39:37 GMT"), Some(3600));
    assert_eq!(ttl("Cookie: a=1", "Last-Modified: Sun, 06 Nov 1994 08:39:37 GMT"), None);
}

#[test]
fn no_policy_stores_a_private_response() {
    assert_eq!(judged(&forced(), "", "Cache-Control: no-cache").unwrap().ttl(NOW), 7);
    for (asked, answered) in [
        ("", "Cache-Control: public, PRIVATE"),
        ("", "Cache-Control: private=\"a, b\", max-age=9"),
        ("", "Cache-Control: max-age=9; private"),
        ("", "Cache-Control: x=\", private"),
        ("", "Cache-Control: public\nCache-Control: no-store"),
        ("", "Cache-Control: public\nset-cookie: a=1"),
        ("", "Cache-Control: private no-store"),
        ("", "Cache-Control: max-age=9 private"),
        ("", "Cache-Control: \"no-store\""),
        ("", "CDN-Cache-Control: private\nCache-Control: public"),
        ("", "CDN-Cache-Control: No-Store\nCache-Control: public"),
        ("", "CDN-Cache-Control: max-age=9\nCache-Control: private"),
        ("", "CDN-Cache-Control: none\nCache-Control: no-store"),
        ("", "Surrogate-Control: max-age=9, no-store;edge"),
        ("", "Surrogate-Control: no-store-remote"),
        ("", "Surrogate-Control: max-age=9\nCache-Control: no-store"),
        ("", "X-Accel-Expires: 0\nCDN-Cache-Control: max-age=9"),
        ("", "X-Accel-Expires: off"),
        (
            "Authorization: a",
            "CDN-Cache-Control: max-age=9\nSurrogate-Control: max-age=9\nX-Accel-Expires: 9",
        ),
        ("", "Vary: accept, *"),
        ("", "Vary: Cookie Accept"),
        ("", "Vary: Cookie; Accept"),
        ("", "Vary: \"Cookie\""),
        ("", "Cache-Control: public\nphasegate-credentials: ?1"),
        ("Authorization: a", "Cache-Control: max-age=9, must-revalidate"),
        ("Proxy-Authorization: a", ""),
        ("Phasegate-Credentials: ?1", ""),
    ] {
        assert!(judged(&forced(), asked, answered).is_none(), "{asked} {answered}");
    }
    for status in [206, 304, 400, 401, 429, 431] {
        assert!(judge(&response(status, ""), &wishes(""), &forced(), NOW, NOW).is_none(), "{status}");
    }
}

#[test]
fn the_answer_to_a_cookie_needs_a_lifetime() {
    let is_stored = |answered| judged(&CachePolicy::default(), "Cookie: a=1", answered).is_some();
    assert!(!is_stored("Cache-Control: max-age=0\nETag: \"a\""));
    assert!(is_stored("Cache-Control: max-age=1"));
}

#[test]
fn a_request_may_ask_for_more_or_less_freshness() {
    let freshness = judged(&CachePolicy::default(), "", "Cache-Control: max-age=60").unwrap();
    for (asked, age, is_used) in [
        ("", 59, true),
        ("", 60, false),
        ("Cache-Control: no-cache", 0, false),
        ("Pragma: no-cache", 0, false),
        ("Cache-Control: max-age=0", 0, false),
        ("Cache-Control: max-age=10", 10, true),
        ("Cache-Control: max-age=10", 11, false),
        ("Cache-Control: min-fresh=30", 31, false),
        ("Cache-Control: max-stale=30", 89, true),
        ("Cache-Control: max-stale=30", 90, false),
        ("Cache-Control: max-stale", 9999, true),
    ] {
        assert_eq!(freshness.satisfies(&wishes(asked), at(age)), is_used, "{asked} at {age}");
    }
}

#[test]
fn stale_use_ends_with_its_window_or_never_begins() {
    let mut policy = CachePolicy::default();
    policy.stale_while_revalidate = Duration::from_secs(10);
    policy.stale_if_error = Duration::from_secs(20);
    for (cache_control, age, uses) in [
        ("max-age=5", 14, [true, true, true]),
        ("max-age=5", 15, [false, true, true]),
        ("max-age=5", 25, [false, false, true]),
        ("max-age=5, stale-while-revalidate=99, stale-if-error=0", 50, [true, false, true]),
        ("max-age=5, must-revalidate, stale-if-error=99", 6, [false; 3]),
        ("max-age=5, proxy-revalidate", 6, [false; 3]),
        ("s-maxage=5", 6, [false; 3]),
        ("s-maxage=5, stale-while-revalidate=5", 6, [true, false, false]),
        ("no-cache", 1, [false; 3]),
        ("max-age=0", 1, [false; 3]),
    ] {
        let it = judged(&policy, "", &format!("ETag: \"a\"\nCache-Control: {cache_control}")).unwrap();
        let by_wish = it.satisfies(&wishes("Cache-Control: max-stale"), at(age));
        let found =
            [it.serves_while_revalidating(&wishes(""), at(age)), it.serves_on_error(at(age)), by_wish];
        assert_eq!(found, uses, "{cache_control} at {age}");
    }
}

#[test]
fn conditions_and_ranges_choose_the_status_and_the_part() {
    let stored =
        "ETag: \"a\"\nLast-Modified: Sun, 06 Nov 1994 08:00:00 GMT\nDate: Sun, 06 Nov 1994 08:49:37 GMT";
    for (asked, status, part) in [
        ("If-None-Match: \"x\", W/\"a\"", 304, Some(0..0)),
        ("If-None-Match: *\nRange: bytes=0-1", 304, Some(0..0)),
        ("If-None-Match: \"x\"\nIf-Modified-Since: Sun, 06 Nov 1994 08:00:00 GMT", 200, None),
        ("If-Modified-Since: Sun, 06 Nov 1994 08:00:00 GMT", 304, Some(0..0)),
        ("If-Modified-Since: Sun, 06 Nov 1994 07:59:59 GMT", 200, None),
        ("Range: bytes=2-4", 206, Some(2..5)),
        ("Range: bytes=8-", 206, Some(8..10)),
        ("Range: bytes=8-18446744073709551615", 206, Some(8..10)),
        ("Range: bytes=-3", 206, Some(7..10)),
        ("Range: bytes=-30", 206, Some(0..10)),
        ("Range: bytes=10-", 416, Some(0..0)),
        ("Range: bytes=-0", 416, Some(0..0)),
        ("Range: bytes=4-2", 200, None),
        ("Range: bytes=0-1,3-4", 200, None),
        ("Range: bytes=-", 200, None),
        ("Range: lines=0-1", 200, None),
        ("Range: bytes=0-1\nIf-Range: \"a\"", 206, Some(0..2)),
        ("Range: bytes=0-1\nIf-Range: W/\"a\"", 200, None),
        ("Range: bytes=0-1\nIf-Range: Sun, 06 Nov 1994 08:00:00 GMT", 206, Some(0..2)),
        ("Range: bytes=0-1\nIf-Range: Sun, 06 Nov 1994 08:00:01 GMT", 200, None),
    ] {
        let mut head = response(200, stored);
        let found = tailor(&request(asked).request, &mut head, Some(10));
        assert_eq!((head.status, found), (status, part), "{asked}");
    }
}
