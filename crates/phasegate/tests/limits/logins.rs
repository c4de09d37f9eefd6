//! Credentials, and what modules fetch.

use aws_lc_rs::{digest, hmac};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use phasegate_testbed::{limit::*, limits};
use serde_json::json;

use crate::limits::{http1::once, rig::*};

const OK: &str = "HTTP/1.1 200";

limits! {
    password: around(256), OK, "HTTP/1.1 401", |n| log_in(&letters(n), "Basic ");
    authorization_line: around(KIB), OK, "HTTP/1.1 401", |n| log_in("12345", &format!("{:1$}", "Basic", n - 12));
    // Four letters of the token stand for three bytes of its claims.
    token_size: [160 * KIB, 16 * KIB + 4, 16 * KIB], OK, "HTTP/1.1 401 … over 16 KiB",
        |n| show(&padded(r#"{"a":"~"}"#, (n - 65) * 3 / 4), 1);
    token_depth: [1280, 128, 127], OK, "HTTP/1.1 401", |n| show(&format!(r#"{{"a":{}}}"#, nested("[", "", "]", n - 1)), 1);
    keys_tried: around(8), OK, "HTTP/1.1 401", |n| show("{}", n);
    // With the keys at hand, the token is found to be wrong.
    key_set: around(128 * KIB), "HTTP/1.1 401", "HTTP/1.1 503", |n| {
        let token = format!("{}.e30.AAAA", URL_SAFE_NO_PAD.encode(r#"{"alg":"EdDSA"}"#));
        let rule = format!("jwks_url = 'http://ORIGIN/keys/{n}', timeout = '30s'");
        once(&guard("jwt", &rule), &get("/guarded", &format!("Authorization: Bearer {token}\r\n")))
    };
    denial: around(64 * KIB), "HTTP/1.1 401 … 65536 bytes", "HTTP/1.1 401 … bytes: 401 Unauthorized",
        |n| once(&guard("forward_auth", &format!("url = 'http://ORIGIN/denial/{n}', timeout = '30s'")), &get("/guarded", ""));
    fetched_page: around(MIB), "1048576 bytes", "bytes: instead", |n| {
        let rule = format!("url = 'http://ORIGIN/page/{n}', timeout = '30s', body = 'instead'");
        once(&format!("modules.custom_errors.rules = [{{ {rule} }}]"), &get("/marked/1", ""))
    };
}

#[test]
fn tokens_in_a_page_after_the_limit_stay_as_they_are() {
    let site = site(&guard("responses", "file = 'a.txt'"));
    site.write("a.txt", "{{method}}".repeat(640));
    let page = serving(site, |proxy| proxy.connect().get("a", "/guarded").text());
    assert_eq!(page, "GET".repeat(64) + &"{{method}}".repeat(576));
}

/// Sends the right password.
fn log_in(password: &str, scheme: &str) -> String {
    let hash = STANDARD.encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes()));
    let line = format!("Authorization: {scheme}{}\r\n", STANDARD.encode(format!("ada:{password}")));
    once(&guard("basic_auth", &format!("users.ada = '{{SHA}}{hash}'")), &get("/guarded", &line))
}

/// Sends a token that names no key, and is signed by the last of so many.
fn show(claims: &str, keys: usize) -> String {
    let (secret, encode) = (|at| format!("{at:032}"), |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes));
    let key = |at: usize| json!({ "kty": "oct", "kid": at.to_string(), "k": encode(secret(at).as_bytes()) });
    let signed = format!("{}.{}", encode(br#"{"alg":"HS256"}"#), encode(claims.as_bytes()));
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret(keys).as_bytes()), signed.as_bytes());
    let line = format!("Authorization: Bearer {signed}.{}\r\n", encode(signature.as_ref()));
    let site =
        site(&(guard("jwt", "keys_file = 'keys', require_exp = false") + "[limits]\nmax_head_size = '1MiB'"));
    site.write("keys", json!({ "keys": Vec::from_iter((1..=keys).map(key)) }).to_string());
    serving(site, |proxy| ask(proxy, get("/guarded", &line)))
}

/// One rule of `module`, for the path `/guarded`.
fn guard(module: &str, keys: &str) -> String {
    format!("modules.{module}.rules = [{{ {keys}, when = 'http.request.uri.path eq \"/guarded\"' }}]\n")
}

pub(crate) const KEY_SET: &str =
    r#"{"pad":"~","keys":[{"kty":"OKP","crv":"Ed25519","x":"WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY"}]}"#;
