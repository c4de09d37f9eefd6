use phasegate_testbed::{Authority, Origin, Site};

use crate::{
    binary,
    explain::{NOWHERE, assert_has, base, explain},
};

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
    let config = config
        .replace("[upstreams.app]", "[tenants]\nnetworks = ['127.0.0.1']\n[upstreams.app]\nzones = ['blog']");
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
    let legacy = "\n[legacy]\nclient_address = 'none'\naddress = '127.0.0.1:8081'\n[cohorts.free]\nshare = 0\n\
                  [zones.others]\nhosts = ['*']\nmode = 'legacy'";
    let blocks = "\nmodules.firewall.rules = [{ action = 'block' }]";
    for (keys, parts) in [
        ("mode = 'legacy'", &["403 Forbidden, answered by firewall"][..]),
        ("cohort = 'free'", &["outside the share"]),
        ("legacy_when = 'not ssl'", &["403 Forbidden, answered by firewall"]),
        ("mode = 'shadow'", &["compared with: 403 Forbidden, answered by firewall (phasegate.toml:12)"]),
    ] {
        assert_has(&text(&site(&[keys, blocks, legacy].concat()), &["shop.example/"]), parts);
    }
    for (keys, parts) in [
        (
            "mode = 'legacy'",
            &["goes to the legacy proxy (http://127.0.0.1:8081): the zone's mode is \"legacy\""][..],
        ),
        ("legacy_when = 'not ssl'", &["legacy_when holds", "matches phasegate.toml:11  not ssl"]),
    ] {
        assert_has(&text(&site(&[keys, legacy].concat()), &["shop.example/"]), parts);
    }

    let site = site(&["cohort = 'free'", blocks, legacy].concat());
    site.write("phasegate.state/cohorts.json", r#"{"version": 1, "shares": {"free": 100}}"#);
    assert_eq!(explain(&site, &["shop.example/"])["outcome"]["answered_by"], "firewall");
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

#[test]
fn a_connection_finds_its_zone_and_meets_its_rules() {
    let site = site(
        "[[listeners]]\nname = 'pg'\naddress = '127.0.0.1:5432'\nprotocol = 'tcp'\nzone = 'db'\n\
         [[listeners]]\naddress = '127.0.0.1:8443'\nprotocol = 'tls_passthrough'\n\
         [upstreams.db]\nservers = ['tcp://127.0.0.1:3001']\n\
         [zones.db]\nprotocol = 'tcp'\nhosts = ['db.example']\nupstream = 'db'\n\
         modules.firewall.rules = [{ when = 'ip.src in {10.0.0.0/8}', action = 'block' }]\n\
         modules.rate_limit.rules = [{ requests = 5, per = '1m' }]",
    );
    let relayed = "result: relayed to db (tcp://127.0.0.1:3001)\n";
    for (args, parts) in [
        (&["tcp://pg"][..], &[relayed, "gets 1, with"][..]),
        (&["tcp://localhost:5432"], &[relayed]),
        (&["tcp://DB.example:8443"], &[relayed]),
        (&["tcp://5432", "--ip", "10.0.0.1"], &["closed by firewall (phasegate.toml:25)", "not reached"]),
        (
            &["tcp://pg", "--count", "6"],
            &["closed by rate_limit (phasegate.toml:26): the log gets the status 429"],
        ),
        (&["tcp://shop.example:8443"], &["no zone", "result: closed: no TCP zone takes it"]),
        (&["http://db.example/"], &["421 Misdirected Request, refused: the host belongs to a TCP zone"]),
        (&["/"], &["zone shop"]),
    ] {
        assert_has(&text(&site, args), parts);
    }
    assert_eq!(explain(&site, &["tcp://pg"])["outcome"]["upstream"]["name"], "db");
    for (args, advice) in [(&["tcp://http"][..], "\"pg\""), (&["tcp://pg", "-H", "a: 1"], "takes only --ip")]
    {
        let ran = site.cli("explain", args);
        assert!(ran.code == 2 && ran.stderr.contains(advice), "{args:?}: {ran:?}");
    }
}

#[test]
fn a_folder_answers_as_it_does_live() {
    let site = Site::new(binary(), &base("").replace("servers = ['']", "folder = 'public'"));
    site.write("public/docs/index.html", "hello");
    let proxy = site.start();
    for (path, status) in [("/docs/", 200), ("/docs", 301), ("/missing", 404)] {
        assert_eq!(proxy.connect().get("shop.example", path).status(), status);
        assert_has(&text(&proxy, &[path]), &[&format!("answers {status} (read from the folder)")]);
    }
    assert_has(&text(&proxy, &["/docs/"]), &["< Content-Type: text/html", "< Content-Length: 5"]);
    assert_has(&text(&proxy, &["/docs/", "-X", "PUT"]), &["result: 405"]);
    assert_has(&text(&proxy, &["/missing", "--upstream-status", "200"]), &["answers 200 (assumed)"]);
}

#[test]
fn the_cache_tells_its_keys_and_whether_it_would_store() {
    let site = site("modules.cache = { default_lifetime = { 200 = '1m' }, key.query = 'sorted' }");
    let keys = "uses the cache, with default_lifetime 60s for 200, key.query sorted";
    for (args, verdict) in [
        (&["/"][..], "stores it in the cache, fresh for 60s"),
        (&["/", "--upstream-header", "Cache-Control: max-age=5"], "fresh for 5s"),
        (&["/", "--upstream-header", "Set-Cookie: a=1"], "is never shared"),
        (&["/", "-H", "Authorization: x"], "the request has credentials"),
        (&["/", "-X", "POST"], "the method is not GET"),
    ] {
        assert_has(&text(&site, args), &[keys, verdict]);
    }
}

#[test]
fn a_rule_that_does_not_apply_is_no_match() {
    let site = site(
        "modules.rewrites.rules = [{ prefix = '/app/', path = '/' }]\nmodules.custom_errors.rules = [{ body = 'x' }]",
    );
    let told = text(&site, &["/other"]);
    assert!(!told.contains("matches"), "{told}");
    let told = text(&site, &["/app/a", "--upstream-status", "404"]);
    assert_has(&told, &["matches phasegate.toml:11", "matches phasegate.toml:12"]);
}
