//! Limits that take a debug build minutes to reach.

use std::io::{self, Read};

use phasegate_testbed::{Origin, eventually, limit::*, limits};

use crate::limits::{
    config::{REDIRECTS, tenant},
    import::{import, nginx},
    rig::*,
    tools::diff,
};

const VALID: &str = "exit 0";

limits! {
    #[ignore = "needs a release build"]
    config_file: [64 * MIB + 1, 64 * MIB], VALID, "limit of 64 MiB", |n| {
        let site = site("").capped(1024);
        let config = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
        site.write("phasegate.toml", padded(&(config + "#~"), n)).cli("check", &[])
    };
    // Ten times would be over the limit of a file.
    #[ignore = "needs a release build"]
    expression: [63 * MIB, 32 * MIB], VALID, "exit 1 … over the limit",
        |n| site(&when(&format!("ssl{}", " ".repeat(n - 3)))).capped(1024).cli("check", &[]);
    #[ignore = "needs a release build"]
    set: around(1_000_000), VALID, "exit 1 … 1000000 members",
        |n| site(&when(&format!("len(http.host) in {{{}}}", "1 ".repeat(n)))).capped(384).cli("check", &[]);
    #[ignore = "needs a release build"]
    regexes_of_a_module: [1500, 150], VALID, "exit 1 … 256 MiB", |n| {
        let rules = numbered("{ action = 'log', when = 'http.referer matches \"b#a{30000}\"' },", n);
        site(&format!("modules.firewall.rules = [{rules}]")).capped(384).cli("check", &[])
    };
    #[ignore = "needs a release build"]
    regexes_of_rewrites: [1500, 150], VALID, "exit 1 … 256 MiB", |n| {
        let rules = numbered("{ path = '/', regex = 'b#a{30000}' },", n);
        site(&format!("modules.rewrites.rules = [{rules}]")).capped(384).cli("check", &[])
    };
    #[ignore = "needs a release build"]
    list: around(2_000_000), VALID, "exit 1 … 2000000 members",
        |n| site("lists.a.file = 'file'").capped(384).write("file", "::\n".repeat(n)).cli("check", &[]);
    #[ignore = "needs a release build"]
    rules: around(100_000), VALID, "exit 1 … limit of 100000",
        |n| site(&format!("modules.firewall.rules = [{}]", "{action='log'},\n".repeat(n))).capped(2048).cli("check", &[]);
    // Ten times would be over the limit of a file.
    #[ignore = "needs a release build"]
    redirects: [6_000_000, 2_000_000], VALID, "exit 1 … 2000000 redirects",
        |n| site(REDIRECTS).capped(512).write("file", numbered("/#,/\n", n)).cli("check", &[]);
    #[ignore = "needs a release build"]
    tenant_files_of_32_mib: around(8), VALID, "exit 1 … 256 MiB", |n| {
        let site = tenant(&numbered("lists.l#.file = 'a/#'\n", n.min(64))).capped(512);
        site.write("zones/a/0", padded("#~", 32 * MIB));
        (1..n).for_each(|at| std::fs::hard_link(site.path("zones/a/0"), site.path(&format!("zones/a/{at}"))).unwrap());
        site.cli("check", &[])
    };
    #[ignore = "needs a release build"]
    zone_file_tokens: [50_000_000, 4_999_900], VALID, "exit 1 … 5,000,000",
        |n| tenant(&"\n".repeat(n)).capped(1024).cli("check", &[]);
    #[ignore = "needs a release build"]
    har_entry: [1280 * MIB, 127 * MIB], "1 request replayed", "exit 2 … 128 MiB", |n| {
        let start = r#"{"log":{"entries":[{"request":{"method":"GET","url":"http://a/"},"response":{"content":{"text":""#;
        diff(&site(""), start.as_bytes().chain(io::repeat(b'x').take(n as u64)).chain(&br#""}}}]}}"#[..]))
    };
    #[ignore = "needs a release build"]
    streamed_body: [40 << 30, 4 << 30], "HTTP/1.1 200", "HTTP/1.1 413", |n| {
        let origin = Origin::new();
        serving(site_before(&origin, ""), |proxy| {
            let (mut client, chunk) = (proxy.connect(), format!("100000\r\n{}\r\n", letters(MIB)));
            client.send("PUT / HTTP/1.1\r\nHost: other\r\nTransfer-Encoding: chunked\r\n\r\n").send(&chunk);
            let mut upstream = origin.accept();
            std::thread::spawn(move || {
                let (mut piece, mut end) = (vec![0; MIB], Vec::new());
                while let Ok(length @ 1..) = upstream.stream().read(&mut piece) {
                    end = [&end[end.len().saturating_sub(7)..], &piece[length.saturating_sub(7)..length]].concat();
                    if end.ends_with(b"\r\n0\r\n\r\n") {
                        upstream.send(response(200, "", ""));
                    }
                }
            });
            (1..(n / MIB).min(4097)).for_each(|_| _ = client.send(&chunk));
            outcome(client.send(if n > 4 << 30 { "" } else { "0\r\n\r\n" }))
        })
    };
}

#[test]
#[ignore = "needs a release build"]
fn diff_keeps_the_limit_of_ten_times_the_counters() {
    let site = site("modules.rate_limit.rules = [{ requests = 1, per = '300d', by = 'http.request.uri' }]")
        .capped(32);
    let ran = diff(&site, numbered("/#\n", 1_000_000).as_bytes());
    assert!(ran.code == 0 && ran.stdout.replace(',', "").contains("1000000 requests replayed"), "{ran}");
}

#[test]
#[ignore = "needs a release build"]
fn import_reads_the_limit_of_ten_times_the_lines() {
    let ran = import(nginx("", "").write("log", "GET /\n".repeat(10_000_000)), "--access-log log");
    assert!(ran.code == 0 && ran.stderr.replace(',', "").contains(" 1000000 requests"), "{ran}");
}

#[test]
#[ignore = "needs a release build"]
fn ten_times_the_queue_of_spans_is_dropped() {
    let collector = Origin::new();
    let keys =
        format!("modules.responses.rules = [{{ body = 'ok' }}]\n[tracing]\nendpoint = '{}'", collector.url());
    serving(site(&keys).capped(32), |proxy| {
        // The spans of each have over 2 KiB.
        let (target, agent) = (padded("/~", KIB), format!("User-Agent: {}\r\n", letters(KIB)));
        get_all(proxy, std::iter::repeat_n(target, 20_480), &agent);
        let dropped = || proxy.metric(r#"phasegate_spans_total{result="dropped"}"#);
        eventually("most are dropped", || (dropped() > 15_000.0).then_some(()));
    });
}

#[test]
#[ignore = "needs a release build"]
fn compressed_responses_get_a_small_window_and_then_none_at_the_encoders_ceiling() {
    let origin = Origin::new();
    let keys = "modules.compression = {}\nmodules.routes.rules = [{ upstream = 'other', when = 'http.host eq \"b\"' }]";
    serving(site_before(&origin, keys).capped(4096), |proxy| {
        let open = Vec::from_iter((0..1280).map(|_| {
            let mut client = proxy.connect();
            client.send("GET / HTTP/1.1\r\nHost: b\r\nAccept-Encoding: zstd\r\n\r\n");
            let mut upstream = origin.accept();
            upstream.request();
            upstream.send(
                "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n",
            );
            client.head();
            // RFC 8878 §3.1.1.1.2.
            (client.chunk().get(5).map_or(0, |window| KIB << (window >> 3)), client, upstream)
        }));
        let count = |window| open.iter().filter(|response| response.0 == window).count();
        assert_eq!([512 * KIB, 32 * KIB, 0].map(count), [64, 256, 960]);
    });
}
