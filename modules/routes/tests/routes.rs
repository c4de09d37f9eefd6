//! Routes, from their TOML to the upstream that is asked.

use phasegate_engine::kit::{Response, Test};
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
fn an_unknown_upstream_is_refused() {
    let error = Test::try_new::<Routes>("rules = [{ upstream = 'othr' }]").err().unwrap();
    assert!(error.contains(r#"did you mean "other"?"#), "{error}");
}
