//! `flamingo compare`: what it sends, what it compares and when it gives no verdict.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use phasegate_testbed::{Message, Origin, Proxy, one_zone};

use super::{Desk, always, free_address, gzip, ok, phasegate, repository, server};

#[test]
fn phasegate_does_what_the_lua_edge_does() {
    let desk = Desk::with("unused", "");
    // A copy, so that the folder is seen to need nothing else from the checkout.
    let mut copy = std::process::Command::new("cp");
    copy.arg("-R").arg(repository().join("flamingo-tests/legacy-vs-new")).arg(desk.path(""));
    assert!(copy.status().unwrap().success());
    let ran = desk.flamingo("compare legacy-vs-new");
    ran.assert(0, "PASS: 27 compared");
    assert_eq!(ran.json["fallback"]["answers"], 0);
    for side in ["legacy", "new"] {
        let address = ran.json["sides"][side]["url"].as_str().unwrap().trim_start_matches("http://");
        assert!(std::net::TcpStream::connect(address).is_err(), "{side} was left running");
    }
}

#[test]
fn coding_and_key_order_make_no_difference() {
    let json = br#"{"b":[2],"a":1}"#;
    // One meta-block that is not compressed, and an empty last one (RFC 7932 §9.2).
    let brotli = [&[0x0b, 0x07, 0x80][..], json, &[0x03]].concat();
    let zstd = ruzstd::encoding::compress_to_vec(&json[..], ruzstd::encoding::CompressionLevel::Fastest);
    let coded = |coding, body| {
        always(&format!("Content-Type: application/json\r\nContent-Encoding: {coding}\r\n"), body)
    };
    let (desk, legacy) = (Desk::with("urls", "/"), coded("gzip", gzip(br#"{"a": 1, "b": [2]}"#)));
    desk.compare("urls", &legacy, &coded("br", brotli)).assert(0, "PASS");
    desk.compare("urls", &legacy, &coded("zstd", zstd)).assert(0, "PASS");
    desk.compare("urls", &legacy, &coded("gzip", json.into())).assert(1, "not valid gzip");
}

#[test]
fn a_body_over_the_limit_is_still_compared() {
    let desk = Desk::with("urls", "/");
    let page = |end: &str| format!("{}{end}", "a".repeat(100_000));
    let (plain, bomb) =
        (|end| always("", page(end)), |end| always("Content-Encoding: gzip\r\n", gzip(page(end).as_bytes())));
    desk.compare("urls --max-body 4KiB", &plain("1"), &plain("1")).assert(0, "PASS");
    desk.compare("urls --max-body 4KiB", &plain("1"), &plain("2")).assert(1, "over the limit");
    desk.compare("urls --max-body 4KiB", &bomb("1"), &bomb("2")).assert(1, "over the limit");
}

#[test]
fn noise_is_pooled_in_any_order_and_spares_what_is_steady() {
    let side = |file_tag: u64| {
        let count = AtomicU64::new(file_tag);
        server(move |request| {
            let tag = if request.target() == "/file" { file_tag } else { count.fetch_add(1, Relaxed) + 9 };
            ok(&format!("ETag: {:016x}\r\n", tag.wrapping_mul(0x9e37_79b9_7f4a_7c15)), "")
        })
    };
    for urls in ["POST /cart\n/file\n/page\n", "/page\n/file\nPOST /cart\n"] {
        let ran =
            Desk::with("urls", urls).compare("urls --unsafe-methods --concurrency 1", &side(100), &side(200));
        ran.assert(1, "3 compared, 2 alike, 1 different");
        assert_eq!(ran.json["causes"][0]["examples"][0]["request"], "GET localhost/file");
    }
}

#[test]
fn what_the_origin_is_sent_is_compared() {
    let origin = free_address();
    let config = one_zone(&format!("http://{origin}"), "");
    let legacy = Proxy::start(phasegate(), &config);
    let new = Proxy::start(
        phasegate(),
        &format!("{config}[[zones.shop.modules.headers.request]]\nset = {{ x-a = '1' }}"),
    );
    let desk = Desk::with(
        "a.toml",
        "[[tests]]\nname = 'a'\nrequest = { url = '/' }\norigin = { body = 'the same' }",
    );
    let command = format!(
        "compare a.toml --origin {origin} --legacy {} --new {} --new-admin {}",
        legacy.address("http"),
        new.address("http"),
        new.address("admin")
    );
    assert_eq!(desk.flamingo(&command).causes(), ["upstream.header.x-a is only on new"]);
    desk.flamingo(&format!("{command} --ignore upstream.header.X-*"))
        .assert(0, "Ignored   upstream.header.x-* (1)");
}

#[test]
fn a_log_is_replayed_with_care_and_its_skipped_lines_are_counted() {
    let line = |request| {
        format!("192.0.2.1 - - [25/Dec/2026:06:00:00 +0000] \"{request} HTTP/1.1\" 200 1 \"-\" \"-\"\r\n")
    };
    let log =
        format!("\u{feff}{}{}{}what is this\r\n", line("GET /x/../%61?{b}"), line("POST /a"), line("PUT /a"));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let legacy = server(move |request| {
        noted.lock().unwrap().push(format!("{} {}", request.first_line(), request.header("host").unwrap()));
        ok("", "")
    });
    let ran = Desk::with("log", log).compare("log --host shop.example", &legacy, &always("", ""));
    ran.assert(0, "2 unsafe method, first at log:2");
    ran.assert(0, "1 unreadable, first at log:4");
    ran.assert(0, "Fallback  unknown");
    assert_eq!(*seen.lock().unwrap(), ["GET /x/../%61?{b} HTTP/1.1 shop.example"; 2]);
}

#[test]
fn an_unsafe_request_is_sent_once_and_only_to_the_targets() {
    let (named, count) = (Origin::new(), Arc::new(AtomicU64::new(0)));
    let counted = count.clone();
    let answer = move |request: &Message| {
        counted.fetch_add(u64::from(request.target() == "/pay"), Relaxed);
        ok("", "")
    };
    Desk::with("urls", format!("POST {}/pay", named.url()))
        .compare("urls --unsafe-methods", &server(answer.clone()), &server(answer))
        .assert(0, "PASS");
    assert_eq!((count.load(Relaxed), named.has_waiting_connection()), (2, false));
}

#[test]
fn learning_nothing_is_never_a_pass() {
    let (desk, good, silent) = (Desk::with("urls", "/"), always("", ""), Origin::new());
    let down = server(|_| b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n".into());
    desk.compare("urls --timeout 1s", &silent, &silent).assert(2, "INCONCLUSIVE");
    desk.compare("urls", &down, &down).assert(2, "is the origin up?");
    desk.flamingo(&format!("compare urls --legacy {} --new {}", good.url(), free_address()))
        .assert(2, "new: cannot reach");
    Desk::with("urls", "POST /").compare("urls", &good, &good).assert(2, "nothing to send");
    Desk::with("urls", "some other file").compare("urls", &good, &good).assert(2, "not an access log");
}

#[test]
fn fallback_is_the_growth_of_the_counter_or_else_unknown() {
    let admin = |first: u64, then: u64| {
        let count = AtomicU64::new(first);
        server(move |_| {
            let count = count.swap(then, Relaxed);
            let series = |labels| format!("phasegate_requests_total{{{labels}}} {count}\n");
            ok("", series(r#"served_by="legacy""#) + &series(r#"served_by="self",status="2xx""#))
        })
    };
    let (desk, side) = (Desk::with("urls", "/\n".repeat(4)), always("", ""));
    let with =
        |admin: &Origin| desk.compare(&format!("urls --new-admin {}", admin.url()), &always("", ""), &side);
    with(&admin(5, 7)).assert(0, "2 of new's 4 answers came from legacy, and prove nothing");
    with(&admin(5, 8)).assert(2, "3 answers came from legacy, and the run had 4");
    with(&admin(5, 5)).assert(2, "counted 0 of 4 answers");
    with(&admin(5, 1)).assert(2, "unknown; new's counters were reset");
    with(&side).assert(2, "is this new's admin port?");
}

#[test]
fn answers_through_fallback_are_counted() {
    let origin = always("Date: Fri, 25 Dec 2026 06:00:00 GMT\r\n", "page");
    let fallback = format!(
        "legacy_when = 'http.request.uri.path eq \"/old\"'\n[legacy]\nclient_address = 'none'\naddress = '{}'",
        origin.address()
    );
    let new = Proxy::start(phasegate(), &(one_zone(&origin.url(), "") + &fallback));
    let (desk, http) = (Desk::with("urls", "/old\n/new\n/old\n"), new.address("http"));
    let command = format!("compare urls --legacy {} --new {http} --new-admin", origin.url());
    for _ in 0..2 {
        desk.flamingo(&format!("{command} {}", new.address("admin")))
            .assert(2, "2 of new's 3 answers came from legacy");
    }
    desk.flamingo(&format!("run urls --target {http} --new-admin {}", new.address("admin")))
        .assert(2, "2 answers came from legacy");
    desk.flamingo(&format!("{command} {}", origin.url())).assert(2, "is this new's admin port?");
}

#[test]
fn a_phasegate_gets_no_pass_without_its_admin_port() {
    let legacy = always("Date: Fri, 25 Dec 2026 06:00:00 GMT\r\n", "page");
    let config = format!(
        "{}mode = 'legacy'\nmodules.custom_errors.rules = [{{ body = 'sorry' }}]\n\
         [legacy]\nclient_address = 'none'\naddress = '{}'",
        one_zone(&legacy.url(), ""),
        legacy.address()
    );
    let new = Proxy::start(phasegate(), &config);
    let command = format!("compare urls --legacy {} --new {}", legacy.url(), new.address("http"));
    let ran = Desk::with("urls", "/a\n/b\n").flamingo(&command);
    ran.assert(2, "2 alike");
    ran.assert(2, "new is a Phasegate, so its answers may all be legacy's; add --new-admin");
}

#[test]
fn nginxs_name_and_built_in_pages_may_differ_and_nothing_else() {
    let refusing = |name: &'static str, words: &'static str| {
        server(move |_| {
            let page = format!("<h1>403 Forbidden</h1>{words}{name}</center>");
            format!(
                "HTTP/1.1 403 Forbidden\r\nServer: {name}\r\nContent-Length: {}\r\n\r\n{page}",
                page.len()
            )
            .into()
        })
    };
    let (desk, ours) = (Desk::with("urls", "/"), refusing("phasegate", "<hr><center>"));
    desk.compare("urls", &refusing("nginx/1.22.1", "<hr><center>"), &ours).assert(0, "PASS");
    desk.compare("urls", &refusing("nginx/1.22.1", "Our own page, on "), &ours).assert(1, "body");
    desk.compare("urls", &refusing("Apache", "<hr><center>"), &ours).assert(1, "header.server");
}

#[test]
fn a_target_that_needs_the_proxy_protocol_gets_it() {
    let (desk, origin) = (Desk::with("urls", "/"), always("", "same"));
    let plain = one_zone(&origin.url(), "");
    let strict = plain
        .replace("name = 'http'", "name = 'http'\nproxy_protocol = true")
        .replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']");
    let [legacy, new] = [strict, plain].map(|config| Proxy::start(phasegate(), &config));
    let (legacy, new, admin) = (legacy.address("http"), new.address("http"), new.address("admin"));
    let line = format!("compare urls --legacy {legacy} --new {new} --new-admin http://{admin}");
    desk.flamingo(&line).assert(0, "PASS");
}
