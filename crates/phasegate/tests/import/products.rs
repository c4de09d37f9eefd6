//! The products that need more than like answers to like requests: state, other servers, or modules that
//! Debian's NGINX lacks.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use phasegate_testbed::{Message, Origin, Ran, eventually};

use crate::{
    binary,
    import::{
        command::run,
        requests::{ADA, Request, echo},
        rig::{Front, Site},
    },
};

fn get(site: &Site, front: Front, path: &str, headers: &str) -> Message {
    Request { headers: headers.into(), ..Request::get(&format!("http://a.example{path}")) }.send(site, front)
}

/// The answer of the imported config, which must not be NGINX's.
fn ours(site: &Site, front: Front, path: &str, headers: &str) -> Message {
    let answer = get(site, front, path, headers);
    assert_eq!(answer.header("server"), None, "{path} fell back");
    answer
}

fn assert_loads(imported: &Ran) {
    let checked = phasegate_testbed::Site::new(binary(), &imported.stdout).cli("check", &[]);
    assert_eq!((imported.code, checked.code), (0, 0), "{imported:?}\n{checked:?}");
}

fn product(name: &str, origin: &Origin) -> Site {
    let text =
        std::fs::read_to_string(format!("{}/tests/import/products/{name}.conf", env!("CARGO_MANIFEST_DIR")));
    let address = origin.address().to_string();
    Site::new(&text.unwrap().replace("127.0.0.1:3002", "127.0.0.1:3001").replace("127.0.0.1:3001", &address))
}

#[test]
fn a_password_lets_its_user_in_and_names_them() {
    let origin = echo("one");
    let site = product("passwords", &origin);
    let migrated = site.migrated();
    let forged = ours(&site, migrated.front, "/", &format!("{ADA}\r\nX-User: root\r\n"));
    let received = forged.header("x-received").unwrap();
    assert!(received.contains("x-user: ada") && !received.contains("root"), "{received}");
    assert_eq!(ours(&site, migrated.front, "/", "Authorization: Basic YWRhOm5v\r\n").status(), 401);
    assert!(migrated.imported.stderr.contains("names a charset"));
}

#[test]
fn the_idioms_become_a_list_and_a_preflight() {
    let origin = echo("one");
    let site = product("idioms", &origin);
    let migrated = site.migrated();
    let preflight =
        Request { method: "OPTIONS", ..Request::get("http://i.example/api/a") }.send(&site, migrated.front);
    assert_eq!((preflight.status(), preflight.header("server")), (204, None));
    assert_eq!(preflight.header("access-control-allow-methods"), Some("GET, POST, OPTIONS"));
    let config = &migrated.imported.stdout;
    assert!(config.contains("ip.src in $addresses_1"), "{config}");
}

#[test]
fn a_maintenance_file_still_closes_its_server() {
    let origin = echo("one");
    let site = Site::new(&format!(
        "server {{ listen 80; if (-f @DIR@/down) {{ return 503; }} location / {{ proxy_pass {}; }} }}",
        origin.url()
    ));
    let migrated = site.migrated();
    assert_eq!(get(&site, migrated.front, "/", "").status(), 200);
    site.write("down", "");
    assert_eq!(get(&site, migrated.front, "/", "").status(), 503);
    assert!(migrated.imported.stderr.contains("use the maintenance module"));
}

#[test]
fn a_claim_reaches_the_origin_as_it_did() {
    let origin = Origin::new().answering(|request| {
        let seen = request.header(&request.target()[1..]).unwrap_or("0");
        format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{seen}")
    });
    let site = Site::new(&format!("server {{ listen 80; location / {{ proxy_pass {}; }} }}", origin.url()));
    let migrated = site.migrated();
    for name in ["cf-connecting-ip", "x-forwarded-port", "true-client-ip", "remote-user", "x-original-url"] {
        let answer = get(&site, migrated.front, &format!("/{name}"), &format!("{name}: 1\r\n"));
        assert_eq!(answer.text(), "1", "{name}");
    }
    assert_eq!(ours(&site, migrated.front, "/x-hosting", "X-Hosting: 1\r\n").text(), "1");
}

#[test]
fn a_precompressed_file_is_served_as_by_nginx() {
    let site = Site::new("server { listen 80; root @DIR@/www; gzip_static on; }");
    site.write("www/index.html.gz", "packed");
    let (alone, migrated) = (site.alone(), site.migrated());
    for (headers, coding) in [("Accept-Encoding: gzip\r\n", Some("gzip")), ("", None)] {
        let (expected, got) =
            (get(&site, alone.front, "/", headers), ours(&site, migrated.front, "/", headers));
        assert_eq!((got.header("content-encoding"), &got.body), (coding, &expected.body));
    }
}

#[test]
fn the_report_says_that_a_folder_without_an_index_counts_as_missing() {
    let site = Site::new("server { listen 80; root @DIR@/www; index none.html; }");
    let (alone, migrated) = (site.alone(), site.migrated());
    assert_eq!(["/app", "/app/"].map(|path| get(&site, alone.front, path, "").status()), [301, 403]);
    assert_eq!(["/app", "/app/"].map(|path| ours(&site, migrated.front, path, "").status()), [404, 404]);
    assert!(migrated.imported.stderr.contains("a folder without an index counts as missing"));
}

#[test]
fn rarer_settings_make_a_config_that_loads() {
    let rows: String = (0..2000).map(|number| format!("/old/{number} /new/{number};")).collect();
    let text = format!(
        "http {{ proxy_cache_path /var/cache/a keys_zone=a:1m; map $request_uri $new {{ /a?b=1 /c; {rows} }}
         server {{ if ($new != \"\") {{ return 308 $new; }} gzip on; gzip_types * text/*; gzip_min_length 0;
           location / {{ proxy_cache a; proxy_ignore_headers Cache-Control Expires; proxy_cache_lock_timeout 3s;
             proxy_cache_valid 200 304 401 1d; proxy_cache_valid 404 0; proxy_cache_valid any 1m; expires -1;
             proxy_cache_key $request_uri$http_authorization; proxy_no_cache $http_pragma$http_authorization;
             proxy_pass http://127.0.0.1:3000; }} }} }}"
    );
    let imported = run(&[("nginx.conf", &text)], &[]);
    assert!(imported.stderr.starts_with("Translated 1 of 1"), "{}", imported.stderr);
    assert!(imported.stdout.contains(r#"force_lifetime = { 200 = "86400s", 404 = "0s", any = "60s" }"#));
    assert_eq!(imported.stdout.matches("status = 308").count(), 2001);
    assert!(imported.stdout.len() < 1 << 20, "each row repeats the others");
    assert_loads(&imported);
}

#[test]
fn brotli_and_zstd_are_offered_beside_gzip() {
    let site =
        Site::new("server { listen 80; root @DIR@/www; gzip on; brotli on; brotli_comp_level 11; zstd on; }");
    let (proxy, _) = site.without_nginx(&[]);
    let front = Front { plain: proxy.address("http"), tls: proxy.address("http") };
    for coding in ["gzip", "br", "zstd"] {
        let answer = ours(&site, front, "/", &format!("Accept-Encoding: {coding}\r\n"));
        assert_eq!(answer.header("content-encoding"), Some(coding));
    }
}

#[test]
fn an_auth_request_asks_the_same_service() {
    let origin = echo("one");
    let service = Origin::new().answering(|request| {
        let status = match (request.target(), request.header("cookie"), request.header("x-original-uri")) {
            ("/verify", Some("s=1"), Some("/admin")) => 403,
            ("/verify", Some("s=1"), Some(_)) => 200,
            _ => 401,
        };
        format!("HTTP/1.1 {status} So\r\nX-User: ada\r\nContent-Length: 0\r\n\r\n")
    });
    let site = Site::new(&format!(
        "server {{ listen 80; auth_request /auth; auth_request_set $user $upstream_http_x_user;
           location / {{ proxy_set_header X-User $user; proxy_pass {0}; }}
           location /open {{ auth_request off; proxy_pass {0}; }}
           location /strict {{ auth_request /by-method; proxy_pass {0}; }}
           location = /auth {{ internal; proxy_pass {1}/verify; proxy_pass_request_body off;
             proxy_set_header Content-Length \"\"; proxy_set_header X-Original-URI $request_uri; }}
           location = /by-method {{ internal; proxy_pass {1}; proxy_set_header X-Method $request_method; }} }}",
        origin.url(),
        service.url(),
    ));
    let (alone, migrated) = (site.alone(), site.migrated());
    let signed_in = "Cookie: s=1\r\nX-User: root\r\n";
    for (path, headers, status) in
        [("/a", signed_in, 200), ("/admin", signed_in, 403), ("/a", "", 401), ("/open", "", 200)]
    {
        let (expected, got) =
            (get(&site, alone.front, path, headers), ours(&site, migrated.front, path, headers));
        assert_eq!((expected.status(), got.status()), (status, status), "{path}");
        assert_eq!(got.header("x-received"), expected.header("x-received"));
    }
    assert!(get(&site, migrated.front, "/strict", signed_in).header("server").is_some());
    assert!(migrated.imported.stderr.contains("the service may decide by this header"));
}

#[test]
fn a_token_is_checked_against_the_key_file() {
    let (origin, secret) = (echo("one"), [7; 32]);
    let site = Site::new(&format!(
        "server {{ listen 80; auth_jwt API; auth_jwt_key_file keys.jwk; proxy_set_header X-User $jwt_claim_sub;
           location / {{ proxy_pass {0}; }}
           location /admin {{ auth_jwt_require $jwt_claim_admin; proxy_pass {0}; }} }}",
        origin.url()
    ));
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    site.write("keys.jwk", &format!(r#"{{"keys": [{{"kty": "oct", "k": "{}"}}]}}"#, encode(&secret)));
    let bearer = |secret: &[u8]| {
        let text = format!("{}.{}", encode(br#"{"alg":"HS256"}"#), encode(br#"{"sub":"ada","aud":"shop"}"#));
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, secret);
        format!(
            "Authorization: Bearer {text}.{}\r\n",
            encode(aws_lc_rs::hmac::sign(&key, text.as_bytes()).as_ref())
        )
    };
    let (proxy, imported) = site.without_nginx(&[]);
    let front = Front { plain: proxy.address("http"), tls: proxy.address("http") };
    assert!(ours(&site, front, "/", &bearer(&secret)).header("x-received").unwrap().contains("x-user: ada"));
    for headers in [String::new(), bearer(&[8; 32])] {
        assert_eq!(ours(&site, front, "/", &headers).status(), 401);
    }
    assert_eq!(
        ours(&site, front, "/admin", &bearer(&secret)).status(),
        502,
        "it is NGINX's, which is not there"
    );
    assert!(imported.stderr.contains("`auth_jwt_require"));

    let fetching = "server { auth_jwt API token=$cookie_t; auth_jwt_key_request /keys; location / { proxy_pass http://127.0.0.1:3000; }
        location = /keys { internal; proxy_pass https://login.example/jwks; } }";
    let imported = run(&[("site", fetching)], &[]);
    assert!(
        imported.stdout.contains("jwks_url = \"https://login.example/jwks\"\ncookie = \"t\""),
        "{imported:?}"
    );
    assert_loads(&imported);
}

#[test]
fn the_cache_stores_and_bypasses_what_nginx_does() {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let origin = Origin::new().answering(move |request| {
        let status = if request.target() == "/missing" { 404 } else { 200 };
        format!(
            "HTTP/1.1 {status} So\r\nContent-Length: 3\r\n\r\n{:03}",
            counter.fetch_add(1, Ordering::SeqCst)
        )
    });
    let site = Site::new(&format!(
        "proxy_cache_path @DIR@/cache keys_zone=pages:1m max_size=10g inactive=1h;
         server {{ listen 80; proxy_cache pages; proxy_cache_valid 200 10m; proxy_cache_lock on;
           proxy_cache_use_stale error updating; proxy_cache_background_update on;
           proxy_cache_bypass $cookie_session $arg_fresh; proxy_no_cache $cookie_session $arg_fresh;
           add_header X-Cache $upstream_cache_status;
           location / {{ proxy_pass {0}; }}
           location /keyed {{ proxy_cache_key $host$uri$cookie_lang$http_x_tenant; proxy_pass {0}; }}
           location /live {{ proxy_cache off; proxy_pass {0}; }} }}",
        origin.url()
    ));
    let requests = [
        ("/a", "", 0),
        ("/a", "", 0),
        ("/a?b", "", 1),
        ("/a", "Cache-Control: no-cache\r\n", 0),
        ("/a", "Cookie: a=1; SESSION=ada\r\n", 2),
        ("/a", "", 0),
        ("/a?fresh=1", "", 3),
        ("/a?fresh=1", "", 4),
        ("/missing", "", 5),
        ("/missing", "", 6),
        ("/live", "", 7),
        ("/live", "", 8),
        ("/keyed?a", "Cookie: lang=no\r\n", 9),
        ("/keyed?b", "Cookie: lang=no\r\n", 9),
        ("/keyed", "Cookie: lang=se\r\n", 10),
        ("/keyed", "Cookie: lang=se\r\nX-Tenant: b\r\n", 11),
    ];
    let (alone, migrated) = (site.alone(), site.migrated());
    for (front, send) in
        [(alone.front, get as fn(&Site, Front, &str, &str) -> Message), (migrated.front, ours)]
    {
        count.store(0, Ordering::SeqCst);
        for (path, headers, fetch) in requests {
            assert_eq!(send(&site, front, path, headers).text(), format!("{fetch:03}"), "{path} {headers}");
        }
    }
    let Ran { stdout: config, stderr: report, .. } = &migrated.imported;
    assert!(config.contains("size = \"1GiB\"") && config.contains("stale_if_error = \"3600s\""), "{config}");
    assert!(report.contains("$upstream_cache_status`: it is not sent; read Cache-Status"), "{report}");
}

#[test]
fn a_split_keeps_its_shares_and_each_client_in_one() {
    let origins = [echo("one"), echo("two")];
    let site = Site::new(&format!(
        "upstream one {{ server {}; }} upstream two {{ server {}; }}
         split_clients \"${{cookie_id}}-salt\" $lane {{ 25% two; * one; }}
         server {{ listen 80; location / {{ proxy_set_header Host $host; proxy_pass http://$lane; }}
           location /named {{ proxy_pass http://$lane; }} }}",
        origins[0].address(),
        origins[1].address(),
    ));
    let (alone, migrated) = (site.alone(), site.migrated());
    for (front, send) in
        [(alone.front, get as fn(&Site, Front, &str, &str) -> Message), (migrated.front, ours)]
    {
        let is_second = |id| send(&site, front, "/", &format!("Cookie: id={id}\r\n")).text().contains("two");
        let second: Vec<_> = (0..200).filter(|id| is_second(*id)).collect();
        assert!((30..70).contains(&second.len()) && second.into_iter().all(is_second));
    }
    assert!(get(&site, migrated.front, "/named", "").header("server").is_some());
}

#[test]
fn traces_go_to_the_collector_unless_a_location_opts_out() {
    let text = |line| {
        format!(
            "http {{ otel_exporter {{ endpoint 127.0.0.1:4317; }} otel_service_name shop; otel_trace on;
             server {{ location / {{ return 204; }} location /health {{ {line} return 204; }} }} }}"
        )
    };
    let partial = run(&[("nginx.conf", &text("otel_trace off;"))], &[]);
    assert!(
        !partial.stdout.contains("[tracing]") && partial.stderr.contains("`otel_trace on`: it has no exact")
    );

    let (collector, spans) = (Origin::new(), Arc::new(AtomicUsize::new(0)));
    let seen = spans.clone();
    let collector = collector.answering(move |request| {
        seen.fetch_add(usize::from(request.body.windows(4).any(|it| it == b"shop")), Ordering::SeqCst);
        "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    });
    let config = run(&[("nginx.conf", &text(""))], &[]).stdout.replace("\":80\"", "\"127.0.0.1:0\"");
    let config = config.replace("http://127.0.0.1:4318", &collector.url());
    let proxy = phasegate_testbed::Proxy::start(binary(), &(config + crate::import::rig::SERVER));
    assert_eq!(proxy.connect().get("a.example", "/").status(), 204);
    eventually("a span arrives", || (spans.load(Ordering::SeqCst) > 0).then_some(()));
}

#[test]
fn acme_is_translated_only_if_nginx_accepted_the_terms() {
    let import = |terms: &str| {
        let text = format!(
            "http {{ acme_issuer ca {{ uri https://127.0.0.1:14000/dir; contact ops@shop.example; {terms} }}
             server {{ listen 80; listen 443 ssl; server_name shop.example; acme_certificate ca;
               ssl_certificate $acme_certificate; ssl_certificate_key $acme_certificate_key; return 204; }} }}"
        );
        run(&[("nginx.conf", &text)], &["--listen-tls", ":443", "--legacy-tls", "127.0.0.1:8443"])
    };
    let (accepted, silent) = (import("accept_terms_of_service;"), import(""));
    for part in ["acme = true", "names = [\"shop.example\"]", "/.well-known/acme-challenge/", "status = 204"]
    {
        assert!(accepted.stdout.contains(part), "{part}: {accepted:?}");
    }
    assert_loads(&accepted);
    assert_eq!((silent.code, &*silent.stdout), (1, ""));
    assert!(silent.stderr.contains("nginx.conf:1: only you can accept"), "{silent:?}");
}
