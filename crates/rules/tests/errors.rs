//! What is refused, where the error points, and what it advises.

use phasegate_module::{config::Setup, stage};
use phasegate_rules::{RuleSet, When};

use crate::common::{Zones, get, spanned, when};

/// Each line has an expression with the place of its error between `«` and `»`, then ` => ` and words of the message.
#[track_caller]
fn refused(cases: &str) {
    for case in cases.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (marked, words) = case.split_once(" => ").unwrap();
        let source = marked.replace(['«', '»'], "");
        let error = when(&source).err().unwrap_or_else(|| panic!("accepted: {source}"));
        let place = error.span_within().unwrap();
        let found = format!("{}«{}»{}", &source[..place.start], &source[place.clone()], &source[place.end..]);
        assert_eq!(found, marked, "{error}");
        assert!(error.to_string().contains(words), "{source}: {error}");
    }
}

#[track_caller]
fn message(source: &str) -> String {
    when(source).err().expect("an error").to_string()
}

#[test]
fn unknown_names_suggest_the_nearest() {
    refused(
        r#"
        «http.hots» eq "a" => did you mean "http.host"?
        «lowr»(http.host) eq "a" => did you mean "lower"?
        http.host «contians» "a" => did you mean "contains"?
        ssl «AND» ssl => did you mean "and"?
        «NOT» ssl => did you mean "not"?
        ip.src in «$office» => unknown list"#,
    );
    assert!(when("cf.waf.score lt 10").err().unwrap().is_unknown());
}

#[test]
fn broken_syntax_is_pointed_at() {
    refused(
        r#"
        http.host eq «"»a => no closing quote
        http.host eq «'a'» => expected a string in double quotes
        http.host «=» "a" => expected an operator
        http.host «starts_with» "a" => this is a function
        ip.src «not» in {::1} => goes before the whole comparison
        (ssl or ss«l» => or ")", but the expression ends
        ssl«)» => or the end
        http.referer eq "a«\»n" => are escapes
        http.host in {"a"«,» "b"} => with spaces
        http.host matches "a«(»b" => invalid regex: unclosed group
        http.host wildcard "«a**»" => write * for **"#,
    );
    assert!(message(" \n").contains("the expression is empty"));
}

#[test]
fn types_must_fit() {
    refused(
        r#"
        ip.src «contains» "1" => does not apply to an address
        ip.src eq «"10.0.0.1"» => without quotes
        http.response.code eq «"404"» => expected an integer
        «http.request.headers["a"]» eq "b" => add [0]
        «http.request.headers["a"][*]» eq "b" => within any(...)
        http.request.headers «eq» "b" => a key after this map
        lower(«ip.src») eq "b" => a string is needed
        «any»(ssl) => needs an array
        any(http.request.cookies["a"][*] eq "1" or «http.request.cookies["b"][*]» eq "1") => the same array
        any(«all»(http.request.cookies["a"][*] eq "1")) => within each other"#,
    );
}

#[test]
fn a_literal_that_nothing_matches_is_refused() {
    refused(
        r#"
        http.request.uri.path eq "«/a%20b»" => write "/a b"
        http.request.uri.path eq "«admin»" => starts with /
        http.request.uri.path eq "«/a?b=1»" => use http.request.uri
        starts_with(http.request.uri.path, "«//admin»") => write "/admin"
        http.request.uri.path contains "«../»" => what the client wrote, use raw.http.request.uri.path
        http.request.uri.path contains "«%2e%2e%2F»" => what the client wrote, use raw.http.request.uri.path
        http.request.uri.path contains "«%0a»" => write "%0A"
        http.request.uri.path in {"/a" "«/a;b»"} => write "/a"
        http.request.uri.path wildcard "«/a/*/%2e»" => raw.http.request.uri.path
        http.request.uri.path matches "«a|%2e%2e»" => raw.http.request.uri.path
        http.request.uri eq "«/a%20b?c»" => write "/a b"
        http.request.full_uri wildcard "«shop.example/*»" => starts with http
        http.request.full_uri eq "«https://Shop.example/»" => lower case
        http.request.full_uri eq "«https://shop.example»" => at least /
        http.host eq "«shop.example:8080»" => without scheme, port
        http.host eq "«*.shop.example»" => wildcard operator
        ends_with(http.host, "«.example.»") => closing dot
        http.host eq "«bücher.example»" => xn--
        lower(http.user_agent) contains "«BadBot»" => write "badbot"
        lower(http.user_agent) matches "«one|Two»" => write "two"
        http.request.uri.path.extension eq "«.php»" => follows the last dot
        http.request.uri.query contains "«union select»" => url_decode
        http.request.version eq "«HTTP/2.0»" => "HTTP/2"
        http.request.headers["«x-a:»"][0] eq "b" => not a header name
        cf.tls_client_auth.cert_fingerprint_sha256 eq "«ab:cd»" => without colons
        ip.src in «{}» => empty
        ip.src in {«10.0.0.1/8»} => write 10.0.0.0/8
        ip.src in {«10.0.0.0/33»} => from 0 to 32
        ip.src in {«10.0.0.1..::1»} => both ends
        ip.src eq «10.0.0.0/8» => needs "in"
        http.response.code in {«599..500»} => ends before it starts"#,
    );
}

#[test]
fn literals_that_only_look_odd_are_accepted() {
    let holding = r#"
        http.request.uri.path eq "/café/100%/%0A/a..b/.git"
        lower(http.request.uri.path) contains "%0a" and http.request.uri.path contains "/."
        http.request.uri.path contains ".." and http.request.uri.path wildcard "/*%0A*"
        http.request.full_uri wildcard "http*://*.example/*" and starts_with(http.request.full_uri, "http://shop")
        http.host ne "[::1]" and cf.tls_client_auth.cert_fingerprint_sha256 eq """#;
    get("/caf%C3%A9/100%/%0a/a..b/.git").finds(true, holding);
}

#[test]
fn the_response_cannot_be_read_before_it_exists() {
    let mut zones = Zones::default();
    for source in ["http.response.code eq 500", r#"http.response.headers["a"][0] eq "b""#] {
        zones.when(source).unwrap();
        let early = When::compile::<stage::Forward>(Some(&spanned(source)), &mut Setup::new(&mut zones));
        assert!(early.err().unwrap().to_string().contains("cannot be read in stage forward"));
    }
}

#[test]
fn each_limit_has_its_refusal() {
    assert!(message(&"(".repeat(100_000)).contains("more than 64 deep"));
    assert!(message(&"not ".repeat(100_000)).contains("more than 64 deep"));
    assert!(message(&"lower(".repeat(100_000)).contains("more than 64 deep"));
    assert!(message(&"ssl or ".repeat(100_000)).contains("1000 comparisons"));
    assert!(message(&" ".repeat((32 << 20) + 1)).contains("over the limit"));
    assert!(message(&format!("http.host eq {:?}", "a".repeat(4097))).contains("4096 bytes"));
    assert!(
        message(&format!("len(http.host) in {{{}}}", "1 ".repeat(1_000_001))).contains("1000000 members")
    );
    let eight = format!("concat({})", ["http.host"; 8].join(", "));
    assert!(message(&format!("concat({eight}, lower({eight}), http.host)")).contains("at most 16"));
    assert!(message(r#"http.host matches "((a{999}){999}){999}""#).contains("smaller repeat counts"));
    assert!(message(&format!("http.host matches {:?}", "(".repeat(99) + &")".repeat(99))).contains("nested"));
    let many = RuleSet::compile::<stage::Error, _>(
        vec![&spanned(""); 100_001],
        |_| None,
        &mut Setup::new(&mut Zones::default()),
    );
    assert!(many.err().unwrap().to_string().contains("limit of 100000"));
}

#[test]
fn the_deepest_expressions_fit_half_of_a_default_stack() {
    let logic = "false or false xor true and (".repeat(64) + "true" + &")".repeat(64);
    let calls = "lower(url_decode(".repeat(32) + "http.request.uri.query" + &"))".repeat(32) + r#" eq "a""#;
    let regex = format!("http.host matches \"{}.{}\"", "(a|".repeat(31), ")".repeat(31));
    let regex = "(".repeat(64) + &regex + &")".repeat(64);
    let check = move || _ = get("/?%2541").finds(true, &logic).finds(true, &calls).finds(true, &regex);
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}
