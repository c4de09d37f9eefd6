use phasegate_testbed::{Origin, Proxy, Site};
use serde_json::Value;

use crate::{
    binary,
    explain::{Capturing, assert_has, base},
};

#[test]
fn the_expression_chooses_and_recorded_effects_replay() {
    let (origin, page) = (Origin::saying("hello"), Origin::saying("wait, {{request_id}}"));
    let modules = format!(
        "modules.rate_limit.rules = [{{ requests = 2, per = '1h' }}]\n\
         modules.custom_errors.rules = [{{ url = '{}/page' }}]",
        page.url()
    );
    let proxy = Proxy::start(binary(), &(base(&origin.url()) + &modules));
    let capturing = Capturing::start(&proxy, "http.response.code eq 429", 1);
    let answers = ["/a", "/b", "/c"].map(|target| proxy.connect().get("shop.example", target));
    capturing.finish(&proxy);

    let ran = proxy.cli("explain", &["--capture", "captures.json"]);
    assert_has(
        &ran.stdout,
        &["GET http://shop.example/c", "gets 3, with", "(recorded)", "same outcome as live"],
    );
    assert_has(&ran.stdout, &["answered by rate_limit (phasegate.toml:11)", &answers[2].text()]);
    assert_eq!(ran.code, 0);
    proxy.wait_for_log("a capture has ended");
}

#[test]
fn a_failed_upstream_replays() {
    let origin = Origin::new();
    let proxy = Proxy::start(binary(), &base(&origin.url()));
    let capturing = Capturing::start(&proxy, r#"http.request.uri.path eq "/b""#, 1);
    for target in ["/a", "/x/../b"] {
        let mut client = proxy.connect();
        client.send(format!("GET {target} HTTP/1.0\r\nHost: shop.example\r\n\r\n"));
        origin.accept().request();
        assert_eq!(client.response().status(), 502);
    }
    capturing.finish(&proxy);
    let ran = proxy.cli("explain", &["--capture", "captures.json"]);
    assert_has(&ran.stdout, &["/x/../b", "502 Bad Gateway", "without answering", "same outcome as live"]);
}

#[test]
fn an_http2_request_replays_as_one() {
    let origin = Origin::saying("hello");
    let rule = "modules.headers.request = [{ when = 'http.request.version eq \"HTTP/2\"', set = { x-two = 'yes' } }]";
    let proxy = Proxy::start(binary(), &(base(&origin.url()) + rule));
    let capturing = Capturing::start(&proxy, "true", 1);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let stream = tokio::net::TcpStream::connect(proxy.address("http")).await.unwrap();
        let (sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post("http://shop.example/two").body(()).unwrap();
        let (response, mut body) = sender.ready().await.unwrap().send_request(request, false).unwrap();
        body.send_data("streamed".into(), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
    });
    capturing.finish(&proxy);
    let ran = proxy.cli("explain", &["--capture", "captures.json"]);
    assert_has(&ran.stdout, &["> x-two: yes", "same outcome as live"]);
}

#[test]
fn no_credential_leaves_the_process() {
    let reply = |status: &str, body: &str| {
        format!(
            "HTTP/1.1 {status}\r\nSet-Cookie: sid=hush-set; Path=/\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let origin = Origin::new().answering(move |_| reply("500 Oh", ""));
    let page = Origin::new()
        .answering(move |_| reply("200 OK", r#"{"access_token": "hush-fetched", "q": "{{query}}"}"#));
    let modules = format!(
        "modules.headers.request = [{{ set = {{ x-upstream-token = 'hush-config', x-copy = '{{{{query}}}}' }} }}]\n\
         modules.custom_errors.rules = [{{ url = '{}/page?api_key=hush-url' }}]",
        page.url()
    );
    let proxy = Proxy::start(binary(), &(base(&origin.url()) + &modules));
    let capturing = Capturing::start(&proxy, "true", 1);
    let request = "GET /a?page=2&token=hush-query HTTP/1.1\r\nHost: shop.example\r\nAuthorization: Bearer hush-bearer\r\n\
                   Proxy-Authorization: Basic aHVzaDpodXNo\r\nCookie: session=hush-cookie; b=hush\r\nX-Api-Key: hush-key\r\n\
                   X-Echo: <hush-bearer>\r\nReferer: http://a/?password=hush-referer\r\nX-Plain: kept\r\n\r\n";
    assert_has(&proxy.connect().send(request).response().text(), &["hush-fetched", "hush-query"]);

    let captured = capturing.finish(&proxy);
    assert!(!captured.contains("hush") && !captured.contains("aHVzaDpodXNo"), "{captured}");
    assert_has(&captured, &["page=2&token=REDACTED", "Bearer REDACTED", "session=REDACTED", "X-Plain: kept"]);
    assert_has(
        &proxy.cli("explain", &["--capture", "captures.json"]).stdout,
        &["(recorded)", "same outcome as live"],
    );
}

#[test]
fn what_the_config_writes_into_a_request_is_shown_only_when_asked_for() {
    let origin = Origin::saying("hello");
    let rules = "modules.headers.request = [{ set = { x-edge = 'hush-config', x-from = '{{ip}}{{path}}' } }]\n\
                 modules.firewall.rules = [{ when = 'http.request.headers[\"x-api-key\"][0] eq \"hush\"', action = 'log' }]";
    let proxy = Proxy::start(binary(), &(base(&origin.url()) + rules));
    let capturing = Capturing::start(&proxy, "true", 1);
    proxy.connect().get("shop.example", "/checkout");
    let captured = capturing.finish(&proxy);
    let replayed = proxy.cli("explain", &["--capture", "captures.json", "--save-test", "suite.toml"]).stdout;
    let asked = ["/checkout?token=hush", "-H", "X-Api-Key: hush"];
    let [told, json] =
        [&[][..], &["--json"]].map(|more| proxy.cli("explain", &[&asked, more].concat()).stdout);
    for text in [&captured, &replayed, &told, &json] {
        assert_has(text, &["x-edge: REDACTED", "x-from: 127.0.0.1/checkout"]);
        assert!(!text.contains("hush"), "{text}");
    }
    assert_has(&replayed, &["same outcome as live"]);
    assert!(!std::fs::read_to_string(proxy.path("suite.toml")).unwrap().contains("hush"));
    let shown = proxy.cli("explain", &[&asked[..], &["--show-secrets"]].concat()).stdout;
    assert_has(&shown, &["x-edge: hush-config", "token=hush", "eq \"hush\""]);

    // Release 0.1 kept such a value.
    proxy.write("old.json", captured.replace("x-edge: REDACTED", "x-edge: hush-config"));
    assert_has(&proxy.cli("explain", &["--capture", "old.json"]).stdout, &["same outcome as live"]);

    proxy.write("new.toml", base(&origin.url()) + &rules.replace("-config", "-other")).write("urls", "/");
    let compared = proxy.run("diff phasegate.toml new.toml --traffic urls --host shop.example").stdout;
    assert!(
        compared.contains("another value in the request header x-edge") && !compared.contains("hush"),
        "{compared}"
    );
}

#[test]
fn a_password_that_is_a_common_word_replays() {
    let origin = Origin::saying("hello");
    let rule =
        "modules.basic_auth.rules = [{ users.ada = '{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=', realm = 'Private' }]";
    let proxy = Proxy::start(binary(), &(base(&origin.url()) + rule));
    let capturing = Capturing::start(&proxy, "true", 4);
    // ada: password, whether, Private and Authorization
    for (login, status) in [
        ("YWRhOnBhc3N3b3Jk", 200),
        ("YWRhOndoZXRoZXI=", 401),
        ("YWRhOlByaXZhdGU=", 401),
        ("YWRhOkF1dGhvcml6YXRpb24=", 401),
    ] {
        let request =
            format!("GET /password HTTP/1.1\r\nHost: shop.example\r\nAuthorization: Basic {login}\r\n\r\n");
        assert_eq!(proxy.connect().send(request).response().status(), status);
    }
    let captured = capturing.finish(&proxy);
    // Release 0.1 took the word for a copy of the password.
    proxy.write("old.json", captured.replace("the password is", "the REDACTED is"));
    for file in ["captures.json", "old.json"] {
        let told = proxy.cli("explain", &["--capture", file]).stdout;
        assert_eq!(["(recorded)\n", "same outcome"].map(|it| told.contains(it)), [true; 2], "{told}");
        assert!(!told.contains("(computed)") && !told.contains("DIFFERS"), "{told}");
    }
}

#[test]
fn a_replay_that_redaction_has_changed_says_so() {
    let origin = Origin::saying("hello");
    let rule =
        "modules.firewall.rules = [{ when = 'not http.cookie contains \"staff=yes\"', action = 'block' }]";
    let proxy = Proxy::start(binary(), &(base(&origin.url()) + rule));
    let capturing = Capturing::start(&proxy, "true", 1);
    proxy.connect().send("GET / HTTP/1.1\r\nHost: shop.example\r\nCookie: staff=yes\r\n\r\n").response();
    capturing.finish(&proxy);

    let ran = proxy.cli("explain", &["--capture", "captures.json"]);
    assert_has(
        &ran.stdout,
        &["DIFFERS", "live:    status 200", "replay:  status 403", "redaction may be why", "cookie"],
    );
    assert_eq!(ran.code, 1);
    assert_eq!(proxy.cli("explain", &["--capture", "captures.json", "-H", "cookie: staff=yes"]).code, 0);
}

#[test]
fn a_file_is_read_as_it_was_saved_unless_it_is_newer() {
    let origin = Origin::saying("hello");
    let proxy = Proxy::start(binary(), &base(&origin.url()));
    let capturing = Capturing::start(&proxy, "true", 1);
    proxy.connect().send(b"GET / HTTP/1.1\r\nHost: shop.example\r\nX-Latin: caf\xe9\r\n\r\n").response();
    let capture: Value = serde_json::from_str(&capturing.finish(&proxy)).unwrap();

    let replay =
        |text: String| proxy.write("edited.json", text).cli("explain", &["--capture", "edited.json"]);
    let ran = replay(format!("\u{feff}{capture:#}\n\n{capture}").replace('\n', "\r\n"));
    assert_eq!((ran.code, ran.stdout.matches("same outcome").count()), (0, 2), "{ran:?}");
    let ran = replay(capture.to_string().replace("\"version\":1", "\"version\":2"));
    assert!(ran.code == 2 && ran.stderr.contains("has version 2"), "{ran:?}");
}

#[test]
fn a_capture_that_cannot_be_had_says_why() {
    let origin = Origin::saying("hello");
    let proxy = Proxy::start(binary(), &base(&origin.url()));
    proxy.status();
    let ran = proxy.cli("capture", &["http.hots eq \"a\""]);
    assert!(ran.code == 2 && ran.stderr.contains("http.host"), "{ran:?}");
    let ran = proxy.cli("capture", &["true", "--timeout", "100ms"]);
    assert!(ran.code == 1 && ran.stderr.contains("no request matched"), "{ran:?}");
}

#[test]
fn the_trap_of_a_killed_command_goes_away() {
    let origin = Origin::saying("hello");
    let proxy = Proxy::start(binary(), &base(&origin.url()));
    drop(Capturing::start(&proxy, "true", 1));
    proxy.wait_for_log("a capture has ended");
}

#[test]
fn a_traced_and_compressed_file_replays() {
    let collector = Origin::saying("");
    let config = base("").replace("servers = ['']", "folder = 'public'");
    let more = format!("modules.compression = {{}}\n[tracing]\nendpoint = '{}'", collector.url());
    let site = Site::new(binary(), &(config + &more));
    site.write("public/a.txt", "text ".repeat(1000));
    let proxy = site.start();
    let capturing = Capturing::start(&proxy, "true", 1);
    proxy
        .connect()
        .send("GET /a.txt HTTP/1.1\r\nHost: shop.example\r\nAccept-Encoding: gzip\r\n\r\n")
        .response();
    capturing.finish(&proxy);
    let ran = proxy.cli("explain", &["--capture", "captures.json"]);
    assert_has(
        &ran.stdout,
        &["compresses with gzip", "(the folder public)", "> traceparent: ", "same outcome"],
    );
}
