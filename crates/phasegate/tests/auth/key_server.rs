//! Fetched keys over time. Each wait is tested from below, which a busy machine cannot upset.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use phasegate_testbed::{Origin, Proxy, eventually};
use serde_json::json;

use crate::auth::rig::*;

struct KeyServer {
    /// What it answers, and how often it has.
    state: Arc<Mutex<(String, u64)>>,
    proxy: Proxy,
    _origins: [Origin; 2],
}

impl KeyServer {
    fn new(keys: &str) -> Self {
        let state = Arc::new(Mutex::new((publishing("p256"), 0)));
        let shared = state.clone();
        let server = Origin::new().answering(move |_| {
            let mut state = shared.lock().unwrap();
            state.1 += 1;
            state.0.clone()
        });
        let (proxy, origin) = start(&rule(&server, keys));
        Self { state, proxy, _origins: [server, origin] }
    }

    fn answer(&self, response: String) {
        self.state.lock().unwrap().0 = response;
    }

    fn fetches(&self) -> u64 {
        self.state.lock().unwrap().1
    }

    fn status(&self, key: &str) -> u16 {
        ask(&self.proxy, &bearer(key)).status()
    }
}

fn rule(server: &Origin, keys: &str) -> String {
    format!("[[zones.shop.modules.jwt.rules]]\njwks_url = '{}'\ntimeout = '30s'\n{keys}", server.url())
}

fn publishing(key: &str) -> String {
    response(200, "", &json!({ "keys": [jwk(key)] }).to_string())
}

fn bearer(key: &str) -> String {
    format!("Bearer {}", token("ES256", key, json!({ "kid": key }), claims()))
}

#[test]
fn unknown_keys_cause_no_fetch_while_the_set_is_recent() {
    let server = KeyServer::new("cache_for = '1h'\nrefetch_after = '1h'");
    for _ in 0..10 {
        assert_eq!([server.status("p256"), server.status("other")], [200, 401]);
    }
    assert_eq!(server.fetches(), 1);
}

#[test]
fn a_new_key_is_picked_up_and_the_old_one_then_ends() {
    let (server, began) = (KeyServer::new("cache_for = '1h'\nrefetch_after = '1s'"), Instant::now());
    assert_eq!(server.status("p256"), 200);
    server.answer(publishing("other"));
    eventually("the new key works", || (server.status("other") == 200).then_some(()));
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(server.fetches(), 2);
    assert_eq!(server.status("p256"), 401);
}

#[test]
fn old_keys_serve_while_the_server_fails() {
    let (server, began) = (KeyServer::new("cache_for = '1s'"), Instant::now());
    assert_eq!(server.status("p256"), 200);
    for (failure, fetches) in [(response(500, "", ""), 2), ("nonsense\r\n\r\n".into(), 3)] {
        server.answer(failure);
        eventually("it is asked again", || {
            assert_eq!(server.status("p256"), 200);
            (server.fetches() >= fetches).then_some(())
        });
    }
    server.proxy.wait_for_log("it answered 500");
    assert_eq!(server.status("other"), 503);
    assert!(server.fetches() <= 1 + began.elapsed().as_secs());
}

#[test]
fn old_keys_serve_while_the_server_answers_200_with_no_usable_key() {
    let server = KeyServer::new("cache_for = '1s'");
    assert_eq!(server.status("p256"), 200);
    for page in ["<html>Back soon</html>", r#"{"keys":[]}"#, r#"{"keys":[{"kty":"RSA"}]}"#] {
        server.answer(response(200, "", page));
        let before = server.fetches();
        eventually("it is asked again", || {
            assert_eq!(server.status("p256"), 200, "{page}");
            (server.fetches() > before).then_some(())
        });
    }
    server.proxy.wait_for_log("it answered 200, but not with what was asked for");
}

#[test]
fn old_keys_end_after_stale_for_and_new_ones_come_with_the_server() {
    let (server, began) = (KeyServer::new("cache_for = '1s'\nstale_for = '1s'"), Instant::now());
    assert_eq!(server.status("p256"), 200);
    server.answer(response(500, "", ""));
    eventually("the keys are too old", || (server.status("p256") == 503).then_some(()));
    assert!(began.elapsed() >= Duration::from_secs(2));
    server.answer(publishing("p256"));
    eventually("the keys are back", || (server.status("p256") == 200).then_some(()));
}

#[test]
fn only_one_request_waits_for_a_server_that_hangs() {
    let (server, good) = (Origin::new(), bearer("p256"));
    let (proxy, _origin) = start(&rule(&server, "cache_for = '1s'"));
    let request = format!("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {good}\r\n\r\n");
    let mut first = proxy.connect();
    first.send(&request);
    let mut fetch = server.accept();
    fetch.request();
    fetch.send(publishing("p256").replacen("\r\n", "\r\nConnection: close\r\n", 1));
    assert_eq!(first.response().status(), 200);

    let mut clients = Vec::new();
    eventually("the keys are fetched again", || {
        clients.push(proxy.connect());
        clients.last_mut()?.send(&request);
        server.has_waiting_connection().then_some(())
    });
    assert_eq!(ask(&proxy, &good).status(), 200);
    assert!(!proxy.log().contains("timed out"));
}

#[test]
fn a_page_that_is_no_key_set_is_not_kept_for_long() {
    let server = KeyServer::new("cache_for = '1h'\nrefetch_after = '1s'");
    server.answer(response(200, "", "Back soon"));
    assert_eq!(server.status("p256"), 503);
    server.answer(publishing("p256"));
    eventually("the keys are back", || (server.status("p256") == 200).then_some(()));
}
