//! Copies of requests.

use phasegate::{
    kit::{Request, Test},
    modules::Mirror,
};
use phasegate_testbed::{Origin, Proxy, one_zone};

use crate::binary;

fn start(origin: &Origin, copy: &Origin) -> Proxy {
    let rule = format!("modules.mirror.rules = [{{ url = '{}', timeout = '30s' }}]", copy.url());
    Proxy::start(binary(), &(one_zone(&origin.url(), "") + &rule))
}

#[test]
fn the_copy_is_the_request_and_nobody_waits_for_it() {
    let (origin, copy) = (Origin::saying("real"), Origin::new());
    let proxy = start(&origin, &copy);
    let post = "POST /a%2Fb?c HTTP/1.1\r\nHost: shop.example\r\nX-A: 1\r\nContent-Length: 2\r\n\r\nhi";
    assert_eq!(proxy.connect().send(post).response().text(), "real");
    let copied = copy.accept().request();
    assert_eq!((copied.first_line(), &*copied.text()), ("POST /a%2Fb?c HTTP/1.1", "hi"));
    assert_eq!(
        ["host", "x-a", "x-forwarded-for"].map(|name| copied.header(name).unwrap()),
        ["shop.example", "1", "127.0.0.1"]
    );
}

#[test]
fn copies_to_a_silent_server_are_dropped_beyond_the_limit() {
    let (origin, copy) = (Origin::saying("real"), Origin::new());
    let proxy = start(&origin, &copy);
    let mut client = proxy.connect();
    (0..300).for_each(|_| assert_eq!(client.get("a", "/").text(), "real"));
    assert_eq!(proxy.metric("phasegate_module_failures_total"), 300.0 - 256.0);
}

#[test]
fn only_a_share_is_copied_and_no_large_body() {
    let mut test = Test::new::<Mirror>(
        "max_body_size = 4\nrules = [{ url = 'http://copy', when = 'http.request.method eq \"POST\"' }]",
    );
    let mut copies = |body: &str| test.send(Request::post("/").body(body)).dispatched.len();
    assert_eq!([copies("1234"), copies("12345")], [1, 0]);
    assert!(test.get("/").dispatched.is_empty());

    let (origin, copy) = (Origin::saying("real"), Origin::saying("copy"));
    let rule = format!("modules.mirror.rules = [{{ url = '{}', share = 25 }}]", copy.url());
    let proxy = Proxy::start(binary(), &(one_zone(&origin.url(), "") + &rule));
    let mut client = proxy.connect();
    (0..1000).for_each(|_| _ = client.get("a", "/"));
    let copied = proxy.metric("phasegate_module_events_total");
    assert!((150.0..350.0).contains(&copied), "{copied}");
}
