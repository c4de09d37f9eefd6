//! The `stream` block. One of its servers that we cannot run keeps its port in NGINX.

use std::{sync::Arc, time::Duration};

use super::{Builder, Outcome, args, unsupported};
use crate::{Handler, Location, Operation, Protocol, Scope, Server, Step, Stream, Tls, syntax::Directive};

/// Whether a directive that blocks inherit is read as it is in `http`.
pub(super) fn is_as_in_http(name: &str) -> bool {
    const OWN: [&str; 5] = [
        "ssl_preread",
        "proxy_protocol_timeout",
        "proxy_download_rate",
        "proxy_upload_rate",
        "proxy_half_close",
    ];
    let is_of_a_family = ["proxy_", "ssl_", "limit_conn"].iter().any(|start| name.starts_with(start));
    matches!(name, "allow" | "deny" | "access_log" | "error_log" | "resolver" | "set_real_ip_from")
        || (is_of_a_family && !OWN.contains(&name))
}

impl Builder {
    pub(super) fn stream(&mut self, stream: &Directive) {
        self.declare(stream, true);
        let mut defaults =
            Scope { tls: Tls::as_in_nginx().into(), error_logs: self.error_logs.clone(), ..Scope::default() };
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

    pub(super) fn stream_setting(&mut self, shared: &mut Arc<Stream>, directive: &Directive) -> Outcome {
        let stream = Arc::make_mut(shared);
        match &*directive.name {
            "ssl_preread" => stream.reads_hello = args::flag(directive)?,
            "preread_buffer_size" => stream.max_hello = args::size(directive)?.min(MAX_HELLO) as usize,
            "proxy_download_rate" => stream.download_rate = Some(self.template(args::one(directive)?)?),
            "proxy_upload_rate" => stream.upload_rate = Some(self.template(args::one(directive)?)?),
            "proxy_half_close" => stream.outlasts_one_side = args::flag(directive)?,
            _ => self.tuning(directive)?,
        }
        Ok(())
    }

    fn stream_server(&mut self, block: &Directive, mut scope: Arc<Scope>) {
        let is_inherited = |it: &&Directive| !matches!(&*it.name, "listen" | "proxy_pass" | "return" | "set");
        self.apply(&mut scope, block.block().iter().filter(is_inherited));
        let mut script: Vec<_> = block.children("set").filter_map(|directive| self.step(directive)).collect();
        let content = block.block().iter().rfind(|it| matches!(&*it.name, "proxy_pass" | "return"));
        let handler = match content {
            Some(directive) => self.stream_content(directive, &scope, &mut script),
            None => unsupported("it has neither proxy_pass nor return"),
        };
        let is_supported = !scope.is_unsupported
            && !script.iter().any(|step| matches!(step.operation, Operation::Unsupported));
        let Some(handler) = self.judge(content.unwrap_or(block), handler).filter(|_| is_supported) else {
            return;
        };

        let mut addresses = Vec::new();
        for listen in block.children("listen") {
            let outcome =
                check_for_udp(listen, &scope).and_then(|()| self.listen(listen, self.conf.streams.len()));
            addresses.extend(self.judge(listen, outcome));
        }
        let line = self.line(block);
        self.conf.streams.push(Server {
            names: Vec::new(),
            line,
            script,
            locations: vec![Location { line, scope, handler, ..Location::default() }],
            named: Vec::new(),
            captures_host: false,
            has_tls: false,
            addresses,
        });
    }

    /// A `return` has no handler, and becomes the last step of `script`.
    fn stream_content(
        &mut self,
        directive: &Directive,
        scope: &Scope,
        script: &mut Vec<Step>,
    ) -> Outcome<Option<Handler>> {
        if directive.name == "proxy_pass" {
            return Ok(Some(Handler::Pass(self.pass(directive, Protocol::Tcp, scope, "")?.into())));
        }
        let operation = Operation::Return(200, Some(self.template(args::one(directive)?)?));
        script.push(Step { line: self.line(directive), operation });
        Ok(None)
    }
}

fn check_for_udp(listen: &Directive, scope: &Scope) -> Outcome {
    let pass = &scope.passes[Protocol::Tcp as usize];
    let has_rate = [&scope.stream.download_rate, &scope.stream.upload_rate].into_iter().any(Option::is_some);
    if listen.has("udp") && (pass.transport.sends_proxy_header || has_rate) {
        return unsupported("a UDP flow has no PROXY header, and no limit on its rate");
    }
    Ok(())
}

const MAX_HELLO: u64 = 32 * 1024;
