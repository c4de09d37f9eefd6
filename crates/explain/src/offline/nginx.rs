//! What stands in for the process around a request that nginx.conf answers.

use std::sync::Arc;

use phasegate_engine::Run;
use phasegate_http_head::{Known, RequestHead};
use phasegate_module::{
    effect::{Counted, Fetched},
    host::{Errand, Headers, Link, LinkTls, Reply},
};
use phasegate_nginx_conf::ListenAddress;
use phasegate_upstream::{Patience, look};

use super::world::{World, normal_name};

impl World<'_> {
    /// A connection to the address of nginx.conf that the request's URL stands for, if there is one.
    pub(super) fn link(&self, request: &RequestHead, host: &str) -> Option<Arc<Link>> {
        let nginx = self.config.settings.nginx.as_ref()?;
        let addresses = &nginx.conf().addresses;
        let has_tls = self.inputs.tls.is_some();
        let authority = String::from_utf8_lossy(request.headers.first(Known::Host).unwrap_or_default());
        let port = authority.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(if has_tls {
            443
        } else {
            80
        });
        let local = |address: &ListenAddress| address.socket.on_ip();
        let fit = |&at: &usize| {
            let address = &addresses[at];
            let has_port = local(address).is_some_and(|local| local.port() == port);
            (
                has_port,
                address.has_tls == has_tls,
                address.named_server(host).is_some(),
                !address.socket.is_udp(),
            )
        };
        let at = (0..addresses.len())
            .rev()
            .filter(|&at| !addresses[at].is_stream && nginx.listener_of(at).is_some())
            .max_by_key(fit)?;
        let tls = self.inputs.tls.as_ref().map(|tls| {
            let server_name = normal_name(&tls.server_name);
            let client_check = nginx.handshake(at, &server_name).map_or(0, |it| it.client_check());
            let has_certificate = tls.certificate.is_some() && client_check != 0;
            LinkTls {
                server_name,
                version: "TLSv1.3",
                suite: "TLS_AES_256_GCM_SHA384",
                client_check,
                certificate: has_certificate.then(Box::default),
                ..LinkTls::default()
            }
        });
        let remote = self.inputs.peer.map(|ip| (ip, 0).into());
        let listener = nginx.listener_of(at)?.clone();
        Some(Arc::new(Link {
            listener,
            remote,
            local: local(&addresses[at]),
            tls,
            number: 1,
            ..Link::default()
        }))
    }

    /// The reply to an errand that has none on record, with a word on where it is from.
    pub(super) fn run_errand(&self, errand: &Errand) -> Option<(Reply, &'static str)> {
        Some(match (errand, self.counters) {
            (Errand::Look { path, purpose }, _) => {
                (Reply::Looked(look(path, *purpose, Patience::Wait)?.0), "read from the disk")
            }
            (Errand::Throttle { buckets, .. }, Some(counters)) => {
                (Reply::Counted(counters.throttle(buckets, self.inputs.time)), "counted")
            }
            (Errand::Throttle { .. } | Errand::Enter(_), _) => {
                (Reply::Counted(Counted::new(self.assumed.count.unwrap_or(1), Default::default())), "assumed")
            }
            (Errand::Subrequest { .. } | Errand::ReadRequest(_) | Errand::ReadResponse, _) => {
                (Reply::Fetched(Fetched::new(200, Headers::default(), Default::default())), "assumed")
            }
            (Errand::Verify(_), _) => return None,
        })
    }

    /// The upstream of a drafted request, if variables have chosen it.
    pub(super) fn chosen_by_draft(&self, run: &Run) -> Option<phasegate_upstream::Upstream> {
        let draft = run.exchange.draft.borrow();
        self.config.settings.nginx.as_ref()?.chosen_upstream(draft.destination.as_ref()?).ok()
    }
}
