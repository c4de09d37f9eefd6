use std::fs;

use tempfile::TempDir;

use crate::interop::peers::{Server, command, logged, output, proxy_for, python};

#[test]
fn git_pushes_and_clones_over_http1() {
    push_and_clone("http", "HTTP/1.1", 3 << 20);
}

#[test]
fn git_pushes_and_clones_over_tls_and_http2() {
    // Within one stream window: past it, git with libcurl 7.88 now and then stalls with input unread in its socket.
    push_and_clone("https", "HTTP/2", 200 << 10);
}

fn push_and_clone(scheme: &str, protocol: &str, size: usize) {
    let dir = TempDir::new().unwrap();
    let (_server, port) = Server::with_port(python("git_server.py").arg(dir.path()));
    let proxy = proxy_for(port, "");
    let url = format!("{scheme}://{}/served.git", proxy.address(scheme));
    let git = |line: &str| {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@shop.example"];
        let mut git = command("git");
        git.current_dir(&dir).env("GIT_SSL_CAINFO", proxy.path("ca.pem")).env("GIT_CONFIG_NOSYSTEM", "1");
        output(git.args(identity).args(line.split(' ')))
    };
    git("init --bare -b main served.git");
    git("-C served.git config http.receivepack true");
    git("init -b main ours");
    // Past this, git streams a pack without a length.
    git("-C ours config http.postBuffer 65536");
    let mut noise = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    fs::write(dir.path().join("ours/noise"), &noise).unwrap();
    git("-C ours add noise");
    git("-C ours commit -m noise");

    git(&format!("-C ours push {url} main"));
    git(&format!("clone {url} theirs"));

    assert_eq!(git("-C theirs rev-parse HEAD"), git("-C ours rev-parse HEAD"));
    assert!(fs::read(dir.path().join("theirs/noise")).unwrap() == noise);
    for service in ["/git-receive-pack", "/git-upload-pack"] {
        assert_eq!(logged(&proxy, service)["protocol"], protocol);
    }
}
