//! Usage: `pingora-peer ADDRESS ORIGIN_ADDRESS`. It has one thread, and changes no header.

use pingora_core::{
    Result,
    server::{Server, configuration::ServerConf},
    upstreams::peer::HttpPeer,
};
use pingora_proxy::{ProxyHttp, Session, http_proxy_service};

struct Origin {
    peer: Box<HttpPeer>,
}

#[async_trait::async_trait]
impl ProxyHttp for Origin {
    type CTX = ();

    fn new_ctx(&self) -> Self::CTX {}

    async fn upstream_peer(&self, _: &mut Session, (): &mut Self::CTX) -> Result<Box<HttpPeer>> {
        Ok(self.peer.clone())
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args());
    let [_, address, origin] = &arguments[..] else { panic!("usage: pingora-peer ADDRESS ORIGIN_ADDRESS") };
    let settings = ServerConf {
        threads: 1,
        work_stealing: false,
        grace_period_seconds: Some(0),
        graceful_shutdown_timeout_seconds: Some(0),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, settings);
    let origin = Origin { peer: HttpPeer::new(origin, false, String::new()).into() };
    let mut service = http_proxy_service(&server.configuration, origin);
    service.add_tcp(address);
    server.bootstrap();
    server.add_service(service);
    server.run_forever();
}
