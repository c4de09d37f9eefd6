use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use phasegate_testbed::{Connection, Origin, Proxy, eventually};
use socket2::SockRef;

use crate::listeners::{SERVER, is_closed, logged, reload, site, succeed};

/// The listener `tcp` leads to the zone `db`, and `proxied` does after a PROXY header. What is appended goes in
/// `[zones.db]`.
pub(crate) fn config(servers: &[SocketAddr], upstream_keys: &str) -> String {
    let servers: Vec<_> = servers.iter().map(|address| format!("tcp://{address}")).collect();
    format!(
        "{SERVER}[[listeners]]\nname = 'tcp'\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\nzone = 'db'\n\
         [[listeners]]\nname = 'proxied'\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\nzone = 'db'\nproxy_protocol = true\n\
         [upstreams.db]\nservers = {servers:?}\n{upstream_keys}\n\
         [zones.db]\nprotocol = 'tcp'\nupstream = 'db'\n"
    )
}

pub(crate) fn connect(proxy: &Proxy) -> Connection {
    Connection::to(proxy.address("tcp"))
}

pub(crate) fn connect_as(proxy: &Proxy, client: &str, first_bytes: &str) -> Connection {
    let mut connection = Connection::to(proxy.address("proxied"));
    connection.send(format!("PROXY TCP4 {client} 192.0.2.200 4000 5432\r\n{first_bytes}"));
    connection
}

fn start(origin: &Origin, zone_keys: &str) -> Proxy {
    site(&(config(&[origin.address()], "") + zone_keys)).start()
}

#[test]
fn the_server_may_speak_first_and_the_connection_is_logged_and_counted() {
    let origin = Origin::new();
    let proxy = start(&origin, "");
    let mut client = connect(&proxy);
    let mut server = origin.accept();
    server.send("220 ready\r\n");
    assert_eq!(client.bytes(11), b"220 ready\r\n");
    client.send(b"\0\xff\r");
    assert_eq!(server.bytes(3), b"\0\xff\r");
    let bytes = |direction| proxy.metric(&format!("phasegate_tcp_{direction}_bytes_total"));
    eventually("an open connection's bytes count", || {
        (["received", "sent"].map(bytes) == [3.0, 11.0]).then_some(())
    });
    assert_eq!(proxy.metric(r#"phasegate_tcp_connections_total{result="relayed"}"#), 1.0);

    drop((client, server));
    let line = logged(&proxy, "result", "relayed");
    assert_eq!([&line["zone"], &line["listener"], &line["client_ip"]], ["db", "tcp", "127.0.0.1"]);
    assert_eq!([&line["status"], &line["bytes_received"], &line["bytes_sent"]], [200, 3, 11]);
    assert_eq!((&line["server"], line.get("error")), (&origin.address().to_string().into(), None));
}

#[test]
fn either_side_may_close_its_half_and_read_on() {
    let origin = Origin::new();
    let proxy = start(&origin, "");
    for is_client_first in [true, false] {
        let (client, server) = (connect(&proxy), origin.accept());
        let (mut first, mut second) = if is_client_first { (client, server) } else { (server, client) };
        first.send("question").stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(second.rest().unwrap(), b"question");
        second.send("answer").stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(first.rest().unwrap(), b"answer");
    }
    eventually("both are closed", || (proxy.metric("phasegate_open_connections") == 0.0).then_some(()));
}

#[test]
fn a_reset_is_passed_on_as_a_reset() {
    let origin = Origin::new();
    let proxy = start(&origin, "");
    for is_client_first in [true, false] {
        let (client, server) = (connect(&proxy), origin.accept());
        let (mut first, mut second) = if is_client_first { (client, server) } else { (server, client) };
        first.send("part");
        assert_eq!(second.bytes(4), b"part");
        SockRef::from(&*first.stream()).set_linger(Some(Duration::ZERO)).unwrap();
        drop(first);
        assert_eq!(second.rest().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_reader_that_stalls_holds_the_writer_back_and_loses_nothing() {
    let origin = Origin::new();
    let proxy = start(&origin, "");
    let (mut client, mut server) = (connect(&proxy), origin.accept());
    let block: Vec<u8> = (0..=250).cycle().take(251 * 256).collect();
    client.stream().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let mut written = 0;
    while let Ok(length) = client.stream().write(&block[written % block.len()..]) {
        written += length;
        assert!(written < 128 << 20, "the proxy takes more than kernel buffers hold");
    }
    // The other direction is not held up.
    server.send("still here");
    assert_eq!(client.bytes(10), b"still here");

    client.stream().shutdown(Shutdown::Write).unwrap();
    let received = server.rest().unwrap();
    assert_eq!(received.len(), written);
    assert!(received.chunks(block.len()).all(|chunk| block.starts_with(chunk)));
}

#[test]
fn a_silent_connection_is_closed_after_the_idle_timeout() {
    let origin = Origin::new();
    let proxy = site(&config(&[origin.address()], "idle_timeout = '200ms'")).start();
    let (mut client, mut server) = (connect(&proxy), origin.accept());
    assert!(is_closed(&mut client) && is_closed(&mut server));
    logged(&proxy, "error", "nothing moved for idle_timeout");
}

#[test]
fn the_firewall_judges_the_address_before_the_upstream_hears_of_it() {
    let origin = Origin::new();
    let rule = "[[zones.db.modules.firewall.rules]]\nwhen = 'not ip.src in {192.0.2.0/24}'\naction = 'block'\nname = 'outside'";
    let proxy = start(&origin, rule);
    assert!(is_closed(&mut connect(&proxy)));
    assert!(is_closed(&mut connect_as(&proxy, "198.51.100.1", "hello")));
    assert!(!origin.has_waiting_connection());
    let line = logged(&proxy, "client_ip", "198.51.100.1");
    assert_eq!((&line["status"], &line["firewall.blocked"]), (&403.into(), &"outside".into()));
    assert_eq!(proxy.metric(r#"phasegate_tcp_connections_total{result="refused"}"#), 2.0);

    let _client = connect_as(&proxy, "192.0.2.7", "hello");
    assert_eq!(origin.accept().bytes(5), b"hello");
}

#[test]
fn the_proxy_header_of_an_untrusted_peer_is_not_believed() {
    let origin = Origin::new();
    let rule = "[[zones.db.modules.firewall.rules]]\nwhen = 'ip.src ne 192.0.2.7'\naction = 'block'";
    let proxy =
        site(&(config(&[origin.address()], "").replace("['127.0.0.1']", "['10.0.0.1']") + rule)).start();
    assert!(is_closed(&mut connect_as(&proxy, "192.0.2.7", "")));
    assert_eq!(logged(&proxy, "status", 403)["client_ip"], "127.0.0.1");
}

#[test]
fn lists_and_maintenance_judge_the_address_too() {
    let origin = Origin::new();
    let proxy = start(
        &origin,
        "lists.banned.items = ['192.0.2.1']\nmodules.maintenance.allow = ['192.0.2.0/24']\n\
         modules.firewall.rules = [{ when = 'ip.src in $banned', action = 'block' }]",
    );
    for (client, status) in [("192.0.2.1", 403), ("198.51.100.1", 503)] {
        assert!(is_closed(&mut connect_as(&proxy, client, "x")));
        assert_eq!(logged(&proxy, "client_ip", client)["status"], status);
    }
    let _client = connect_as(&proxy, "192.0.2.2", "y");
    assert_eq!(origin.accept().bytes(1), b"y");
}

#[test]
fn a_rate_limit_counts_each_addresss_connections() {
    let origin = Origin::new();
    let proxy = start(&origin, "[[zones.db.modules.rate_limit.rules]]\nrequests = 2\nper = '1h'");
    for client in ["192.0.2.1", "192.0.2.1", "192.0.2.2"] {
        let _client = connect_as(&proxy, client, "x");
        assert_eq!(origin.accept().bytes(1), b"x");
    }
    assert!(is_closed(&mut connect_as(&proxy, "192.0.2.1", "x")));
    assert_eq!(logged(&proxy, "status", 429)["client_ip"], "192.0.2.1");
}

#[test]
fn max_connections_counts_tcp_connections() {
    let origin = Origin::new();
    let proxy = start(&origin, "[limits]\nmax_connections = 1");
    let _held = (connect(&proxy), origin.accept());
    assert!(is_closed(&mut connect(&proxy)));
    proxy.wait_for_log("max_connections is reached");
}

#[test]
fn a_tenant_that_drops_the_zone_blocks_no_reload() {
    let origin = Origin::new();
    let whole = config(&[origin.address()], "").replace("[server]", "[server]\nzones_dir = 'zones'");
    let whole = whole.replace("[upstreams.db]", "[upstreams.db]\nzones = ['db']");
    let (main, zone) = whole.split_once("[zones.db]").unwrap();
    let site = site(main);
    site.write("zones/db.toml", zone);
    let proxy = site.start();
    let (mut client, mut server) = (connect(&proxy), origin.accept());

    std::fs::remove_file(proxy.path("zones/db.toml")).unwrap();
    succeed(&proxy, "reload");
    proxy.wait_for_log("so its connections are closed");
    assert!(is_closed(&mut connect(&proxy)));
    client.send("on");
    assert_eq!(server.bytes(2), b"on");
}

#[test]
fn restarts_and_reloads_under_traffic_drop_no_connection() {
    let origin = Origin::saying("ok");
    let proxy = start(&origin, "");
    let (address, is_done, exchanges) = (proxy.address("tcp"), AtomicBool::new(false), AtomicUsize::new(0));
    let mut lasting = Connection::to(address);
    thread::scope(|scope| {
        let client = |reconnects: bool| {
            let mut connection = Connection::to(address);
            while !is_done.load(Relaxed) {
                if reconnects {
                    connection = Connection::to(address);
                }
                assert_eq!(connection.get("a", "/").text(), "ok");
                exchanges.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(1));
            }
        };
        [true, true, false].into_iter().for_each(|reconnects| _ = scope.spawn(move || client(reconnects)));
        let changes = scope.spawn(|| {
            for round in 0..3 {
                let before = exchanges.load(Relaxed);
                eventually("traffic flows", || (exchanges.load(Relaxed) > before + 20).then_some(()));
                reload(&proxy, &config(&[origin.address()], &format!("retries = {round}")));
                succeed(&proxy, "restart");
            }
        });
        let changed = changes.join();
        is_done.store(true, Relaxed);
        changed.unwrap();
    });
    assert_eq!(proxy.status()["generation"], 4);
    assert_eq!(lasting.get("a", "/").text(), "ok");
    drop(lasting);
    eventually("the old generations end", || {
        (proxy.metric("phasegate_draining_generations") == 0.0).then_some(())
    });
}

#[test]
fn a_combined_log_gets_a_line_too() {
    let origin = Origin::new();
    let config =
        config(&[origin.address()], "").replace("[server]", "[server]\naccess_log_format = 'combined'");
    let proxy = site(&config).start();
    let mut client = TcpStream::connect(proxy.address("tcp")).unwrap();
    origin.accept().send("bye");
    assert_eq!(client.read_to_end(&mut Vec::new()).unwrap(), 3);
    drop(client);
    let read = || std::fs::read_to_string(proxy.path("access.log")).ok().filter(|log| log.ends_with('\n'));
    let line = eventually("it is logged", read);
    assert!(
        line.starts_with("127.0.0.1 - - [") && line.ends_with(" +0000] \"TCP\" 200 3 \"-\" \"-\"\n"),
        "{line}"
    );
}
