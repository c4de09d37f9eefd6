//! Which addresses a tenant's modules reach. Every address here is a server of the test's own, on loopback.

use phasegate_testbed::{Origin, Proxy};

use crate::restarts::{support::*, zone_files::serving};

/// The zone `b`, whose 404 is the page at `authority`, or else "spare".
fn publish(proxy: &Proxy, authority: &str) {
    let rule = format!("url = 'http://{authority}/', body = 'spare', cache_for = '0s', timeout = '30s'");
    proxy.write("zones/b.toml", format!("hosts = ['b']\nmodules.custom_errors.rules = [{{ {rule} }}]"));
}

fn grant_loopback(proxy: &Proxy) {
    proxy.edit("[upstreams.app]", "[tenants]\nnetworks = ['127.0.0.0/8']\n[upstreams.app]");
}

/// The resolver reads this as 127.0.0.1, but to a load it is a name.
const NAME: &str = "127.1";

#[test]
fn a_private_address_is_refused_at_load_in_any_module() {
    let ((proxy, _origin), server) = (serving(), Origin::new());
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        for key in ["custom_errors.rules = [{ url", "forward_auth.rules = [{ URL", "jwt.rules = [{ jwks_url"]
        {
            let rule = format!("modules.{key} = 'http://{host}:{}/' }}]", server.address().port());
            proxy.write("zones/b.toml", format!("hosts = ['b']\nupstream = 'app'\n{rule}"));
            assert_failed(
                &proxy.cli("check", &[]),
                &["b.toml:3", r#"networks = ["127.0.0.1"] under [tenants]"#],
            );
        }
    }
}

#[test]
fn a_name_is_judged_by_its_address_and_a_grant_can_be_taken_back() {
    let ((proxy, _origin), pages) = (serving(), Origin::saying("page"));
    publish(&proxy, &format!("{NAME}:{}", pages.address().port()));
    proxy.reload();
    assert_eq!(proxy.get("b", "/").text(), "spare");
    proxy.wait_for_log("127.0.0.1 is a private address");

    grant_loopback(&proxy);
    proxy.reload();
    // Both workers keep a connection.
    let mut clients = [proxy.connect(), proxy.connect()];
    clients.iter_mut().for_each(|client| assert_eq!(client.get("b", "/").text(), "page"));
    proxy.edit("networks = ['127.0.0.0/8']", "");
    proxy.reload();
    clients.iter_mut().for_each(|client| assert_eq!(client.get("b", "/").text(), "spare"));
}

#[test]
fn no_grant_opens_our_listeners_or_another_zones_servers() {
    let ((proxy, _origin), till) = (serving(), Origin::new());
    proxy
        .edit("[upstreams.app]", &format!("[upstreams.till]\nservers = ['{}']\n[upstreams.app]", till.url()));
    grant_loopback(&proxy);
    for (address, cause) in [
        (proxy.address("admin"), "own listeners"),
        (proxy.address("http"), "own listeners"),
        (till.address(), "a server"),
    ] {
        publish(&proxy, &format!("{NAME}:{}", address.port()));
        proxy.reload();
        assert_eq!(proxy.get("b", "/").text(), "spare", "{address}");
        assert!(proxy.wait_for_log(&format!("{address} is ")).contains(cause));
        publish(&proxy, &address.to_string());
        assert_failed(&proxy.cli("reload", &[]), &["b.toml:2", cause]);
    }
    assert!(!till.has_waiting_connection());
}
