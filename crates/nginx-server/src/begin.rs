//! The first step of a request: its path is read, and its head and its connection are checked.

use phasegate_http_head::{Known, Version};
use phasegate_nginx_conf::{ClientCheck, Level};

use crate::{
    address::Client,
    uri,
    walk::{Flow, Next, Stop, Walk},
};

impl Walk<'_> {
    /// Reads what the client has sent. It leaves the variables usable, whatever is wrong with that.
    pub(crate) fn read_request(&mut self) -> Flow<()> {
        self.state.client = Client::of(self.exchange);
        self.state.client.see_through(&self.server.scope().access.real_ip, self.exchange);
        let request = &self.exchange.request;
        let default_server = &self.conf.servers[self.conf.addresses[self.draft.address].default_server];
        let frame = &mut self.state.frame;
        let path = request.raw_path();
        frame.args.extend_from_slice(request.query().unwrap_or_default().as_bytes());
        frame.had_escape = path.contains('%');
        let is_read =
            uri::resolve(path.as_bytes(), default_server.scope().client.merges_slashes, &mut frame.uri);
        frame.had_plus = frame.uri.contains(&b'+');
        if self.server.captures_host {
            self.capture_host()?;
        }
        if is_read { Ok(()) } else { Err(Stop::Status(400)) }
    }

    pub(crate) fn begin(&mut self) -> Flow {
        self.cite(self.server.line);
        let was_read = self.read_request();
        if self.server.scope().is_unsupported {
            return self.fall_back();
        }
        was_read?;
        self.check_head()?;
        self.check_tls()?;
        self.check_version()?;
        Ok(Next::ServerScript(0))
    }

    fn capture_host(&mut self) -> Flow<()> {
        let names = &self.conf.addresses[self.draft.address].names;
        let host = self.exchange.host.as_bytes();
        for (regex, _) in names
            .regexes
            .iter()
            .filter(|(_, server)| *server == self.nginx.server && names.find(host).is_none())
        {
            if self.matches(regex, host)? {
                break;
            }
        }
        Ok(())
    }

    fn check_head(&self) -> Flow<()> {
        const ONLY_ONCE: [&str; 7] = [
            "if-modified-since",
            "if-unmodified-since",
            "if-match",
            "if-none-match",
            "if-range",
            "authorization",
            "content-range",
        ];
        let request = &self.exchange.request;
        let max_line = self.server.scope().client.max_line;
        if request.method.len() + request.target.len() + "  HTTP/1.1\r\n".len() > max_line {
            return Err(Stop::Status(414));
        }
        let mut seen = 0u8;
        for header in request.headers.iter() {
            if header.name.len() + header.value.len() + ": \r\n".len() > max_line {
                return Err(Stop::Status(494));
            }
            let bit = ONLY_ONCE
                .iter()
                .position(|name| header.name.eq_ignore_ascii_case(name.as_bytes()))
                .map_or(0, |at| 1 << at);
            if seen & bit != 0 {
                return Err(Stop::Status(400));
            }
            seen |= bit;
        }
        let has_empty_host = self.exchange.host.is_empty() && request.headers.has(Known::Host);
        match &*request.method {
            method
                if has_empty_host
                    || !method.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'_' | b'-')) =>
            {
                Err(Stop::Status(400))
            }
            "TRACE" | "CONNECT" => Err(Stop::Status(405)),
            _ => Ok(()),
        }
    }

    fn check_tls(&mut self) -> Flow<()> {
        let address = &self.conf.addresses[self.draft.address];
        let Some(tls) = self.exchange.link.as_ref().and_then(|link| link.tls.as_ref()) else {
            return if address.has_tls { Err(Stop::Status(497)) } else { Ok(()) };
        };
        let own = &self.server.scope().tls;
        if own.client_check == ClientCheck::Off {
            return Ok(());
        }
        // A handshake for another name, or under an older config, has checked the client in another way.
        let name = tls.server_name.to_ascii_lowercase();
        let is_for_another =
            name != self.exchange.host && !name.is_empty() && address.named_server(&name).is_some();
        if is_for_another || tls.client_check != self.draft.client_check {
            return Err(Stop::Status(421));
        }
        self.check_certificate()
    }

    /// Whether `ssl_verify_client` lets the client in.
    pub(crate) fn check_certificate(&mut self) -> Flow<()> {
        let check = self.server.scope().tls.client_check;
        let Some(tls) = self.tls().filter(|_| check != ClientCheck::Off) else { return Ok(()) };
        match &tls.certificate {
            None if check == ClientCheck::Required => {
                self.report(Level::Info, format_args!("client sent no required SSL certificate"));
                Err(Stop::Status(496))
            }
            Some(sent)
                if let Some(why) = sent.distrust
                    && !(sent.lacks_authority && check == ClientCheck::OfAnyone) =>
            {
                self.report(Level::Info, format_args!("client SSL certificate verify error: {why}"));
                Err(Stop::Status(495))
            }
            _ => Ok(()),
        }
    }

    /// A connection may have begun HTTP/2 with another server.
    fn check_version(&self) -> Flow<()> {
        let has_http2 =
            self.conf.addresses[self.draft.address].has_http2 || self.server.scope().client.has_http2;
        if self.exchange.request.version == Version::Http2 && !has_http2 {
            Err(Stop::Status(421))
        } else {
            Ok(())
        }
    }
}
