//! Tests of which sockets are inherited, bound anew or refused.

use std::net::TcpStream;

use super::*;

fn tcp(name: &str, address: &str) -> Listener {
    Listener::new(name, Address::Tcp(address.parse().unwrap()))
}

fn port(held: &Held) -> u16 {
    let Address::Tcp(address) = held.label.bound else { panic!("not TCP") };
    address.port()
}

fn from_systemd(name: &str) -> Held {
    let mut held = resolve(&[tcp(name, "127.0.0.1:0")], Vec::new()).unwrap().remove(0);
    held.label.systemd_name = Some(name.to_owned());
    held
}

/// Returns what a successor would get, while `held` stays open as in the predecessor.
fn offered(held: &[Held]) -> Vec<Held> {
    let copy =
        |held: &Held| Held { label: held.label.clone(), descriptor: held.descriptor.try_clone().unwrap() };
    held.iter().map(copy).collect()
}

fn error(wanted: &[Listener], inherited: Vec<Held>) -> String {
    resolve(wanted, inherited).err().expect("an error").to_string()
}

#[test]
fn port_zero_stays_with_its_name() {
    let old = resolve(&[tcp("a", "127.0.0.1:0"), tcp("b", "127.0.0.1:0")], Vec::new()).unwrap();
    let new = resolve(&[tcp("c", "127.0.0.1:0"), tcp("b", "127.0.0.1:0")], offered(&old)).unwrap();
    assert_eq!((new[0].label.name.as_str(), port(&new[0])), ("b", port(&old[1])));
    assert_ne!(port(&new[1]), port(&old[0]));
}

#[test]
fn renamed_listener_keeps_its_queue() {
    let old = resolve(&[tcp("old", "127.0.0.1:0")], Vec::new()).unwrap();
    let address = old[0].label.bound.to_string();
    let _waiting = TcpStream::connect(&address).unwrap();
    let new = resolve(&[tcp("new", &address)], old).unwrap();
    let Socket::Tcp(socket) = new[0].duplicate().unwrap() else { panic!("not TCP") };
    assert!(socket.accept().is_ok());
}

#[test]
fn listener_moves_to_a_wider_address_on_its_port_and_shares_it_with_nobody() {
    let old = resolve(&[tcp("a", "127.0.0.1:0")], Vec::new()).unwrap();
    let wider = [tcp("a", &format!("0.0.0.0:{}", port(&old[0])))];
    let new = resolve(&wider, offered(&old)).unwrap();
    drop(old);
    assert!(TcpStream::connect(("127.0.0.2", port(&new[0]))).is_ok());
    assert!(!SockRef::from(&new[0].descriptor).reuse_port().unwrap());
    assert!(error(&wider, Vec::new()).contains("Address already in use"));
}

#[test]
fn ipv6_wildcard_takes_ipv4_unless_another_listener_does() {
    let only_v6 = |held: &Held| SockRef::from(&held.descriptor).only_v6().unwrap();
    let alone = resolve(&[tcp("six", "[::]:0")], Vec::new()).unwrap();
    assert!(!only_v6(&alone[0]));
    let port = port(&alone[0]);
    let both = [tcp("six", &format!("[::]:{port}")), tcp("four", &format!("0.0.0.0:{port}"))];
    let paired = resolve(&both, offered(&alone)).unwrap();
    assert!(only_v6(&paired[0]));
    drop(alone);
    assert!(!only_v6(&resolve(&both[..1], offered(&paired)).unwrap()[0]));
}

#[test]
fn systemd_socket_is_matched_by_address_only_when_it_has_no_name_of_its_own() {
    for (name, matches) in [("proxy.socket", true), ("unknown", true), ("htpp", false)] {
        let socket = from_systemd(name);
        let wanted = [Listener::new("http", socket.label.bound.clone())];
        match resolve(&wanted, vec![socket]) {
            Ok(held) => assert!(matches && held.len() == 1 && held[0].label.name == "http"),
            Err(error) => assert!(!matches && matches!(error, Error::UnmatchedSocket { .. }), "{error}"),
        }
    }
}

#[test]
fn systemd_socket_on_another_address_is_an_error() {
    let socket = from_systemd("http");
    let found = socket.label.bound.clone();
    assert_eq!(
        error(&[tcp("http", "127.0.0.1:1")], vec![socket]),
        format!(
            "listener \"http\" has the address 127.0.0.1:1, but systemd's socket is on {found}; make them agree"
        )
    );
}

#[test]
fn group_does_not_join_a_stranger_that_shares_its_port() {
    let stranger = resolve(&[Listener { sockets: 2, ..tcp("a", "127.0.0.1:0") }], Vec::new()).unwrap();
    let ours = Listener { sockets: 2, ..Listener::new("a", stranger[1].label.bound.clone()) };
    assert!(error(&[ours], Vec::new()).contains("Address already in use"));
}

#[test]
fn group_moves_to_a_wider_address_and_leaves_the_old_one_whole() {
    let old = resolve(&[Listener { sockets: 2, ..tcp("a", "127.0.0.1:0") }], Vec::new()).unwrap();
    let wider = [Listener { sockets: 3, ..tcp("a", &format!("0.0.0.0:{}", port(&old[0]))) }];
    let new = resolve(&wider, offered(&old)).unwrap();
    assert_eq!((new.len(), reserve(&wider, &new).unwrap().len()), (3, 0));
    assert!(old.iter().chain(&new).all(|held| SockRef::from(&held.descriptor).reuse_port().unwrap()));
}

#[test]
fn sockets_added_to_an_inherited_one_get_no_connection_before_they_listen() {
    let old = resolve(&[tcp("a", "127.0.0.1:0")], Vec::new()).unwrap();
    let wanted = [Listener { sockets: 4, ..tcp("a", "127.0.0.1:0") }];
    let reserved = reserve(&wanted, &resolve(&wanted, offered(&old)).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(reserved.iter().map(port)), [port(&old[0]); 3]);
    let Socket::Tcp(socket) = old[0].duplicate().unwrap() else { panic!("not TCP") };
    for _ in 0..20 {
        let _client = TcpStream::connect(socket.local_addr().unwrap()).unwrap();
        assert!(socket.accept().is_ok());
    }
}

#[test]
fn duplicates_are_errors() {
    assert!(error(&[tcp("a", "127.0.0.1:0"), tcp("a", "[::1]:0")], Vec::new()).contains("named \"a\""));
    assert!(error(&[tcp("a", "127.0.0.1:1"), tcp("b", "127.0.0.1:1")], Vec::new()).contains("both have"));
}

#[tokio::test]
async fn only_a_stale_socket_file_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let wanted = [Listener::new("local", Address::Unix(path.clone()))];
    let live = resolve(&wanted, Vec::new()).unwrap();
    assert!(error(&wanted, Vec::new()).ends_with(&format!("in use by pid {}", std::process::id())));
    drop(live);
    assert!(resolve(&wanted, Vec::new()).is_ok());

    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, "precious").unwrap();
    assert!(error(&wanted, Vec::new()).ends_with("a file that is not a socket is there"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
}
