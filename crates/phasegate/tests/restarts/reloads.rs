//! Reloads of the main file.

use std::{fs, process::Command};

use phasegate_testbed::Origin;

use crate::restarts::{load::under_load, support::*};

#[test]
fn websockets_connections_and_pools_are_kept() {
    let origin = Origin::new();
    let proxy = start(site(&origin, "", ""));
    let (pid, mut websocket) = (proxy.pid(), WebSocket::open(proxy.connect(), &origin));
    proxy.edit("[zones.shop]", "keepalive_timeout = '1h'\n[zones.shop]");
    proxy.reload();
    let mut client = proxy.connect();
    client.send(post("one"));
    let mut pooled = origin.accept();
    pooled.request();
    pooled.send("HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(client.response().header("x-new"), None);

    let header = "[[zones.shop.modules.headers.response]]\nset = { x-new = 'yes' }";
    proxy.edit(
        "upstream = 'app'",
        &format!("upstream = 'app'\n{header}\n[zones.b]\nhosts = ['b']\nupstream = 'app'"),
    );
    assert_eq!(proxy.reload(), "reloaded: 2 zones, 2 compiled\n");
    client.send(post("two"));
    assert_eq!(pooled.request().text(), "two");
    pooled.send("HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(client.response().header("x-new"), Some("yes"));
    websocket.assert_works();
    assert_eq!(proxy.pid(), pid);
}

#[test]
fn upstream_is_swapped_and_a_request_in_flight_ends_on_the_old_one() {
    let (old, new) = (Origin::new(), Origin::saying("new"));
    let proxy = start(site(&old, "", ""));
    let mut client = proxy.connect();
    client.send(post(""));
    let mut upstream = old.accept();
    upstream.request();
    proxy.edit(&old.url(), &new.url());
    proxy.reload();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nold");
    assert_eq!(client.response().text(), "old");
    assert_eq!(client.get("a", "/").text(), "new");
}

#[test]
fn names_are_resolved_again() {
    need_root();
    let first = Origin::on("127.0.0.81:0").answering(|_| "HTTP/1.1 201 First\r\nContent-Length: 0\r\n\r\n");
    let port = first.address().port();
    let _second = echo(Origin::on(("127.0.0.82", port)));
    let site = site(&first, "", "");
    site.edit(&format!("{}']", first.url()), &format!("http://app.test:{port}']\ndns_refresh = '1h'"));
    site.write("hosts", "127.0.0.81 app.test\n");
    let script = site.script("run", "mount --bind hosts /etc/hosts && real run -c phasegate.toml");
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", &script]).current_dir(site.path(""));
    let proxy = site.start_with(command);
    assert_eq!(proxy.get("a", "/").status(), 201);
    proxy.write("hosts", "127.0.0.82 app.test\n");
    proxy.reload();
    until("the new address is used", || proxy.get("a", "/").status() == 200);
}

#[test]
fn certificate_is_swapped_and_a_bad_one_changes_nothing() {
    let origin = echo(Origin::new());
    let site = site(&origin, "", HTTPS);
    let old = site.issue_certificate();
    let proxy = start(site);
    let (address, old_key) = (proxy.address("https"), fs::read(proxy.path("shop.key")).unwrap());
    let mut open = old.connect(address);
    assert_eq!(open.get("shop.example", "/").status(), 200);

    let new = proxy.issue_certificate();
    proxy.reload();
    assert_eq!(new.connect(address).get("shop.example", "/").status(), 200);
    assert_eq!(open.get("shop.example", "/").status(), 200);

    proxy.write("shop.key", old_key);
    assert_failed(&proxy.cli("reload", &[]), &["key", "the reload changed nothing"]);
    assert_eq!(new.connect(address).get("shop.example", "/").status(), 200);
}

#[test]
fn bad_main_file_changes_nothing() {
    let (origin, other) = (echo(Origin::new()), Origin::saying("other"));
    let proxy = start(site(&origin, "", ""));
    proxy.edit(&origin.url(), &other.url());
    under_load(proxy.address("http"), || {
        for (good, bad, cause) in [
            ("upstream = 'app'", "upstream = 'ap'", "phasegate.toml:14"),
            ("hosts = ['*']", "hosts = ['*'", "phasegate.toml:1"),
            ("workers = 2", "workers = 2\naccess_log = 'absent/log'", "cannot open the access log"),
            ("workers = 2", "workers = 2\nzones_dir = 'absent'", "cannot read absent"),
        ] {
            proxy.edit(good, bad);
            assert_failed(&proxy.cli("reload", &[]), &[cause, "the reload changed nothing"]);
            assert_eq!(proxy.status()["generation"], 1);
            proxy.edit(bad, good);
        }
    });
    assert_eq!(proxy.metric("phasegate_reloads_total{result=\"failed\"}"), 4.0);
    proxy.reload();
    assert_eq!(proxy.get("a", "/").text(), "other");
}

#[test]
fn change_that_needs_a_restart_says_so() {
    let proxy = start(site(&Origin::new(), "", ""));
    for (from, to, key) in [
        ("workers = 2", "workers = 3", "server.workers"),
        ("admin = '127.0.0.1:0'", "admin = '127.0.0.2:0'", "server.admin"),
        ("address = '127.0.0.1:0'", "address = '127.0.0.2:0'", "addresses of listeners"),
        ("name = 'http'", "name = 'web'", "names or addresses of listeners"),
        ("[server]", "[server]\nstate_dir = 'elsewhere'", "server.state_dir"),
        ("[server]", "[server]\nrestart_timeout = '50s'", "server.restart_timeout"),
        ("[server]", "[server]\nstop_timeout = '1s'", "server.stop_timeout"),
        ("[server]", "[server]\nkeep_first_pid = false", "server.keep_first_pid"),
        ("[server]", "[limits]\nmax_counters = 5000\n[server]", "limits.max_counters"),
    ] {
        proxy.edit(from, to);
        assert_failed(&proxy.cli("reload", &[]), &[key, "needs `phasegate restart`"]);
        proxy.restart();
        proxy.reload();
    }
}
