//! What shadow mode does and leaves undone, with a scripted legacy proxy.

use phasegate_testbed::{Origin, Proxy};

use crate::{
    binary,
    migration::rig::{Witness, causes_after, response, shadowed, skipped},
};

const PASSED: &str = "X-Upstream-Status: 200\r\n";

#[test]
fn the_client_gets_the_legacy_answer_whatever_the_modules_say() {
    let (upstream, legacy) = (Origin::new(), Origin::new());
    let rules = "modules.firewall.rules = [{ action = 'block' }]\n\
                 modules.headers.response = [{ set = { x-new = '1' } }]";
    let proxy = Proxy::start(binary(), &(shadowed(&upstream, &legacy) + rules));
    let request = "POST /a HTTP/1.1\r\nhOST:  shop\r\nContent-Length: 2\r\n\r\nhi";
    let mut client = proxy.connect();
    client.send(request);
    let mut behind = legacy.accept();
    assert_eq!(behind.bytes(request.len()), request.as_bytes());
    let answer = "HTTP/1.1 200 Fine\r\nx-ODD:  1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    behind.send(answer.replace("x-ODD", &format!("{PASSED}x-ODD")));
    assert_eq!(client.bytes(answer.len()), answer.as_bytes());

    assert_eq!(causes_after(&proxy, 1), ["1 legacy passed, new blocked with 403 (firewall)"]);
    assert!(!upstream.has_waiting_connection());
    assert_eq!(proxy.metric("phasegate_shadow_total{result=\"mismatch\""), 1.0);
    assert_eq!(proxy.metric("phasegate_shadow_mismatches_total{kind=\"action\""), 1.0);
    assert_eq!(proxy.metric("phasegate_fallbacks_total{reason=\"shadow\""), 1.0);
}

#[test]
fn no_fetch_is_performed_even_in_a_deep_comparison() {
    for deep in [0, 100] {
        let upstream = Origin::new().answering(|_| response(500, "", "stack trace"));
        let (legacy, pages) = (Origin::new().answering(|_| response(500, PASSED, "Sorry")), Origin::new());
        let rules = format!(
            "shadow.deep = {deep}\nmodules.custom_errors.rules = [{{ url = '{}/sorry', body = 'spare' }}]",
            pages.url()
        );
        let proxy = Proxy::start(binary(), &(shadowed(&upstream, &legacy) + &rules));
        assert_eq!(proxy.connect().get("shop", "/").text(), "Sorry");
        assert_eq!(causes_after(&proxy, 1), [""; 0]);
        assert_eq!(skipped(&proxy, "fetch"), 1.0);
        assert!(!pages.has_waiting_connection());
    }
}

#[test]
fn requests_counted_in_shadow_still_count_once_the_zone_is_served() {
    let (upstream, legacy) = (Origin::saying("new"), Origin::new().answering(|_| response(200, PASSED, "")));
    let config = shadowed(&upstream, &legacy) + "modules.rate_limit.rules = [{ requests = 3, per = '1h' }]";
    let proxy = Proxy::start(binary(), &config);
    assert_eq!([(); 2].map(|()| proxy.connect().get("shop", "/").status()), [200, 200]);
    assert_eq!(causes_after(&proxy, 2), [""; 0]);
    assert_eq!(proxy.metric("phasegate_shadow_total{result=\"match\""), 2.0);
    assert_eq!(
        proxy.write("phasegate.toml", config.replace("'shadow'", "'serve'")).cli("reload", &[]).code,
        0
    );
    assert_eq!([(); 2].map(|()| proxy.connect().get("shop", "/").status()), [200, 429]);
}

#[test]
fn deep_mode_repeats_only_safe_requests_and_compares_whole_bodies() {
    let page = |end: &str| "x".repeat(100_000) + end;
    let upstream = Witness::new(move |request| response(200, "", &page(&request.target()[1..])));
    let legacy = Origin::new().answering(move |_| response(200, PASSED, &page("a")));
    let proxy = Proxy::start(binary(), &(shadowed(&upstream.origin, &legacy) + "shadow.deep = 100"));
    let mut client = proxy.connect();
    client.get("shop", "/a");
    assert_eq!(causes_after(&proxy, 1), [""; 0]);
    client.get("shop", "/b");
    for method in ["POST", "DELETE", "GET"] {
        client.send(format!("{method} /c HTTP/1.1\r\nHost: shop\r\nContent-Length: 1\r\n\r\n1")).response();
    }
    assert_eq!(causes_after(&proxy, 5), ["1 the body differs at status 200"]);
    assert_eq!(upstream.seen(), ["GET /a", "GET /b"]);
}

#[test]
fn deep_mode_takes_a_sample() {
    let upstream = Witness::new(|_| response(200, "", ""));
    let legacy = Origin::new().answering(|_| response(200, PASSED, ""));
    let proxy = Proxy::start(binary(), &(shadowed(&upstream.origin, &legacy) + "shadow.deep = 25"));
    let mut client = proxy.connect();
    (0..400).for_each(|_| _ = client.get("shop", "/"));
    assert_eq!(causes_after(&proxy, 400), [""; 0]);
    // Six standard deviations either way.
    assert!((48..=152).contains(&upstream.seen().len()), "{}", upstream.seen().len());
}

#[test]
fn a_deep_comparison_holds_up_no_client() {
    let (upstream, legacy) = (Origin::new(), Origin::new().answering(|_| response(200, PASSED, "old")));
    let proxy = Proxy::start(binary(), &(shadowed(&upstream, &legacy) + "shadow.deep = 100"));
    let mut client = proxy.connect();
    assert_eq!(client.get("shop", "/first").text(), "old");
    let mut silent = upstream.accept();
    assert_eq!(silent.request().target(), "/first");
    assert_eq!(client.send("DELETE / HTTP/1.1\r\nHost: shop\r\n\r\n").response().text(), "old");
    silent.send(response(200, "", "new"));
    assert_eq!(causes_after(&proxy, 2), ["1 the body differs at status 200"]);
}

#[test]
fn ignored_headers_may_differ() {
    let upstream = Origin::new().answering(|_| response(200, "X-Trace: 1\r\nSet-Cookie: id=1\r\n", ""));
    let headers = format!("{PASSED}X-Trace: 2\r\nSet-Cookie: id=2\r\nServer: nginx\r\n");
    let legacy = Origin::new().answering(move |_| response(200, &headers, ""));
    for (ignored, expected) in [("", &["1 different values of x-trace"][..]), ("'X-TRACE'", &[])] {
        let keys = format!("shadow = {{ deep = 100, ignore_headers = [{ignored}] }}");
        let proxy = Proxy::start(binary(), &(shadowed(&upstream, &legacy) + &keys));
        proxy.connect().get("shop", "/");
        assert_eq!(causes_after(&proxy, 1), expected);
    }
}

#[test]
fn a_zone_that_has_no_upstream_does_not_match() {
    let legacy = Origin::new().answering(|_| response(200, PASSED, ""));
    let module = "modules.redirects.rules = [{ when = 'ssl', to = '/new' }]";
    let proxy = Proxy::start(binary(), &shadowed(&legacy, &legacy).replace("upstream = 'app'", module));
    proxy.connect().get("shop", "/");
    assert_eq!(causes_after(&proxy, 1), ["1 legacy passed, new blocked with 404"]);
}

#[test]
fn a_refusal_matches_the_stock_page_but_not_a_page_of_the_legacy_proxys_own() {
    let legacy = Origin::new().answering(|request| match request.target() {
        "/stock" => response(403, "", "<h1>403 Forbidden</h1><hr><center>nginx</center>"),
        _ => response(403, "", "<h1>Staff only</h1>"),
    });
    let config = shadowed(&legacy, &legacy) + "modules.firewall.rules = [{ action = 'block' }]";
    let proxy = Proxy::start(binary(), &config);
    proxy.connect().get("shop", "/stock");
    assert_eq!(causes_after(&proxy, 1), [""; 0]);
    proxy.connect().get("shop", "/own");
    assert_eq!(causes_after(&proxy, 2), ["1 the body differs at status 403"]);
}

#[test]
fn a_broken_answer_is_skipped() {
    let legacy = Origin::new();
    let proxy = Proxy::start(binary(), &shadowed(&legacy, &legacy));
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n");
    let mut behind = legacy.accept();
    behind.request();
    behind.send("nonsense\r\n\r\n");
    assert_eq!(client.response().status(), 502);
    assert_eq!(causes_after(&proxy, 1), [""; 0]);
    assert_eq!(skipped(&proxy, "no_answer"), 1.0);
}

#[test]
fn a_folder_is_compared_byte_for_byte_without_deep_mode() {
    let legacy = Origin::new().answering(|_| response(200, "Content-Type: image/png\r\n", "same"));
    let config =
        shadowed(&legacy, &legacy).replace(&format!("servers = ['{}']", legacy.url()), "folder = 'public'");
    let site = phasegate_testbed::Site::new(
        binary(),
        &(config + "shadow.ignore_headers = ['x-content-type-options']"),
    );
    site.write("public/a.png", "same").write("public/b.png", "sane");
    let proxy = site.start();
    assert_eq!(["/a.png", "/b.png"].map(|target| proxy.connect().get("a", target).text()), ["same"; 2]);
    assert_eq!(causes_after(&proxy, 2), ["1 the body differs at status 200"]);
}
