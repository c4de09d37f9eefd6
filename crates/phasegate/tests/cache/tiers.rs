//! Two edges before three parents before one origin.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use phasegate_testbed::{Origin, Proxy, one_zone};

use crate::cache::rig::*;

const KEY: &str = "key = { ignore_params = ['utm'] }";

fn tiers(edge_modules: &str) -> ([Proxy; 2], [Proxy; 3], Origin) {
    let fetches = Arc::new(AtomicUsize::new(0));
    let headers = "Cache-Control: max-age=600\r\nAge: 100\r\nETag: \"v\"\r\n";
    let origin = Origin::new().answering(move |_| reply(200, headers, fetches.fetch_add(1, SeqCst) + 1));
    let parent = config(&origin, &format!("{KEY}\n[cache]\nname = 'parent'"));
    let parents = [0; 3]
        .map(|_| site(&parent.replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']")).start());
    let mut urls = parents.each_ref().map(|parent| format!("http://{}", parent.address("http")));
    let edges = [0; 2].map(|_| {
        urls.rotate_left(1);
        let zone = one_zone(&urls.join("', '"), "balance = 'rendezvous'\nhash_by = 'url'");
        site(&format!("{zone}[zones.shop.modules.cache]\n{KEY}\n{edge_modules}\n[cache]\nname = 'edge'"))
            .start()
    });
    (edges, parents, origin)
}

#[test]
fn each_object_leaves_the_origin_once_and_its_status_and_age_chain() {
    let ([one, other], parents, _origin) = tiers("");
    let stored = "fwd=uri-miss; fwd-status=200; stored";
    for number in 1..=60 {
        let first = one.connect().get("a", &format!("/{number}?utm=1"));
        let second = other.connect().get("a", &format!("/{number}?utm=2"));
        let third = other.connect().get("a", &format!("/{number}"));
        assert_eq!(status(&first), format!("parent; {stored}, edge; {stored}"));
        assert_eq!(status(&second), format!("parent; hit, edge; {stored}"));
        assert_eq!(status(&third), "parent; hit, edge; hit");
        for answer in [first, second, third] {
            assert_eq!(answer.text(), number.to_string());
            assert!(matches!(answer.headers("age")[..], [age] if (100..200).contains(&age.parse().unwrap())));
        }
    }
    let held = parents.each_ref().map(|parent| parent.metric("phasegate_cache_entries"));
    assert!(held.iter().sum::<f64>() == 60.0 && !held.contains(&0.0), "{held:?}");
}

#[test]
fn a_parent_knows_of_credentials_that_the_edge_has_removed() {
    let ([one, other], _parents, _origin) =
        tiers("[[zones.shop.modules.headers.request]]\nremove = ['authorization']");
    assert_eq!(ask(&one, "/", "Authorization: ann\r\n").response().text(), "1");
    assert_eq!(ask(&other, "/", "").response().text(), "2");
    assert_eq!(ask(&other, "/", "Authorization: bob\r\n").response().text(), "3");
}

#[test]
fn an_edge_stores_nothing_that_its_parent_has_checked_the_client_for() {
    let service = Origin::new()
        .answering(|asked| reply(if asked.header("x-key").is_some() { 200 } else { 403 }, "", ""));
    let auth = format!(
        "[[zones.shop.modules.forward_auth.rules]]\nurl = '{}'\nrequest_headers = ['x-key']\ntimeout = '30s'",
        service.url()
    );
    let parent = Rig::new(&auth, |request, number| {
        reply(200, if request.target() == "/" { FRESH } else { "Cache-Control: s-maxage=600\r\n" }, number)
    });
    let zone = one_zone(&format!("http://{}", parent.proxy.address("http")), "");
    let edge = site(&format!("{zone}[zones.shop.modules.cache]")).start();
    for (target, bodies) in [("/", ["1", "2"]), ("/logo", ["3", "3"])] {
        let users = ["X-Key: ann\r\n", "X-Key: bob\r\n"];
        assert_eq!(users.map(|who| ask(&edge, target, who).response().text()), bodies);
        assert_eq!(ask(&edge, target, "").response().status(), 403, "{target}");
    }
}

#[test]
fn a_parent_without_a_cache_tells_an_edge_of_its_check_and_tells_no_client() {
    let service = Origin::new()
        .answering(|asked| reply(if asked.header("x-key").is_some() { 200 } else { 403 }, "", ""));
    let origin = Origin::new().answering(|_| reply(200, FRESH, "secret"));
    let modules = format!(
        "modules.forward_auth.rules = [{{ url = '{}', request_headers = ['x-key'], timeout = '30s' }}]\n\
         modules.headers.request = [{{ remove = ['via'] }}]\n\
         [[zones.shop.modules.responses.rules]]\nwhen = 'http.request.uri.path eq \"/own\"'\n\
         body = 'secret'\nheaders.cache-control = 'max-age=600'",
        service.url()
    );
    let parent = site(&(one_zone(&origin.url(), "") + &modules)).start();
    let zone = one_zone(&format!("http://{}", parent.address("http")), "");
    let edge = site(&format!("{zone}[zones.shop.modules.cache]")).start();
    for target in ["/", "/own"] {
        assert_eq!(ask(&edge, target, "X-Key: ann\r\n").response().text(), "secret");
        assert_eq!(ask(&edge, target, "").response().status(), 403, "{target}");
        let direct = ask(&parent, target, "X-Key: ann\r\n").response();
        assert_eq!((&*direct.text(), direct.header("phasegate-credentials")), ("secret", None));
    }
}
