//! What happens when memory, descriptors or connections run short.

use std::{
    io::Write,
    net::{IpAddr, SocketAddr},
    process::Command,
};

use phasegate_testbed::{Connection, Origin, Proxy, eventually, limit::*, program};
use socket2::{Domain, Socket, Type};

use super::{frames::*, rig::*};
use crate::operations::plumbing::start_under;

fn connect_from(proxy: &Proxy, last_byte: u8) -> Connection {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(IpAddr::from([127, 0, 0, last_byte]), 0).into()).unwrap();
    socket.connect(&proxy.address("http").into()).unwrap();
    Connection::tcp(socket.into())
}

fn shed(proxy: &Proxy, budget: &str, what: &str) -> f64 {
    proxy.metric(&format!(r#"phasegate_shed_total{{budget="{budget}",what="{what}"}}"#))
}

#[test]
fn an_address_that_holds_every_connection_gives_way_to_another() {
    let proxy = site("[limits]\nmax_connections = 20").start();
    let _held = Vec::from_iter((0..20).map(|_| begin_upload(connect_from(&proxy, 3))));
    eventually("it gets no more", || (ask_from(&proxy, 3) == "closed").then_some(()));
    assert!(ask_from(&proxy, 2).ends_with("ok"));
    assert!(shed(&proxy, "connections", "holder") >= 1.0 && shed(&proxy, "connections", "newcomer") >= 1.0);
}

fn ask_from(proxy: &Proxy, last_byte: u8) -> String {
    let mut client = connect_from(proxy, last_byte);
    _ = client.stream().write_all(get("/", "").as_bytes());
    outcome(&mut client)
}

#[test]
fn a_zone_that_holds_every_descriptor_gives_way_and_control_still_works() {
    let deaf = Origin::new();
    let mut prlimit = Command::new(program("prlimit", "apt-get install util-linux"));
    prlimit.arg("--nofile=192");
    let proxy = start_under(site_before(&deaf, ""), prlimit);
    let mut flood = Frames::open(&proxy);
    streams(128).for_each(|stream| _ = flood.get(stream, "other", &[]));
    assert!(flood.next().starts_with("body: 503"));
    proxy.wait_for_log("short of descriptors");

    assert_eq!(proxy.connect().get("a", "/").text(), "ok");
    for verb in ["status", "reload", "restart"] {
        assert_eq!(proxy.cli(verb, &[]).code, 0, "{verb}");
    }
    assert_eq!(proxy.metric("phasegate_upstream_failures_total"), 0.0);
}

#[test]
fn bodies_that_fill_the_memory_give_way_and_it_returns_to_the_system() {
    let keys = "modules.firewall = { body.limit = '4MiB', rules = [{ action = 'block', when = 'http.request.body.raw contains \"evil\"' }] }\n\
                [limits]\nmemory = '64MiB'";
    let proxy = site(keys).capped(1024).start();
    let used = || proxy.metric(r#"phasegate_budget_used{budget="memory"}"#) as usize;
    let request =
        format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{}", 4 * MIB, letters(3 * MIB));
    let upload = |_| {
        let mut client = connect_from(&proxy, 3);
        _ = client.stream().write_all(request.as_bytes());
        client
    };
    let held = Vec::from_iter((0..60).map(upload));
    eventually("it is within its budget", || {
        (shed(&proxy, "memory", "holder") + shed(&proxy, "memory", "newcomer") > 0.0 && used() < 64 * MIB)
            .then_some(())
    });
    assert!(ask_from(&proxy, 2).ends_with("ok"));
    drop(held);
    eventually("it is returned", || (used() < 24 * MIB).then_some(()));
}

#[test]
fn when_encoders_run_short_responses_go_uncompressed() {
    let origin = Origin::new();
    let keys = format!(
        "[limits]\nmemory = '64MiB'\n[upstreams.slow]\nservers = ['{}']\n\
         [zones.slow]\nhosts = ['slow']\nupstream = 'slow'\nmodules.compression = {{}}",
        origin.url()
    );
    let proxy = site(&keys).capped(1024).start();
    let begin = |_| {
        let mut client = proxy.connect();
        client.send("GET / HTTP/1.1\r\nHost: slow\r\nAccept-Encoding: gzip\r\n\r\n");
        let mut server = origin.accept();
        server.request();
        server.send("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 99999\r\n\r\n");
        (client.head().header("content-encoding").is_some(), client, server)
    };
    let open = Vec::from_iter((0..40).map(begin));
    assert_eq!(open.iter().filter(|(is_compressed, ..)| *is_compressed).count(), 32);
    assert_eq!(shed(&proxy, "memory", "compression"), 8.0);
}

#[test]
fn a_tenants_file_that_would_not_fit_is_refused_and_its_last_good_one_serves() {
    let site = site("");
    let main = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    let zone = "hosts = ['tenant']\nupstream = 'app'\n";
    site.write("phasegate.toml", main.replace("[server]\n", "[server]\nzones_dir = 'zones'\n"));
    site.write("zones/tenant.toml", zone);
    let proxy = site.start();
    assert_eq!(proxy.connect().get("tenant", "/").text(), "ok");
    proxy.write("zones/tenant.toml", format!("{zone}x = [{}]", "{a.a.a.a.a.a.a.a.a.a=1},".repeat(20_000)));
    let ran = proxy.cli("reload", &[]);
    assert!(ran.code == 1 && ran.stderr.contains("tenant.toml: reading this would take about"), "{ran}");
    assert_eq!(proxy.connect().get("tenant", "/").text(), "ok");
}

#[test]
fn a_body_that_trickles_is_ended_although_it_never_pauses_for_long() {
    let proxy = site("[limits]\nidle_timeout = '1s'").start();
    for length in [10_000, 1_000_000] {
        let mut client = proxy.connect();
        client.send(format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n"));
        client.stream().set_nonblocking(true).unwrap();
        eventually("it is answered", || {
            _ = client.stream().write_all(b"x");
            client.stream().peek(&mut [0]).ok()
        });
        client.stream().set_nonblocking(false).unwrap();
        assert_eq!(client.response().status(), 408);
    }
}

#[test]
fn a_restart_ends_although_nobody_reads_stderr() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::empty()).unwrap();
    let site = site("").capped(1024);
    let mut first = site.command("run").stdout(std::process::Stdio::null()).stderr(writer).spawn().unwrap();
    eventually("it has started", || (site.cli("status", &[]).code == 0).then_some(()));
    let codes = ["restart", "reload", "status", "stop"].map(|verb| site.cli(verb, &[]).code);
    drop(reader);
    _ = first.kill();
    first.wait().unwrap();
    assert_eq!(codes, [0; 4]);
}

#[test]
fn behind_a_balancer_one_clients_flood_leaves_descriptors_for_another() {
    let deaf = Origin::new();
    let site = site_before(&deaf, "[limits]\nmax_connections = 1000");
    let main = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    site.write("phasegate.toml", main.replace("[server]\n", "[server]\ntrusted_proxies = ['127.0.0.1']\n"));
    let mut prlimit = Command::new(program("prlimit", "apt-get install util-linux"));
    prlimit.arg("--nofile=256");
    let proxy = start_under(site, prlimit);
    let flood = |_| {
        let mut client = proxy.connect();
        _ = client.stream().write_all(b"GET / HTTP/1.1\r\nHost: other\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n");
        assert!(ask(&proxy, get("/", "X-Forwarded-For: 192.0.2.2\r\n")).ends_with("ok"));
        client
    };
    let _held = Vec::from_iter((0..200).map(flood));
    assert!(shed(&proxy, "descriptors", "holder") + shed(&proxy, "descriptors", "newcomer") > 0.0);
}
