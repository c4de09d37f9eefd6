//! What a good restart does with sockets and binaries.

use std::{
    fs,
    net::TcpStream,
    os::unix::net::UnixDatagram,
    process::{Command, Stdio},
};

use phasegate_testbed::{Connection, Origin, PATIENCE};
use rustix::process::Signal;

use crate::{
    binary,
    restarts::{load::under_load, support::*},
};

#[test]
fn descriptors_are_close_on_exec_and_flat_after_a_hundred_restarts() {
    let proxy = start(site(&Origin::new(), "", ""));
    let before = descriptors(proxy.pid()).len();
    let mut pids = vec![proxy.pid()];
    pids.extend((0..100).map(|_| proxy.restart()));
    let current = pids.pop().unwrap();
    pids.into_iter().for_each(wait_for_exit);
    assert_eq!(proxy.status()["generation"], 101);
    until("no more are open than at first", || descriptors(current).len() <= before);
    // Whatever started the tests may have left some open in every process.
    assert_eq!(open_on_exec(current), open_on_exec(std::process::id()));
}

#[test]
fn connections_in_the_queue_pass_to_fewer_workers() {
    let origin = echo(Origin::new());
    let proxy = start(site(&origin, "", ""));
    proxy.edit("workers = 2", "workers = 1");
    under_load(proxy.address("http"), || {
        let old = proxy.pid();
        signal(old, Signal::STOP);
        let restart = proxy.command("restart").stdout(Stdio::null()).spawn();
        let mut queued: Vec<_> = (0..50).map(|_| proxy.connect()).collect();
        queued.iter_mut().for_each(|client| _ = client.send(post("queued")));
        signal(old, Signal::CONT);
        assert!(restart.unwrap().wait().unwrap().success());
        queued.iter_mut().for_each(|client| assert_eq!(client.response().text(), "queued"));
    });
}

#[test]
fn listeners_pass_on_by_name_and_may_be_added_and_removed() {
    let origin = echo(Origin::new());
    let site = site(&origin, "", HTTPS);
    let tls = site.issue_certificate();
    let proxy = start(site);
    let (old, https) = (proxy.pid(), proxy.address("https"));

    proxy.edit(HTTPS, "[[listeners]]\nname = 'extra'\naddress = '127.0.0.78:0'\n");
    proxy.edit("[[listeners]]", &format!("{HTTPS}[[listeners]]"));
    let second = proxy.restart();
    wait_for_exit(old);
    let extra = proxy.address("extra");
    assert_eq!(tls.connect(https).get("shop.example", "/").status(), 200);
    assert_eq!(proxy.get("shop.example", "/").status(), 200);
    assert_eq!(Connection::to(extra).get("shop.example", "/").status(), 200);

    proxy.edit("[[listeners]]\nname = 'extra'\naddress = '127.0.0.78:0'\n", "");
    proxy.restart();
    wait_for_exit(second);
    assert!(TcpStream::connect(extra).is_err());
}

#[test]
fn binary_that_was_replaced_on_disk_is_the_one_that_runs() {
    let site = site(&Origin::new(), "", "");
    let installed = site.path("installed");
    succeeded(run(Command::new("cp").arg(binary()).arg(&installed)));
    let mut command = Command::new(&installed);
    command.args(["run", "-c", "phasegate.toml"]).current_dir(site.path(""));
    let proxy = site.start_with(command);
    let old = proxy.pid();

    fs::rename(proxy.script("new", r#"echo $$ >"ran-$1"; real "$@""#), &installed).unwrap();
    assert!(fs::read_link(format!("/proc/{old}/exe")).unwrap().ends_with("installed (deleted)"));
    let new = proxy.restart();
    assert_eq!(fs::read_to_string(proxy.path("ran-run")).unwrap(), format!("{new}\n"));
}

#[test]
fn mainpid_is_sent_before_the_old_process_exits_and_stopping_never_is() {
    let site = site(&Origin::new(), "", "");
    let manager = UnixDatagram::bind(site.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = site.command("run");
    command.env("NOTIFY_SOCKET", site.path("notify"));
    let proxy = site.start_with(command);
    let hear_until = |last: &str| {
        let (mut heard, mut buffer) = (String::new(), [0; 256]);
        while !heard.contains(last) {
            let length = manager.recv(&mut buffer).unwrap();
            heard += str::from_utf8(&buffer[..length]).unwrap();
        }
        heard
    };
    hear_until("READY=1");

    let old = proxy.pid();
    let mut restart = proxy.command("restart").stdout(Stdio::null()).spawn().unwrap();
    let mut heard = hear_until("MAINPID=");
    assert!(!has_exited(old));
    heard += &hear_until("STATUS=generation 2 serving, 0 draining");
    assert!(restart.wait().unwrap().success());
    wait_for_exit(old);
    manager.set_nonblocking(true).unwrap();
    let mut buffer = [0; 256];
    while let Ok(length) = manager.recv(&mut buffer) {
        heard += str::from_utf8(&buffer[..length]).unwrap();
    }
    assert!(heard.contains(&format!("MAINPID={}\n", proxy.pid())) && !heard.contains("STOPPING"), "{heard}");
}
