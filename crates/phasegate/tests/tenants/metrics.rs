//! The figures of each zone.

use phasegate_testbed::{Origin, eventually};

use super::{site, zone};

#[test]
fn the_busiest_zones_have_series_and_the_rest_share_one() {
    let (origin, site) = (Origin::saying("four"), site("zone_metrics = 2"));
    for name in ["a", "b", "c", "d"] {
        site.write(&format!("zones/{name}.toml"), zone(name, &origin));
    }
    let proxy = site.start();
    let mut client = proxy.connect();
    for (host, count) in [("d.example", 30), ("b.example", 20), ("a.example", 2), ("c.example", 1)] {
        (0..count).for_each(|_| {
            _ = client
                .send(format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: 1\r\n\r\n."))
                .response()
        });
    }
    eventually("all are counted", || (proxy.metric("phasegate_zone_requests_total") == 53.0).then_some(()));
    let of = |family: &str| {
        ["d", "b", "a", "(other)"]
            .map(|zone| proxy.metric(&format!("phasegate_zone_{family}{{zone=\"{zone}\"")))
    };
    for family in ["requests_total", "received_bytes_total", "request_duration_seconds_count"] {
        assert_eq!(of(family), [30.0, 20.0, 0.0, 3.0], "{family}");
    }
    assert_eq!(of("sent_bytes_total"), [120.0, 80.0, 0.0, 12.0]);
}
