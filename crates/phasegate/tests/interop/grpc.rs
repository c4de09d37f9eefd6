use std::{fs, process::Command};

use phasegate_testbed::{Origin, Site};

use crate::{
    binary,
    interop::peers::{Server, command, output, proxy_for, python},
    workspace,
};

#[test]
fn grpc_works_in_the_clear() {
    let (_server, port) = Server::with_port(python("grpc_peer.py").arg("serve"));
    let proxy = proxy_for(port, "protocol = 'http2'");
    assert_every_call_works(python("grpc_peer.py").arg(proxy.address("http").to_string()));
}

#[test]
fn the_tls_and_grpc_example_serves_both() {
    let (_server, port) = Server::with_port(python("grpc_peer.py").arg("serve"));
    let web = Origin::saying("the web application");
    let example = fs::read_to_string(workspace().join("config/tls-grpc.toml")).unwrap();
    let config = example
        .replace("127.0.0.1:8443", "127.0.0.1:0")
        .replace("127.0.0.1:3000", &web.address().to_string())
        .replace("127.0.0.1:50051", &format!("127.0.0.1:{port}"));
    let site = Site::new(binary(), &config);
    let folder = site.path("");
    let run_comment = |program: &str, port: &str| {
        let line = example.lines().find_map(|line| line.strip_prefix(&format!("#   {program} "))).unwrap();
        output(command(program).args(line.replace("8443", port).split(' ')).current_dir(&folder))
    };

    run_comment("openssl", "");
    let proxy = site.start();
    let address = proxy.address("https");

    assert_eq!(run_comment("curl", &address.port().to_string()), "the web application");
    assert_every_call_works(
        python("grpc_peer.py")
            .arg(address.to_string())
            .arg(proxy.path("localhost.pem"))
            .arg("grpc.localhost"),
    );
}

#[track_caller]
fn assert_every_call_works(client: &mut Command) {
    let expected = [
        "unary: HELLO, trailer for order 7",
        "2 MiB came back: True",
        "server stream: 0 1 2",
        "client stream: a+b+c",
        "both streams: PING PONG",
        "error: NOT_FOUND no such café",
        "error after a message: first ABORTED gave up",
        "unknown method: UNIMPLEMENTED",
    ];
    assert_eq!(output(client).lines().collect::<Vec<_>>(), expected);
}
