//! Routes, from their TOML to the upstream that is asked.

use phasegate_engine::kit::{Request, Response, Test};
use phasegate_routes::Routes;

#[test]
fn the_first_match_chooses_and_the_rest_go_to_the_zones_upstream() {
    let mut test = Test::new::<Routes>(
        r#"rules = [
            { when = 'http.request.uri.path eq "/api/own"', upstream = "app" },
            { when = 'starts_with(http.request.uri.path, "/api/")', upstream = "other" },
        ]"#,
    );
    let chosen = ["/api/own", "/api/a", "/"].map(|target| test.get(target).forwarded.unwrap().upstream);
    assert_eq!(chosen, ["app", "other", "app"]);
}

#[test]
fn only_the_chosen_route_maps_redirects() {
    let mut test = Test::new::<Routes>(
        r#"[[rules]]
        when = 'http.request.uri.path eq "/api"'
        upstream = "other"
        redirects = [{ from = "http://inner/", to = "https://{{host}}/api/" }]"#,
    );
    test.upstream(
        Response::new(302).header("Location", "http://inner/a?b").header("Refresh", "5; URL=http://inner/c"),
    );
    let mapped = test.get("/api");
    assert_eq!(mapped.header("location"), Some("https://test.example/api/a?b"));
    assert_eq!(mapped.header("refresh"), Some("5; URL=https://test.example/api/c"));
    assert_eq!(test.get("/").header("location"), Some("http://inner/a?b"));

    test.upstream(Response::new(302).header("Location", "http://elsewhere/"));
    assert_eq!(test.get("/api").header("location"), Some("http://elsewhere/"));
}

#[test]
fn a_url_of_the_requests_scheme_keeps_the_clients_port() {
    for (to, forwarded_host, location) in [
        ("{{scheme}}://{{host}}/", None, "http://test.example:8080/a"),
        ("http://www.{{host}}{{path}}", None, "http://www.test.example:8080/a"),
        ("//{{host}}/", None, "//test.example:8080/a"),
        ("{{scheme}}://{{host}}/", Some("test.example:81"), "http://test.example:81/a"),
        ("{{scheme}}://{{host}}/", Some("test.example"), "http://test.example/a"),
        ("https://{{host}}/", None, "https://test.example/a"),
        ("{{scheme}}://{{host}}:9/", None, "http://test.example:9/a"),
        ("{{scheme}}://{{host}}.cdn.example/", None, "http://test.example.cdn.example/a"),
        ("{{scheme}}://{{hostname}}/", None, "http://test.example/a"),
        ("/{{host}}/", None, "/test.example/a"),
    ] {
        let rules = format!(
            "rules = [{{ upstream = 'app', redirects = [{{ from = 'http://inner/', to = '{to}' }}] }}]"
        );
        let mut test = Test::new::<Routes>(&rules);
        test.upstream(Response::new(302).header("Location", "http://inner/a"));
        let request = Request::get("http://test.example:8080/");
        let request =
            forwarded_host.into_iter().fold(request, |request, it| request.header("X-Forwarded-Host", it));
        assert_eq!(test.send(request).header("location"), Some(location), "{to}");
    }
}

#[test]
fn an_unknown_upstream_is_refused() {
    let error = Test::try_new::<Routes>("rules = [{ upstream = 'othr' }]").err().unwrap();
    assert!(error.contains(r#"did you mean "other"?"#), "{error}");
}

fn split(app: u32, other: u32, sticky: &str) -> Test {
    let shares =
        format!("{{ upstream = 'app', weight = {app} }}, {{ upstream = 'other', weight = {other} }}");
    Test::new::<Routes>(&format!("[[rules]]\nsplit = [{shares}]\n{sticky}"))
}

/// For each of 4,000 requests, whether it went to `other`.
fn on_other(test: &mut Test, request: impl Fn(u32) -> Request) -> Vec<bool> {
    (0..4000).map(|n| test.send(request(n)).forwarded.unwrap().upstream == "other").collect()
}

#[track_caller]
fn assert_share(chosen: &[bool], percent: usize) {
    let count = chosen.iter().filter(|&&chosen| chosen).count();
    assert!(count.abs_diff(percent * 40) < 100, "{count} of 4000 is not {percent}%");
}

#[test]
fn requests_are_shared_by_weight() {
    for (app, other, percent) in [(95, 5, 5), (1, 1, 50), (250_000, 750_000, 75)] {
        assert_share(&on_other(&mut split(app, other, ""), |_| Request::get("/")), percent);
    }
}

#[test]
fn raising_a_weight_moves_clients_only_to_that_upstream() {
    let keyed = |n: u32| {
        Request::get("/").header("X-User", n.to_string()).header("Cookie", format!("a=b; lane={n:016x}"))
    };
    for sticky in [r#"sticky.by = 'http.request.headers["x-user"]'"#, "sticky.cookie = 'lane'"] {
        let [none, few, more] =
            [0, 10, 30].map(|weight| on_other(&mut split(100 - weight, weight, sticky), keyed));
        assert!(!none.contains(&true));
        assert_share(&few, 10);
        assert_share(&more, 30);
        assert!(few.iter().zip(&more).all(|(before, after)| before <= after));
    }
}

#[test]
fn an_ipv6_client_keeps_its_place_within_its_network() {
    let mut test = split(1, 1, "sticky.by = 'ip.src'");
    let [first, second] =
        [1, 2].map(|host| on_other(&mut test, |n| Request::get("/").ip(&format!("2001:db8:{n:x}::{host}"))));
    assert_share(&first, 50);
    assert_eq!(first, second);
}

#[test]
fn a_new_client_gets_a_cookie_that_keeps_it_where_it_is() {
    let mut test = split(1, 1, "sticky = { cookie = 'lane', max_age = '1h' }");
    test.upstream(Response::new(200).header("Set-Cookie", "own=1"));
    for _ in 0..50 {
        let first = test.send(Request::get("https://test.example/").header("Cookie", "lane=other"));
        let cookies: Vec<_> = first.headers.iter().filter(|(name, _)| name == "Set-Cookie").collect();
        let (pair, attributes) = cookies[1].1.split_once("; ").unwrap();
        assert_eq!(
            (&*cookies[0].1, attributes),
            ("own=1", "Path=/; HttpOnly; SameSite=Lax; Max-Age=3600; Secure")
        );
        let second = test.send(Request::get("/").header("Cookie", pair));
        assert_eq!(second.headers.iter().filter(|(name, _)| name == "Set-Cookie").count(), 1);
        assert_eq!(second.forwarded.unwrap().upstream, first.forwarded.unwrap().upstream);
    }
}

#[test]
fn a_split_that_cannot_work_is_refused() {
    let one = "split = [{ upstream = 'app', weight = 1 }]";
    for (rule, words) in [
        ("split = [{ upstream = 'app', weight = 0 }]".into(), "a weight above 0"),
        ("split = [{ upstream = 'app', weight = 1 }, { upstream = 'app', weight = 0 }]".into(), "twice"),
        (
            "split = [{ upstream = 'app', weight = 1 }, { upstream = 'othr', weight = 0 }]".into(),
            "did you mean",
        ),
        ("upstream = 'app'\nsticky.by = 'ip.src'".into(), "no effect"),
        (format!("{one}\nupstream = 'app'"), "not both"),
        (format!("{one}\nsticky.cookie = 'a; Domain=b'"), "a cookie's name"),
        (format!("{one}\nsticky.by = 'http.request.body.raw'"), "only firewall rules see the request body"),
        (format!("{one}\nwhen = 'http.request.body.truncated'"), "only firewall rules see the request body"),
    ] {
        let error = Test::try_new::<Routes>(&format!("[[rules]]\n{rule}")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
