use std::process::Command;

use phasegate_testbed::{Ran, Site};
use serde_json::{Value, json};

use crate::{
    binary,
    explain::{NOWHERE, assert_has, base, run},
};

/// `old` and `new` go in `[zones.shop]`, from line 11 on.
fn diff(old: &str, new: &str, traffic: &str, args: &[&str]) -> Ran {
    diff_whole(&(base(NOWHERE) + old), &(base(NOWHERE) + new), traffic, args)
}

fn diff_whole(old: &str, new: &str, traffic: &str, args: &[&str]) -> Ran {
    let site = Site::new(binary(), "");
    site.write("old.toml", old).write("new.toml", new).write("log", traffic).write("public/log", "");
    let mut command = Command::new(binary());
    run(command
        .args(["diff", "old.toml", "new.toml", "--traffic", "log"])
        .args(args)
        .current_dir(site.path("")))
}

#[track_caller]
fn causes(ran: Ran) -> Vec<String> {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let causes = report["causes"].as_array().unwrap();
    assert_eq!(ran.code, i32::from(!causes.is_empty()));
    causes.iter().map(|it| format!("{} {}", it["requests"], it["cause"].as_str().unwrap())).collect()
}

fn line(time: &str, target: &str, status: u16) -> String {
    format!("192.0.2.1 - - [01/Jan/2026:{time} +0000] \"GET {target} HTTP/1.1\" {status} 5 \"-\" \"curl\"\n")
}

#[test]
fn each_kind_of_difference_is_found_with_its_rule() {
    let block = "modules.firewall.rules = [{ action = 'block' }]";
    let api = "\n[upstreams.api]\nservers = ['http://127.0.0.1:3001']";
    let route = format!("modules.routes.rules = [{{ upstream = 'api' }}]{api}");
    let two_rules = "modules.headers.response = [\n{ set = { x-a = '1' } },\n{ set = { x-b = '1' } },\n]";
    let page = |body: &str| format!("modules.responses.rules = [{{ body = '{body}' }}]");
    let legacy = "mode = 'legacy'\n[legacy]\nclient_address = 'none'\naddress = '127.0.0.1:8081'";
    for (old, new, cause) in [
        ("", block, "would now be blocked by new.toml:11 (firewall)"),
        (block, "", "would no longer be blocked by old.toml:11 (firewall)"),
        (
            block,
            &block.replace(" }", ", status = 451 }"),
            "would get 451, not 403, by new.toml:11 (firewall)",
        ),
        (
            "",
            "modules.redirects.rules = [{ to = '/b' }]",
            "would now be redirected by new.toml:11 (redirects)",
        ),
        (api, &route, "would go to the upstream api, not app, by new.toml:11 (routes)"),
        (
            "modules.rewrites.rules = [{ prefix = '/', path = '/v1/' }]",
            "",
            "would be forwarded with another path or query, without old.toml:11 (rewrites)",
        ),
        (
            "",
            "modules.headers.request = [{ remove = ['User-Agent'] }]",
            "would no longer have the request header user-agent, by new.toml:11 (headers)",
        ),
        (
            "modules.headers.response = [{ set = { x-b = '1' } }]",
            two_rules,
            "would now have the response header x-a, by new.toml:12 (headers)",
        ),
        (&page("one"), &page("three"), "would get another body, by new.toml:11 (responses)"),
        ("", legacy, "would now go to the legacy proxy: the zone's mode is \"legacy\""),
        (legacy, &legacy.replace("8081", "8082"), "would go to another legacy proxy"),
    ] {
        assert_eq!(causes(diff(old, new, &line("00:00:00", "/a", 200), &["--json"])), [format!("1 {cause}")]);
    }
    for (from, to, cause) in [
        ("zones.shop", "zones.store", "would be in the zone store, not shop"),
        ("3000", "3001", "would go to other servers of the upstream app"),
        ("shop.example", "store.example", "would now be refused: no zone has this host"),
    ] {
        let ran = diff_whole(&base(NOWHERE), &base(NOWHERE).replace(from, to), "/a", &["--json"]);
        assert_eq!(causes(ran), [format!("1 {cause}")]);
    }
}

#[test]
fn ids_moved_rules_and_the_order_of_headers_are_no_difference() {
    let rules = ["{ set = { x-id = '{{request_id}}' } }", "{ set = { x-b = '1' } }"];
    let config =
        |first: usize| format!("modules.headers.response = [{}, {}]", rules[first], rules[1 - first]);
    let ran = diff(&config(0), &format!("\n\n{}", config(1)), "/a\nPOST /b", &[]);
    assert_eq!((ran.code, &*ran.stdout), (0, "2 requests replayed: none would be treated differently\n"));
}

#[test]
fn rate_limits_run_on_the_clock_of_the_log() {
    let limit = "modules.rate_limit.rules = [{ requests = 2, per = '1m' }]";
    // The third and fourth are over the limit. So is the sixth, since the window slides.
    let times =
        ["10:00:00", "10:00:30", "10:00:29", "10:00:59", "10:01:00", "10:01:01", "08:00:00", "08:02:00"];
    let combined = times.map(|time| line(time, "/", 200)).concat();
    let json = times.map(|time| {
        format!("{}\n", json!({ "time": format!("2026-01-01T{time}.000Z"), "method": "GET", "target": "/" }))
    });
    let entries = times.map(|time| {
        json!({ "startedDateTime": format!("2026-01-01T{time}+01:00"), "request": { "method": "GET", "url": "http://shop.example/" } })
    });
    for traffic in [combined, json.concat(), json!({ "log": { "entries": entries } }).to_string()] {
        assert_eq!(
            causes(diff("", limit, &traffic, &["--json"])),
            ["3 would now be blocked by new.toml:11 (rate_limit)"]
        );
    }
}

#[test]
fn the_status_in_the_log_is_the_upstreams_unless_the_old_config_made_it() {
    let old = "modules.firewall.rules = [{ when = 'http.request.uri.path eq \"/admin\"', action = 'block' }]";
    let new = "modules.custom_errors.rules = [{ body = 'sorry', status = 500 }]";
    let log = [line("00:00:00", "/", 200), line("00:00:00", "/gone", 404), line("00:00:00", "/admin", 403)]
        .concat();
    assert_has(
        &diff(old, new, &log, &[]).stdout,
        &["1 request, 33.3%, would get 500, not 404, by new.toml:11", "403 by old.toml:11 -> 200 from app"],
    );
}

#[test]
fn unreadable_lines_and_idle_rules_are_reported() {
    let new = "modules.firewall.rules = [\n{ when = 'http.user_agent eq \"curl\"', action = 'log' },\n\
               { when = 'ip.src in {10.0.0.0/8}', action = 'block' },\n]";
    let ran = diff("", new, &format!("not a log line\n{}{{cut\n", line("00:00:00", "/", 200)), &[]);
    assert_has(
        &ran.stdout,
        &["1 rule of the new config never matched\n  new.toml:13  firewall  ip.src in {10.0.0.0/8}\n"],
    );
    assert_has(
        &ran.stdout,
        &["2 lines skipped: unreadable (first at log:1)", "log  2 of 3 entries cannot be read"],
    );
    assert_eq!(ran.code, 2);
}

#[test]
fn causes_and_samples_are_bounded_and_keep_no_credential() {
    let rule = |at| format!("{{ when = 'http.request.uri.path eq \"/{at}\"', action = 'block' }},\n");
    let new = format!("modules.firewall.rules = [\n{}]", (0..250).map(rule).collect::<String>());
    let log: String = (0..1250).map(|at| format!("/{}?n={at}&token=hush\n", at % 250)).collect();
    let ran = diff("", &new, &log, &["--json"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let causes = report["causes"].as_array().unwrap();
    assert_eq!(
        (causes.len(), &causes[200]["requests"], &report["different"]),
        (201, &json!(250), &json!(1250))
    );
    assert!(
        causes.iter().all(|it| it["samples"].as_array().unwrap().len() == 3) && !ran.stdout.contains("hush")
    );
}

#[test]
fn lines_without_a_host_get_the_one_that_is_given() {
    let blog = "[zones.blog]\nhosts = ['blog.example']\nupstream = 'app'\n";
    let new = format!("{blog}modules.firewall.rules = [{{ when = 'ssl', action = 'block' }}]");
    let code = |args: &[&str]| diff(blog, &new, "/", args).code;
    assert_eq!([code(&["--host", "blog.example"]), code(&["--host", "https://blog.example"])], [2, 1]);
    assert_has(&diff(blog, &new, "/", &[]).stderr, &["--host"]);
}

#[test]
fn no_verdict_is_exit_code_2() {
    for (new, traffic, why) in [
        ("upstrem = 1", "/", "new.toml:11"),
        ("", "", "no request to replay"),
        ("", "one two three", "1 line skipped: unreadable"),
        ("", "http://other.example/", "no request is for a host that a zone has"),
        ("", r#"{"log": {"entries": [{"#, "not a valid HAR file"),
    ] {
        let ran = diff("", new, traffic, &[]);
        assert!(ran.code == 2 && ran.stderr.contains(why), "{ran:?}");
    }
}

#[test]
fn trace_ids_are_no_difference_but_tracing_is() {
    let tracing = "[tracing]\nendpoint = 'http://127.0.0.1:4318'";
    assert_eq!(diff(tracing, tracing, "/", &[]).code, 0);
    assert_eq!(
        causes(diff("", tracing, "/", &["--json"])),
        ["1 would now have the request header traceparent"]
    );
}

#[test]
fn changes_that_show_in_no_logged_header_are_found() {
    let cache = |time: &str| format!("modules.cache.stale_if_error = '{time}'");
    let removal = "modules.headers.response = [{ remove = ['X-Powered-By'] }]";
    let header = "the response header x-powered-by if the upstream sends it";
    for (old, new, cause) in [
        (&*cache("1m"), &*cache("2m"), "1 would be acted on differently by the module cache".to_owned()),
        ("", removal, format!("1 would now lose {header}, by new.toml:11 (headers)")),
        (removal, "", format!("1 would now keep {header}, without old.toml:11 (headers)")),
    ] {
        assert_eq!(causes(diff(old, new, "/", &["--json"])), [cause]);
    }
    assert!(causes(diff(removal, removal, "/", &["--json"])).is_empty());

    let folder = |keys: &str| base("").replace("servers = ['']", &format!("folder = 'public'\n{keys}"));
    let ran = diff_whole(&folder(""), &folder("fallback_page = 'log'"), "/", &[]);
    assert_has(&ran.stdout, &["other servers of the upstream app", ", fallback_page log"]);
}

#[test]
fn a_har_file_gives_the_type_that_compression_needs() {
    let request = json!({ "method": "GET", "url": "http://shop.example/", "headers": [{ "name": "Accept-Encoding", "value": "gzip" }] });
    let response = json!({ "status": 200, "headers": [{ "name": "content-type", "value": "text/html" }] });
    let har = json!({ "log": { "entries": [{ "request": request, "response": response }] } }).to_string();
    let found = causes(diff("modules.compression = {}", "", &har, &["--json"])).join("\n");
    assert_has(&found, &["would no longer be acted on by the module compression"]);

    // The recorded type was the old rule's.
    let rule = "modules.headers.response = [{ set.content-type = 'text/html' }]";
    assert_has(
        &causes(diff(rule, "", &har, &["--json"]))[0],
        &["no longer have the response header content-type"],
    );
}

#[test]
fn a_header_that_two_modules_write_is_blamed_on_the_one_that_changed() {
    let kept = "modules.headers.response = [{ add.vary = 'Cookie' }]\n";
    let cors = format!("{kept}modules.cors.rules = [{{ origins = ['https://a.example'] }}]");
    let found = causes(diff(&cors, kept, "/", &["--json"]));
    assert_eq!(found, ["1 would have another value in the response header vary, without old.toml:12 (cors)"]);
}

#[test]
fn a_log_that_was_mostly_skipped_for_its_host_gets_no_verdict() {
    let blog = "[zones.blog]\nhosts = ['blog.example']\nupstream = 'app'";
    let log = ["/a", "/b", "http://shop.example/"].map(|target| line("10:00:00", target, 200)).concat();
    let ran = diff(blog, blog, &log, &[]);
    assert!(ran.code == 2 && ran.stdout.contains("--host"), "{ran:?}");
}

#[test]
fn a_change_that_no_request_has_tried_is_no_pass() {
    let rule = |path: &str, action: &str| {
        format!("{{ when = 'http.request.uri.path eq \"{path}\"', action = '{action}' }}")
    };
    let firewall = |rules: &[&str]| format!("modules.firewall.rules = [{}]", rules.join(", "));
    let (block_a, block_b, allow_b) = (rule("/a", "block"), rule("/b", "block"), rule("/b", "allow"));
    let blog = |upstream| format!("[zones.blog]\nhosts = ['blog.example']\nupstream = '{upstream}'");
    let api = |port| format!("[upstreams.api]\nservers = ['http://127.0.0.1:{port}']\n");
    let db = |action| {
        format!(
            "[upstreams.db]\nservers = ['tcp://127.0.0.1:3001']\n[zones.db]\nprotocol = 'tcp'\nhosts = ['db.example']\n\
             upstream = 'db'\nmodules.firewall.rules = [{{ action = '{action}' }}]"
        )
    };
    let blocked = |path| {
        format!(
            "{}\nmodules.rewrites.rules = [{{ prefix = '/', path = '{path}' }}]",
            firewall(&["{ action = 'block' }"])
        )
    };
    let shadow = |rules: &[&str]| {
        format!(
            "{}\nmode = 'shadow'\n[legacy]\naddress = '127.0.0.1:8081'\nclient_address = 'header'",
            firewall(rules)
        )
    };
    let changed_rule = "zones.shop.modules.firewall.rules has a changed rule";
    for (old, new, untried) in [
        (firewall(&[&block_a]), firewall(&[&block_a, &block_b]), &*format!("new.toml:11  {changed_rule}")),
        (firewall(&[&block_b]), String::new(), &format!("old.toml:11  {changed_rule}")),
        (firewall(&[&block_b, &allow_b]), firewall(&[&allow_b, &block_b]), changed_rule),
        (shadow(&[]), shadow(&[&block_a]), changed_rule),
        (blocked("/v1/"), blocked("/v2/"), "zones.shop.modules.rewrites.rules has"),
        (api(1) + &blog("app"), api(1) + &blog("api"), "zones.blog.upstream differs"),
        (api(1), api(2), "upstreams.api.servers differs"),
        (db("allow"), db("block"), "zones.db.modules.firewall.rules has"),
        (String::new(), "max_body_size = '1MiB'".into(), "zones.shop.max_body_size differs"),
        (String::new(), "[limits]\nmax_body_size = '1MiB'".into(), "limits.max_body_size differs"),
    ] {
        let ran = diff(&old, &new, "http://shop.example/a", &[]);
        assert!(ran.code == 2 && ran.stdout.contains(untried), "{untried}: {ran:?}");
        assert_eq!(diff(&new, &new, "http://shop.example/a", &[]).code, 0);
    }
}

#[test]
fn a_match_on_the_unchanged_part_of_a_rule_does_not_try_its_change() {
    let rule = |action: &str, paths: &str| {
        format!("{{ when = 'http.request.uri.path in {{{paths}}}', action = '{action}' }}")
    };
    let firewall = |rules: &[&str]| format!("modules.firewall.rules = [{}]", rules.join(",\n"));
    let block = |paths: &str| firewall(&[&rule("block", paths)]);
    let limit =
        |requests: u32| format!("modules.rate_limit.rules = [{{ requests = {requests}, per = '1m' }}]");
    let (block_ax, allow_bx) = (rule("block", r#""/a" "/x""#), rule("allow", r#""/b" "/x""#));
    let old = firewall(&[&block_ax]);
    for (old, new) in [
        (&old, block(r#""/a""#)),
        (&old, block(r#""/a" "/y""#)),
        (&old, old.replace("}', ", r#"} or http.cookie contains "s="', "#)),
        (&block(r#""/a" "/b" "/x""#), firewall(&[&rule("block", r#""/a""#), &rule("block", r#""/b""#)])),
        (&firewall(&[&block_ax, &allow_bx]), firewall(&[&allow_bx, &block_ax])),
        (&limit(1000), limit(5)),
        (&String::new(), limit(5)),
    ] {
        let ran = diff(old, &new, "/a\n/b", &[]);
        assert!(ran.code == 2 && ran.stdout.contains("Not checked\n  new.toml:11"), "{new}: {ran:?}");
    }
    assert_eq!(diff(&old, &block(r#""/a""#), "/a\n/x", &[]).code, 1);
}

#[test]
fn a_change_that_was_tried_or_is_only_in_the_layout_is_a_pass() {
    let idle = "{ when = 'http.request.uri.path eq \"/b\"', requests = 1, per = '1m' }";
    let inline = format!("modules.rate_limit.rules = [{{ requests = 4, per = '1m' }}, {idle}]");
    let tables = "# As tables.\n[[zones.shop.Modules.rate_limit.Rules]]\nper = '1m'\nrequests = 4\n\
                  [[zones.shop.Modules.rate_limit.Rules]]\nper = \"1m\"\nrequests = 1\nwhen = 'http.request.uri.path eq \"/b\"'";
    let log_all = "modules.firewall.rules = [{ action = 'log' }]";
    let log_a = "modules.firewall.rules = [{ when = 'http.request.uri.path eq \"/a\"', action = 'log' }]";
    for (old, new) in [(&*inline, tables), (tables, &inline), ("", log_all), (log_all, log_a)] {
        let ran = diff(old, new, "/a\n/c", &[]);
        assert_eq!(ran.code, 0, "{ran:?}");
    }
}

#[test]
fn zone_files_and_data_files_count_as_changes() {
    let zone = "hosts = ['blog.example']\nupstream = 'app'\nlists.bad = { file = 'blog/bad.txt' }\n\
                modules.firewall.rules = [{ when = 'ip.src in $bad', action = 'block' }]\n";
    let main = "[server]\nzones_dir = 'zones'\n[[listeners]]\naddress = '127.0.0.1:0'\n\
                [upstreams.app]\nservers = ['http://127.0.0.1:3000']\nzones = ['blog']";
    for (file, text, code, said) in [
        ("zones/blog/bad.txt", "192.0.2.1".into(), 0, "none would be treated differently"),
        ("zones/blog/bad.txt", "192.0.2.2".into(), 2, "new/zones/blog/bad.txt  differs"),
        (
            "zones/blog.toml",
            format!("{zone}max_body_size = 1"),
            2,
            "new/zones/blog.toml:5  zones.blog.max_body_size",
        ),
    ] {
        let site = Site::new(binary(), "");
        for side in ["old", "new"] {
            site.write(&format!("{side}/main.toml"), main).write(&format!("{side}/zones/blog.toml"), zone);
            site.write(&format!("{side}/zones/blog/bad.txt"), "192.0.2.1");
        }
        let ran = site
            .write(&format!("new/{file}"), text)
            .write("log", "/")
            .run("diff old/main.toml new/main.toml --traffic log");
        assert!(ran.code == code && ran.stdout.contains(said), "{ran:?}");
    }
}
