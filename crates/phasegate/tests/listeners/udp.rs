//! Listeners that relay datagrams.

use std::{
    net::{SocketAddr, UdpSocket},
    process::Command,
    thread,
};

use phasegate_testbed::{PATIENCE, Proxy, eventually, program};

use super::{SERVER, acme_dns::Bind, logged, site};
use crate::fleet::servers::free_port;

/// The listener `udp`, with its zone and its upstream, whose keys `more` continues.
pub(crate) fn udp_tables(address: &str, servers: &[SocketAddr], more: &str) -> String {
    let servers: Vec<_> = servers.iter().map(|server| format!("udp://{server}")).collect();
    format!(
        "[[listeners]]\nname = 'udp'\naddress = '{address}'\nprotocol = 'udp'\nzone = 'flows'\n\
         [zones.flows]\nprotocol = 'udp'\nupstream = 'flows'\n[upstreams.flows]\nservers = {servers:?}\n{more}"
    )
}

/// Answers each datagram with where it came from, a blank, and the datagram.
pub(crate) struct FlowEcho {
    pub(crate) address: SocketAddr,
}

impl FlowEcho {
    pub(crate) fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        thread::spawn(move || {
            let mut room = vec![0; 1 << 16];
            while let Ok((length, from)) = socket.recv_from(&mut room) {
                _ = socket.send_to(&[format!("{from} ").as_bytes(), &room[..length]].concat(), from);
            }
        });
        Self { address }
    }
}

fn start(servers: &[SocketAddr], more: &str) -> Proxy {
    site(&format!("{SERVER}{}", udp_tables("127.0.0.1:0", servers, more))).start()
}

fn client(from: &str, to: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind((from, 0)).unwrap();
    socket.connect(to).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
    socket
}

/// Returns the address from which the server got it.
#[track_caller]
fn echo(client: &UdpSocket, text: &str) -> String {
    let mut room = vec![0; 1 << 16];
    client.send(text.as_bytes()).unwrap();
    let length = client.recv(&mut room).unwrap();
    let (source, echoed) = str::from_utf8(&room[..length]).unwrap().split_once(' ').unwrap();
    assert_eq!(echoed, text);
    source.into()
}

#[test]
fn dig_resolves_through_it_and_the_flow_ends_with_the_answer() {
    let (port, files) = (free_port(), site(""));
    let _bind = Bind::start(&files, port);
    let proxy = start(&[([127, 0, 0, 1], port).into()], "responses = 1");
    let mut dig = Command::new(program("dig", "apt-get install bind9-dnsutils"));
    dig.args([
        "+short",
        "+notcp",
        "@127.0.0.1",
        "-p",
        &proxy.address("udp").port().to_string(),
        "ns.shop.example",
    ]);
    assert_eq!(dig.output().unwrap().stdout, b"127.0.0.1\n");
    assert_eq!(logged(&proxy, "scheme", "udp")["status"], 200);
}

#[test]
fn each_client_has_one_flow_for_datagrams_of_any_size_until_it_idles() {
    let proxy = start(&[FlowEcho::start().address], "idle_timeout = '2s'");
    let [one, two] = [(); 2].map(|()| client("127.0.0.1", proxy.address("udp")));
    let sources = ["", "a", &"b".repeat(60_000)].map(|text| echo(&one, text));
    assert!(sources.iter().all(|source| *source == sources[0]) && echo(&two, "a") != sources[0]);
    logged(&proxy, "bytes_received", 60_001);
}

#[test]
fn an_answer_comes_from_the_address_that_was_asked() {
    let proxy = site(&format!("{SERVER}{}", udp_tables(":0", &[FlowEcho::start().address], ""))).start();
    echo(&client("127.0.0.1", ([127, 0, 0, 5], proxy.address("udp").port()).into()), "a");
}

#[test]
fn rules_judge_the_address() {
    let rule = "[[zones.flows.modules.firewall.rules]]\nwhen = 'ip.src eq 127.0.0.2'\naction = 'block'";
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let proxy = start(&[server.local_addr().unwrap()], rule);
    client("127.0.0.2", proxy.address("udp")).send(b"blocked").unwrap();
    assert_eq!(logged(&proxy, "client_ip", "127.0.0.2")["status"], 403);
    client("127.0.0.1", proxy.address("udp")).send(b"ok").unwrap();
    assert_eq!(server.recv(&mut [0; 16]).unwrap(), 2);
}

#[test]
fn a_closed_port_costs_no_datagram() {
    let proxy = start(&[([127, 0, 0, 1], free_port()).into(), FlowEcho::start().address], "");
    (0..6).for_each(|_| _ = echo(&client("127.0.0.1", proxy.address("udp")), "a"));
    assert!(proxy.metric("phasegate_upstream_failures_total") >= 1.0);
}

#[test]
fn a_flood_of_flows_stays_within_the_limit_and_spares_a_conversation() {
    let proxy = start(&[FlowEcho::start().address], "[limits]\nmax_connections = 64");
    let talker = client("127.0.0.1", proxy.address("udp"));
    let source = [echo(&talker, "a"), echo(&talker, "b")][1].clone();
    for wave in 0..40 {
        (0..25).for_each(|at| _ = client(&format!("127.1.{wave}.{at}"), proxy.address("udp")).send(b"x"));
        assert_eq!(echo(&talker, "c"), source);
    }
    eventually("the losers have gone", || (proxy.metric("phasegate_open_connections") <= 66.0).then_some(()));
    assert!(proxy.metric("phasegate_shed_total") > 500.0);
}

#[test]
fn mistakes_are_named() {
    let config = udp_tables("127.0.0.1:0", &[([127, 0, 0, 1], 53).into()], "");
    for (wrong, cause) in [
        (config.replace("udp://", "tcp://"), "has udp:// servers"),
        (config.replace("protocol = 'udp'\nzone", "protocol = 'tcp'\nzone"), "has tcp:// servers"),
        (config.clone() + "proxy_protocol = 'v2'", "no use in a UDP upstream"),
        (config.clone() + "health_check = {}", "connects by TCP"),
    ] {
        let ran = site(&wrong).cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{ran}");
    }
}
