//! Limits that `check` enforces.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use phasegate_testbed::{Ran, Site, limit::*, limits, one_zone};

use crate::limits::rig::*;

const VALID: &str = "exit 0";

limits! {
    parentheses: around(64), VALID, "exit 1 … 64 deep", |n| check(when(&nested("(", "ssl", ")", n)));
    negations: around(64), VALID, "exit 1 … 64 deep", |n| check(when(&nested("not ", "ssl", "", n)));
    calls: around(64), VALID, "exit 1 … 64 deep",
        |n| check(when(&(nested("lower(", "http.referer", ")", n) + r#" eq "a""#)));
    comparisons: around(1000), VALID, "exit 1 … 1000 comparisons",
        |n| check(when(&(numbered("http.referer eq \"#\" or ", n - 1) + "ssl")));
    string: around(4096), VALID, "exit 1 … 4096 bytes",
        |n| check(when(&format!("http.referer eq {:?}", letters(n))));
    regex: around(4096), VALID, "exit 1 … 4096 bytes", |n| check(matching(&letters(n)));
    regex_depth: around(64), VALID, "exit 1 … nested", |n| check(matching(&nested("(", "a", ")", n)));
    // A repeat takes some 32 bytes.
    compiled_regex: tenfold(30_000), VALID, "exit 1 … over 1048576 bytes", |n| check(matching(&format!("a{{{n}}}")));
    rewrite_regex: around(4096), VALID, "exit 1 … 4096 bytes", |n| check(rewriting(&padded("/~", n)));
    rewrite_regex_depth: around(64), VALID, "exit 1 … nested", |n| check(rewriting(&nested("(", "a", ")", n)));
    compiled_rewrite_regex: tenfold(30_000), VALID, "exit 1 … compiles", |n| check(rewriting(&format!("a{{{n}}}")));
    concat: around(16), VALID, "exit 1 … at most 16",
        |n| check(when(&format!("concat({}) eq \"a\"", vec!["http.referer"; n].join(", "))));
    lists: around(64), VALID, "exit 1 … 64 lists", |n| check(numbered("lists.l#.items = []\n", n));
    list_member: around(4096), VALID, "exit 1 … 4096 bytes",
        |n| check_with("lists.a = { kind = 'string', file = 'file' }", "file", letters(n));
    csv_cells: around(16_384), VALID, "exit 1 … 16384 cells",
        |n| check_with("lists.a = { column = 1, file = 'file' }", "file", nested("", "::1", ",a", n - 1));
    template_tokens: around(64), VALID, "exit 1 … 64 tokens",
        |n| check(format!("modules.responses.rules = [{{ body = '{}' }}]", "{{path}}".repeat(n)));

    dropped_arguments: around(256), VALID, "exit 1 … 256 names",
        |n| check(list("modules.normalization.drop_query", "'a#'", n));
    redirect_files: around(16), VALID, "exit 1 … 16 files",
        |n| check_with(&list("modules.bulk_redirects.rules", "{ file = 'file' }", n), "file", "/a,/b");
    redirect_source: around(4096), VALID, "exit 1 … 4096 bytes",
        |n| check_with(REDIRECTS, "file", padded("/~", n) + ",/b");
    redirect_target: around(4096), VALID, "exit 1 … 4096 bytes",
        |n| check_with(REDIRECTS, "file", format!("/a,{}", padded("/~", n)));
    response_file: around(MIB), VALID, "exit 1 … 1048576 bytes",
        |n| check_with("modules.responses.rules = [{ file = 'a.txt' }]", "a.txt", letters(n));
    maintenance_file: around(MIB), VALID, "exit 1 … 1048576 bytes",
        |n| check_with("modules.maintenance.file = 'a.txt'", "a.txt", letters(n));
    split: around(64), VALID, "exit 1 … 64 upstreams", |n| {
        let split = list("[[zones.shop.modules.routes.rules]]\nsplit", "{ upstream = 'u#', weight = 1 }", n);
        check(split + &numbered("[upstreams.u#]\nservers = ['http://ORIGIN']\n", n))
    };
    split_weight: around(1_000_000), VALID, "exit 1 … at most 1000000",
        |n| check(format!("modules.routes.rules = [{{ split = [{{ upstream = 'app', weight = {n} }}] }}]"));
    rate_limits: around(64), VALID, "exit 1 … 64 rate limits",
        |n| check(list("modules.rate_limit.rules", "{ requests = 1#, per = '1s' }", n));
    rate_limit_keys: around(8), VALID, "exit 1 … 8 expressions",
        |n| check(list("[[zones.shop.modules.rate_limit.rules]]\nrequests = 1\nper = '1s'\nby", "'ip.src'", n));
    body_shown_to_a_module: around(16 * MIB), VALID, "exit 1 … 16",
        |n| check(format!("modules.firewall.body.limit = {n}\n{}", when(r#"http.request.body.raw eq "a""#)));
    cors_list: around(1000), VALID, "exit 1 … 1000 entries",
        |n| check(list("[[zones.shop.modules.cors.rules]]\norigins", "'https://a#.example'", n));
    cache_key_names: around(64), VALID, "exit 1 … limit of 64", |n| check(list("modules.cache.key.headers", "'x-#'", n));
    cache_size: around(1 << 40), VALID, "exit 1 … 1TiB", |n| check(format!("[cache]\nsize = {n}"));
    cache_object_size: around(1 << 30), VALID, "exit 1 … 1 GiB",
        |n| check(format!("[cache]\nsize = '1TiB'\nmax_object_size = {n}"));
    compressed_types: around(256), VALID, "exit 1 … 256 types", |n| check(list("modules.compression.types", "'a/b#'", n));
    compression_level: around(9), VALID, "exit 1 … to 9", |n| check(format!("modules.compression.levels.zstd = {n}"));
    index_names: around(8), VALID, "exit 1 … 8 names", |n| check_with(&list("[upstreams.site]\nfolder = 'public'\nindex", "'a#'", n), "public/a", "");

    user_name: around(255), VALID, "exit 1 … 255 bytes", |n| check_with(USERS, "file", letters(n) + ":" + SHA);
    bcrypt_cost: [31, 15, 14], VALID, "exit 1 … 14",
        |n| check_with(USERS, "file", format!("ada:$2y${n}$vXy1V48NNE3vC3WYNOVljeaXDavpLo0J/k1h8RZDoKyqCk2UkqOZK"));
    crypt_rounds: around(1_000_000), VALID, "exit 1 … rounds",
        |n| check_with(USERS, "file", format!("ada:$5$rounds={n}$salt${}", ".".repeat(43)));
    keys_without_an_id: around(8), VALID, "exit 1 … over 8 keys", |n| {
        let key = |at| format!(r#"{{"kty":"oct","k":"{}"}}"#, URL_SAFE_NO_PAD.encode(format!("{at:032}")));
        check_with(KEYS, "file", format!(r#"{{"keys":[{}]}}"#, Vec::from_iter((0..n).map(key)).join(",")))
    };
    rsa_key_bytes: around(1024), VALID, "exit 1 … 8192 bits",
        |n| check_with(KEYS, "file", format!(r#"{{"kty":"RSA","e":"AQAB","n":"{}"}}"#, URL_SAFE_NO_PAD.encode(vec![255; n])));
    claim_headers: around(64), VALID, "exit 1 … at most 64", |n| {
        check(format!("[[zones.shop.modules.jwt.rules]]\njwks_url = 'http://ORIGIN'\n{}", numbered("claim_headers.x-# = 'a'\n", n)))
    };
    forwarded_headers: around(64), VALID, "exit 1 … 64 headers",
        |n| check(list("[[zones.shop.modules.forward_auth.rules]]\nurl = 'http://ORIGIN'\nupstream_headers", "'x-#'", n));

    max_head_size: around(MIB), VALID, "exit 1 … 1MiB", |n| check(format!("[limits]\nmax_head_size = {n}"));
    max_headers: around(10_000), VALID, "exit 1 … to 10000", |n| check(format!("[limits]\nmax_headers = {n}"));
    max_connections: around(100_000_000), VALID, "exit 1 … to 100000000",
        |n| check(format!("[limits]\nmax_connections = {n}"));
    max_streams: around(10_000), VALID, "exit 1 … to 10000", |n| check(format!("[limits]\nhttp2_max_streams = {n}"));
    max_resets: around(1_000_000), VALID, "exit 1 … to 1000000", |n| check(format!("[limits]\nhttp2_max_resets = {n}"));
    max_counters: around(40_000_000), VALID, "exit 1 … to 40000000", |n| check(format!("[limits]\nmax_counters = {n}"));
    servers: around(1000), VALID, "exit 1 … 1000 servers", |n| check(list("[upstreams.many]\nservers", "'unix:#.sock'", n));
    server_weight: around(1000), VALID, "exit 1 … to 1000",
        |n| check(format!("[upstreams.a]\nservers = [{{ url = 'http://ORIGIN', weight = {n} }}]"));
    idle_connections: around(100_000), VALID, "exit 1 … to 100000", |n| upstream(format!("keepalive_connections = {n}"));
    retries: around(10), VALID, "exit 1 … to 10", |n| upstream(format!("retries = {n}"));
    failed_checks: around(1000), VALID, "exit 1 … to 1000", |n| upstream(format!("health_check.failures = {n}"));
    cohort_addresses: around(1000), VALID, "exit 1 … 1000 addresses",
        |n| check(list("cohort = 'a'\n[legacy]\nclient_address = 'none'\naddress = 'ORIGIN'\n[cohorts.a]\nshare = 1\nopt_in", "'2001:db8::#'", n));
    etcd_endpoints: around(16), VALID, "exit 1 … 16 endpoints", |n| check(list("[etcd]\nendpoints", "'http://ORIGIN'", n));
    etcd_prefix: around(256), VALID, "exit 1 … 256 bytes",
        |n| check(format!("[etcd]\nendpoints = ['http://ORIGIN']\nprefix = '{}'", letters(n)));
    redis_prefix: around(256), VALID, "exit 1 … 256 bytes",
        |n| check(format!("[redis]\nurl = 'redis://ORIGIN'\nprefix = '{}'", letters(n)));
    // Ten times would be no host name.
    acme_name: [253, 241, 240], VALID, "exit 1 … 240 characters",
        |n| check(format!("{ACME}names = ['{}']", host(n)));
    host_name: around(253), VALID, "exit 1 … is not a host",
        |n| check(format!("[zones.a]\nupstream = 'app'\nhosts = ['{}']", host(n)));
    acme_names_of_a_zone: around(100), VALID, "exit 0 … warning … 100",
        |n| check(list(&format!("{ACME}[zones.many]\nupstream = 'app'\nhosts"), "'a#.example'", n));

    toml_depth: [100_000, 800, 79], "exit 1 … unknown key", "exit 1 … recurs",
        |n| site(&format!("a = {}", nested("[", "", "]", n))).capped(128).cli("check", &[]);
    toml_key_depth: [100_000, 800, 79], "exit 1 … unknown key", "exit 1 … recurs",
        |n| site(&nested("a.", "a = 1", "", n - 1)).capped(128).cli("check", &[]);
    tenant_files: around(1000), VALID, "exit 1 … 1,000 files", |n| {
        let site = tenant(&list("modules.responses.rules", "{ file = 'a/#.txt' }", n));
        (0..n.min(1001)).for_each(|at| _ = site.write(&format!("zones/a/{at}.txt"), "a"));
        site.cli("check", &[])
    };
}

/// Each is ten times the cap, so it cannot have been read.
#[test]
fn files_of_ten_times_the_limit_are_not_read() {
    let tls = "[[listeners]]\naddress = '127.0.0.1:0'\ncertificates = [{ cert = 'file', key = 'file' }]";
    for (site, name) in [
        (site(""), "phasegate.toml"),
        (tenant(""), "zones/a.toml"),
        (tenant("lists.a.file = 'a/file'"), "zones/a/file"),
        (site("lists.a.file = 'file'"), "file"),
        (site(REDIRECTS), "file"),
        (site(USERS), "file"),
        (site(KEYS), "file"),
        (site("modules.jwt.rules = [{ secret_file = 'file' }]"), "file"),
        (site(tls), "file"),
        (site("[upstreams.a]\nservers = ['https://ORIGIN']\ntls.ca = 'file'"), "file"),
        (site("[etcd]\nendpoints = ['http://ORIGIN']\nuser = 'a'\npassword_file = 'file'"), "file"),
        (site("[redis]\nurl = 'redis://ORIGIN'\nsecret_file = 'file'"), "file"),
        (site(&format!("{ACME}external_account = {{ key_id = 'a', key_file = 'file' }}")), "file"),
    ] {
        let ran = site.sparse(name, 640 * MIB).cli("check", &[]);
        assert!(ran.code > 0 && ran.stderr.contains("limit of 64 MiB") && ran.stderr.contains(name), "{ran}");
    }
}

#[test]
fn an_error_in_a_very_long_line_needs_no_more_memory_than_the_file() {
    let ran = check(format!("max_body_size = ['{}']", letters(4 * MIB)));
    assert!(ran.code == 1 && ran.stderr.contains("phasegate.toml:13:17"), "{ran}");
}

/// Brackets and dotted keys each have a limit on depth, and multiply. A reload has a smaller stack than a start.
#[test]
fn the_deepest_toml_is_an_error_in_a_reload_too() {
    let deepest = nested(&format!("{}a = {{ ", "a.".repeat(78)), "", "}", 79);
    for (text, place) in [(deepest.clone(), "over 128 deep"), (deepest + "\n= wrong", "zones/a.toml:2")] {
        let ran = serving(tenant(""), |proxy| {
            proxy.address("http");
            proxy.write("zones/a.toml", &text).cli("reload", &[])
        });
        assert!(ran.stderr.contains(place), "{ran}");
    }
}

/// A site with the zone `a` in `zones_dir`.
pub(crate) fn tenant(keys: &str) -> Site {
    let site = site_with(
        &one_zone("http://ORIGIN", "zones = ['*']").replace("[server]", "[server]\nzones_dir = 'zones'"),
    );
    site.write("zones/a.toml", format!("hosts = ['tenant']\nupstream = 'app'\n{keys}"));
    site
}

fn list(key: &str, item: &str, count: usize) -> String {
    format!("{key} = [\n{}]\n", numbered(&format!("{item},\n"), count))
}

fn host(length: usize) -> String {
    padded(&nested("abcdefghi.", "~", "", length / 10 - 1), length)
}

fn matching(regex: &str) -> String {
    when(&format!("http.referer matches \"{regex}\""))
}

fn rewriting(regex: &str) -> String {
    format!("modules.rewrites.rules = [{{ regex = '{regex}', path = '/' }}]")
}

fn upstream(keys: String) -> Ran {
    site_with(&one_zone("http://ORIGIN", &keys)).cli("check", &[])
}

pub(crate) const REDIRECTS: &str = "modules.bulk_redirects.rules = [{ file = 'file' }]";
const USERS: &str = "modules.basic_auth.rules = [{ users_file = 'file' }]";
const KEYS: &str = "modules.jwt.rules = [{ keys_file = 'file' }]";
const SHA: &str = "{SHA}2jmj7l5rSw0yVb/vlWAYkK/YBwk=";
const ACME: &str = "[[listeners]]\naddress = '127.0.0.1:0'\nacme = true\n\
                    [acme]\ndirectory = 'https://ORIGIN'\naccept_terms = true\n";
