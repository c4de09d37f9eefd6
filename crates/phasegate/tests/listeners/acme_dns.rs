//! Wildcards by DNS-01, through BIND and through a command.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use phasegate_testbed::{Site, eventually, program};

use super::pebble::Pebble;
use crate::fleet::servers::free_port;

const SECRET: &str = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3I=";

/// The primary server of `shop.example`.
pub(super) struct Bind {
    child: Child,
    port: u16,
}

impl Bind {
    pub(super) fn start(site: &Site, port: u16) -> Self {
        let folder = site.path("bind");
        let conf = format!(
            r#"options {{ directory {folder:?}; pid-file none; session-keyfile none; recursion no; dnssec-validation no; notify no;
                listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }}; }};
            controls {{ }};
            key acme {{ algorithm hmac-sha256; secret "{SECRET}"; }};
            zone "shop.example" {{ type primary; file "zone"; update-policy {{ grant acme zonesub TXT; }}; }};"#
        );
        site.write("bind/named.conf", conf)
            .write("bind/zone", "$TTL 1\n@ SOA ns ops 1 1 1 1 1\n@ NS ns\nns A 127.0.0.1\n");
        let mut named = Command::new(program("named", "apt-get install bind9"));
        let child = named
            .args(["-g", "-n", "1", "-c"])
            .arg(folder.join("named.conf"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let bind = Self { child, port };
        eventually("BIND answers", || bind.dig("SOA shop.example").starts_with("ns.").then_some(()));
        bind
    }

    fn dig(&self, question: &str) -> String {
        let mut dig = Command::new(program("dig", "apt-get install bind9-dnsutils"));
        let ran = dig
            .args(["+short", "+tcp", "@127.0.0.1", "-p", &self.port.to_string()])
            .args(question.split(' '))
            .output();
        String::from_utf8(ran.unwrap().stdout).unwrap()
    }
}

impl Drop for Bind {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn by_updates(pebble: &Pebble, port: u16) -> Site {
    let dns = format!(
        "dns = {{ server = '127.0.0.1:{port}', zones = ['shop.example'], key_name = 'acme', key_file = 'tsig', wait = '10ms' }}"
    );
    pebble.site(&format!(
        "{}challenges = ['dns-01']\n{dns}",
        pebble.config(&["shop.example", "*.shop.example"])
    ))
}

#[test]
fn bind_takes_the_records_for_a_name_and_its_wildcard() {
    let (mut pebble, port) = (Pebble::start(), free_port());
    let site = by_updates(&pebble, port);
    let bind = Bind::start(site.write("tsig", SECRET), port);
    pebble.use_dns_at(([127, 0, 0, 1], port).into());
    let _proxy = site.start();
    assert_eq!(pebble.wait_for("a.shop.example"), pebble.wait_for("b.shop.example"));
    pebble.wait_for("shop.example");
    assert_eq!(pebble.orders(), 2);
    eventually("the records are gone", || {
        bind.dig("TXT _acme-challenge.shop.example").is_empty().then_some(())
    });
}

#[test]
fn a_wrong_key_is_named() {
    let (pebble, port) = (Pebble::start(), free_port());
    let site = by_updates(&pebble, port);
    let _bind = Bind::start(site.write("tsig", "d3Jvbmc="), port);
    site.start().wait_for_log(r#"does not accept the key "acme""#);
}

#[test]
fn a_command_writes_the_record() {
    let pebble = Pebble::start();
    let site = pebble.site(
        &(pebble.config(&["*.shop.example", "www.shop.example"])
            + "dns = { command = ['hook', 'a b'], wait = '10ms' }"),
    );
    let script = format!(
        r#"#!/bin/sh
echo "$1|$2|$3" >>calls
[ "$2" = cleanup ] || curl -s --noproxy '*' -d "{{\"host\": \"$3\", \"value\": \"$4\"}}" http://{}/set-txt"#,
        pebble.at(18055)
    );
    fs::set_permissions(site.write("hook", script).path("hook"), fs::Permissions::from_mode(0o755)).unwrap();
    let proxy = site.start();
    pebble.wait_for("www.shop.example");
    let calls = "a b|present|_acme-challenge.shop.example.\na b|cleanup|_acme-challenge.shop.example.\n";
    eventually("it has cleaned up", || {
        (fs::read_to_string(proxy.path("calls")).ok()? == calls).then_some(())
    });
    assert_eq!(pebble.orders(), 1);
}
