use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use phasegate::{
    kit::{Outcome, Request, Response, Test},
    modules::Jwt,
};
use serde_json::{Value, json};

use crate::auth::rig::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const KEYS_URL: &str = "http://login.test/keys";
/// The kit's clock.
const NOW: u64 = 1_700_000_000;

fn with_file(keys: &str, file: &str) -> Test {
    Test::try_with_files::<Jwt>(&format!("[[rules]]\n{keys}"), &[("file", file.as_bytes())]).unwrap()
}

fn with_secret(keys: &str) -> Test {
    with_file(&format!("secret_file = 'file'\n{keys}"), &format!("\u{feff}{SECRET}\r\n"))
}

fn with_published(keys: Value) -> Test {
    let mut test = with_file(&format!("jwks_url = '{KEYS_URL}'"), "");
    test.page(KEYS_URL, Response::new(200).body(json!({ "keys": keys }).to_string()));
    test
}

fn send(test: &mut Test, token: &str) -> Outcome {
    test.send(Request::get("/").header("authorization", format!("Bearer {token}")))
}

/// Why the token is refused, or `passed`.
fn verdict(test: &mut Test, token: &str) -> String {
    let outcome = send(test, token);
    let refused = outcome.log_fields.into_iter().find(|(key, _)| key == "jwt.refused");
    assert_eq!((refused.is_some(), outcome.faults), (outcome.forwarded.is_none(), vec![]));
    refused.map_or("passed".into(), |(_, reason)| reason)
}

/// The usual claims with `changes`.
fn signed(changes: Value) -> String {
    let mut claims = claims();
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    token("HS256", SECRET, json!({}), claims)
}

fn with_part(token: &str, at: usize, part: &Value) -> String {
    let mut parts: Vec<String> = token.split('.').map(String::from).collect();
    parts[at] = URL_SAFE_NO_PAD.encode(part.to_string());
    parts.join(".")
}

#[test]
fn every_algorithm_verifies_with_its_key_from_every_source() {
    let names = ["rsa", "p256", "p384", "p521", "ed25519"];
    let mut sources = [
        with_published(json!(names.map(jwk))),
        with_file("keys_file = 'file'", &json!({ "keys": names.map(jwk) }).to_string()),
        with_file("keys_file = 'file'", &names.map(pem).join("a comment\n").replace('\n', "\r\n")),
    ];
    let rsa = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"].map(|algorithm| (algorithm, "rsa"));
    let curves = [("ES256", "p256"), ("ES384", "p384"), ("ES512", "p521"), ("EdDSA", "ed25519")];
    let check = |test: &mut Test, good: &str, algorithm| {
        assert_eq!(verdict(test, good), "passed", "{algorithm}");
        let changed = with_part(good, 1, &json!({ "sub": "root", "exp": NOW + 60 }));
        assert_eq!(verdict(test, &changed), "the signature is wrong", "{algorithm}");
    };
    for (algorithm, key) in rsa.into_iter().chain(curves) {
        for header in [json!({ "kid": key }), json!({})] {
            let good = token(algorithm, key, header, claims());
            sources.iter_mut().for_each(|test| check(test, &good, algorithm));
        }
    }
    for algorithm in ["HS256", "HS384", "HS512"] {
        check(&mut with_secret(""), &token(algorithm, SECRET, json!({}), claims()), algorithm);
    }
}

#[test]
fn eddsa_and_ed25519_name_the_same_algorithm() {
    for (of_token, of_key) in [("Ed25519", "EdDSA"), ("EdDSA", "Ed25519"), ("Ed25519", "Ed25519")] {
        let mut key = jwk("ed25519");
        key["alg"] = of_key.into();
        let mut test = with_file(&format!("keys_file = 'file'\nalgorithms = ['{of_key}']"), &key.to_string());
        assert_eq!(verdict(&mut test, &token(of_token, "ed25519", json!({}), claims())), "passed");
    }
}

#[test]
fn a_path_leads_through_names_that_have_dots() {
    let mut test = with_secret(
        "claims = { 'https://a.example/meta.roles' = ['admin'] }\n\
         claim_headers = { A = 'https://a.example/meta.shop.example.plan' }",
    );
    let meta =
        |role| json!({ "https://a.example/meta": { "roles": [role], "shop.example": { "plan": "pro" } } });
    assert_eq!(forwarded(&send(&mut test, &signed(meta("admin"))))[1..], ["A: pro"]);
    assert_eq!(send(&mut test, &signed(meta("guest"))).status, 403);
}

#[test]
fn a_token_cannot_choose_how_it_is_checked() {
    const NOT_ACCEPTED: &str = "the algorithm is not accepted";
    let good = token("RS256", "rsa", json!({ "kid": "rsa" }), claims());
    let mut bound = jwk("rsa");
    bound["alg"] = "RS256".into();
    let secret = json!({ "kty": "oct", "k": URL_SAFE_NO_PAD.encode(SECRET) });
    let mut test = with_published(json!([{ "kty": "new" }, bound, secret, jwk("p256"), jwk("weak")]));
    assert_eq!(verdict(&mut test, &good), "passed");
    for algorithm in [json!("none"), json!("None"), json!("rs256"), json!(null), json!(["RS256"])] {
        let token = with_part(&good, 0, &json!({ "alg": algorithm }));
        assert_eq!(verdict(&mut test, &token[..=token.rfind('.').unwrap()]), NOT_ACCEPTED);
    }
    assert_eq!(verdict(&mut test, &signed(json!({}))), NOT_ACCEPTED);
    assert_eq!(verdict(&mut with_file("keys_file = 'file'", &pem("rsa")), &signed(json!({}))), NOT_ACCEPTED);
    assert_eq!(verdict(&mut with_secret("algorithms = ['hs512']"), &signed(json!({}))), NOT_ACCEPTED);
    for (algorithm, key, header, reason) in [
        ("PS256", "rsa", json!({ "kid": "rsa" }), "no key has"),
        ("ES256", "p256", json!({ "kid": "rsa" }), "no key has"),
        ("RS256", "weak", json!({ "kid": "weak" }), "no key has"),
        ("ES256", "other", json!({ "jwk": jwk("other") }), "signature is wrong"),
        ("RS256", "rsa", json!({ "crit": ["new"], "new": 1 }), "unsupported extension"),
    ] {
        assert_has(&verdict(&mut test, &token(algorithm, key, header, claims())), reason);
    }
    bound["use"] = "enc".into();
    assert_has(&verdict(&mut with_published(json!([bound])), &good), "no key has");
}

#[test]
fn each_key_without_an_id_is_tried() {
    let mut test = with_file("keys_file = 'file'", &(pem("other") + &pem("p256")));
    for key in ["other", "p256"] {
        assert_eq!(verdict(&mut test, &token("ES256", key, json!({ "kid": "any" }), claims())), "passed");
    }
}

#[test]
fn no_piece_of_a_token_passes() {
    let (mut test, good) = (with_secret(""), signed(json!({})));
    for end in 1..good.len() {
        assert_ne!(verdict(&mut test, &good[..end]), "passed");
        assert_ne!(verdict(&mut test, &good[end..]), "passed");
    }
    let deep = format!("{}.e30.e30", URL_SAFE_NO_PAD.encode(r#"{"a":"#.repeat(2000)));
    for malformed in [format!("{good}."), format!("{good}="), deep] {
        assert_eq!(verdict(&mut test, &malformed), "the token is malformed");
    }
    assert_has(&verdict(&mut test, &signed(json!({ "a": "a".repeat(16_384) }))), "over 16 KiB");
}

#[test]
fn claims_are_judged() {
    let ours = "issuers = ['https://login/']\naudiences = ['shop', 'till']";
    let roles = "claims = { scope = ['write'], 'realm.roles' = ['admin'], verified = ['true'] }";
    for (keys, changes, reason) in [
        ("", json!({ "exp": NOW - 29 }), "passed"),
        ("", json!({ "exp": NOW - 30 }), "expired"),
        ("leeway = '0s'", json!({ "exp": NOW }), "expired"),
        ("leeway = '0s'", json!({ "exp": NOW as f64 + 0.5 }), "passed"),
        ("", json!({ "exp": "4102444800" }), "malformed"),
        ("", json!({ "exp": null }), "no exp"),
        ("require_exp = false", json!({ "exp": null }), "passed"),
        ("require_exp = false", json!({ "exp": -1 }), "expired"),
        ("", json!({ "nbf": NOW + 30 }), "passed"),
        ("", json!({ "nbf": NOW + 31 }), "not valid yet"),
        (ours, json!({ "iss": "https://login/", "aud": ["blog", "till"] }), "passed"),
        (ours, json!({ "iss": "https://login", "aud": "shop" }), "issuer"),
        (ours, json!({ "aud": "shop" }), "issuer"),
        (ours, json!({ "iss": "https://login/", "aud": "blog shop" }), "audience"),
        (ours, json!({ "iss": "https://login/" }), "audience"),
        ("", json!({ "aud": "blog" }), "audience"),
        ("audiences = ['*']", json!({ "aud": "blog" }), "passed"),
        ("required_claims = ['sub', 'email']", json!({}), "missing"),
        (
            roles,
            json!({ "scope": "read write", "realm": { "roles": ["admin"] }, "verified": true }),
            "passed",
        ),
        (roles, json!({ "scope": "rewrite", "realm": { "roles": ["admin"] }, "verified": true }), "lacks"),
        (roles, json!({ "scope": "write", "realm": { "roles": "not admin" }, "verified": true }), "lacks"),
    ] {
        assert_has(
            &format!("{changes}: {}", verdict(&mut with_secret(keys), &signed(changes.clone()))),
            reason,
        );
    }
}

#[test]
fn challenges_follow_rfc_6750() {
    let mut test = with_secret("realm = 'api'\nclaims = { role = ['admin'] }");
    let two = Request::get("/").header("authorization", "Bearer a").header("authorization", "Bearer b");
    for (outcome, status, rest) in [
        (test.get("/"), 401, ""),
        (test.send(Request::get("/").header("authorization", basic("a", "b"))), 401, ""),
        (send(&mut test, "x"), 401, r#", error="invalid_token", error_description="the token is malformed""#),
        (
            test.send(two),
            400,
            r#", error="invalid_request", error_description="the request has several tokens""#,
        ),
        (
            send(&mut test, &signed(json!({}))),
            403,
            r#", error="insufficient_scope", error_description="a claim lacks the required value""#,
        ),
    ] {
        let challenge = format!(r#"Bearer realm="api"{rest}"#);
        assert_eq!((outcome.status, outcome.header("www-authenticate")), (status, Some(&*challenge)));
    }
}

#[test]
fn a_cookie_takes_the_place_of_the_header() {
    let (mut test, good) = (with_secret("cookie = 'id'"), signed(json!({})));
    let mut status = |cookie: String| test.send(Request::get("/").header("cookie", cookie)).status;
    assert_eq!(status(format!("idx=1; id={good}; xid=2")), 200);
    assert_eq!(status(format!("id=\"{good}\"")), 200);
    assert_eq!(status(format!("xid={good}")), 401);
    assert_eq!(status(format!("id={good}; id=other")), 400);
    assert_eq!(send(&mut test, &good).status, 401);
}

#[test]
fn claims_reach_the_upstream_exactly_or_not_at_all() {
    let mut test = with_secret(
        "claim_headers = { A = 'sub', B = 'roles', C = 'https://a.example/n', D = 'none', E = 'dn' }",
    );
    let outcome =
        send(&mut test, &signed(json!({ "roles": ["x", "y"], "https://a.example/n": 7, "dn": ["a,b"] })));
    assert_eq!(forwarded(&outcome)[1..], ["A: ada", "B: x,y", "C: 7", r#"E: ["a,b"]"#]);
    assert_eq!(outcome.log_fields, [("jwt.subject".into(), "ada".into())]);
    for odd in ["ada\r\nX-Admin: 1", "ada ", "ada\n"] {
        assert_eq!(verdict(&mut test, &signed(json!({ "sub": odd }))), "a claim cannot stand in a header");
    }
}

#[test]
fn without_keys_nothing_passes() {
    let (mut test, good) = (with_published(json!([])), token("ES256", "p256", json!({}), claims()));
    assert_eq!(send(&mut test, &good).status, 401);
    let set = json!({ "keys": [jwk("p256")] }).to_string();
    for page in
        [Response::new(500).body(set), Response::new(200).body("<html>"), Response::new(200).body("{}")]
    {
        assert_eq!(send(test.page(KEYS_URL, page), &good).status, 503);
    }
}

#[test]
fn mistakes_are_found_when_the_zone_loads() {
    let (keys, secret, fetched) =
        ("keys_file = 'file'", "secret_file = 'file'", format!("jwks_url = '{KEYS_URL}'"));
    for (config, file, message) in [
        ("", "", "give this rule one of"),
        (&format!("{keys}\n{secret}"), SECRET, "give this rule one of"),
        (secret, "short", "at least 32 bytes"),
        (secret, &pem("rsa"), "not a secret"),
        (secret, &format!("# ours\n{SECRET}"), "one line"),
        (keys, SECRET, "no key for signatures"),
        (keys, &format!("\n{}", pem("weak")), "file:2: an RSA key must have 2048"),
        (keys, &pem("p256").replace("PUBLIC", "PRIVATE"), "not a public key"),
        (keys, &pem("p256").repeat(9), "over 8 keys"),
        (keys, "{\n\"keys\": [}", "file:2: this is not the JSON"),
        (keys, &json!({ "keys": [jwk("p256"), { "kty": "EC" }] }).to_string(), "key 2 of"),
        (&format!("{secret}\ncache_for = '1m'"), SECRET, "no effect without"),
        (&format!("{secret}\nalgorithms = ['none']"), SECRET, "unknown algorithm"),
        (&format!("{fetched}\nalgorithms = ['HS256']"), "", "no key for HS256"),
        (&format!("{fetched}\nrefetch_after = '0s'"), "", "from \"1s\""),
        (&format!("{fetched}\nissuers = []"), "", "no token would pass"),
        (&format!("{fetched}\nclaim_headers = {{ Host = 'sub' }}"), "", "the client's to send"),
    ] {
        assert_has(&refusal::<Jwt>(config, file), message);
    }
}

#[test]
fn null_members_and_malformed_neighbours_do_not_spoil_a_key() {
    let (mut key, token) = (jwk("p256"), token("ES256", "p256", json!({}), claims()));
    for member in ["n", "e", "k", "alg", "use", "key_ops"] {
        key[member] = Value::Null;
    }
    assert_eq!(verdict(&mut with_file("keys_file = 'file'", &key.to_string()), &token), "passed");
    assert_eq!(verdict(&mut with_published(json!([key])), &token), "passed");
    for odd in [json!({ "kty": "RSA", "e": 65537 }), json!({ "kid": 7 }), json!("text"), Value::Null] {
        assert_eq!(verdict(&mut with_published(json!([odd, key])), &token), "passed", "{odd}");
        assert_eq!(send(&mut with_published(json!([odd])), &token).forwarded.map(|_| ()), None, "{odd}");
    }
}
