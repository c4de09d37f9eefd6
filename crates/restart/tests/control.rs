//! The control socket.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use phasegate_restart::Client;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn exchange(site: &Site, bytes: &[u8]) -> Value {
    let mut stream = UnixStream::connect(site.path("control.sock")).unwrap();
    stream.write_all(bytes).unwrap();
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    serde_json::from_reader(stream.take(u32::from_be_bytes(length).into())).unwrap()
}

fn frame(body: &str) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body.as_bytes()].concat()
}

#[test]
fn unknown_fields_are_skipped_and_bad_requests_are_explained() {
    let site = Site::running(json!({}));
    let answer = exchange(&site, &frame(r#"{"version":1,"type":"status","colour":"red"}"#));
    assert_eq!((&answer["version"], &answer["result"]["generation"]), (&json!(1), &json!(1)));
    let cases = [
        (frame(r#"{"version":2,"type":"status"}"#), "got protocol version 2, but only 1"),
        (frame(r#"{"version":1,"type":"dance"}"#), "unknown variant `dance`"),
        (frame(&format!(r#"{{"version":1,"type":"command","command":{}}}"#, "[".repeat(9999))), "unreadable"),
        (frame(""), "unreadable message"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "over the limit"),
        (Vec::new(), "no request came within 2s"),
    ];
    for (request, cause) in cases {
        let answer = exchange(&site, &request);
        assert!(answer["message"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(site.ask("lines"), 0);
}

#[test]
fn silent_client_blocks_nobody() {
    let site = Site::running(json!({}));
    let mut silent = UnixStream::connect(site.path("control.sock")).unwrap();
    silent.set_nonblocking(true).unwrap();
    site.pid();
    assert_eq!(silent.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    site.restart();
}

#[test]
fn unreachable_and_failed_have_their_own_exit_codes() {
    let mut site = Site::new(json!({}));
    assert_eq!(site.client.status().unwrap_err().exit_code(), 2);
    site.start(&[]);
    let error = site.client.command(json!("dance")).unwrap_err();
    assert_eq!((error.exit_code(), error.to_string().as_str()), (1, "unknown command \"dance\""));
}

#[test]
fn status_is_answered_throughout_restarts() {
    let site = Site::running(json!({}));
    meanwhile(|| _ = site.pid(), || (0..20).for_each(|_| _ = site.restart()));
}

#[test]
fn only_the_owner_and_root_get_in() {
    let site = Site::running(json!({}));
    assert_eq!(fs::metadata(site.path("control.sock")).unwrap().permissions().mode() & 0o777, 0o600);

    assert!(Command::new("cp").arg(TOY).arg(site.path("copy")).status().unwrap().success());
    for name in ["", "copy", "config.json", "control.sock"] {
        fs::set_permissions(site.path(name), Permissions::from_mode(0o777)).unwrap();
    }
    let mut status = Command::new(site.path("copy"));
    let output = status.arg("status").arg(site.path("config.json")).uid(65534).output();
    let stderr = output.expect("this test changes user, so run it as root").stderr;
    assert_eq!(String::from_utf8_lossy(&stderr), "toy: only root and uid 0 may use the control socket\n");
}

#[test]
fn long_path_works() {
    let mut site = Site::new(json!({}));
    let control = site.path(&"d".repeat(200)).join("s".repeat(200));
    fs::create_dir(control.parent().unwrap()).unwrap();
    site.set(json!({ "control": control }));
    site.client = Client::new(&control);
    site.start(&[]);
    let pid = site.restart();
    let mode = fs::metadata(&control).unwrap().permissions().mode();
    signal(pid, Signal::TERM);
    assert_eq!(mode & 0o777, 0o600);
    until("the socket is removed", || !control.exists());
}

#[test]
fn live_socket_names_the_current_pid_and_a_stale_one_is_replaced() {
    let mut site = Site::running(json!({}));
    site.restart();
    let pid = site.pid();
    assert_eq!(site.command(&[]).status().unwrap().code(), Some(1));
    assert!(site.stderr().contains(&format!("control.sock: it is in use by pid {pid}\n")));

    signal(pid, Signal::KILL);
    until("it is dead", || has_exited(pid));
    site.first_exit();
    assert_eq!(site.client.status().unwrap_err().exit_code(), 2);
    site.start(&[]);
}

#[test]
fn one_of_many_starters_wins() {
    let site = Site::new(json!({}));
    for _ in 0..10 {
        let mut starters: Vec<_> = (0..6).map(|_| site.command(&[]).spawn().unwrap()).collect();
        until("one is left", || {
            starters.retain_mut(|starter| starter.try_wait().unwrap().is_none());
            starters.len() == 1
        });
        assert_eq!(site.pid(), starters[0].id());
        starters[0].kill().unwrap();
        starters[0].wait().unwrap();
    }
}
