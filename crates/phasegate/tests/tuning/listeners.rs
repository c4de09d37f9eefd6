//! `max_unsent` and `multipath`, and what an inherited socket cannot be given.

use std::{io::Write, time::Duration};

use phasegate_testbed::{Connection, Origin, Proxy, Site, eventually};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{binary, tuning::rig::*};

/// Waits until the kernel holds at least `at_least` unsent bytes for a client that reads nothing, and the origin
/// can write no more. Returns how many it holds.
fn unsent(proxy: &Proxy, origin: &Origin, at_least: usize) -> usize {
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n");
    upstream.stream().set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let filter = format!("-Htni src {} dst {}", proxy.address("http"), client.stream().local_addr().unwrap());
    eventually("the kernel holds enough", || {
        while upstream.stream().write_all(&[0; 1 << 16]).is_ok() {}
        let held =
            ss(&filter).split_whitespace().find_map(|word| word.strip_prefix("notsent:")?.parse().ok());
        held.filter(|&held| held >= at_least)
    })
}

#[test]
fn max_unsent_bounds_what_the_kernel_holds_until_a_restart_takes_it_away() {
    let origin = Origin::new();
    let with = |key| config(&origin.url(), "workers = 1", key, "");
    for proxy in [start(&with("max_unsent = '16KiB'")), start_activated(&with("max_unsent = '16KiB'"))] {
        // The kernel lets a write fill the segment that crosses the limit.
        assert!(unsent(&proxy, &origin, 1) <= (16 + 64) << 10);
        assert_ran(&apply(&proxy, "restart", &with("")), 0, "");
        unsent(&proxy, &origin, 256 << 10);
    }
}

/// Whether the proxy's end of a Multipath TCP client's connection speaks it too.
fn speaks_multipath(proxy: &Proxy) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, Some(Protocol::MPTCP)).unwrap();
    socket.connect(&proxy.address("http").into()).unwrap();
    let mut client = Connection::tcp(socket.into());
    assert_eq!(client.get("a", "/").status(), 200);
    !ss(&format!("-HMn state established src {}", proxy.address("http"))).is_empty()
}

#[test]
fn multipath_listener_serves_both_kinds_of_client_also_after_a_restart() {
    with_sysctls(&[("net.mptcp.enabled", "1")], || {
        let origin = telling_origin();
        let [off, on] = ["", "multipath = true"].map(|key| config(&origin, "workers = 2", key, ""));
        let (plain, proxy) = (start(&off), start(&on));
        assert!(!speaks_multipath(&plain) && speaks_multipath(&proxy));
        assert_ran(&proxy.cli("restart", &[]), 0, "");
        assert!(speaks_multipath(&proxy));
        assert_eq!(proxy.connect().get("a", "/").status(), 200);

        assert_ran(&apply(&plain, "restart", &on), 1, "stop and start instead");
        assert_ran(&apply(&proxy, "restart", &off), 1, "stop and start instead");
    });
}

#[test]
fn multipath_that_the_kernel_refuses_is_an_error() {
    with_sysctls(&[("net.mptcp.enabled", "0")], || {
        let site = Site::new(binary(), &config("http://127.0.0.1:1", "", "multipath = true", ""));
        assert_ran(&site.cli("check", &[]), 0, "until net.mptcp.enabled is 1");
        assert_ran(&site.cli("run", &[]), 2, "no Multipath TCP");
    });
}

#[test]
fn what_an_inherited_socket_cannot_do_is_an_error() {
    for (key, error) in
        [("reuse_port = true", "this one is systemd's"), ("multipath = true", "SocketProtocol=mptcp")]
    {
        let mut proxy = start_activated(&config("http://127.0.0.1:1", "workers = 2", key, ""));
        proxy.wait_for_log(error);
        assert_eq!(proxy.child().wait().unwrap().code(), Some(2));
    }
}
