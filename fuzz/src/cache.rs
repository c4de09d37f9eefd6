use phasegate_cache_store::{Entry, Key, Role, Store, Turn, Wishes, ZoneLimits, judge, tailor};
use phasegate_module::{
    cache::{CachePolicy, UseCache},
    host::Exchange,
};

use crate::{
    http1::{assert_sendable_response, request_head, response_head},
    zone::NOW,
};

/// The input is a request's head and a response's. What is private is not stored, what is stored is found by its
/// own request, and a range lies within the body.
pub fn cache(input: &[u8]) -> bool {
    let Some((request, rest)) = request_head(input) else { return false };
    let Some((response, body)) = response_head(rest) else { return false };
    let (mut exchange, length) = (Exchange::default(), body.len() as u64);
    (exchange.request, exchange.response, exchange.now) = (request, response, NOW);

    let mut tailored = exchange.response.clone();
    if let Some(part) = tailor(&exchange.request, &mut tailored, Some(length)) {
        assert!(part.start <= part.end && part.end <= length, "{part:?} of {length}");
    }
    assert_sendable_response(&tailored);

    let cache = UseCache::new(CachePolicy::default());
    let wishes = Wishes::of(&exchange, cache.policy());
    let Some(freshness) = judge(&exchange.response, &wishes, cache.policy(), NOW, NOW) else { return false };
    let headers = &exchange.response.headers;
    let mut directives = headers.all("cache-control").flat_map(|line| line.split(|&byte| byte == b','));
    assert!(!directives.any(|it| match &*it.trim_ascii().to_ascii_lowercase() {
        b"no-store" => headers.get("cdn-cache-control").is_none(),
        other => other == b"private",
    }));
    assert!(headers.get("set-cookie").is_none());
    assert!(freshness.ttl(NOW) <= 0 || freshness.is_fresh(NOW));
    assert!(!(wishes.no_cache && freshness.satisfies(&wishes, NOW)));

    let (store, key) = (Store::new(1 << 24), Key::new("shop", "app", &exchange, &cache));
    let Turn::Fetch(fetch) = store.take_turn(&key, &exchange, Role::Alone, NOW) else {
        panic!("it is alone")
    };
    let Some(room) = fetch.body(Some(length), 1 << 20) else { return false };
    let entry = Entry::new(&exchange, &cache, freshness, ZoneLimits::default(), room, NOW);
    assert!(fetch.append(&entry.body, body) && entry.body.finish(None) && fetch.store(&entry));
    assert!(store.find(&key, &exchange.request).is_ok());
    assert_sendable_response(&entry.updated_by(&exchange.response).expect("its tag is its own"));
    true
}
