//! `source_addresses`.

use phasegate_testbed::{Connection, Origin, Proxy};

use crate::tuning::rig::*;

const TWO: &str = "source_addresses = ['127.0.0.2', '127.0.0.3']";

fn sources(proxy: &Proxy, count: usize) -> Vec<String> {
    let mut seen = Vec::from_iter((0..count).map(|_| proxy.connect().get("a", "/ip").text()));
    seen.sort();
    seen
}

#[test]
fn addresses_take_turns() {
    let proxy = start(&config(&telling_origin(), "", "", &format!("{TWO}\nkeepalive_connections = 0")));
    assert_eq!(sources(&proxy, 4), ["127.0.0.2", "127.0.0.2", "127.0.0.3", "127.0.0.3"]);
}

#[test]
fn reload_changes_the_address_at_once() {
    let origin = telling_origin();
    let with = |key| config(&origin, "workers = 1", "", key);
    let proxy = start(&with(""));
    assert_eq!(sources(&proxy, 1), ["127.0.0.1"]);
    assert_ran(&apply(&proxy, "reload", &with("source_addresses = ['127.0.0.4']")), 0, "");
    assert_eq!(sources(&proxy, 1), ["127.0.0.4"]);
}

#[test]
fn legacy_proxy_and_tcp_upstream_see_them_too() {
    let (origin, key) = (telling_origin(), "source_addresses = ['127.0.0.5']");
    let listener = "[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'";
    let legacy = format!("{listener}\n[legacy]\nclient_address = 'none'\naddress = '{origin}'\n{key}");
    let tcp = format!(
        "{listener}\nprotocol = 'tcp'\nzone = 'raw'\n[upstreams.app]\nservers = ['{}']\n{key}\n\
         [zones.raw]\nprotocol = 'tcp'\nupstream = 'app'",
        origin.replace("http", "tcp")
    );
    for config in [legacy, tcp] {
        assert_eq!(sources(&start(&config), 1), ["127.0.0.5"]);
    }
}

#[test]
fn address_of_another_machine_is_logged_and_passed_over() {
    with_sysctls(&[], || {
        let keys = "source_addresses = ['192.0.2.1', '127.0.0.2']\nkeepalive_connections = 0";
        let proxy = start(&config(&telling_origin(), "", "", keys));
        assert_eq!(sources(&proxy, 2), ["127.0.0.2"; 2]);
        proxy.wait_for_log("cannot connect from the source address 192.0.2.1");
    });
}

#[test]
fn each_address_has_every_port_for_each_server_and_running_out_blames_no_server() {
    with_sysctls(&[("net.ipv4.ip_local_port_range", "40000 40007")], || {
        let origins = [Origin::on("127.0.0.1:3000"), Origin::on("127.0.0.1:3001")];
        let keys = format!("{TWO}\npassive_health = {{ failures = 1 }}");
        let config = config("http://127.0.0.1:3000', 'http://127.0.0.1:3001", "workers = 1", "", &keys);
        let proxy = start(&config.replace("127.0.0.1:0", "0.0.0.0:8080"));
        // The clients have the same eight ports, so each takes another address of the proxy.
        let ask = |number: u8| {
            let mut client = Connection::to(([127, 0, 1, number], 8080).into());
            client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
            client
        };
        let held = Vec::from_iter((1..=2 * 2 * 8).map(ask));
        let served = origins.each_ref().map(|origin| [(); 16].map(|()| origin.accept()));
        assert_eq!(ask(100).response().status(), 503);
        proxy.wait_for_log("no address in source_addresses is usable and has a free port");
        assert!(!proxy.log().contains("keeps failing"));
        drop((held, served));
    });
}

#[test]
fn running_out_does_not_blame_the_legacy_proxy() {
    with_sysctls(&[], || {
        let listener = "[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'";
        let legacy = format!(
            "[legacy]\nclient_address = 'none'\naddress = '{}'\nsource_addresses = ['192.0.2.1']",
            telling_origin()
        );
        let proxy = start(&format!("{listener}\n{legacy}"));
        for _ in 0..20 {
            assert_eq!(proxy.connect().get("a", "/").status(), 503);
        }
        proxy.wait_for_log("no address in source_addresses is usable and has a free port");
        assert!(!proxy.log().contains("keeps failing"));
    });
}
