//! The `stream` block. One of its servers that we cannot run keeps its port in NGINX.

use std::{sync::Arc, time::Duration};

use super::{Builder, unsupported};
use crate::{Handler, Location, Operation, Protocol, Scope, Server, syntax::Directive};

/// Whether a directive that blocks inherit has a meaning here that we honour.
pub(super) fn has(name: &str) -> bool {
    matches!(name, "allow" | "deny" | "access_log" | "ssl_preread" | "resolver" | "set_real_ip_from")
        || (name.starts_with("proxy_") && !name.starts_with("proxy_ssl") && name != "proxy_protocol_timeout")
}

impl Builder {
    pub(super) fn stream(&mut self, stream: &Directive) {
        self.declare(stream, true);
        let mut defaults = Scope::default();
        Arc::make_mut(&mut defaults.passes[Protocol::Tcp as usize]).transport.read_timeout =
            Duration::from_secs(600);
        Arc::make_mut(&mut defaults.access).real_ip.header = Some("proxy_protocol".into());
        let mut scope = Arc::new(defaults);
        self.apply(
            &mut scope,
            stream.block().iter().filter(|it| it.name != "server" && !super::is_declaration(&it.name)),
        );
        stream.children("server").for_each(|server| self.stream_server(server, scope.clone()));
    }

    fn stream_server(&mut self, block: &Directive, mut scope: Arc<Scope>) {
        self.apply(
            &mut scope,
            block.block().iter().filter(|it| !matches!(&*it.name, "listen" | "proxy_pass" | "set")),
        );
        let script: Vec<_> = block.children("set").filter_map(|directive| self.step(directive)).collect();
        let pass = match block.children("proxy_pass").next() {
            Some(directive) => {
                let outcome = self.pass(directive, Protocol::Tcp, &scope, "");
                self.judge(directive, outcome)
            }
            None => self.judge(block, unsupported("it has no proxy_pass")),
        };
        let is_supported = !scope.is_unsupported
            && !script.iter().any(|step| matches!(step.operation, Operation::Unsupported));
        let Some(pass) = pass.filter(|_| is_supported) else { return };
        for listen in block.children("listen") {
            let sends_header = scope.passes[Protocol::Tcp as usize].transport.sends_proxy_header;
            let outcome = match listen.has("udp") && sends_header {
                true => unsupported("no PROXY header is sent on UDP"),
                false => self.listen(listen, self.conf.streams.len()),
            };
            self.judge(listen, outcome);
        }
        let line = self.line(block);
        let locations =
            vec![Location { line, scope, handler: Some(Handler::Pass(pass.into())), ..Location::default() }];
        self.conf.streams.push(Server {
            names: Vec::new(),
            line,
            script,
            locations,
            named: Vec::new(),
            captures_host: false,
            has_tls: false,
            addresses: Vec::new(),
        });
    }
}
