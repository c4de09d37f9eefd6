//! Logs that nobody reads cost lines, which are counted, and never a request.

use std::{
    io::{BufRead, BufReader, Read},
    net::SocketAddr,
    process::Stdio,
    sync::mpsc,
    thread,
};

use phasegate_testbed::{Connection, Origin, PATIENCE, Site, eventually, one_zone};
use rustix::process::{Pid, Signal, kill_process};

use crate::{binary, operations::plumbing::*};

/// A proxy whose stdout and stderr are pipes that are read only until it listens.
struct Unread {
    process: Running,
    stderr: Option<BufReader<std::process::ChildStderr>>,
    http: SocketAddr,
    admin: SocketAddr,
    _site: Site,
}

impl Unread {
    fn start(config: &str) -> Self {
        let site = Site::new(binary(), config);
        let child = site.command("run").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut process = Running(child.unwrap());
        let mut stderr = BufReader::new(process.0.stderr.take().unwrap());
        let [admin, http] = [" (admin)", " (http)"].map(|name| {
            let line = (&mut stderr).lines().map(Result::unwrap).find(|line| line.ends_with(name));
            line.expect("the proxy did not start").rsplit(' ').nth(1).unwrap().parse().unwrap()
        });
        Self { process, stderr: Some(stderr), http, admin, _site: site }
    }

    fn dropped(&self, log: &str) -> usize {
        let metrics = Connection::to(self.admin).get("a", "/metrics").text();
        let series = format!("phasegate_log_lines_dropped_total{{log=\"{log}\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
    }

    /// Logs some 6 MB, which is more than the pipe and the worker's buffer hold, until a line is dropped.
    fn overfill_access_log(&self) -> usize {
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\nUser-Agent: {}\r\n\r\n", "x".repeat(60_000));
        let (mut client, mut sent) = (Connection::to(self.http), 0);
        eventually("a line is dropped", || {
            (0..20).for_each(|_| _ = client.send(&request).response());
            sent += 20;
            (self.dropped("access") > 0).then_some(())
        });
        // The connection closes only after its last request is logged.
        client.stream().shutdown(std::net::Shutdown::Write).unwrap();
        assert_closed(&mut client);
        sent
    }

    /// Causes a warning for each of the requests that it counts, and keeps each worker under its rate of lines.
    fn overfill_stderr(&self) -> usize {
        for mut client in [(); WORKERS].map(|()| Connection::to(self.http)) {
            (0..90).for_each(|_| assert_eq!(client.get("a", "/").status(), 502));
            client.stream().shutdown(std::net::Shutdown::Write).unwrap();
            assert_closed(&mut client);
        }
        WORKERS * 90
    }
}

const WORKERS: usize = 24;

/// The last worker's client waits for all the others, however long a busy machine takes.
fn failing(dead: &ClosedPort) -> String {
    with_workers(&one_zone(&dead.url(), "passive_health.failures = 0"), WORKERS)
        + "[limits]\nheader_timeout = '10m'\n"
}

#[track_caller]
fn read_lines(pipe: impl Read + Send + 'static, count: usize) -> Vec<String> {
    let (give, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|it| give.send(it))
    });
    (0..count).map(|_| lines.recv_timeout(PATIENCE).expect("a line was lost and not counted")).collect()
}

#[test]
fn a_full_stdout_drops_whole_lines_and_counts_each() {
    let origin = Origin::saying("ok");
    let mut proxy = Unread::start(&with_server_keys(&one_zone(&origin.url(), ""), "access_log = 'stdout'"));
    let kept = proxy.overfill_access_log() - proxy.dropped("access");
    for line in read_lines(proxy.process.0.stdout.take().unwrap(), kept) {
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["status"], 200);
    }
}

#[test]
fn a_full_stderr_drops_whole_lines_and_counts_each() {
    let dead = ClosedPort::new();
    let mut proxy = Unread::start(&failing(&dead));
    let (logged, dropped) = (proxy.overfill_stderr(), proxy.dropped("error"));
    assert!(dropped > 0);
    for line in read_lines(proxy.stderr.take().unwrap(), logged - dropped) {
        assert!(line.ends_with("(os error 111)") || line.contains(" info: "), "{line}");
    }
}

#[test]
fn with_both_full_the_proxy_is_healthy_and_can_be_stopped() {
    let dead = ClosedPort::new();
    let mut proxy = Unread::start(&with_server_keys(&failing(&dead), "access_log = 'stdout'"));
    proxy.overfill_stderr();
    proxy.overfill_access_log();
    assert_eq!(Connection::to(proxy.admin).get("a", "/healthz").status(), 200);
    kill_process(Pid::from_child(&proxy.process.0), Signal::TERM).unwrap();
    assert!(eventually("it exits", || proxy.process.0.try_wait().unwrap()).success());
}

#[test]
fn lines_for_a_closed_pipe_are_counted() {
    let origin = Origin::saying("ok");
    let mut proxy = Unread::start(&with_server_keys(&one_zone(&origin.url(), ""), "access_log = 'stdout'"));
    drop((proxy.process.0.stdout.take(), proxy.stderr.take()));
    assert_eq!(bodies(&mut Connection::to(proxy.http), 3), "okokok");
    // The complaint about the one cannot be written to the other.
    eventually("both are counted", || {
        (proxy.dropped("access") == 3 && proxy.dropped("error") > 0).then_some(())
    });
}
