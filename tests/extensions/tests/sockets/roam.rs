//! An origin that is chosen at run time, a count of requests in flight, and a `log` phase that waits.

use phasegate_testbed::{Origin, Proxy, eventually};

use crate::sockets::{BINARY, GET, OK, begin, config};

const GRANT: &str = "[tenants]\nnetworks = ['127.0.0.0/8']";

fn roaming(chosen: &Origin, rest: &str) -> Proxy {
    let unused = config(&Origin::new());
    Proxy::start(BINARY, &format!("{unused}[zones.shop.modules.roam]\norigin = '{}'\n{rest}", chosen.url()))
}

#[test]
fn a_chosen_origin_at_a_private_address_needs_a_grant() {
    let origin = Origin::saying("chosen");
    assert_eq!(roaming(&origin, GRANT).connect().get("a", "/").text(), "chosen");
    assert_eq!(roaming(&origin, "").connect().get("a", "/").status(), 502);
}

#[test]
fn a_request_is_in_flight_until_it_is_answered_or_left() {
    let origin = Origin::new();
    let proxy = roaming(&origin, GRANT);
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    assert_eq!(proxy.connect().get("a", "/").status(), 503);
    upstream.send(OK);
    assert_eq!(client.response().status(), 200);

    client.send(GET);
    upstream.head();
    assert_eq!(proxy.connect().get("a", "/").status(), 503);
    drop((client, upstream, origin));
    eventually("the place is free", || (proxy.connect().get("a", "/").status() == 502).then_some(()));
}

#[test]
fn a_log_phase_that_waits_holds_up_no_later_request() {
    let (origin, collector) = (Origin::saying("ok"), Origin::new());
    let proxy = roaming(&origin, &format!("report = '{}'\n{GRANT}", collector.url()));
    let mut client = proxy.connect();
    let unanswered = [(); 3].map(|()| {
        assert_eq!(client.get("a", "/").status(), 200);
        collector.accept()
    });
    for mut report in unanswered {
        assert_eq!(report.request().first_line(), "POST / HTTP/1.1");
    }
}
