//! What `check` says of TCP and ACME settings that could not work.

use phasegate_testbed::{Authority, Origin, Ran};

use crate::listeners::site;

const TCP: &str = "[[listeners]]\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\nzone = 'db'\n\
    [upstreams.app]\nservers = ['http://127.0.0.1:1']\n\
    [upstreams.db]\nservers = ['tcp://127.0.0.1:1']\n\
    [zones.shop]\nhosts = ['shop.example']\nupstream = 'app'\n\
    [[zones.shop.modules.firewall.rules]]\nwhen = 'http.host eq \"a\"'\naction = 'block'\n\
    [zones.db]\nprotocol = \"tcp\"\nupstream = 'db'\n";

const ACME: &str = "[[listeners]]\naddress = '127.0.0.1:0'\nacme = true\n\
    [upstreams.app]\nservers = ['http://127.0.0.1:1']\n\
    [zones.shop]\nhosts = ['shop.example']\nupstream = 'app'\n\
    [acme]\ndirectory = 'https://127.0.0.1:1/dir'\naccept_terms = true\nca = 'ca.pem'\n";

fn check(config: &str) -> Ran {
    site(config).write("ca.pem", Authority::new("ca").pem()).cli("check", &[])
}

#[track_caller]
fn assert_refused(cases: &[(String, &str)]) {
    for (config, message) in cases {
        let ran = check(config);
        assert!(ran.code == 1 && ran.stderr.contains(message), "{config}\nwanted {message:?} in {ran:?}");
        assert!(ran.stderr.contains("phasegate.toml:"), "{ran:?}");
    }
}

#[test]
fn what_a_connection_cannot_meet_is_refused() {
    assert_eq!(check(TCP).code, 0);
    let rule = |module: &str, keys: &str| format!("{TCP}[[zones.db.modules.{module}]]\n{keys}");
    assert_refused(&[
        // The zone `shop` has compiled the very same list.
        (rule("firewall.rules", "when = 'http.host eq \"a\"'\naction = 'block'"), "has no \"http.host\""),
        (rule("firewall.rules", "when = 'not ssl'\naction = 'block'"), "has no \"ssl\""),
        (rule("firewall.rules", "action = 'block'\nbody = 'no'"), "closed without an answer"),
        (
            rule("rate_limit.rules", "requests = 1\nper = '1s'\nby = 'http.user_agent'"),
            "has no \"http.user_agent\"",
        ),
        (rule("redirects.rules", "to = '/new'"), "the module \"redirects\" cannot work on a TCP connection"),
        (rule("headers.request", "remove = ['a']"), "the module \"headers\" cannot work on a TCP connection"),
        (format!("{TCP}modules.maintenance.body = 'later'"), "closed without an answer"),
        (rule("forward_auth.rules", "url = 'http://127.0.0.1:1/'"), "\"forward_auth\" cannot work on a TCP"),
        (format!("{TCP}client_certificates = {{ ca = 'ca.pem' }}"), "\"client_certificates\" has no use"),
    ]);
}

#[test]
fn listeners_zones_and_upstreams_must_be_of_one_kind() {
    let in_upstream = |keys: &str| TCP.replace("[zones.shop]\n", &format!("{keys}\n[zones.shop]\n"));
    assert_refused(&[
        (TCP.replace("zone = 'db'", "zone = 'shop'"), "the zone \"shop\" serves HTTP"),
        (TCP.replace("zone = 'db'", "zone = 'dv'"), "unknown zone \"dv\""),
        (TCP.replace("zone = 'db'", ""), "must name its zone"),
        (TCP.replace("protocol = 'tcp'", ""), "an HTTP listener serves every zone"),
        (TCP.replace("zone = 'db'", "zone = 'db'\nacme = true"), "speaks neither TLS nor HTTP"),
        (TCP.replace("upstream = 'db'", "upstream = 'app'"), "the upstream \"app\" speaks HTTP"),
        (TCP.replace("upstream = 'app'", "upstream = 'db'"), "the upstream \"db\" takes TCP connections"),
        (TCP.replace("protocol = \"tcp\"", ""), "only a zone with protocol = \"tcp\" can use it"),
        (TCP.replace("tcp://", ""), "with tcp:// for a TCP zone"),
        (TCP.replace("tcp://", "redis://"), "with tcp:// for a TCP zone"),
        (TCP.replace("tcp://127.0.0.1:1", "tcp://127.0.0.1"), "write a host and a port"),
        (TCP.replace("'tcp://127.0.0.1:1'", "'tcp://127.0.0.1:1', 'http://127.0.0.1:2'"), "every server"),
        (TCP.replace("[upstreams.db]", "proxy_protocol = 'v1'\n[upstreams.db]"), "gets a PROXY header"),
        (in_upstream("protocol = 'http2'"), "get bytes as they come"),
        (in_upstream("header_timeout = '1s'"), "\"header_timeout\" has no use"),
        (in_upstream("health_check = { path = '/' }"), "\"path\" has no use"),
        (in_upstream("balance = 'rendezvous'\nhash_by = 'path'"), "can be hashed by"),
        (
            format!("{TCP}[legacy]\nclient_address = 'none'\naddress = 'tcp://127.0.0.1:2'"),
            "the legacy proxy gets requests",
        ),
    ]);
    let ran = check(&format!("{TCP}[zones.idle]\nprotocol = 'tcp'\nupstream = 'db'"));
    assert!(ran.stderr.contains("no listener leads to the TCP zone \"idle\""), "{ran:?}");
}

#[test]
fn explain_says_why_a_tcp_zones_host_gets_no_answer() {
    let config = format!("{TCP}hosts = ['db.example']\n[[listeners]]\naddress = '127.0.0.1:1'");
    let ran = site(&config).cli("explain", &["http://db.example/"]);
    assert!(ran.stdout.contains("421") && ran.stdout.contains("belongs to a TCP zone"), "{ran:?}");
}

#[test]
fn acme_settings_that_cannot_work_are_refused() {
    assert_refused(&[
        (ACME.replace("accept_terms = true", "accept_terms = false"), "terms of service"),
        (ACME.replace("accept_terms = true", ""), "\"accept_terms\" is missing"),
        (ACME.replace("https://", "http://"), "starts with https://"),
        (ACME.replace("acme = true", ""), "no listener would use"),
        (ACME.split_once("[acme]").unwrap().0.into(), "needs an [acme] table"),
        (format!("{ACME}names = ['*.shop.example']"), "a wildcard needs the DNS-01 challenge"),
        (format!("{ACME}names = ['192.0.2.1']"), "only a full DNS name"),
        (format!("{ACME}contact = ['ops']"), "not one email address"),
        (format!("{ACME}challenges = ['dns-01']"), "dns-01"),
        (format!("{ACME}retry_after = '1500ms'"), "whole seconds"),
        (format!("{ACME}external_account = {{ key_id = 'a', key_file = 'ca.pem' }}"), "the key in base64"),
    ]);
}

#[test]
fn check_warns_of_hosts_that_get_no_certificate_and_asks_no_authority() {
    let authority = Origin::new();
    let many: String = (0..101).map(|number| format!(", 'h{number}.example'")).collect();
    let config = ACME
        .replace("127.0.0.1:1/dir", &format!("{}/dir", authority.address()))
        .replace("'shop.example'", &format!("'*', '*.shop.example', 'localhost'{many}"));
    let site = site(&config);
    let ran = site.write("ca.pem", Authority::new("ca").pem()).cli("check", &[]);
    assert_eq!((ran.code, ran.stderr.matches("warning").count()), (0, 3), "{ran:?}");
    for warning in ["leaves out \"*.shop.example\"", "leaves out \"localhost\"", "only the first 100 hosts"] {
        assert!(ran.stderr.contains(warning), "{ran:?}");
    }
    assert!(!authority.has_waiting_connection() && !site.path("phasegate.state").exists());
}
