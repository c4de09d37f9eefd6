//! A shop whose dates, ids and cookies vary, beside copies of it with one fault each.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use phasegate_testbed::Origin;

use super::{Desk, always, gzip, ok, server};

/// The copy replaces `from` with `to` in its answers, and its clock is `skew` seconds ahead.
fn shop(from: &'static str, to: &'static str, skew: u64) -> Origin {
    let random = Mutex::new(fastrand::Rng::with_seed(skew));
    server(move |request| {
        let (id, session) = random.lock().map(|mut random| (random.u128(..), random.u128(..))).unwrap();
        let now = SystemTime::now() + Duration::from_secs(skew);
        let (content_type, body) = match request.target() {
            api if api.starts_with("/api") => ("application/json", API),
            _ => ("text/html", PAGE),
        };
        let body = body
            .replace(from, to)
            .replace("$ID", &format!("{id:032x}"))
            .replace("$TOOK", &(id % 1200).to_string());
        let answer = ANSWER
            .replace(from, to)
            .replace("$TYPE", content_type)
            .replace("$DATE", &httpdate::fmt_http_date(now))
            .replace("$ID", &format!("{id:032x}"))
            .replace("$SESSION", &BASE64_STANDARD.encode(session.to_le_bytes()));
        answer.replace("$BODY", &format!("{:x}\r\n{body}", body.len())).into()
    })
}

const ANSWER: &str = "HTTP/1.1 200 OK\r\nDate: $DATE\r\nContent-Type: $TYPE\r\nX-Request-Id: $ID\r\n\
    Cache-Control: max-age=60\r\nLink: </app.css?v=$ID>\r\nSet-Cookie: sid=$SESSION; Path=/; HttpOnly\r\n\
    Set-Cookie: theme=dark\r\nTransfer-Encoding: chunked\r\n\r\n$BODY\r\n0\r\nChecksum: 7\r\n\r\n";
const PAGE: &str = "<h1>Shop</h1>\n<p>Request $ID costs 12 coins</p>\n<footer>Bye</footer>\n";
const API: &str = r#"{"id": "$ID", "took": $TOOK, "items": [{"price": 5}, {"price": 6}], "next": null}"#;

#[test]
fn each_of_twenty_faults_is_found_and_named() {
    let faults = [
        ("200 OK", "203 OK", "status: 200 on legacy, 203 on new"),
        ("max-age=60", "max-age=61", "header.cache-control differs"),
        ("Date: $DATE\r\n", "", "header.date is missing on new"),
        ("$DATE", "1798178400", "header.date differs"),
        ("X-Request-Id: $ID\r\n", "", "header.x-request-id is missing on new"),
        ("Id: $ID", "Id: undefined", "header.x-request-id differs"),
        ("Id: $ID", "Id: $ID\r\nX-Request-Id: $ID", "header.x-request-id differs"),
        ("Link:", "X-Debug: 1\r\nLink:", "header.x-debug is only on new"),
        ("app.css", "old.css", "header.link differs"),
        ("; HttpOnly", "", "cookie.sid;httponly is missing on new"),
        ("$SESSION", "", "cookie.sid differs"),
        ("Set-Cookie: theme=dark\r\n", "", "cookie.theme is missing on new"),
        ("Checksum: 7", "Checksum: 8", "trailer.checksum differs"),
        ("12 coins", "13 coins", "body differs"),
        ("<footer>Bye</footer>\n", "", "body lacks lines on new"),
        ("$TOOK", "\"$TOOK\"", "json.took differs"),
        (r#"{"price": 5}, {"price": 6}"#, r#"{"price": 6}, {"price": 5}"#, "json.items[].price differs"),
        (r#", {"price": 6}"#, "", "json.items[].price is missing on new"),
        (r#", "next": null"#, "", "json.next is missing on new"),
        (
            "\r\n0\r\n",
            "\r\nzz\r\n",
            "connection: status 200 on legacy, malformed answer: malformed chunk on new",
        ),
    ];
    let (desk, legacy) = (Desk::with("urls", "/\n/api\n".repeat(5)), shop("\0", "", 0));
    for (from, to, cause) in faults {
        let ran = desk.compare("urls", &legacy, &shop(from, to, 2));
        assert_eq!((ran.code, ran.causes()), (1, vec![cause]), "{}", ran.text);
    }
}

#[test]
fn one_session_for_everybody_is_not_noise() {
    let (legacy, new) = (shop("\0", "", 0), shop("$SESSION", "c2FtZSBmb3IgZXZlcnlvbg==", 2));
    let ran = Desk::with("urls", "/\n".repeat(20)).compare("urls", &legacy, &new);
    assert_eq!((ran.code, ran.causes()), (1, vec!["cookie.sid varies on legacy, but never on new"]));
}

/// `/live` has another count each time. Every other URL has `fixed`.
fn counter(start: u64, fixed: u64) -> Origin {
    let live = AtomicU64::new(start);
    server(move |request| {
        let count = if request.target() == "/live" { live.fetch_add(37, Relaxed) } else { fixed };
        ok("Content-Type: application/json\r\n", format!(r#"{{"count": {count}}}"#))
    })
}

#[test]
fn a_count_that_varies_on_one_url_does_not_hide_a_wrong_one_on_another() {
    for urls in ["/live\n/stock\n", "/stock\n/live\n"] {
        let desk = Desk::with("urls", urls);
        desk.compare("urls", &counter(100, 7), &counter(200, 7)).assert(0, "2 alike");
        // The second pair looks like a clock.
        for (start, legacy, new) in [(100, 7, 8), (1_798_178_400, 1_798_178_400, 1_798_178_402)] {
            let ran = desk.compare("urls", &counter(start, legacy), &counter(start + 1, new));
            ran.assert(1, "1 alike, 1 different");
            assert_eq!(ran.json["causes"][0]["examples"][0]["request"], "GET localhost/stock");
        }
    }
}

#[test]
fn noise_hides_no_wrong_value_beside_it_in_a_list_or_a_line() {
    for (content_type, page) in [
        ("application/json", r#"{"items": [COUNT, PRICE]}"#),
        ("text/html", "<li>COUNT</li>\n<li>PRICE</li>\n"),
        ("text/html", "COUNT visitors, and PRICE coins"),
    ] {
        let side = |start: u64, fixed: u64| {
            let live = AtomicU64::new(start);
            server(move |request| {
                let count = live.fetch_add(1, Relaxed);
                let price = if request.target() == "/live" { count } else { fixed };
                let page = page.replace("COUNT", &count.to_string()).replace("PRICE", &price.to_string());
                ok(&format!("Content-Type: {content_type}\r\n"), page)
            })
        };
        let desk = Desk::with("urls", "/live\n/cart\n");
        desk.compare("urls", &side(100, 7), &side(500, 7)).assert(0, "2 alike");
        desk.compare("urls", &side(100, 7), &side(500, 8)).assert(1, "1 alike, 1 different");
    }
}

#[test]
fn a_short_value_in_an_answer_that_cannot_be_repeated_gets_no_verdict() {
    let (desk, legacy, new) = (Desk::with("urls", "/live\nPOST /pay\n"), counter(100, 250), counter(200, 0));
    let ran = desk.compare("urls --unsafe-methods", &legacy, &new);
    ran.assert(2, "json.count differs, and it is not known whether that is noise");
    desk.compare("urls --unsafe-methods --ignore json.count", &legacy, &new).assert(0, "2 alike");
}

#[test]
fn a_countdown_that_stands_still_for_a_burst_of_requests_is_still_noise() {
    let countdown = |start: u64| {
        let asked = AtomicU64::new(0);
        server(move |_| ok(&format!("X-Resets-In: {}\r\n", start - asked.fetch_add(1, Relaxed) / 25), ""))
    };
    Desk::with("urls", "/a\n".repeat(8) + &"/b\n".repeat(8))
        .compare("urls --concurrency 1", &countdown(60), &countdown(40))
        .assert(0, "16 alike");
}

#[test]
fn a_failure_of_new_is_not_excused_by_one_of_legacy() {
    let failure = b"HTTP/1.1 500 Error\r\nContent-Length: 0\r\n\r\n";
    let side = |good_answers: u64| {
        let asked = AtomicU64::new(0);
        server(move |request| match request.target() {
            "/cart" if asked.fetch_add(1, Relaxed) >= good_answers => failure.into(),
            _ => ok("", ""),
        })
    };
    Desk::with("urls", "/\n/\n/cart\n").compare("urls", &side(1), &side(0)).assert(2, "1 without a verdict");
}

#[test]
fn ten_thousand_requests_to_an_unchanged_copy_show_no_difference() {
    let urls: String = (0..5000).map(|number| format!("/item/{number}\n/api/{number}\n")).collect();
    let ran =
        Desk::with("urls", urls).compare("urls --concurrency 16", &shop("\0", "", 0), &shop("\0", "", 2));
    ran.assert(0, "PASS: 10000 compared, 10000 alike");
    let noise =
        ["body", "cookie.sid", "header.date", "header.link", "header.x-request-id", "json.id", "json.took"];
    assert_eq!(ran.list("noise", "field"), noise);
}

#[test]
fn a_server_beside_itself_gets_no_pass_and_its_noise_is_listed() {
    let shop = shop("\0", "", 0);
    let ran = Desk::with("urls", "/\n").compare("urls", &shop, &shop);
    ran.assert(2, "header.x-request-id (1) {hex}");
    ran.assert(2, "legacy and new are the same server");
    assert_eq!(
        ran.list("noise", "field"),
        ["body", "cookie.sid", "header.date", "header.link", "header.x-request-id"]
    );
}

#[test]
fn decimals_that_a_float_would_round_still_differ() {
    let desk = Desk::with("urls", "/\n");
    let price = |price| always("Content-Type: application/json\r\n", format!(r#"{{"price": {price}}}"#));
    for (legacy, new, code) in [
        ("0.10000000000000000001", "0.10000000000000000002", 1),
        ("-12345678901234567.01", "-12345678901234567.02", 1),
        ("1.00000000000000000001e5", "1.00000000000000000002e5", 1),
        ("0.50000000000000000000", "0.5", 0),
    ] {
        desk.compare("urls", &price(legacy), &price(new)).assert(code, "1 compared");
    }
}

#[test]
fn a_cut_gzip_stream_is_a_fault_of_the_body_alone() {
    let (header, whole) = ("Content-Encoding: gzip\r\n", gzip(b"hello"));
    let (legacy, new) = (always(header, &whole), always(header, &whole[..whole.len() - 8]));
    let ran = Desk::with("urls", "/\n").compare("urls", &legacy, &new);
    ran.assert(1, "not valid gzip");
    assert_eq!(ran.causes(), ["body differs"]);
}

#[test]
fn traffic_for_a_host_that_neither_side_serves_is_no_pass() {
    let lost = || server(|_| b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".into());
    Desk::with("urls", "/\n".repeat(10)).compare("urls", &lost(), &lost()).assert(2, "See --host");
    Desk::with("urls", "/missing\n").compare("urls", &lost(), &lost()).assert(0, "PASS");
}

#[test]
fn a_unique_value_that_comes_back_is_no_difference_but_another_is() {
    let suite = "[[tests]]\nname = 'create'\nrequest = { method = 'POST', url = '/${unique}' }";
    let desk = Desk::with("suite.toml", suite);
    for content_type in ["text/plain", "application/json"] {
        let creating = |stale: Option<&'static str>| {
            server(move |request| {
                let path = stale.unwrap_or(request.target());
                let headers = format!("Content-Type: {content_type}\r\nLocation: {path}\r\n");
                ok(&headers, format!(r#"{{"{path}": "{path}"}}"#))
            })
        };
        desk.compare("suite.toml", &creating(None), &creating(None)).assert(0, "1 alike");
        let stale = creating(Some("/483d3ec76cbf11a247da7e69d43cba57"));
        desk.compare("suite.toml", &creating(None), &stale).assert(1, "header.location differs");
    }
}
