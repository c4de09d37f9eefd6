//! What the proxy keeps or passes on: cached responses, counters, files, traces and mismatches.

use std::{io, os::unix::fs::symlink, sync::mpsc};

use phasegate_testbed::{Origin, PATIENCE, eventually, limit::*, limits};
use serde_json::Value;

use crate::limits::{http1::once, rig::*};

const CACHE: &str = "modules.cache = {}\n";

limits! {
    cached_object: around(8 * MIB), "hit", "fwd=", |n| serving(site(CACHE).capped(256), |proxy| {
        let mut client = proxy.connect();
        let [first, second] = [(); 2].map(|()| client.get("a", &format!("/fresh/{n}")));
        assert_eq!([first.body.len(), second.body.len()], [n; 2]);
        second.head
    });
    cached_variants: around(32), "hit", "fwd=", |n| serving(site(CACHE), |proxy| {
        let mut client = proxy.connect();
        let mut variant = |at| client.send(get("/varied", &format!("X-Variant: {at}\r\n"))).response().head;
        (0..n).for_each(|at| _ = variant(at));
        assert_eq!(proxy.metric("phasegate_cache_entries"), 32.0);
        variant(0)
    });
    cache_with_a_lowered_size: [160, 15], "hit", "fwd=", |n| serving(site(&format!("{CACHE}[cache]\nsize = '16MiB'")), |proxy| {
        let mut client = proxy.connect();
        (0..n).for_each(|at| _ = client.get("a", &format!("/fresh/1000000?{at}")));
        assert!(proxy.metric("phasegate_cache_bytes") <= (16 * MIB) as f64);
        client.get("a", "/fresh/1000000?0").head
    });
    purge: around(256), "exit 0", "over the limit of 256", |n| serving(site(CACHE), |proxy| {
        proxy.address("http");
        proxy.run(&format!("purge -c phasegate.toml --zone shop {}", numbered("--tag # ", n)))
    });
    counters_with_a_lowered_limit: [10_000, 999], "all remembered", "some forgotten", |n| {
        let keys = "modules.rate_limit.rules = [{ when = 'http.request.uri ne \"/\"', requests = 1, per = '1h', \
                    by = 'http.request.uri' }]\n\
                    modules.responses.rules = [{ body = 'ok' }]\n[limits]\nmax_counters = 1000";
        serving(site(keys), |proxy| {
            let flood = |count| get_all(proxy, (0..count).map(|at| format!("/?{at}")), "");
            let limited = |count| get_all(proxy, std::iter::repeat_n("/?limited".into(), count), "");
            assert_eq!(limited(3), [200, 429, 429]);
            assert_eq!(flood(n), vec![200; n]);
            assert_eq!(limited(1), [429]);
            if flood(999).contains(&200) { "some forgotten" } else { "all remembered" }
        })
    };
    links_in_a_path: around(40), "HTTP/1.1 200", "HTTP/1.1 404", |n| {
        let site = site(FOLDER);
        site.write("public/0", "a");
        (1..=n).for_each(|at| symlink((at - 1).to_string(), site.path(&format!("public/{at}"))).unwrap());
        serving(site, |proxy| proxy.connect().get("files", &format!("/{n}")).head)
    };
    tracestate_members: around(32), "bytes: k0=v", "\n0 bytes", |n| pass_on(&numbered("k#=v,", n));
}

#[test]
fn a_file_of_ten_times_the_cap_is_served() {
    let site = site(FOLDER);
    site.sparse("public/huge", 10 * CAP * MIB);
    serving(site, |proxy| {
        let mut client = proxy.connect();
        client.send("GET /huge HTTP/1.1\r\nHost: files\r\nConnection: close\r\n\r\n");
        let received = io::copy(client.stream(), &mut io::sink()).unwrap() as usize;
        assert_eq!(received / MIB, 10 * CAP);
    });
}

#[test]
fn a_tracestate_is_cut_by_whole_members() {
    // Each has 171 bytes with its comma, so three have 512.
    for members in tenfold(3) {
        let state = Vec::from_iter((0..members).map(|at| padded(&format!("k{at}=~"), 170))).join(",");
        assert!(pass_on(&state).contains("\n512 bytes"), "{members}");
    }
}

#[test]
fn a_spans_attributes_are_cut() {
    let (note, batches) = mpsc::channel();
    let collector = Origin::new().answering(move |batch| {
        _ = note.send(batch.text());
        response(200, "", "")
    });
    serving(site(&format!("[tracing]\nendpoint = '{}'", collector.url())), |proxy| {
        ask(
            proxy,
            get(&format!("/?{}", "q&".repeat(1280)), &format!("User-Agent: {}\r\n", letters(10 * KIB))),
        );
        let batch = batches.recv_timeout(PATIENCE).unwrap();
        assert!(batch.contains(&letters(KIB)) && !batch.contains(&letters(KIB + 1)));
        // The limit on text comes before that on arguments, since each reads `REDACTED`.
        assert!(
            batch.contains(&"REDACTED&".repeat(KIB / 9)) && !batch.contains(&"REDACTED&".repeat(KIB / 9 + 1))
        );
    });
}

#[test]
fn ten_times_the_groups_of_mismatches_are_counted_together() {
    let keys = "[legacy]\nclient_address = 'none'\naddress = 'ORIGIN'\n[zones.old]\nhosts = ['a']\nupstream = 'app'\nmode = 'shadow'\n\
                modules.firewall.rules = [{ action = 'block', when = 'http.request.uri.path ne \"/\"' }]";
    serving(site(keys), |proxy| {
        get_all(proxy, (0..5000).map(|at| format!("/marked/{at}")), "");
        eventually("all are compared", || (proxy.metric("phasegate_shadow_total") == 5000.0).then_some(()));
        let log: Value = serde_json::from_str(&proxy.cli("mismatches", &["--json"]).stdout).unwrap();
        assert_eq!((log["groups"].as_array().unwrap().len(), log["ungrouped"].as_u64()), (500, Some(4500)));
    });
}

#[test]
fn of_ten_times_the_deep_comparisons_the_rest_are_ordinary() {
    let silent = Origin::new();
    let keys = "[legacy]\nclient_address = 'none'\naddress = 'ORIGIN'\n\
                [zones.old]\nhosts = ['old']\nupstream = 'other'\nmode = 'shadow'\nshadow.deep = 100";
    serving(site_before(&silent, keys), |proxy| {
        let mut client = proxy.connect();
        (0..640).for_each(|_| assert_eq!(client.get("old", "/").text(), "ok"));
        let _deep = Vec::from_iter((0..64).map(|_| silent.accept()));
        eventually("the rest are compared", || {
            (proxy.metric("phasegate_shadow_total") == 576.0).then_some(())
        });
        assert!(!silent.has_waiting_connection());
    });
}

/// The `tracestate` that the upstream gets.
fn pass_on(state: &str) -> String {
    let parent = "traceparent: 00-000102030405060708090a0b0c0d0e0f-00000000000000ab-00\r\n";
    let keys = "[tracing]\nendpoint = 'http://ORIGIN'\nsample_rate = 0";
    once(keys, &get("/tracestate", &format!("{parent}tracestate: {state}\r\n")))
}

const FOLDER: &str =
    "[upstreams.files]\nfolder = 'public'\n[zones.files]\nhosts = ['files']\nupstream = 'files'";
