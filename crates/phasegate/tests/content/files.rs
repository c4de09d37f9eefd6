//! A folder as an upstream.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, symlink},
        net::UnixListener,
    },
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use phasegate_testbed::{Site, program};
use rustix::fs::{Advice, CWD, FileType, Mode, RenameFlags};

use crate::content::{ask, refusal, site};

/// A zone that serves `public`, which has an index. Beside that folder is `secret.txt`.
pub(crate) fn folder(upstream_keys: &str, rest: &str) -> Site {
    let site = site(&format!(
        "[server]\nworkers = 1\nadmin = '127.0.0.1:0'\n\
         [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [[listeners]]\nname = 'h2c'\naddress = '127.0.0.1:0'\nprotocols = ['http2']\n\
         [upstreams.site]\nfolder = 'public'\n{upstream_keys}\n\
         [zones.shop]\nhosts = ['*']\nupstream = 'site'\n{rest}"
    ));
    site.write("public/index.html", "home").write("secret.txt", "secret");
    site
}

fn write_at(site: &Site, name: &str, contents: &str, seconds: u64) {
    let file = File::open(site.write(name, contents).path(name)).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

#[test]
fn paths_lead_to_files_indexes_and_redirects() {
    let site = folder("index = ['index.html', 'home.txt']\ntypes = { GPX = 'application/gpx+xml' }", "");
    for name in [
        "docs/home.txt",
        "a b/index.html",
        "evil.example/index.html",
        "\\evil.example/index.html",
        "bare/é.CSS",
        "t.gpx",
        "LICENSE",
    ] {
        site.write(&format!("public/{name}"), name);
    }
    site.write("public/.env", "secret").write("public/.git/config", "secret").write("public/empty.js", "");
    site.write("public/.well-known/a.json", "known").write("public/.well-known/.key", "secret");
    let proxy = site.start();
    let mut client = proxy.connect();
    for (target, body, content_type) in [
        ("/?a=1", "home", "text/html"),
        ("/docs/", "docs/home.txt", "text/plain; charset=utf-8"),
        ("/bare/%C3%A9.CSS", "bare/é.CSS", "text/css"),
        ("/t.gpx", "t.gpx", "application/gpx+xml"),
        ("/LICENSE", "LICENSE", "application/octet-stream"),
        ("/empty.js", "", "text/javascript"),
        ("/.well-known/a.json", "known", "application/json"),
    ] {
        let got = ask(&mut client, "GET", target, "");
        assert_eq!((got.status(), &*got.text(), got.header("content-type")), (200, body, Some(content_type)));
        let head = ask(&mut client, "HEAD", target, "");
        assert_eq!(head.header("content-length"), Some(&*body.len().to_string()));
    }
    for (target, location) in [
        ("/docs?a=%26", "/docs/?a=%26"),
        ("/a%20b", "/a%20b/"),
        ("//evil.example", "/evil.example/"),
        ("/%5Cevil.example", "/%5Cevil.example/"),
        ("/\\evil.example", "/%5Cevil.example/"),
        ("//other.example/%2e%2e/docs", "/docs/"),
    ] {
        let got = ask(&mut client, "GET", target, "");
        assert_eq!((got.status(), got.header("location")), (301, Some(location)), "{target}");
    }
    let long = format!("/{}", "x".repeat(5000));
    for target in
        ["/none", "/bare", "/bare/", "/t.gpx/", "/.env", "/%2egit/config", "/.well-known/.key", &long]
    {
        assert_eq!(ask(&mut client, "GET", target, "").status(), 404, "{target}");
        assert_eq!(ask(&mut client, "HEAD", target, "").status(), 404, "{target}");
    }
}

#[test]
fn each_file_is_served_under_its_own_escaped_name() {
    let pieces: [&[u8]; 10] = [b"a", b" ", b"%20", b"%", b"%25", b";", b"#", b"?", b"\n", b"\xff"];
    let names =
        || pieces.iter().flat_map(|first| pieces.iter().map(move |second| [b"x", *first, *second].concat()));
    for modules in ["", "modules.firewall.rules = [{ when = 'ssl', action = 'block' }]"] {
        let site = folder("", modules);
        names()
            .for_each(|name| fs::write(site.path("public").join(OsStr::from_bytes(&name)), &name).unwrap());
        let proxy = site.start();
        let mut client = proxy.connect();
        for name in names() {
            let escaped: String = name.iter().map(|byte| format!("%{byte:02x}")).collect();
            assert_eq!(client.get("a", &format!("/{escaped}")).body, name, "{escaped}");
        }
        proxy.write("public/x\\a", "backslash");
        assert_eq!(client.get("a", "/x%5Ca").text(), "backslash");
        assert_eq!(client.get("a", "/x;a").text(), "x;a");
        assert_eq!(client.get("a", "/x%a").text(), "x%a");
        assert_eq!(client.get("a", "/xaa;a").status(), 404);
    }
}

#[test]
fn a_folder_gets_no_slash_that_the_zone_would_take_off_again() {
    for (modules, location) in [
        ("modules.normalization = { trailing_slash = 'remove', action = 'redirect' }", None),
        (
            r#"modules.redirects.rules = [{ when = 'http.request.uri.path eq "/docs/"', to = "https://{{host}}/docs" }]"#,
            None,
        ),
        (
            r#"modules.redirects.rules = [{ when = 'http.request.uri.path eq "/docs/"', to = "/manual" }]"#,
            Some("/docs/?a"),
        ),
    ] {
        let site = folder("", modules);
        site.write("public/docs/index.html", "docs");
        let got = site.start().connect().get("a", "/docs?a");
        assert_eq!(
            (got.header("location"), got.text() == "docs"),
            (location, location.is_none()),
            "{modules}"
        );
    }
}

#[test]
fn other_methods_get_405_and_are_not_asked_for_their_body() {
    let proxy = folder("", "").start();
    let mut client = proxy.connect();
    let refused = client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi").response();
    assert_eq!((refused.status(), refused.header("allow")), (405, Some("GET, HEAD")));
    assert_eq!(client.get("a", "/").text(), "home");
    assert_eq!(ask(&mut client, "PUT", "/", "Content-Length: 9\nExpect: 100-continue").status(), 405);
    assert_eq!(client.rest().unwrap(), b"");
}

#[test]
fn a_redirect_follows_the_clients_path_and_not_the_rewritten_one() {
    let rule = |from, to| {
        format!(
            "[[zones.shop.modules.rewrites.rules]]\nwhen = 'http.request.uri.path eq \"{from}\"'\npath = '{to}'\n"
        )
    };
    let site = folder("", &(rule("/help", "/docs") + &rule("/help/", "/docs")));
    site.write("public/docs/index.html", "docs");
    let proxy = site.start();
    assert_eq!(proxy.connect().get("a", "/help").header("location"), Some("/help/"));
    assert_eq!(proxy.connect().get("a", "/help/").text(), "docs");
}

#[test]
fn the_fallback_page_answers_for_what_is_missing_but_not_for_what_is_hidden() {
    let site = folder("fallback_page = '/index.html'", "");
    site.write("public/assets/app.js", "app");
    let proxy = site.start();
    for target in ["/users/a.b", "/assets", "/assets/", "/assets/app.js/x"] {
        let got = proxy.connect().get("a", target);
        assert_eq!(
            (got.status(), &*got.text(), got.header("content-type")),
            (200, "home", Some("text/html"))
        );
    }
    assert_eq!(proxy.connect().get("a", "/assets/app.js").text(), "app");
    assert_eq!(proxy.connect().get("a", "/.env").status(), 404);
}

#[test]
fn conditions_and_ranges_follow_the_validators() {
    let site = folder("", "");
    write_at(&site, "public/a.txt", "0123456789abcdef", 1_700_000_000);
    let proxy = site.start();
    let mut client = proxy.connect();
    let whole = client.get("a", "/a.txt");
    let [tag, date] = ["etag", "last-modified"].map(|it| whole.header(it).unwrap());
    assert_eq!(whole.header("accept-ranges"), Some("bytes"));
    assert_ne!(date, "Tue, 14 Nov 2023 22:13:20 GMT", "a build may give every release that time");
    for (headers, status, range, body) in [
        (format!("If-None-Match: {tag}"), 304, None, ""),
        (format!("If-Modified-Since: {date}"), 304, None, ""),
        ("If-Match: \"other\"".into(), 412, None, "412 Precondition Failed\n"),
        (format!("Range: bytes=2-4\nIf-Range: {tag}"), 206, Some("bytes 2-4/16"), "234"),
        ("Range: bytes=-2".into(), 206, Some("bytes 14-15/16"), "ef"),
        ("Range: bytes=2-4\nIf-Range: \"other\"".into(), 200, None, "0123456789abcdef"),
        ("Range: bytes=16-".into(), 416, Some("bytes */16"), "416 Range Not Satisfiable\n"),
    ] {
        let got = ask(&mut client, "GET", "/a.txt", &headers);
        assert_eq!(
            (got.status(), got.header("content-range"), &*got.text()),
            (status, range, body),
            "{headers}"
        );
    }
}

#[test]
fn a_tag_follows_the_bytes_of_a_file_whatever_its_time() {
    let site = folder("", "");
    write_at(&site, "public/a.txt", "first", 1);
    write_at(&site, "public/copy.txt", "first", 1_700_000_000);
    let proxy = site.start();
    let old = proxy.connect().get("a", "/a.txt");
    let tag = old.header("etag").unwrap();
    assert_eq!(old.header("last-modified"), None);
    assert_eq!(proxy.connect().get("a", "/copy.txt").header("etag"), Some(tag));

    write_at(&proxy, "public/a.txt", "other", 1);
    for condition in [
        format!("If-None-Match: {tag}"),
        format!("If-Range: {tag}\nRange: bytes=2-"),
        "If-Modified-Since: Thu, 01 Jan 1970 00:00:01 GMT".into(),
        "If-Range: Thu, 01 Jan 1970 00:00:01 GMT\nRange: bytes=2-".into(),
    ] {
        let got = ask(&mut proxy.connect(), "GET", "/a.txt", &condition);
        assert_eq!((got.status(), &*got.text()), (200, "other"), "{condition}");
    }
}

#[test]
fn a_large_file_that_is_overwritten_is_cut_short_and_gets_another_tag() {
    const SIZE: usize = 128 << 20;
    let site = folder("", "");
    let file = File::create(site.path("public/large")).unwrap();
    file.set_len(SIZE as u64).unwrap();
    let proxy = site.start();
    let mut client = proxy.connect();
    let head = client.send("GET /large HTTP/1.1\r\nHost: a\r\n\r\n").head();
    file.write_all_at(b"new", 0).unwrap();
    assert!(client.rest().unwrap_or_default().len() < SIZE);
    proxy.wait_for_log("the file changed");
    assert_ne!(ask(&mut proxy.connect(), "HEAD", "/large", "").header("etag"), head.header("etag"));
}

#[test]
fn the_best_precompressed_file_is_sent_unless_it_is_stale() {
    let site = folder("precompressed = true", "");
    for (name, time) in [("a.js", 10), ("a.js.br", 10), ("a.js.gz", 10), ("a.js.zst", 9), ("alone.js.gz", 10)]
    {
        write_at(&site, &format!("public/{name}"), name, time);
    }
    let proxy = site.start();
    let mut tags = BTreeMap::new();
    for (accepted, body, coding) in [
        ("gzip, br, zstd", "a.js.br", Some("br")),
        ("gzip, br;q=0.5, zstd", "a.js.gz", Some("gzip")),
        ("zstd", "a.js", None),
        ("br;q=0", "a.js", None),
    ] {
        let got = ask(&mut proxy.connect(), "GET", "/a.js", &format!("Accept-Encoding: {accepted}"));
        assert_eq!((&*got.text(), got.header("content-encoding")), (body, coding));
        tags.insert(body, got.header("etag").unwrap().to_owned());
        assert_eq!(
            [got.header("vary"), got.header("content-type")],
            ["Accept-Encoding", "text/javascript"].map(Some)
        );
    }
    let holding = |file| format!("Accept-Encoding: gzip\nIf-None-Match: {}", tags[file]);
    assert_eq!(ask(&mut proxy.connect(), "GET", "/a.js", &holding("a.js.br")).status(), 200);
    let fresh = ask(&mut proxy.connect(), "GET", "/a.js", &holding("a.js.gz"));
    assert_eq!((fresh.status(), fresh.header("vary")), (304, Some("Accept-Encoding")));
    assert_eq!(ask(&mut proxy.connect(), "GET", "/alone.js", "Accept-Encoding: gzip").status(), 404);
    assert_eq!(["/a.js.gz", "/alone.js.gz"].map(|it| proxy.connect().get("a", it).status()), [404, 200]);
}

#[test]
fn no_path_leaves_the_folder_or_gets_past_the_firewall() {
    let block = "[[zones.shop.modules.firewall.rules]]\naction = 'block'\n\
                 when = 'starts_with(http.request.uri.path, \"/private\")'";
    for rules in ["", block] {
        let site = folder("precompressed = true", rules);
        site.write("public/private/a", "private");
        for (link, target) in [("out", "../secret.txt"), ("up", ".."), ("index.html.gz", "../secret.txt")] {
            symlink(target, site.path("public").join(link)).unwrap();
        }
        symlink(site.path("secret.txt"), site.path("public/absolute")).unwrap();
        symlink("../index.html", site.path("public/private/home")).unwrap();
        rustix::fs::mknodat(CWD, site.path("public/pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let _socket = UnixListener::bind(site.path("public/socket")).unwrap();
        let proxy = site.start();
        let get = |target: &str| ask(&mut proxy.connect(), "GET", target, "Accept-Encoding: gzip");

        for up in ["../", "%2e%2e/", "..%2f", "%252e%252e%252f", "..\\", "..;/", "private/../../", "up/"] {
            // The firewall also reads the path as it was sent.
            let status = if rules == block && up.starts_with("private") { 403 } else { 404 };
            assert_eq!(get(&format!("/{up}secret.txt")).status(), status, "{up}");
        }
        for target in
            ["/out", "/absolute", "/pipe", "/socket", &format!("/{}", proxy.path("secret.txt").display())]
        {
            assert_eq!(get(target).status(), 404, "{target}");
        }
        assert_eq!(get("/index.html%00.png").status(), 400);
        assert_eq!(get("/").text(), "home");
        for target in ["//private/a", "/x/../%70rivate/a", "/private%2fa", "/private/home"] {
            assert_eq!(get(target).status(), if rules.is_empty() { 200 } else { 403 }, "{target}");
        }
        for target in ["/private;x/a", "/%2570rivate%2fa"] {
            assert_eq!(get(target).status(), if rules.is_empty() { 404 } else { 403 }, "{target}");
        }
    }
}

#[test]
fn a_folder_that_keeps_turning_into_a_link_never_leads_out() {
    let site = folder("", "");
    site.write("public/a/secret.txt", "harmless");
    symlink("..", site.path("public/b")).unwrap();
    let (proxy, is_done) = (site.start(), AtomicBool::new(false));
    let (a, b, mut client) = (proxy.path("public/a"), proxy.path("public/b"), proxy.connect());
    let mut bodies = std::collections::BTreeSet::new();
    let started = std::time::Instant::now();
    let is_late = || started.elapsed() > phasegate_testbed::PATIENCE;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && !is_late() {
                rustix::fs::renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE).unwrap();
            }
        });
        for round in 0.. {
            if (round >= 300 && bodies.len() >= 2) || is_late() {
                break;
            }
            bodies.insert(client.get("a", "/a/secret.txt").text());
        }
        is_done.store(true, Relaxed);
    });
    assert_eq!(Vec::from_iter(bodies), ["404 Not Found\n", "harmless"]);
}

#[test]
fn a_deploy_that_swaps_the_root_takes_effect_at_once() {
    let site = folder("", "");
    fs::rename(site.path("public"), site.path("v1")).unwrap();
    symlink("v1", site.write("v2/index.html", "second").path("public")).unwrap();
    let proxy = site.start();
    let mut client = proxy.connect();
    assert_eq!(client.get("a", "/").text(), "home");
    symlink(proxy.path("v2"), proxy.path("next")).unwrap();
    fs::rename(proxy.path("next"), proxy.path("public")).unwrap();
    assert_eq!(client.get("a", "/").text(), "second");

    fs::remove_file(proxy.path("public")).unwrap();
    assert_eq!(client.get("a", "/").status(), 502);
    proxy.wait_for_log("cannot read public");
}

#[test]
fn a_file_that_is_not_in_memory_arrives_whole_by_either_protocol() {
    let (site, mut contents) = (folder("", ""), vec![0; 1_000_001]);
    fastrand::Rng::with_seed(1).fill(&mut contents);
    let file = File::open(site.write("public/big", &contents).path("public/big")).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    let proxy = site.start();
    assert!(ask(&mut proxy.connect(), "GET", "/big", "Range: bytes=70000-").body == contents[70_000..]);
    let output = Command::new(program("curl", "scripts/install-test-tools"))
        .args(["-qsS", "--noproxy", "*", "-m", "60", "--http2-prior-knowledge"])
        .arg(format!("http://{}/big", proxy.address("h2c")))
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout == contents);
}

#[test]
fn a_huge_file_takes_no_memory_and_is_cut_short_if_it_shrinks() {
    let site = folder("", "");
    let file = File::create(site.path("public/huge")).unwrap();
    file.set_len(8 << 30).unwrap();
    let proxy = site.start();
    let before = proxy.metric("process_resident_memory_bytes");
    let mut client = proxy.connect();
    let head = client.send("GET /huge HTTP/1.1\r\nHost: a\r\n\r\n").head();
    assert_eq!(head.header("content-length"), Some("8589934592"));
    client.bytes(64 << 20);
    assert_eq!(proxy.connect().get("a", "/").text(), "home");
    assert!(proxy.metric("process_resident_memory_bytes") < before + f64::from(32 << 20));

    file.set_len(0).unwrap();
    assert!(client.rest().unwrap_or_default().len() < 64 << 20);
    proxy.wait_for_log("the file shrank");
}

#[test]
fn check_names_mistakes() {
    for (keys, message) in [
        ("servers = ['http://127.0.0.1:1']", r#""servers" has no use in an upstream with a "folder""#),
        ("Retries = 1", r#""Retries" has no use"#),
        ("[upstreams.app]\nservers = ['http://127.0.0.1:1']\nindex = []", r#"without a "folder""#),
        ("index = ['../a']", "write a file's name"),
        ("fallback_page = '../secret.txt'", "within the folder"),
        ("types = { 'tar.gz' = 'a/b' }", "last dot"),
        ("types = { 'text/plain' = 'txt' }", "last dot"),
        ("precompresed = true", "precompressed"),
        ("[upstreams.b]\nfolder = 'pubic'", "cannot read pubic: No such file"),
        ("[upstreams.b]\nfolder = 'secret.txt'", "it is not a folder"),
        ("[upstreams.b]\nfolder = ''", "this is empty"),
    ] {
        let said = refusal(&folder(keys, ""));
        assert!(said.contains(message), "{said}");
    }
    let ran = folder("fallback_page = 'app.html'", "").cli("check", &[]);
    assert!(ran.code == 0 && ran.stderr.contains("no such file"), "{ran:?}");
}
