//! Captures of requests whose credentials or bodies a module has read.

use phasegate_testbed::{Origin, Site};

use crate::{
    binary,
    explain::{Capturing, assert_has, base},
    workspace,
};

/// Each request is its lines after `Host`, with the status that it gets. Gives the captures and their replay.
fn replayed(modules: &str, requests: &[(&str, u16)]) -> (String, String) {
    let origin = Origin::saying("hello");
    let site = Site::new(binary(), &(base(&origin.url()) + modules));
    site.write("issuer.pem", std::fs::read(workspace().join(JWT).join("site/issuer.pem")).unwrap());
    let proxy = site.start();
    let capturing = Capturing::start(&proxy, "true", requests.len());
    for (rest, status) in requests {
        let request = format!("POST / HTTP/1.1\r\nHost: shop.example\r\n{rest}");
        assert_eq!(proxy.connect().send(request).response().status(), *status, "{rest}");
    }
    let captured = capturing.finish(&proxy);
    let ran = proxy.cli("explain", &["--capture", "captures.json"]);
    assert_eq!(ran.stdout.matches("same outcome as live").count(), requests.len(), "{}", ran.stdout);
    (captured, ran.stdout)
}

#[test]
fn a_password_is_gone_and_its_verdict_replays() {
    // ada:hush-password and ada:hush-wrong
    let [right, wrong] = ["YWRhOmh1c2gtcGFzc3dvcmQ=", "YWRhOmh1c2gtd3Jvbmc="];
    let [first, second] = [right, wrong].map(|it| format!("Authorization: Basic {it}\r\n\r\n"));
    let rule = "modules.basic_auth.rules = [{ users.ada = '{SHA}zKd3RdeFgPwAZaNzAQxMqfgMFPg=', user_header = 'X-User' }]";
    let (captured, told) = replayed(rule, &[(&first, 200), (&second, 401)]);
    assert!(![right, wrong, "hush"].iter().any(|secret| captured.contains(secret)), "{captured}");
    assert_has(&told, &["gets yes (recorded)", "writes User = ada", "> X-User: ada", "gets no (recorded)"]);
}

#[test]
fn a_signature_is_gone_and_its_verdict_replays() {
    let suite = std::fs::read_to_string(workspace().join(JWT).join("suite.toml")).unwrap();
    let token =
        |name: &str| suite.split(&format!("\n{name} = \"")).nth(1).unwrap().split('"').next().unwrap();
    let tokens = ["valid", "expired", "other_key"].map(token);
    let [valid, expired, forged] = tokens.map(|token| format!("Authorization: Bearer {token}\r\n\r\n"));
    let rule = "modules.jwt.rules = [{ keys_file = 'issuer.pem', audiences = ['shop'] }]";
    let (captured, told) = replayed(rule, &[(&valid, 200), (&expired, 401), (&forged, 401)]);
    assert!(!tokens.iter().any(|token| captured.contains(token.rsplit('.').next().unwrap())), "{captured}");
    assert_has(&told, &["writes Claims = sub ada"]);
}

#[test]
fn a_login_service_is_not_asked_again() {
    let service = Origin::new().answering(|request| match request.header("cookie") {
        Some("sid=hush-good") => {
            "HTTP/1.1 200 OK\r\nX-User: ada\r\nSet-Cookie: sid=hush-new\r\nContent-Length: 0\r\n\r\n"
        }
        _ => "HTTP/1.1 302 Found\r\nLocation: /in?token=hush-state\r\nContent-Length: 0\r\n\r\n",
    });
    let keys = "upstream_headers = ['X-User'], client_headers = ['Set-Cookie']";
    let rule = format!("modules.forward_auth.rules = [{{ url = '{}/v', {keys} }}]", service.url());
    let (captured, told) = replayed(&rule, &[("Cookie: sid=hush-good\r\n\r\n", 200), ("\r\n", 302)]);
    assert!(!captured.contains("hush"), "{captured}");
    assert_has(&told, &["> X-User: ada", "< Location: /in?token=REDACTED"]);
}

#[test]
fn a_login_before_the_cache_replays() {
    let service = Origin::saying("");
    let rules =
        format!("modules.cache = {{}}\nmodules.forward_auth.rules = [{{ url = '{}/v' }}]", service.url());
    let (_, told) = replayed(&rules, &[("Cookie: sid=hush-good\r\n\r\n", 200)]);
    assert_has(&told, &["> Phasegate-Credentials: ?1"]);
}

#[test]
fn only_as_much_of_a_body_is_kept_as_a_phase_read() {
    let rule = "modules.firewall.body = { limit = '40B' }\n\
                modules.firewall.rules = [{ when = 'http.request.body.raw contains \"spam\"', action = 'block' }]";
    let long = format!("password=hush-{}&unread=1", "a".repeat(40));
    let [clean, spam, long] = ["password=hush-word&a=ham", "a=spam", &long]
        .map(|body| format!("Content-Length: {}\r\n\r\n{body}", body.len()));
    let (captured, told) = replayed(rule, &[(&clean, 200), (&spam, 403), (&long, 413)]);
    assert!(!captured.contains("hush") && !captured.contains("unread"), "{captured}");
    assert_has(&captured, &["password=REDACTED&a=ham"]);
    assert_has(&told, &["reads 6 bytes of the body"]);
}

const JWT: &str = "flamingo-tests/products/jwt";
