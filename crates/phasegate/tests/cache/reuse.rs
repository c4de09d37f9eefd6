//! What a stored response answers.

use phasegate_testbed::eventually;

use crate::cache::rig::*;

#[test]
fn a_hit_has_the_upstreams_response_with_its_age() {
    let rig =
        Rig::counting("", "Cache-Control: max-age=600\r\nAge: 100\r\nX-Own: 1\r\nKeep-Alive: timeout=5\r\n");
    let mut client = rig.proxy.connect();
    let (miss, hit) = (client.get("a", "/"), client.get("a", "/"));
    assert_eq!(status(&miss), "phasegate; fwd=uri-miss; fwd-status=200; stored");
    assert_eq!((status(&hit), hit.text()), ("phasegate; hit".into(), "1".into()));
    assert_eq!((hit.header("x-own"), hit.header("keep-alive")), (Some("1"), None));
    assert_eq!(hit.header("date"), miss.header("date"));
    let [age] = hit.headers("age")[..] else { panic!("{hit:?}") };
    let age: u64 = age.parse().unwrap();
    assert!((100..200).contains(&age) && hit.head.contains(&format!("ttl={}\r", 600 - age)), "{hit:?}");

    let head = client.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").head();
    assert_eq!((status(&head), head.header("content-length")), ("phasegate; hit".into(), Some("1")));
    assert_eq!(client.get("a", "/other").text(), "2");
    assert_eq!([results(&rig.proxy, "hit"), results(&rig.proxy, "miss")], [2.0, 2.0]);
    assert_eq!(rig.proxy.metric("phasegate_cache_entries"), 2.0);
}

#[test]
fn the_answer_to_a_head_is_not_stored() {
    let rig = Rig::new("", |request, _| {
        let whole = reply(200, FRESH, "body");
        if request.head.starts_with("HEAD") { whole.replace("body", "") } else { whole }
    });
    rig.proxy.connect().send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").head();
    assert_eq!(rig.get("/", "").text(), "body");
}

#[test]
fn chunked_and_empty_bodies_are_stored_with_their_length() {
    let rig = Rig::new("", |request, _| match request.target() {
        "/chunks" => format!(
            "HTTP/1.1 200 OK\r\n{FRESH}Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n"
        ),
        "/none" => format!("HTTP/1.1 204 No Content\r\n{FRESH}\r\n"),
        _ => reply(301, FRESH, ""),
    });
    let mut client = rig.proxy.connect();
    for (target, length, body) in
        [("/chunks", Some("2"), "ab"), ("/none", None, ""), ("/moved", Some("0"), "")]
    {
        assert_eq!(client.get("a", target).text(), body);
        let hit = client.get("a", target);
        assert_eq!(
            (&*status(&hit), hit.header("content-length"), &*hit.text()),
            ("phasegate; hit", length, body)
        );
    }
}

#[test]
fn http2_clients_get_hits() {
    let rig = Rig::counting("", FRESH);
    rig.get("/", "");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let body = runtime.block_on(async {
        let socket = tokio::net::TcpStream::connect(rig.proxy.address("http")).await.unwrap();
        let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let (response, _) =
            sender.send_request(http::Request::get("http://a/").body(()).unwrap(), true).unwrap();
        response.await.unwrap().into_body().data().await.unwrap().unwrap()
    });
    assert_eq!(body, "1");
}

#[test]
fn each_variant_is_kept_apart() {
    let rig = Rig::counting("", "Cache-Control: max-age=600\r\nVary: Accept-Language\r\n");
    let asked =
        ["Accept-Language: en, de\r\n", "Accept-Language: de\r\n", "", "accept-language: en,de\r\n", ""];
    let answers = asked.map(|headers| rig.get("/", headers));
    assert_eq!(answers.each_ref().map(|it| it.text()), ["1", "2", "3", "1", "3"]);
    assert!(status(&answers[1]).contains("fwd=vary-miss"));
}

#[test]
fn an_encoded_body_varies_even_if_it_does_not_say_so() {
    let rig = Rig::counting("", "Cache-Control: max-age=600\r\nContent-Encoding: br\r\n");
    let asked = ["Accept-Encoding: br\r\n", "", "Accept-Encoding: br\r\n"];
    assert_eq!(asked.map(|headers| rig.get("/", headers).text()), ["1", "2", "1"]);
}

#[test]
fn conditions_and_ranges_are_answered_from_one_whole_fetch() {
    let rig = Rig::new("", |_, _| reply(200, "Cache-Control: max-age=600\r\nETag: \"v\"\r\n", "0123456789"));
    let mut client = ask(&rig.proxy, "/", "Range: bytes=2-4\r\nIf-None-Match: \"old\"\r\n");
    let part = client.response();
    assert_eq!(
        (part.status(), part.header("content-range"), &*part.text()),
        (206, Some("bytes 2-4/10"), "234")
    );
    for (headers, code, body) in [
        ("If-None-Match: \"v\"", 304, ""),
        ("Range: bytes=10-", 416, ""),
        ("Range: bytes=-1\r\nIf-Range: \"v\"", 206, "9"),
        ("Range: bytes=-1\r\nIf-Range: \"old\"", 200, "0123456789"),
    ] {
        let answer = client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n")).response();
        assert_eq!((answer.status(), &*answer.text()), (code, body), "{headers}");
    }
    let [only] = &rig.seen()[..] else { panic!("{:?}", rig.seen()) };
    assert_eq!((only.header("range"), only.header("if-none-match")), (None, None));
}

#[test]
fn what_cannot_be_stored_still_gets_its_range_and_its_304() {
    let rig = Rig::new("", |request, _| match request.header("range") {
        Some(_) => reply(206, "Content-Range: bytes 0-0/4\r\n", "f"),
        None => reply(200, "Cache-Control: private\r\nETag: \"v\"\r\n", "film"),
    });
    assert_eq!([0; 2].map(|_| rig.get("/film", "Range: bytes=0-0\r\n").text()), ["f", "f"]);
    assert_eq!(rig.seen().len(), 3, "only the first range is tried whole");
    let mut client = ask(&rig.proxy, "/page", "If-None-Match: \"v\"\r\n");
    assert_eq!(client.response().status(), 304);
    assert_eq!(client.get("a", "/page").text(), "film");
}

#[test]
fn a_successful_unsafe_request_invalidates_its_url_and_its_location() {
    let rig = Rig::new("", |request, number| match request.first_line() {
        "POST /a HTTP/1.1" => reply(303, "Location: http://a/b\r\nContent-Location: http://other/c\r\n", ""),
        "POST /c HTTP/1.1" => reply(403, "", ""),
        _ => reply(200, FRESH, number),
    });
    let all = || ["/a", "/b", "/c", "/ab"].map(|target| rig.get(target, "").text());
    assert_eq!(all(), ["1", "2", "3", "4"]);
    for target in ["/a", "/c"] {
        let answer =
            rig.proxy.connect().send(format!("POST {target} HTTP/1.1\r\nHost: a\r\n\r\n")).response();
        assert!(status(&answer).contains("fwd=method"));
    }
    assert_eq!(all(), ["7", "8", "3", "4"]);
}

#[test]
fn an_unsafe_request_invalidates_its_url_under_the_key_of_every_rule() {
    let rules = r#"rules = [{ when = 'http.request.method eq "GET"', key.query = "sorted" }]"#;
    let rig = Rig::counting(rules, FRESH);
    assert_eq!(["/?a&b", "/?b&a"].map(|target| rig.get(target, "").text()), ["1", "1"]);
    rig.proxy.connect().send("POST /?b&a HTTP/1.1\r\nHost: a\r\n\r\n").response();
    assert_eq!(rig.get("/?a&b", "").text(), "3");
}

#[test]
fn a_clients_directives_count_unless_the_zone_says_otherwise() {
    let rig = Rig::counting(
        "rules = [{ when = 'http.request.uri.path eq \"/deaf\"', obey_clients = false }]",
        FRESH,
    );
    let bodies =
        |target| ["", "no-cache", ""].map(|it| rig.get(target, &format!("Cache-Control: {it}\r\n")).text());
    assert_eq!(bodies("/"), ["1", "2", "2"]);
    assert_eq!(bodies("/deaf"), ["3", "3", "3"]);
    assert_eq!(rig.get("/new", "Cache-Control: no-store\r\n").text(), "4");
    assert_eq!(rig.get("/new", "Cache-Control: only-if-cached\r\n").status(), 504);
}

#[test]
fn rules_give_lifetimes_keys_and_bypasses() {
    let rules = r#"default_lifetime = { 404 = "1h" }
        key = { query = "sorted", ignore_params = ["utm_*"], headers = ["x-device"], cookies = ["currency"] }
        rules = [{ when = 'http.request.uri.path eq "/live"', bypass = true }]"#;
    let rig = Rig::new(rules, |_, number| reply(404, "", number));
    let asked = [
        ("/?a=1&b=2", "", "1"),
        ("/?b=2&utm_x=3&a=1", "Cookie: other=1\r\n", "1"),
        ("/?a=1&b=2", "X-Device: phone\r\n", "2"),
        ("/?a=1&b=2", "Cookie: currency=eur; other=1\r\n", "3"),
        ("/?a=1&b=2", "Cookie: other=2; currency=eur\r\n", "3"),
        ("/live", "", "4"),
        ("/live", "", "5"),
    ];
    for (target, headers, body) in asked {
        assert_eq!(rig.get(target, headers).text(), body, "{target} {headers}");
    }
}

#[test]
fn every_phase_runs_on_a_hit() {
    let modules = r#"[[zones.shop.modules.firewall.rules]]
        when = 'http.user_agent eq "bot"'
        action = "block"
        [[zones.shop.modules.headers.response]]
        add = { x-id = "{{request_id}}" }
        [[zones.shop.modules.custom_errors.rules]]
        when = 'http.response.code eq 404'
        body = "no {{path}}""#;
    let rig =
        Rig::new(modules, |request, _| reply(if request.target() == "/" { 200 } else { 404 }, FRESH, "own"));
    let (miss, hit) = (rig.get("/", ""), rig.get("/", ""));
    assert_eq!(hit.headers("x-id").len(), 1);
    assert_ne!(hit.header("x-id"), miss.header("x-id"));
    assert_eq!(rig.get("/", "User-Agent: bot\r\n").status(), 403);
    assert_eq!([0; 2].map(|_| rig.get("/gone", "").text()), ["no /gone", "no /gone"]);
    assert_eq!(rig.seen().len(), 2);
}

#[test]
fn the_access_log_says_what_the_cache_did() {
    let origin = phasegate_testbed::Origin::new().answering(|_| reply(200, FRESH, ""));
    let proxy = site(&config(&origin, "").replace("[server]", "[server]\naccess_log = 'access.log'")).start();
    let mut client = proxy.connect();
    (0..2).for_each(|_| _ = client.get("a", "/"));
    let read = || {
        std::fs::read_to_string(proxy.path("access.log")).ok().filter(|log| log.matches('\n').count() == 2)
    };
    let log = eventually("both are logged", read);
    let field = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["cache.status"].clone();
    assert_eq!(log.lines().map(field).collect::<Vec<_>>(), ["miss", "hit"]);
}

#[test]
fn a_folders_file_is_stored_once_and_compressed_for_each_client() {
    let rest =
        "default_lifetime = '1h'\n[zones.shop.modules.compression]\n[upstreams.files]\nfolder = 'public'";
    let site = site(
        &config(&phasegate_testbed::Origin::new(), rest).replace("upstream = 'app'", "upstream = 'files'"),
    );
    let text = "words ".repeat(50_000);
    site.write("public/a.txt", &text);
    let proxy = site.start();
    let packed = ask(&proxy, "/a.txt", "Accept-Encoding: gzip\r\n").response();
    assert_eq!(packed.header("content-encoding"), Some("gzip"));
    let plain = ask(&proxy, "/a.txt", "").response();
    assert!(plain.text() == text && plain.header("content-encoding").is_none());
    let condition = format!("Accept-Encoding: gzip\r\nIf-None-Match: {}\r\n", packed.header("etag").unwrap());
    assert_eq!(ask(&proxy, "/a.txt", &condition).response().status(), 304);
    assert_eq!(results(&proxy, "miss"), 1.0);
}

#[test]
fn an_error_page_for_a_range_past_the_end_still_tells_the_size() {
    let rig = Rig::counting("[[zones.shop.modules.custom_errors.rules]]\nbody = 'sorry'", FRESH);
    let got = rig.get("/", "Range: bytes=1-\r\n");
    assert_eq!((got.status(), &*got.text(), got.header("content-range")), (416, "sorry", Some("bytes */1")));
}
