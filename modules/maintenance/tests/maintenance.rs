//! Maintenance, from its TOML to what a client gets.

use std::time::Duration;

use phasegate_engine::kit::{Request, Test};
use phasegate_maintenance::Maintenance;

#[test]
fn an_empty_table_closes_the_zone_with_a_page_that_no_cache_keeps() {
    let page = Test::new::<Maintenance>("").get("/");
    assert_eq!((page.status, page.forwarded.is_none()), (503, true));
    assert_eq!((page.header("retry-after"), page.header("cache-control")), (Some("300"), Some("no-store")));
    assert_eq!(Test::new::<Maintenance>("enabled = false").get("/").status, 200);
}

#[test]
fn exceptions_pass() {
    let config = "allow = ['10.0.0.0/8', '::1']\nwhen = 'http.request.uri.path ne \"/up\"'\nfile = 'a.html'";
    let mut test = Test::try_with_files::<Maintenance>(config, &[("a.html", b"<p>{{path}}")]).unwrap();
    assert_eq!(
        ["10.1.2.3", "::1", "11.0.0.0"].map(|ip| test.send(Request::get("/").ip(ip)).status),
        [200, 200, 503]
    );
    assert_eq!(["/up", "/%3C"].map(|path| test.get(path).body), ["upstream", "<p>/&lt;"]);
}

#[test]
fn a_window_opens_and_closes_by_itself() {
    // The kit's clock starts at 22:13:20.
    let mut test =
        Test::new::<Maintenance>("from = 2023-11-14T22:13:30Z\nuntil = '2023-11-14 23:15:00+01:00'");
    let mut after =
        |millis| test.advance(Duration::from_millis(millis)).get("/").header("retry-after").map(String::from);
    assert_eq!([9_999, 1, 89_999, 1].map(&mut after), [None, Some("90".into()), Some("1".into()), None]);
}

#[test]
fn a_mistake_is_refused_even_while_maintenance_is_off() {
    for (key, words) in [
        ("until = 2031-01-01T00:00:00", "with its offset"),
        ("from = 2031-01-01T00:00:00Z\nuntil = 2031-01-01T00:00:00Z", "later than"),
        ("allow = ['10.0.0.256']", "not an IP address"),
        ("file = 'a.html'", "cannot read"),
    ] {
        let error = Test::try_new::<Maintenance>(&format!("enabled = false\n{key}")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
