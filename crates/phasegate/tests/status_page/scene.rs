//! A proxy in the middle of a migration.

use std::{
    net::SocketAddr,
    process::{Command, Stdio},
};

use phasegate_testbed::{Origin, Proxy, Site, eventually, program};
use socket2::{Domain, Socket, Type};

use crate::binary;

pub(crate) const HOSTILE_ZONE: &str = "<img src=x onerror=alert(1)>&amp;";
pub(crate) const HOSTILE_PATH: &str = "/</td><script>document.title='owned'</script>";

pub(crate) struct Scene {
    pub(crate) proxy: Proxy,
    /// Where the one server of the upstream `dead` does not listen.
    pub(crate) dead: SocketAddr,
    _held: (Origin, Origin, Socket),
}

impl Scene {
    /// Of 19 requests, 11 are served (one with a 502), 5 have no zone, 2 are shadowed and differ, and 1 is for a
    /// zone with unknown config.
    pub(crate) fn after_traffic() -> Self {
        let (app, legacy) = (Origin::saying("app"), Origin::saying("legacy"));
        let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let dead = closed.local_addr().unwrap().as_socket().unwrap();
        let config = format!(
            "server.workers = 1
            server.admin = '127.0.0.1:0'
            server.zones_dir = 'zones'
            server.drain_grace = '5m'
            server.stop_timeout = '10m'
            listeners = [{{ name = 'http', address = '127.0.0.1:0' }}]
            legacy.address = '{}'
            legacy.client_address = 'none'
            cohorts.free.share = 25
            upstreams.app.servers = ['{}']
            upstreams.app.zones = ['*']
            upstreams.dead = {{ servers = ['http://{dead}'], passive_health = {{ failures = 1, eject_for = '10m' }} }}
            zones.shop = {{ hosts = ['shop'], upstream = 'app' }}
            zones.gone = {{ hosts = ['gone'], upstream = 'dead' }}
            zones.ahead = {{ hosts = ['ahead'], upstream = 'app', on_unknown = 'legacy', modules.teleport = {{}} }}
            [zones.'{HOSTILE_ZONE}']
            hosts = ['shadowed']
            upstream = 'app'
            mode = 'shadow'
            modules.firewall.rules = [{{ action = 'block' }}]",
            legacy.address(),
            app.url(),
        );
        let site = Site::new(binary(), &config);
        site.write("zones/blog.toml", "hosts = ['blog']\nupstream = 'app'\n");
        let proxy = site.start();
        for (host, path, times, status) in [
            ("shop", "/", 10, 200),
            ("gone", "/", 1, 502),
            ("other", "/", 5, 200),
            ("shadowed", HOSTILE_PATH, 2, 200),
            ("ahead", "/", 1, 200),
        ] {
            (0..times).for_each(|_| assert_eq!(proxy.connect().get(host, path).status(), status, "{host}"));
        }
        wait_for(&proxy, "phasegate_requests_total", 19.0);
        wait_for(&proxy, "phasegate_shadow_mismatches_total", 2.0);
        Self { proxy, dead, _held: (app, legacy, closed) }
    }
}

#[track_caller]
pub(crate) fn wait_for(proxy: &Proxy, metric: &str, value: f64) {
    eventually(&format!("{metric} is {value}"), || (proxy.metric(metric) == value).then_some(()));
}

/// A program, with no proxy or other setting from the environment.
pub(crate) fn command(name: &str) -> Command {
    let mut command = Command::new(program(name, "scripts/install-test-tools"));
    command.env_clear().env("PATH", "/usr/bin:/bin").stdin(Stdio::null());
    command
}

/// The stdout and stderr of a command that must succeed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, texts.join("\n"));
    texts
}
