//! What expressions mean.

use phasegate_module::{config::Setup, stage};
use phasegate_rules::{Selected, Selector};

use crate::common::{Request, Zones, get, spanned};

#[test]
fn not_binds_tightest_then_and_xor_or() {
    let holding = "
        true or true and false
        true xor true and false
        true or true xor true
        not true or true
        true xor true xor true
        !false && (false || true) ^^ false
        not not true
        not(ssl)";
    let failing = "
        (true or true) and false
        not false and false
        true xor true";
    get("/").finds(true, holding).finds(false, failing);
}

#[test]
fn each_field_reads_its_part() {
    let mut request = get("/a//%42.Tar.GZ?x=%26+y").header("User-Agent", "curl").header("Referer", "r");
    request = request.header("Cookie", "a=1; b=2").header("X-Forwarded-For", "192.0.2.1");
    (request.0.secure, request.0.client_certificate) = (true, Some("ab".repeat(32).into()));
    request.0.response.headers.append("Server", "origin");
    let holding = r#"
        http.host eq "shop.example" and http.request.method eq "GET" and http.request.version eq "HTTP/1.1"
        http.request.uri eq "/a/B.Tar.GZ?x=%26+y"
        http.request.uri.path eq "/a/B.Tar.GZ" and http.request.uri.path.extension eq "gz"
        http.request.uri.query eq "x=%26+y" and raw.http.request.uri.query eq "x=%26+y"
        http.request.full_uri eq "https://shop.example/a/B.Tar.GZ?x=%26+y"
        raw.http.request.uri eq "/a//%42.Tar.GZ?x=%26+y" and raw.http.request.uri.path eq "/a//%42.Tar.GZ"
        raw.http.request.full_uri eq "https://shop.example/a//%42.Tar.GZ?x=%26+y"
        http.user_agent eq "curl" and http.referer eq "r" and http.x_forwarded_for eq "192.0.2.1"
        http.cookie eq "a=1; b=2" and http.request.cookies["b"][0] eq "2"
        http.request.uri.args["x"][0] eq "%26+y" and http.request.uri.args.names[0] eq "x"
        http.request.headers.names[1] eq "referer" and http.request.headers.values[1] eq "r"
        ssl and cf.tls_client_auth.cert_verified and ssl eq true and ssl ne false
        starts_with(cf.tls_client_auth.cert_fingerprint_sha256, "ABAB")
        http.request.timestamp.sec eq 1700000000 and ip.src eq 192.0.2.1
        http.response.code eq 502 and http.response.headers["server"][0] eq "origin""#;
    request.finds(true, holding);
    get("/.env").finds(true, r#"http.request.uri.path.extension eq "" and http.user_agent eq """#);
    get("/").finds(false, "ssl or cf.tls_client_auth.cert_verified");
}

#[test]
fn strings_compare_by_each_operator() {
    let holding = r##"
        http.request.uri.path == "/Shop/a*b" and http.request.uri.path != "/shop/a*b"
        http.host lt "t" and http.host <= "shop.example" and http.host gt "s" and http.host >= "shop.example"
        http.request.uri.path contains "op/a" and http.request.uri.path contains ""
        http.request.uri.path matches "^/S\w+/" and http.request.uri.path ~ r"(?i)^/SHOP"
        http.request.uri.path wildcard "/shop/*" and http.request.uri.path wildcard "*S*P*B"
        http.request.uri.path strict wildcard r"/Shop/*\*b"
        http.request.uri.path in {"/x" "/Shop/a*b" "/x"}
        http.user_agent eq "a\"b\\\xff" and http.user_agent matches "a\"b\\\xff$"
        starts_with(http.user_agent, r#"a"b\"#) and ends_with(http.user_agent, "\xff")"##;
    let failing = r#"
        http.host lt "shop.example" or http.host > "shop.example"
        http.request.uri.path wildcard "/shop"
        http.request.uri.path wildcard "/shop/a*/a*b"
        http.request.uri.path strict wildcard "/shop/*"
        http.request.uri.path in {"/shop/a*b"}"#;
    get("/Shop/a*b").header("User-Agent", b"a\"b\\\xff").finds(true, holding).finds(false, failing);
}

#[test]
fn long_values_and_large_regexes_match_like_small_ones() {
    let request = get("/").header("User-Agent", "x".repeat(2000) + "A0123456789abcdefghij");
    let holding = r#"
        lower(http.user_agent) contains "xa01"
        http.user_agent matches "A.{20}$""#;
    let failing = r#"
        http.user_agent contains "xa01"
        http.user_agent matches "A.{19}$""#;
    request.finds(true, holding).finds(false, failing);
}

#[test]
fn integers_and_addresses_compare_with_ranges() {
    let holding = "
        http.response.code in {404 500..599 501..503} and http.response.code ne 500
        http.response.code ge 502 and http.response.code le 502 and http.response.code > -1
        ip.src in {10.0.0.0/8 192.0.2.0/31} and ip.src in {192.0.2.1..192.0.2.9} and ip.src in {0.0.0.0/0}
        ip.src eq ::ffff:192.0.2.1 and ip.src in {::ffff:192.0.2.0/120}";
    let failing = "
        http.response.code lt 502 or http.response.code gt 502 or http.response.code gt 9223372036854775807
        ip.src in {192.0.2.0 192.0.2.2/31 ::/0} or ip.src ne 192.0.2.1";
    get("/").finds(true, holding).finds(false, failing);
    get("/").ip("2001:db8::1").finds(true, "ip.src in {2001:DB8::/32}").finds(false, "ip.src in {0.0.0.0/0}");
}

#[test]
fn functions_compose() {
    let holding = r#"
        url_decode(http.request.uri.query) eq "q=%41 b%"
        url_decode(http.request.uri.query, "r") eq "q=A b%"
        upper(lower(url_decode(http.request.uri.query, "r"))) eq "Q=A B%"
        concat(http.host, ":", len(http.host), http.request.headers["absent"][0]) eq "shop.example:12"
        any(lower(http.request.headers["x"][*])[*] eq "b") and any(lower(http.request.headers["x"][*]) eq "a")
        all(len(http.request.headers["x"][*])[*] in {1}) and not all(http.request.headers["x"][*] eq "A")
        len(http.request.headers["x"]) eq 2 and http.request.headers["x"][1] eq "B""#;
    get("/?q=%2541+b%").header("X", "A").header("x", "B").finds(true, holding);
}

#[test]
fn letter_case_that_means_nothing_hides_nothing() {
    let mut request = get("/a.PHP").header("x-debug", "1").header("X-Other", "1");
    request.0.request.method = "post".into();
    let holding = r#"
        http.request.headers["X-Debug"][0] eq "1" and http.request.headers["x-other"][0] eq "1"
        any(http.request.headers.names[*] eq "X-Debug") and any(http.request.headers.names[*] eq "x-other")
        http.host eq "Shop.Example" and http.host in {"SHOP.example"} and http.host matches "^Shop"
        http.request.method eq "POST" and http.request.method in {"Post"}
        http.request.uri.path.extension eq "Php""#;
    request.finds(true, holding);
}

#[test]
fn a_repeated_header_hides_no_line() {
    for (first, second) in [("bad", "good"), ("good", "bad")] {
        let lines = |request: Request, name| request.header(name, first).header(name, second);
        let holding = r#"
            http.user_agent eq "bad" and upper(http.user_agent) matches "^BAD$"
            starts_with(http.referer, "bad")
            http.cookie contains "bad" and http.cookie contains "d; " and len(http.request.cookies["bad"]) eq 1"#;
        ["User-Agent", "Referer", "Cookie"].into_iter().fold(get("/"), lines).finds(true, holding);
    }
}

#[test]
fn escapes_hide_neither_a_name_nor_the_rest_of_a_value() {
    let holding = r#"
        http.request.uri.args["debug"][0] eq "1" and http.request.cookies["role"][0] eq "x"
        url_decode(http.request.uri.query) matches "union.*select""#;
    get("/?%64ebug=1&q=union%0Aselect").header("Cookie", "r%6Fle = x").finds(true, holding);
}

#[test]
fn leaving_a_value_out_does_not_pass_for_the_right_one() {
    let holding = r#"
        http.request.headers["key"][0] ne "secret"
        not http.request.headers["key"][0] eq "secret"
        any(http.request.headers["key"][*] ne "secret")
        all(http.request.headers["key"][*] ne "secret")
        len(http.request.headers["key"]) eq 0"#;
    let failing = r#"
        http.request.headers["key"][0] eq ""
        any(http.request.headers["key"][*] eq "secret")
        all(http.request.headers["key"][*] eq "secret")
        len(http.request.headers["key"]) >= 0"#;
    get("/").finds(true, holding).finds(false, failing);
    get("/").header("key", "").finds(true, r#"len(http.request.headers["key"]) >= 0"#);
}

#[test]
fn a_selector_yields_one_value_or_nothing() {
    let request = get("/?a=X&b=1&b=2");
    for (source, expected) in [
        (r#"lower(http.request.uri.args["a"][0])"#, Selected::Text(b"x")),
        (r#"http.request.uri.args["a"]"#, Selected::Text(b"X")),
        (r#"http.request.uri.args["b"]"#, Selected::Nothing),
        (r#"http.request.uri.args["c"][0]"#, Selected::Nothing),
        ("len(http.host)", Selected::Number(12)),
        ("ip.src", Selected::Address([192, 0, 2, 1].into())),
        ("ip.src in {192.0.2.0/24}", Selected::Bool(true)),
    ] {
        let selector =
            Selector::compile::<stage::Protect>(&spanned(source), &mut Setup::new(&mut Zones::default()));
        selector.unwrap().select(request.facts(), |value| assert_eq!(value, expected, "{source}"));
    }
}

#[test]
fn zones_share_lists_regexes_and_sets() {
    let common = r#"http.host matches "^a+$" or ip.src in {10.0.0.0/8} or http.referer in {"a" "b"}"#;
    let mut zones = Zones::default();
    zones.rules(&[common, "ssl"]);
    let built = zones.shared.len();
    zones.rules(&[common, "ssl"]);
    assert_eq!(zones.shared.len(), built);
    zones.rules(&[common, "not ssl"]);
    assert_eq!(zones.shared.len(), built + 1);
}

#[test]
fn a_matcher_is_not_shared_between_fields_that_read_it_differently() {
    let sources = [r#"http.host matches "SHOP""#, r#"http.referer matches "SHOP""#];
    let request = get("/").header("Referer", "shop");
    assert_eq!(Zones::default().rules(&sources).matches(request.facts()).collect::<Vec<_>>(), [0]);
}

#[test]
fn raw_fields_keep_the_target_that_was_received() {
    let mut request = get("/a/../b?x=1?2");
    *request.0.target_mut() = "/b?y=2".into();
    let holding = r#"
        raw.http.request.uri eq "/a/../b?x=1?2" and http.request.uri eq "/b?y=2"
        raw.http.request.uri.path eq "/a/../b" and raw.http.request.uri.path contains "../"
        original.http.request.uri.path eq "/b"
        raw.http.request.uri.query eq "x=1?2" and http.request.uri.query eq "y=2"
        raw.http.request.full_uri eq "http://shop.example/a/../b?x=1?2""#;
    request.finds(true, holding);
}

#[test]
fn the_original_path_is_normal_and_outlasts_a_rewrite() {
    let holding = r#"original.http.request.uri.path eq "/admin/a""#;
    for target in ["/admin/a", "/admin/a?b", "//%61dmin;v=1/a", "/x/../admin/a"] {
        get(target).finds(true, holding);
        let mut request = get(target);
        (*request.0.target_mut(), request.0.path) = ("/new".into(), "/new".into());
        request.finds(true, holding).finds(false, r#"original.http.request.uri.path eq "/new""#);
    }
}
