use std::{cell::RefCell, os::unix::fs::symlink};

use phasegate_explain::Offline;
use phasegate_peer::hello::fuzzing::hello;
use tempfile::TempDir;

use crate::{
    choose,
    http1::request_head,
    proxy::{folder_with, load_keys, send, values},
};

/// What a client sends, and the proxy reads without a module. The first line names the parser.
pub fn client(input: &[u8]) -> bool {
    match choose(input) {
        ("hello", input) => hello(input),
        ("forward", input) => FORWARDER.with_borrow_mut(|proxy| forward(proxy, input)),
        ("folder", input) => FILE_SERVER.with_borrow_mut(|(proxy, _)| folder(proxy, input)),
        ("nginx", input) => NGINX.with_borrow_mut(|(proxy, _)| nginx(proxy, input)),
        _ => false,
    }
}

/// No client chooses its address, even from behind a trusted proxy. The upstream gets one trace context, which a
/// further hop takes as it is.
fn forward(proxy: &mut Offline, input: &[u8]) -> bool {
    let direct = send(proxy, CLIENT, input);
    assert_eq!(direct.client_ip.to_string(), CLIENT);
    let Some(forwarded) = direct.outcome.upstream else { return false };
    let sent = |name| values(&forwarded.headers, name);
    assert_eq!(sent("x-forwarded-for"), [CLIENT]);
    assert_eq!(sent("x-request-id"), ["r1"]);

    let (_, body) = request_head(input).expect("it was forwarded");
    let head = input[..input.len() - body.len()].trim_ascii_end();
    let vouched = [head, format!("\nX-Forwarded-For: {CLIENT}, {TRUSTED}\n\n").as_bytes()].concat();
    let relayed = send(proxy, TRUSTED, &vouched);
    assert!(relayed.outcome.upstream.is_none() || relayed.client_ip.to_string() == CLIENT);
    send(proxy, TRUSTED, input);

    let (parent, state) = (sent("traceparent").concat(), sent("tracestate").concat());
    assert!(parent.len() == 55 && state.len() <= 512, "{parent} {state}");
    let next = format!("GET / HTTP/1.0\ntraceparent: {parent}\ntracestate: {state}\n\n");
    let next = send(proxy, CLIENT, next.as_bytes()).outcome.upstream.expect("it is valid").headers;
    assert_eq!(values(&next, "traceparent").concat()[..35], parent[..35]);
    assert_eq!(values(&next, "tracestate").concat(), state);
    true
}

/// Nothing hidden or outside of the folder is served, a range is within its file, and a redirect stays on the host.
fn folder(proxy: &mut Offline, input: &[u8]) -> bool {
    let Some(response) = send(proxy, CLIENT, input).outcome.response else { return false };
    let header = |name| values(&response.headers, name).concat();
    let location = header("location");
    assert!(location.is_empty() || location.starts_with('/') && !location[1..].starts_with(['/', '\\']));
    if matches!(response.status, 200 | 206 | 304) {
        assert!(header("etag").contains(&format!("-{:x}", PUBLIC.len())), "{}", header("etag"));
    }
    if response.status == 206 {
        let range = header("content-range");
        let numbers: Vec<usize> = range.split([' ', '-', '/']).filter_map(|it| it.parse().ok()).collect();
        let [first, last, size] = numbers[..] else { panic!("{range}") };
        assert!(first <= last && last < size && size == PUBLIC.len(), "{range}");
        assert_eq!(header("content-length"), (last - first + 1).to_string());
    }
    response.status < 400
}

/// Nothing under `/admin` is passed on. The header `Page` is a page with `ssi` commands.
fn nginx(proxy: &mut Offline, input: &[u8]) -> bool {
    let outcome = send(proxy, CLIENT, input).outcome;
    if let Some(forwarded) = &outcome.upstream {
        assert!(!values(&forwarded.headers, "x-uri").concat().starts_with("/admin"));
    }
    outcome.upstream.is_some() || outcome.response.is_some_and(|response| response.status < 400)
}

const NGINX_CONF: &str = r#"events {} http {
    access_log off;
    map $http_user_agent $kind { default other; ~*^bot/(?<version>\d+) bot$version; }
    geo $network { default far; 192.0.2.0/24 near; }
    split_clients $cookie_id $half { 50% a; * b; }
    server {
        listen 127.0.0.1:8081;
        root site;
        set_real_ip_from 192.0.2.1; real_ip_header X-Forwarded-For; real_ip_recursive on;
        valid_referers none *.shop.example ~blog;
        secure_link $arg_hash,$arg_until; secure_link_md5 $secure_link_expires$uri;
        add_header X-Seen "$kind $network $half $invalid_referer $secure_link $remote_user" always;
        rewrite ^/old/(.*) /new/$1?from=$arg_to;
        location /admin { deny all; }
        location /page { ssi on; default_type text/html; return 200 $http_page; }
        location /files/ { alias site/; autoindex on; gzip on; expires $http_x_expires; }
        location /moved/ { return 302 $uri; }
        location / { proxy_set_header X-Uri $uri; proxy_pass http://127.0.0.1:3000/app/; }
    }
}"#;

const CLIENT: &str = "192.0.2.1";
const TRUSTED: &str = "10.0.0.1";
/// A file is known by its size, which is in its `ETag`.
const PUBLIC: &[u8] = &[b'a'; 100];
const PRIVATE: &[u8] = b"private";

thread_local! {
    static FORWARDER: RefCell<Offline> = load_keys(
        &folder_with(&[]),
        "server.trusted_proxies = ['10.0.0.0/8', 'fd00::/8']
         tracing.endpoint = 'http://127.0.0.1:4318'
         upstreams.app.servers = ['http://127.0.0.1:3000']
         zones.shop = { hosts = ['*'], upstream = 'app' }",
    )
    .into();

    static NGINX: RefCell<(Offline, TempDir)> = {
        let folder = folder_with(&[("nginx.conf", NGINX_CONF.as_bytes()), ("site/a.txt", PUBLIC)]);
        (load_keys(&folder, "nginx.conf = 'nginx.conf'"), folder).into()
    };

    static FILE_SERVER: RefCell<(Offline, TempDir)> = {
        let public = ["site/index.html", "site/a.txt", "site/a.txt.gz", "site/a.txt.br", "site/docs/index.html"];
        let private = ["private", "site/.env", "site/docs/.git/index.html"];
        let files = [&public.map(|name| (name, PUBLIC))[..], &private.map(|name| (name, PRIVATE))[..]];
        let folder = folder_with(&files.concat());
        for (link, target) in [("site/in", "docs"), ("site/out", "../private"), ("site/up", "..")] {
            symlink(target, folder.path().join(link)).unwrap();
        }
        let keys = "upstreams.site = { folder = 'site', precompressed = true }
                    zones.shop = { hosts = ['*'], upstream = 'site' }";
        (load_keys(&folder, keys), folder).into()
    };
}
