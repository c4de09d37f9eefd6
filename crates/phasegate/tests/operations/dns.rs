//! The system's resolver, in a mount namespace where it reads the test's `hosts` and asks no server.

use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    process::Command,
};

use phasegate_testbed::{Origin, Proxy, Site, eventually, one_zone, program};
use socket2::{Domain, Socket, Type};

use crate::{binary, operations::plumbing::*};

/// Origins that say `a` and `b`, on one port of 127.0.0.2 and 127.0.0.3.
fn origins() -> [Origin; 2] {
    // A port that is free on one address may be taken on the other.
    let is_free_on_both = |a: &Origin| TcpListener::bind(("127.0.0.3", a.address().port())).is_ok();
    let a =
        (0..100).map(|_| Origin::on("127.0.0.2:0")).find(is_free_on_both).expect("no port is free on both");
    let a = a.answering(|_| response(200, "a"));
    let b = Origin::on(("127.0.0.3", a.address().port())).answering(|_| response(200, "b"));
    [a, b]
}

fn config(origin: &Origin, keys: &str) -> String {
    one_zone(&format!("http://app.test:{}", origin.address().port()), keys)
}

fn start_with_hosts(config: &str, hosts: &str) -> Proxy {
    let site = Site::new(binary(), config);
    site.write("hosts", hosts).write("nsswitch.conf", "hosts: files\n").write("host.conf", "multi on\n");
    // A caching daemon would answer from outside of the namespace.
    let script = r#"set -e
        mount --bind hosts /etc/hosts
        mount --bind nsswitch.conf /etc/nsswitch.conf
        if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi
        exec "$@""#;
    let mut unshare = Command::new(program("unshare", "apt-get install util-linux"));
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    unshare.env("RESOLV_HOST_CONF", site.path("host.conf"));
    start_under(site, unshare)
}

#[test]
fn a_name_that_moves_is_followed_and_the_last_good_answer_is_kept() {
    let [a, _b] = origins();
    let proxy = start_with_hosts(&config(&a, "dns_refresh = '50ms'"), "127.0.0.2 app.test\n");
    let mut client = proxy.connect();
    assert_eq!(bodies(&mut client, 3), "aaa");

    proxy.write("hosts", "127.0.0.3 app.test\n");
    eventually("the new address is used", || (bodies(&mut client, 1) == "b").then_some(()));
    assert_eq!(bodies(&mut client, 3), "bbb");

    let failures = || proxy.log().matches("cannot resolve app.test").count();
    let before = failures();
    proxy.write("hosts", "");
    eventually("lookups fail", || (failures() >= before + 2).then_some(()));
    assert_eq!(bodies(&mut client, 3), "bbb");

    proxy.write("phasegate.toml", config(&a, "dns_refresh = '60ms'"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(bodies(&mut client, 3), "bbb");
}

#[test]
fn every_address_of_a_name_gets_its_turn() {
    let [a, _b] = origins();
    let proxy = start_with_hosts(&config(&a, ""), "127.0.0.3 app.test\n127.0.0.2 app.test\n");
    assert_eq!(bodies(&mut proxy.connect(), 4), "abab");
}

#[test]
fn a_name_without_an_address_gives_502_until_it_has_one() {
    let [a, _b] = origins();
    let proxy = start_with_hosts(&config(&a, "dns_refresh = '1h'"), "");
    assert_eq!(ask(&proxy, GET).status(), 502);
    proxy.wait_for_log("no server has an address");
    proxy.write("hosts", "127.0.0.2 app.test\n");
    eventually("the name resolves", || (ask(&proxy, GET).text() == "a").then_some(()));
}

/// An origin that is to be the second address of `app.test`, and what keeps the first one silent.
fn behind_a_silent_address() -> (Origin, (Socket, TcpStream)) {
    let pair = || {
        let origin = Origin::on("127.0.0.3:0");
        let first = SocketAddr::from(([127, 0, 0, 2], origin.address().port()));
        let silent = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        silent.bind(&first.into()).ok()?;
        // With its queue full, the kernel ignores further attempts.
        silent.listen(0).unwrap();
        Some((origin, (silent, TcpStream::connect(first).unwrap())))
    };
    eventually("a port is free on both addresses", pair)
}

const SILENT_FIRST: &str = "127.0.0.2 app.test\n127.0.0.3 app.test\n";

#[test]
fn a_fetch_and_the_legacy_proxy_get_past_a_silent_address() {
    let (second, _silent) = behind_a_silent_address();
    let second = second.answering(|_| response(200, "second"));
    let url = format!("http://app.test:{}", second.address().port());
    let failing = Origin::new().answering(|_| response(500, "raw"));
    let page = format!("modules.custom_errors.rules = [{{ url = '{url}', timeout = '30s', body = 'none' }}]");
    let legacy = format!(
        "mode = 'legacy'\n[legacy]\naddress = '{url}'\nclient_address = 'header'\nconnect_timeout = '1h'"
    );
    for keys in [page, legacy] {
        let proxy = start_with_hosts(&(one_zone(&failing.url(), "") + &keys), SILENT_FIRST);
        assert_eq!(bodies(&mut proxy.connect(), 2), "secondsecond");
    }
}

#[test]
fn etcd_redis_acme_and_the_collector_are_reached_past_a_silent_address() {
    let acme = "[[listeners]]\naddress = '127.0.0.1:0'\nacme = true\n\
                [acme]\ndirectory = 'https://SERVER/'\naccept_terms = true\nnames = ['shop.test']";
    let origin = Origin::saying("ok");
    for table in [
        "[etcd]\nendpoints = ['http://SERVER']",
        "[redis]\nurl = 'redis://SERVER'",
        "[tracing]\nendpoint = 'http://SERVER'",
        acme,
    ] {
        let (second, _silent) = behind_a_silent_address();
        let table = table.replace("SERVER", &format!("app.test:{}", second.address().port()));
        let proxy = start_with_hosts(&(one_zone(&origin.url(), "") + &table), SILENT_FIRST);
        if table.starts_with("[tracing]") {
            ask(&proxy, GET);
        }
        eventually(&format!("{table} connects"), || second.has_waiting_connection().then_some(()));
    }
}
