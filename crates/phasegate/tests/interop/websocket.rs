use crate::interop::peers::{Server, logged, output, proxy_for, python};

#[test]
fn websocket_works_in_the_clear() {
    converse("ws", "http");
}

#[test]
fn websocket_works_over_tls() {
    converse("wss", "https");
}

fn converse(scheme: &str, listener: &str) {
    let (_server, port) = Server::with_port(python("websocket_peer.py").arg("serve"));
    let proxy = proxy_for(port, "");

    let url = format!("{scheme}://{}/chat?room=1", proxy.address(listener));
    let seen = output(python("websocket_peer.py").arg(url).arg(proxy.path("ca.pem")));

    let expected = [
        "agreed: chat permessage-deflate",
        "greeting: /chat?room=1 for 127.0.0.1",
        "text: héllo",
        "fragments: one two",
        "2 MiB came back: True",
        "pong",
        "closed: 4000 as asked",
    ];
    assert_eq!(seen.lines().collect::<Vec<_>>(), expected);
    assert_eq!(logged(&proxy, "/chat")["status"], 101);
}
