//! The control socket: who may use it, who owns it, and what it speaks.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    process::Command,
};

use phasegate_testbed::{Connection, Origin, PATIENCE, Proxy};
use serde_json::{Value, json};

use crate::{binary, restarts::support::*};

fn ask(proxy: &Proxy, message: &str) -> Value {
    let stream = UnixStream::connect(proxy.path("phasegate.sock")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut control = Connection::over(stream);
    control.send((message.len() as u32).to_be_bytes()).send(message);
    let length = u32::from_be_bytes(control.bytes(4).try_into().unwrap());
    serde_json::from_slice(&control.bytes(length as usize)).unwrap()
}

#[test]
fn socket_left_by_a_crash_is_replaced() {
    let mut proxy = start(site(&Origin::new(), "", ""));
    proxy.crash_and_start_again();
    assert_eq!(proxy.pid(), proxy.child().id());
}

#[test]
fn socket_of_a_live_process_is_an_error_that_names_its_pid() {
    let proxy = start(site(&Origin::new(), "", ""));
    for _ in 0..2 {
        let (pid, second) = (proxy.pid(), proxy.cli("run", &[]));
        assert!(second.code == 2 && second.stderr.contains(&format!("in use by pid {pid}")), "{second:?}");
        proxy.restart();
    }
}

#[test]
fn commands_exit_with_two_when_nothing_runs() {
    let site = site(&Origin::new(), "", "");
    for verb in ["reload", "restart", "status"] {
        let ran = site.cli(verb, &[]);
        assert!(ran.code == 2 && ran.stderr.contains("phasegate.sock"), "{ran:?}");
    }
}

#[test]
fn another_user_is_refused_even_if_the_file_lets_them_in() {
    need_root();
    let proxy = start(site(&Origin::new(), "", ""));
    let socket = proxy.path("phasegate.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);

    succeeded(run(Command::new("install").arg(binary()).arg(proxy.path("client"))));
    for (name, mode) in [("", 0o755), ("phasegate.toml", 0o644), ("phasegate.sock", 0o666)] {
        fs::set_permissions(proxy.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let mut restart = Command::new(proxy.path("client"));
    restart.args(["restart", "-c", "phasegate.toml"]).current_dir(proxy.path("")).uid(65534).gid(65534);
    assert_failed(&run(&mut restart), &["only root and uid 0"]);
    assert_eq!(proxy.status()["generation"], 1);
}

#[test]
fn version_one_is_spoken_and_any_other_is_refused() {
    let proxy = start(site(&Origin::new(), "", ""));
    let answer = ask(&proxy, r#"{"version": 1, "type": "status", "from_the_future": true}"#);
    assert_eq!((&answer["version"], &answer["result"]["pid"]), (&json!(1), &json!(proxy.pid())));
    let answer = ask(&proxy, r#"{"version": 2, "type": "restart"}"#);
    assert_eq!(answer["message"], "got protocol version 2, but only 1 is spoken here");
    assert_eq!(ask(&proxy, "not json")["type"], "failed");
    assert_eq!(proxy.status()["generation"], 1);
}

#[test]
fn stop_returns_when_the_last_request_has_its_answer() {
    let origin = phasegate_testbed::Origin::new();
    let mut proxy =
        phasegate_testbed::Proxy::start(crate::binary(), &phasegate_testbed::one_zone(&origin.url(), ""));
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut upstream = origin.accept();
    upstream.request();
    let mut stop = proxy.command("stop").stdout(std::process::Stdio::null()).spawn().unwrap();
    phasegate_testbed::eventually("it is stopping", || (proxy.status()["stopping"] == true).then_some(()));
    assert!(stop.try_wait().unwrap().is_none());

    upstream.send("HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(client.response().status(), 204);
    drop(client);
    assert!(stop.wait().unwrap().success() && proxy.child().wait().unwrap().success());
    assert_eq!(proxy.cli("stop", &[]).code, 2);
}
