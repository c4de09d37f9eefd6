use phasegate_testbed::{Authority, Origin, Site};

use crate::{NOWHERE, assert_has, base, binary, explain};

fn site(more: &str) -> Site {
    Site::new(binary(), &(base(NOWHERE) + more))
}

#[track_caller]
fn text(site: &Site, args: &[&str]) -> String {
    let ran = site.cli("explain", args);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[test]
fn nothing_is_sent_and_nothing_is_written() {
    let (origin, page) = (Origin::new(), Origin::new());
    let config = base(&origin.url()).replace("workers = 1", "zones_dir = 'zones'");
    let site = Site::new(binary(), &config);
    let rule = format!(
        "[[modules.custom_errors.rules]]\nwhen = 'http.response.code ge 500'\nurl = '{}/p'",
        page.url()
    );
    site.write("zones/blog.toml", format!("hosts = ['blog.example']\nupstream = 'app'\n{rule}"));

    let told = text(&site, &["blog.example/", "--upstream-status", "503"]);
    assert_has(
        &told,
        &["zone blog (zones/blog.toml:1)", "matches zones/blog.toml:4", "gets 200 with", "(assumed)"],
    );
    assert_has(&told, &["writes MatchedRule = the page at", "reads MatchedRule = the page at"]);
    assert!(!origin.has_waiting_connection() && !page.has_waiting_connection());
    assert_eq!(site.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn filters_are_named() {
    let site = site("modules.custom_errors.rules = [{ body = 'x' }]\nmodules.firewall = {}");
    let told = text(&site, &["/", "--upstream-status", "204"]);
    assert_has(&told, &["skipped: needs \"can have a body\"", "firewall::Screen (needs \"has rules\")"]);
    assert_has(&told, &["reads MatchedRule, which nobody wrote", "not used: "]);
}

#[test]
fn assumed_results_change_the_outcome() {
    let site = site(
        "modules.rate_limit.rules = [{ requests = 5, per = '1m' }]\n\
         modules.custom_errors.rules = [{ url = 'http://pages.example/sorry', body = 'spare' }]",
    );
    for (args, status, body) in [
        (&["--count", "5", "--upstream-body", "fine"][..], 200, "fine"),
        (&["--count", "6", "--fetch-body", "wait"], 429, "wait"),
        (&["--upstream-status", "timeout", "--fetch", "unreachable"], 504, "spare"),
        (
            &["--upstream-status", "404", "--fetch", "200", "--fetch", "http://pages.example/=500"],
            404,
            "spare",
        ),
    ] {
        let response = &explain(&site, &[&["/"], args].concat())["outcome"]["response"];
        assert_eq!(
            (response["status"].as_u64(), response["body"].as_str()),
            (Some(status), Some(body)),
            "{args:?}"
        );
    }
}

#[test]
fn the_proxy_says_why_it_refuses() {
    let site = site("max_body_size = '4B'\nmodules.firewall.rules = [{ action = 'log' }]");
    let long = format!("X-Long: {}", "a".repeat(70_000));
    for (args, result) in [
        (&["http://other.example/"][..], "404 Not Found, refused: no zone has this host"),
        (&["/", "-d", "12345"], "413 Content Too Large, refused: the body is over max_body_size"),
        (&["/", "-d", "12345", "-H", "Transfer-Encoding: chunked"], "413 Content Too Large, forwarded"),
        (
            &["/", "-H", "Content-Length: x"],
            "400 Bad Request, refused: Content-Length is not one plain number",
        ),
        (&["/", "-H", "Host: a", "-H", "Host: b"], "400 Bad Request, refused: the request is malformed"),
        (&["/a%00"], "400 Bad Request, refused"),
        (
            &["/", "-H", &long],
            "431 Request Header Fields Too Large, refused: the head is over the size limit",
        ),
    ] {
        assert_has(&text(&site, args), &[&format!("result: {result}")]);
    }
}

#[test]
fn the_legacy_proxy_gets_a_request_for_a_reason() {
    let legacy = "\n[legacy]\naddress = '127.0.0.1:8081'\n[cohorts.free]\nshare = 0";
    let blocks = "\nmodules.firewall.rules = [{ action = 'block' }]";
    for (keys, parts) in [
        (
            "mode = 'legacy'",
            &["goes to the legacy proxy (http://127.0.0.1:8081): the zone's mode is \"legacy\""][..],
        ),
        ("cohort = 'free'", &["outside the share"]),
        ("legacy_when = 'not ssl'", &["legacy_when holds", "matches phasegate.toml:11  not ssl"]),
        ("mode = 'shadow'", &["compared with: 403 Forbidden, answered by firewall (phasegate.toml:12)"]),
    ] {
        assert_has(&text(&site(&[keys, blocks, legacy].concat()), &["/"]), parts);
    }

    let site = site(&["cohort = 'free'", blocks, legacy].concat());
    site.write("phasegate.state/cohorts.json", r#"{"version": 1, "shares": {"free": 100}}"#);
    assert_eq!(explain(&site, &["/"])["outcome"]["answered_by"], "firewall");
}

#[test]
fn a_zone_that_demands_a_certificate_gets_the_assumed_one() {
    let site = site("client_certificates = { ca = 'ca.pem' }");
    site.write("ca.pem", Authority::new("clients").issue(&["a"]).cert);
    assert_has(&text(&site, &["http://shop.example/"]), &["403 Forbidden, refused: the zone demands"]);
    assert_has(&text(&site, &["https://shop.example/"]), &["the TLS handshake fails"]);
    let told = text(&site, &["https://shop.example/", "--client-cert", &"AB".repeat(32)]);
    assert_has(&told, &[&format!("> X-Client-Cert-SHA256: {}", "ab".repeat(32))]);
}

#[test]
fn what_a_client_wrote_cannot_steer_the_terminal() {
    let told = text(&site("modules.responses.rules = [{ body = '{{path}}' }]"), &["/%1b[2J"]);
    assert!(told.contains("[2J") && !told.contains('\u{1b}'), "{told:?}");
}

#[test]
fn mistakes_are_refused_with_advice() {
    for (args, advice) in [
        (&["ftp://a/"][..], "starts with http://"),
        (&["/a b"], "write it as %XX"),
        (&["/", "-H", "accept"], "Name: value"),
        (&["/", "-H", "a: 1\r\nb: 2"], "HTTP forbids"),
        (&["/", "-d", "@missing"], "cannot read missing"),
        (&["/", "--upstream-status", "99"], "from 200 to 599"),
        (&["--capture", "phasegate.toml"], "phasegate.toml: this is not JSON"),
    ] {
        let ran = site("").cli("explain", args);
        assert!(ran.code == 2 && ran.stderr.contains(advice), "{args:?}: {ran:?}");
    }
    assert_eq!(site("upstrem = 1").cli("explain", &["/"]).code, 1);
}
