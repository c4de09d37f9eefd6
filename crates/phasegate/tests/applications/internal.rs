//! `try_files` and `X-Accel-Redirect`.

use phasegate_testbed::{Message, Origin, Site};

use super::{answer, post, site};

/// An application that sends the client to wherever its request's `To` header says.
fn application() -> Origin {
    Origin::new().answering(|request| {
        let of_download = "Content-Type: application/pdf\r\nContent-Disposition: attachment\r\nCache-Control: private\r\n\
                           Set-Cookie: a=1\r\nETag: \"empty\"\r\nX-Accel-Buffering: no\r\nX-Accel-Expires: 0\r\n";
        let redirect: String = request.headers("to").iter().map(|to| format!("X-Accel-Redirect: {to}\r\n")).collect();
        let mapping = request.header("x-accel-mapping").unwrap_or("");
        answer(200, &(redirect + of_download), &format!("{}{mapping}", request.first_line()))
    })
}

/// With the folder `files`, which only internal redirects to `/private/` reach.
fn with_files(origin: &Origin, rest: &str) -> Site {
    let routes = "[upstreams.files]\nfolder = 'files'\n\
                  [[zones.shop.modules.routes.rules]]\nwhen = 'starts_with(http.request.uri.path, \"/private/\")'\n\
                  internal = true\nstrip_prefix = '/private/'\nupstream = 'files'\n";
    let site = site(&origin.url(), "", &format!("{routes}{rest}"));
    site.write("files/a b.pdf", "the report").write("files/locked.pdf", "locked");
    site
}

#[track_caller]
fn assert_no_accel(response: &Message) {
    for name in ["x-accel-redirect", "x-accel-buffering", "x-accel-expires"] {
        assert_eq!(response.header(name), None);
    }
}

#[test]
fn an_application_hands_a_download_to_a_route_that_clients_cannot_reach() {
    let origin = application();
    let proxy = with_files(&origin, "").start();
    let mut client = proxy.connect();
    for to in ["/private/a%20b.pdf", "/private/a b.pdf?x=1"] {
        let download = post(&mut client, "/download", &format!("To: {to}\r\n"), b"form");
        assert_eq!(download.text(), "the report");
        let names = ["content-type", "content-disposition", "cache-control", "set-cookie"];
        assert_eq!(
            names.map(|name| download.headers(name)),
            [["application/pdf"], ["attachment"], ["private"], ["a=1"]]
        );
        assert_ne!(download.header("etag"), Some("\"empty\""));
        assert_no_accel(&download);
    }
    let part = client
        .send("GET / HTTP/1.1\r\nHost: a\r\nTo: /private/a%20b.pdf\r\nRange: bytes=4-\r\n\r\n")
        .response();
    assert_eq!((part.status(), &*part.text()), (206, "report"));
    let missing = post(&mut client, "/", "To: /private/none.pdf\r\n", b"");
    assert_eq!((missing.status(), missing.header("content-disposition")), (404, None));

    for target in
        ["/private/a%20b.pdf", "//private/a%20b.pdf", "/%70rivate;x/a%20b.pdf", "/x/../private/a%20b.pdf"]
    {
        assert_eq!(client.get("a", target).status(), 404, "{target}");
    }
    let plain = post(&mut client, "/", "X-Accel-Mapping: /=/private/\r\n", b"");
    assert_eq!(plain.text(), "POST / HTTP/1.1");
    assert_no_accel(&plain);
}

#[test]
fn a_redirect_that_cannot_be_obeyed_is_a_logged_502() {
    let origin = application();
    let again =
        "[[zones.shop.modules.routes.rules]]\nwhen = 'http.request.uri.path eq \"/again\"'\nupstream = 'app'";
    let proxy = with_files(&origin, again).start();
    for (to, why) in [
        ("/elsewhere", "no route takes /elsewhere"),
        ("@named", "it is not a path"),
        ("/private/../phasegate.toml", "its path has a .. or a NUL"),
        ("/private/a\r\nTo: /private/b", "the response has several"),
        ("/again", "it follows ten internal redirects"),
    ] {
        let response = post(&mut proxy.connect(), "/", &format!("To: {to}\r\n"), b"");
        assert_eq!(response.status(), 502, "{to}");
        assert_no_accel(&response);
        proxy.wait_for_log(&format!("cannot obey the upstream's X-Accel-Redirect: {why}"));
    }
}

#[test]
fn the_new_target_is_protected_and_nothing_counts_twice() {
    let origin = application();
    let rules = "[[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.uri.path eq \"/locked.pdf\"'\naction = 'block'\n\
                 [[zones.shop.modules.rate_limit.rules]]\nrequests = 4\nper = '1h'\n\
                 [[zones.shop.modules.basic_auth.rules]]\nusers_file = 'users'";
    let site = with_files(&origin, rules);
    site.write("users", "ann:{SHA}qvTGHdzF6KLavt4PO0gs2a6pQ00=\n");
    let proxy = site.start();
    let download = |name| {
        let headers = format!("Authorization: Basic YW5uOmhlbGxv\r\nTo: /private/{name}.pdf\r\n");
        post(&mut proxy.connect(), "/", &headers, b"").status()
    };
    assert_eq!(["locked", "a%20b", "a%20b", "a%20b", "a%20b"].map(download), [403, 200, 200, 200, 429]);
    assert_eq!(proxy.metric(r#"phasegate_module_events_total{module="basic_auth",event="allowed"}"#), 4.0);
}

#[test]
fn files_are_tried_in_order_and_then_the_application() {
    let origin = application();
    let rules = "[[zones.shop.modules.routes.rules]]\nupstream = 'files'\ntry_files = ['{{path}}', '{{path}}.html', '/cache{{path}}/index.html']\n\
                 [[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.uri.path eq \"/draft.html\"'\naction = 'block'";
    let site = with_files(&origin, rules);
    for name in
        ["a", "a.html", "b.html", "cache/b/index.html", "cache/c/index.html", "draft.html", ".env", "x;y"]
    {
        site.write(&format!("files/{name}"), name);
    }
    let proxy = site.start();
    let mut client = proxy.connect();
    for (target, wanted) in [
        ("/a", "a"),
        ("/b?q=1", "b.html"),
        ("/c/", "cache/c/index.html"),
        ("/x;y", "x;y"),
        ("/c/../b", "b.html"),
        ("/d?q=1", "GET /d?q=1 HTTP/1.1"),
        ("/.env", "GET /.env HTTP/1.1"),
        ("/draft", "403 Forbidden\n"),
    ] {
        assert_eq!(client.get("a", target).text(), wanted, "{target}");
    }
    assert_eq!(post(&mut client, "/a", "", b"form").text(), "POST /a HTTP/1.1");
}

#[test]
fn explain_follows_each_redirect() {
    let origin = Origin::new();
    let site = with_files(
        &origin,
        "[[zones.shop.modules.routes.rules]]\nupstream = 'files'\ntry_files = ['{{path}}.pdf']",
    );
    let tried = site.cli("explain", &["http://a/locked"]).stdout;
    assert!(
        tried.contains("looks for /locked.pdf in files") && tried.contains("starts again with /locked.pdf"),
        "{tried}"
    );
    let handed = site
        .cli("explain", &["http://a/download", "--upstream-header", "X-Accel-Redirect: /private/locked.pdf"]);
    let words =
        ["starts again with /private/locked.pdf", "answers 200 (read from the folder)", "Content-Length: 6"];
    assert!(words.iter().all(|words| handed.stdout.contains(words)), "{handed}");
}

#[test]
fn each_mistake_in_a_route_is_refused_with_what_to_write() {
    for (keys, words) in [
        ("upstream = 'app'\ntry_files = ['{{path}}']", r#"has a "folder" and no servers"#),
        ("upstream = 'files'\ntry_files = ['$uri', '@app']", "with {{path}} for the request's"),
        ("upstream = 'files'\ntry_files = ['/../{{path}}']", "write a path in the folder"),
        ("upstream = 'app'\ncookie_paths = [{ from = '/', to = '/; Secure' }]", "cannot add others"),
        ("upstream = 'files'\ntry_files = []", "from 1 to 8"),
        ("upstream = 'files'\ninternal = true", r#"needs "when""#),
        ("upstream = 'files'\nstrip_prefix = '/a/'", "needs internal = true"),
        ("upstream = 'app'\ncookie_domains = [{ from = 'a', to = '{{host}}' }]", "write {{hostname}}"),
    ] {
        let ran = with_files(&Origin::new(), &format!("[[zones.shop.modules.routes.rules]]\n{keys}"))
            .cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(words), "{keys}: {ran}");
    }
}

#[test]
fn an_earlier_route_does_not_open_an_internal_one() {
    let origin = application();
    let routes = "[upstreams.files]\nfolder = 'files'\n[zones.shop.modules.routes]\nrules = [\
                  { try_files = ['{{path}}'], upstream = 'files' }, { upstream = 'app' },\
                  { when = 'starts_with(http.request.uri.path, \"/private/\")', internal = true, upstream = 'files' }]";
    let site = site(&origin.url(), "", routes);
    site.write("files/private/a", "secret");
    let proxy = site.start();
    assert_eq!(proxy.connect().get("a", "/private/a").status(), 404);
    assert_eq!(post(&mut proxy.connect(), "/", "To: /private/a\r\n", b"").text(), "secret");
}

#[test]
fn the_response_keeps_the_rules_and_the_privacy_of_the_first_target() {
    let count = std::sync::atomic::AtomicU32::new(0);
    let origin = Origin::new().answering(move |request| match request.target() {
        "/download" => answer(
            200,
            "X-Accel-Redirect: /inner\r\nCache-Control: private\r\nSet-Cookie: a=1; Path=/old\r\n",
            "",
        ),
        _ => answer(200, "", &count.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string()),
    });
    let modules = "[zones.shop.modules]\ncache.default_lifetime = { 200 = '1m' }\n\
                   headers.response = [{ when = 'http.request.uri.path eq \"/download\"', set = { x-rule = 'first' } }]\n\
                   routes.rules = [{ upstream = 'app', cookie_paths = [{ from = '/old', to = '/new' }] },\
                   { when = 'http.request.uri.path eq \"/inner\"', internal = true, upstream = 'app' }]";
    let proxy = site(&origin.url(), "", modules).start();
    let [first, second] = [(); 2].map(|()| proxy.connect().get("a", "/download"));
    assert_eq!([first.text(), second.text()], ["0", "1"]);
    assert_eq!([first.header("x-rule"), first.header("set-cookie")], [Some("first"), Some("a=1; Path=/new")]);
}
