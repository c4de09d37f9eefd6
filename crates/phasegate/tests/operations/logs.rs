use std::{
    fs,
    io::{BufRead, BufReader},
};

use phasegate_testbed::{Origin, Proxy, one_zone};
use serde_json::{Value, json};

use crate::operations::plumbing::*;

fn logging(config: &str, format: &str) -> Proxy {
    start(&with_server_keys(config, &format!("access_log = 'access.log'\naccess_log_format = '{format}'")))
}

fn entries(proxy: &Proxy, count: usize) -> Vec<Value> {
    access_lines(proxy, count).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// With a zero for every digit.
fn shape(text: &str) -> String {
    text.replace(|it: char| it.is_ascii_digit(), "0")
}

const HOSTILE: &[u8] =
    b"GET /<script>%0d%0a?\"x HTTP/1.1\r\nHost: a\r\nUser-Agent: \",\"status\":1 \\n\t\xff\r\n\r\n";

#[test]
fn a_json_line_has_every_field_and_the_docs_name_them() {
    let origin = Origin::new().answering(|request| response(201, request.header("x-request-id").unwrap()));
    let proxy = logging(&one_zone(&origin.url(), ""), "json");
    let request =
        "POST /a/../b?c HTTP/1.1\r\nHost: Shop.Example:81\r\nReferer: r\r\nContent-Length: 2\r\n\r\nhi";
    let id = ask(&proxy, request).text();
    let entry = entries(&proxy, 1).remove(0);
    assert_eq!(shape(entry["time"].as_str().unwrap()), "0000-00-00T00:00:00.000Z");
    assert!(entry["duration_ms"].as_f64().unwrap() > 0.0);
    let expected = json!({
        "time": entry["time"], "request_id": id, "client_ip": "127.0.0.1", "zone": "shop", "scheme": "http",
        "host": "shop.example", "method": "POST", "target": "/a/../b?c", "protocol": "HTTP/1.1", "status": 201,
        "responder": "upstream", "server": origin.address().to_string(), "bytes_received": 2, "bytes_sent": 32,
        "duration_ms": entry["duration_ms"], "referer": "r", "user_agent": null, "served_by": "self",
        "upstream_attempts": 1, "upstream_connect_ms": entry["upstream_connect_ms"],
        "upstream_header_ms": entry["upstream_header_ms"], "upstream_response_ms": entry["upstream_response_ms"],
    });
    assert_eq!(entry, expected);
    let times = ["upstream_connect_ms", "upstream_header_ms", "upstream_response_ms", "duration_ms"];
    assert!(times.map(|key| entry[key].as_f64().unwrap()).is_sorted(), "{entry}");

    let page = include_str!("../../../../docs/guides/observability.md");
    entry.as_object().unwrap().keys().for_each(|key| assert!(page.contains(&format!("`{key}`")), "{key}"));
}

#[test]
fn neither_format_has_the_secrets_of_a_target_or_a_referer() {
    let origin = Origin::new().answering(|request| response(200, request.first_line()));
    for format in ["json", "combined"] {
        let proxy = logging(&one_zone(&origin.url(), ""), format);
        let request =
            "GET /a?token=hush&b=1 HTTP/1.1\r\nHost: a\r\nReferer: http://u:hush@a/?code=hush\r\n\r\n";
        assert_eq!(ask(&proxy, request).text(), "GET /a?token=hush&b=1 HTTP/1.1");
        let line = access_lines(&proxy, 1).remove(0);
        assert!(
            line.contains("/a?token=REDACTED&b=1") && line.contains("http://REDACTED@a/?code=REDACTED"),
            "{line}"
        );
    }
}

#[test]
fn long_lines_of_two_processes_on_one_pipe_stay_whole() {
    let (origin, dir) = (Origin::saying("hello"), tempfile::tempdir().unwrap());
    let path = dir.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).unwrap();
    let pipe = fs::File::options().read(true).write(true).open(&path).unwrap();
    let config =
        with_server_keys(&one_zone(&origin.url(), ""), &format!("access_log = '{}'", path.display()));
    let proxies = [start(&config), start(&config)];
    // Far more than the pipe holds, so that both wait in the middle of a line.
    for proxy in proxies.iter().cycle().take(80) {
        assert_eq!(proxy.connect().get("a", &format!("/{}", "a".repeat(30_000))).status(), 200);
    }
    for line in BufReader::new(pipe).lines().take(80) {
        assert!(serde_json::from_str::<Value>(&line.unwrap()).is_ok());
    }
}

#[test]
fn json_lines_tell_who_answered_and_why() {
    let dead = ClosedPort::new();
    let rule =
        "[[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.method eq \"POST\"'\naction = 'block'\n";
    let proxy = logging(&(one_zone(&dead.url(), "") + rule), "json");
    for request in [POST, GET, "\x01\n\n"] {
        ask(&proxy, request);
    }
    let [blocked, failed, garbled] = &entries(&proxy, 3)[..] else { unreachable!() };
    assert_eq!((&blocked["status"], &blocked["responder"]), (&json!(403), &json!("module")));
    assert!(blocked["firewall.blocked"].is_string(), "{blocked}");
    assert_eq!((&failed["status"], &failed["responder"]), (&json!(502), &json!("proxy")));
    assert!(failed["error"].as_str().unwrap().starts_with("cannot connect"), "{failed}");
    proxy.wait_for_log(failed["request_id"].as_str().unwrap());
    // Nothing is left over from the requests before it.
    let fields = ["status", "method", "target", "host", "zone", "server"].map(|key| &garbled[key]);
    assert_eq!(json!(fields), json!([400, "", "", "", null, null]));
}

#[test]
fn hostile_text_stays_text_in_json() {
    let origin = Origin::saying("ok");
    let proxy = logging(&one_zone(&origin.url(), ""), "json");
    ask(&proxy, HOSTILE);
    let entry = entries(&proxy, 1).remove(0);
    assert_eq!(entry["target"], "/<script>%0d%0a?\"x");
    assert_eq!(entry["user_agent"], "\",\"status\":1 \\n\t\u{fffd}");
    assert_eq!(entry["status"], 200);
}

#[test]
fn combined_lines_are_nginxs_and_hostile_text_is_escaped() {
    let origin = Origin::saying("ok");
    let proxy = logging(&one_zone(&origin.url(), ""), "combined");
    ask(&proxy, "GET /a?b HTTP/1.0\r\nHost: a\r\nReferer: r\r\nUser-Agent: u 1\r\n\r\n");
    ask(&proxy, HOSTILE);
    let refusal = ask(&proxy, "\x1b[2J\n\n").body.len();
    for (line, expected) in access_lines(&proxy, 3).iter().zip([
        r#""GET /a?b HTTP/1.0" 200 2 "r" "u 1""#,
        r#""GET /<script>%0d%0a?\x22x HTTP/1.1" 200 2 "-" "\x22,\x22status\x22:1 \x5Cn\x09\xFF""#,
        &format!(r#""-" 400 {refusal} "-" "-""#),
    ]) {
        let (time, rest) = line.strip_prefix("127.0.0.1 - - [").unwrap().split_once("] ").unwrap();
        assert_eq!(shape(time).replace(char::is_alphabetic, "M"), "00/MMM/0000:00:00:00 +0000");
        assert_eq!(rest, expected);
    }
}

#[test]
fn a_reload_opens_the_file_again_so_that_it_can_be_rotated() {
    let origin = Origin::saying("ok");
    let proxy = logging(&one_zone(&origin.url(), ""), "json");
    proxy.connect().get("a", "/old");
    access_lines(&proxy, 1);
    fs::rename(proxy.path("access.log"), proxy.path("access.log.1")).unwrap();
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    // The writer may put the first lines after the reload in the old file.
    phasegate_testbed::eventually("the new file is written", || {
        proxy.connect().get("a", "/new");
        fs::read_to_string(proxy.path("access.log")).ok().filter(|text| text.contains("/new"))
    });
}
