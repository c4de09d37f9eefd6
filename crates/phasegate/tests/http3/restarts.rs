//! Restarts lose no request, download or UDP flow.

use std::{
    cell::Cell,
    fs,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use h3::error::StreamError;
use phasegate_testbed::{Origin, PATIENCE};

use super::{
    Client, LISTENER,
    client::{beside, piece, rest, within},
    client_of, pattern, serve, site,
};
use crate::{
    listeners::udp::{FlowEcho, udp_tables},
    restarts::{
        support::{Operate, wait_for_exit},
        systemd::{CONFIG, drop_in, install, main_pid, sh, with_systemd},
    },
};

/// Restarts so many times. Each restart has downloads open, and requests and datagrams under way. None is ever sent again.
fn lose_nothing(times: u32, client: &Client, udp: SocketAddr, restart: impl Fn() + Send + Sync + 'static) {
    let (restart, is_done) = (Arc::new(restart), Cell::new(false));
    let pause = || tokio::time::sleep(Duration::from_millis(2));
    let requests = async |keeps_alive: bool| {
        let (mut kept, mut answered) = (None, 0);
        while !is_done.get() {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => client.connect().await,
            };
            match connection.send(connection.head("POST", "/"), answered.to_string().as_bytes()).await {
                Ok(response) => assert_eq!(response.body(), answered.to_string().as_bytes()),
                // It had heard GOAWAY, and so has sent nothing.
                Err(StreamError::RemoteClosing { .. }) => continue,
                Err(error) => panic!("request {answered}: {error}"),
            }
            (kept, answered) = (keeps_alive.then_some(connection), answered + 1);
            pause().await;
        }
        answered
    };
    let flow = async || {
        let socket = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (mut first_source, mut answered, mut room) = (None, 0, [0; 64]);
        while !is_done.get() {
            socket.send_to(answered.to_string().as_bytes(), udp).await.unwrap();
            let length = tokio::time::timeout(PATIENCE, socket.recv(&mut room))
                .await
                .expect("a datagram was lost")
                .unwrap();
            let (source, echoed) = str::from_utf8(&room[..length]).unwrap().split_once(' ').unwrap();
            assert_eq!(
                (source, echoed),
                (&**first_source.get_or_insert(source.to_owned()), &*answered.to_string())
            );
            answered += 1;
            pause().await;
        }
        answered
    };
    let downloads = async {
        // Each is open through three restarts.
        let mut open = std::collections::VecDeque::new();
        for turn in 0..times + 2 {
            if turn < times {
                let mut connection = client.connect().await;
                let mut stream = connection.begin(connection.head("GET", "/bytes/1000000")).await.unwrap();
                stream.finish().await.unwrap();
                stream.recv_response().await.unwrap();
                open.push_back((connection, piece(&mut stream).await.unwrap().unwrap(), stream));
                let restart = restart.clone();
                beside(move || restart()).await;
            }
            if turn >= 2
                && let Some((_connection, start, mut stream)) = open.pop_front()
            {
                assert!([start.into(), rest(&mut stream).await.unwrap()].concat() == pattern(1_000_000));
            }
        }
        is_done.set(true);
    };
    let (a, b, c, d, e, ()) = within(1 + times / 5, async {
        tokio::join!(requests(true), requests(true), requests(false), flow(), flow(), downloads)
    });
    println!("{times} restarts and downloads, {} requests, {} datagrams", a + b + c, d + e);
    assert!([a, b, c, d, e].iter().all(|&answered| answered > 0));
}

fn by_command(times: u32) {
    let (origin, echo) = (serve(Origin::new()), FlowEcho::start());
    let proxy = Arc::new(site(&origin, &udp_tables("127.0.0.1:0", &[echo.address], "")).start());
    let (first, own) = (proxy.pid(), proxy.clone());
    lose_nothing(times, &client_of(&proxy), proxy.address("udp"), move || _ = own.restart());
    wait_for_exit(first);
}

/// As the user `phasegate`, with no capabilities, on systemd's sockets.
fn by_systemd(times: u32) {
    with_systemd(|| {
        let (origin, echo) = (serve(install()), FlowEcho::start());
        let site = site(&origin, "");
        sh(&format!(
            "install -m 644 '{}' '{}' /etc/phasegate",
            site.path("a.pem").display(),
            site.path("a.key").display()
        ));
        let config = fs::read_to_string(CONFIG).unwrap().replace("[server]\n", "[server]\nworkers = 2\n");
        fs::write(
            CONFIG,
            format!("{config}\n{LISTENER}address = ':443'\n{}", udp_tables(":5353", &[echo.address], "")),
        )
        .unwrap();
        drop_in("proxy.socket", "[Socket]\nListenStream=443\nListenDatagram=5353\n");
        sh("systemctl start proxy.socket proxy.service");
        assert_eq!(sh(&format!("stat -c %U /proc/{}", main_pid())), "phasegate");
        let client =
            Client::new(([127, 0, 0, 1], 443).into(), &fs::read_to_string(site.path("ca.pem")).unwrap());
        lose_nothing(times, &client, ([127, 0, 0, 1], 5353).into(), || _ = sh("systemctl reload proxy"));
    });
}

#[test]
fn five_restarts_lose_nothing() {
    by_command(5);
}

#[test]
fn five_restarts_under_systemd_lose_nothing() {
    by_systemd(5);
}

#[test]
#[ignore = "takes a minute"]
fn a_hundred_restarts_lose_nothing() {
    by_command(100);
}

#[test]
#[ignore = "takes a minute"]
fn a_hundred_restarts_under_systemd_lose_nothing() {
    by_systemd(100);
}

#[test]
fn a_failed_restart_and_then_a_stop_let_a_download_end() {
    let origin = serve(Origin::new());
    let proxy = Arc::new(site(&origin, "").start());
    within(1, async {
        let mut connection = client_of(&proxy).connect().await;
        let mut stream = connection.begin(connection.head("GET", "/bytes/2000000")).await.unwrap();
        stream.finish().await.unwrap();
        stream.recv_response().await.unwrap();
        assert_eq!(proxy.cli("restart", &["--binary", "/bin/true"]).code, 1);
        let (pid, own) = (proxy.pid(), proxy.clone());
        let stopped = tokio::task::spawn_blocking(move || own.cli("stop", &[]).code);
        while client_of(&proxy).dial().await.is_ok() {}
        assert!(rest(&mut stream).await.unwrap() == pattern(2_000_000));
        assert_eq!(stopped.await.unwrap(), 0);
        wait_for_exit(pid);
    });
}

#[test]
fn a_second_proxy_cannot_take_the_port() {
    let origin = Origin::new();
    let proxy = site(&origin, "").start();
    assert!(UdpSocket::bind(proxy.address("https")).is_err());
    let second = site(&origin, "");
    let config = fs::read_to_string(second.path("phasegate.toml")).unwrap().replace("'http1', 'http2', ", "");
    let ran = second
        .write(
            "phasegate.toml",
            config.replace("\naddress = '127.0.0.1:0'", &format!("\naddress = '{}'", proxy.address("https"))),
        )
        .cli("run", &[]);
    assert!(ran.code == 2 && ran.stderr.contains("(UDP)"), "{ran}");
}
