use std::io::{Read, Write};

use phasegate_testbed::{Connection, Origin, Proxy, Site, eventually};

use crate::binary;

pub(crate) const GET: &str = "GET / HTTP/1.1\r\nHost: old.example\r\n\r\n";
pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// `rest` begins inside of `[legacy]`.
pub(crate) fn site(legacy: impl std::fmt::Display, rest: &str) -> Site {
    let carrier = if rest.contains("client_address =") { "" } else { "client_address = 'none'" };
    let config = format!(
        "[server]\nworkers = 1\nadmin = '127.0.0.1:0'\naccess_log = 'access.log'\n\
         [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [legacy]\naddress = '{legacy}'\nkeepalive_timeout = '5m'\n{carrier}\n{rest}"
    );
    Site::new(binary(), &config)
}

/// A proxy in front of a legacy one that the test plays.
pub(crate) fn played(rest: &str) -> (Origin, Proxy) {
    let legacy = Origin::new();
    let proxy = site(legacy.address(), rest).start();
    (legacy, proxy)
}

/// The zone `shop`, which sends requests to `app` and blocks paths that start with `/admin`. Other hosts
/// fall back.
pub(crate) fn shop(app: &Origin, zone_keys: &str) -> String {
    format!(
        "\n[upstreams.app]\nservers = ['{}']\n[zones.others]\nhosts = ['*']\nmode = 'legacy'\n\
         [zones.shop]\nhosts = ['shop.example', '*.shop.example']\nupstream = 'app'\n{zone_keys}\n\
         [[zones.shop.modules.firewall.rules]]\n\
         when = 'starts_with(http.request.uri.path, \"/admin\")'\naction = 'block'\n",
        app.url()
    )
}

pub(crate) const CHECKOUT: &str = r#"legacy_when = 'starts_with(http.request.uri.path, "/checkout")'"#;

/// Asserts that exactly these bytes come next.
#[track_caller]
pub(crate) fn receives(connection: &mut Connection<impl Read + Write>, expected: impl AsRef<[u8]>) {
    let expected = expected.as_ref();
    let received = connection.bytes(expected.len());
    assert_eq!(received.escape_ascii().to_string(), expected.escape_ascii().to_string());
}

/// Sends `bytes` at one end, and asserts that they come out at the other.
#[track_caller]
pub(crate) fn passes(from: &mut Connection, to: &mut Connection, bytes: impl AsRef<[u8]>) {
    from.send(&bytes);
    receives(to, bytes);
}

/// A new client and the legacy proxy's end of the connection, over which `request` has arrived unchanged.
#[track_caller]
pub(crate) fn begin(proxy: &Proxy, legacy: &Origin, request: &str) -> (Connection, Connection) {
    let mut client = proxy.connect();
    client.send(request);
    let mut behind = legacy.accept();
    receives(&mut behind, request);
    (client, behind)
}

/// Waits until `reason` has been counted exactly so often.
#[track_caller]
pub(crate) fn assert_counted(proxy: &Proxy, reason: &str, times: usize) {
    let series = format!("phasegate_fallbacks_total{{reason=\"{reason}\"");
    let counted = eventually(reason, || Some(proxy.metric(&series) as usize).filter(|&it| it >= times));
    assert_eq!(counted, times, "{reason}");
}
