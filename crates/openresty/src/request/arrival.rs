//! Fills the exchange from NGINX's request, so that modules see what they would in the proxy.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::SystemTime,
};

use phasegate_http_head::{
    Headers, Known, Version,
    claims::{self, parse_address},
};

use super::{Request, edits, response::name_server};
use crate::nginx::{Edit, Nginx, Refused, Side};

impl Request {
    /// `host` chose the zone. An error is the status with which to refuse the request.
    pub(crate) fn read(&mut self, nginx: Nginx, host: &[u8]) -> Result<(), u16> {
        let exchange = &mut self.run.exchange;
        let request = &mut exchange.request;
        overwrite(&mut request.method, nginx.variable("request_method"))?;
        overwrite(&mut request.target, nginx.variable("request_uri"))?;
        self.given_target.clone_from(&request.target);
        request.version = match nginx.variable("server_protocol") {
            b"HTTP/1.1" => Version::Http11,
            b"HTTP/1.0" | b"" => Version::Http10,
            _ => Version::Http2,
        };
        read_headers(nginx, &mut request.headers);
        // Otherwise one zone's rules would judge a request that the upstream takes for another's.
        if !names(request.headers.first(Known::Host).unwrap_or_default(), host) {
            nginx.edit(Side::Request, b"Host", Edit::Set(host)).map_err(|_| 400u16)?;
            request.headers.set_known(Known::Host, host);
        }
        self.run.admit()?;

        let peer = nginx.variable("remote_addr");
        self.identify(nginx, parse_address(peer));
        self.note_claims(parse_address(peer));
        self.annotate(peer);
        self.run.exchange.now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        name_server(&mut self.run.exchange.response.headers);
        self.run.start(&self.site.zone.plan);
        Ok(())
    }

    /// Other Lua may have changed them since the last hook.
    pub(super) fn read_headers_again(&mut self, nginx: Nginx) {
        read_headers(nginx, &mut self.run.exchange.request.headers);
        self.annotate(nginx.variable("remote_addr"));
    }

    fn note_claims(&mut self, peer: Option<IpAddr>) {
        self.claims.clear();
        let is_trusted = self.config.trusted_proxies.contains(peer);
        for line in self.run.exchange.request.headers.iter() {
            let is_left_to_nginx = claims::is_plain_spelling(line.name)
                && matches!(
                    line.known,
                    Some(
                        Known::XForwardedFor
                            | Known::XForwardedHost
                            | Known::XForwardedProto
                            | Known::XRequestId
                    )
                );
            if claims::is_forged(line, is_trusted) && !is_left_to_nginx {
                self.claims.append(line.name, line.value);
            }
        }
    }

    /// No module saw them, so none could refuse or remove them. It waits until NGINX's realip module has had its
    /// turn, and leaves alone what that believed, and what a module or other Lua has written since.
    pub(super) fn drop_claims(&self, nginx: Nginx) -> Result<(), Refused> {
        for claim in self.claims.iter() {
            let peer = nginx.variable("realip_remote_addr");
            let is_believed =
                !claims::is_forged(claim, true) && !peer.is_empty() && peer != nginx.variable("remote_addr");
            let mut lines = self.run.exchange.request.headers.iter();
            let is_written = lines.any(|line| line.name.eq_ignore_ascii_case(claim.name));
            let mut is_there = false;
            nginx.request_headers(|name, value| {
                is_there |= name.eq_ignore_ascii_case(claim.name) && value.trim_ascii() == claim.value;
            });
            if is_there && !is_believed && !is_written {
                nginx.edit(Side::Request, claim.name, Edit::Remove)?;
            }
        }
        Ok(())
    }

    fn identify(&mut self, nginx: Nginx, peer: Option<IpAddr>) {
        self.run.exchange.client_ip = peer.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        self.run.exchange.secure = nginx.variable("scheme") == b"https";
        if self.config.trusted_proxies.contains(peer) {
            self.config.trusted_proxies.believe(&mut self.run.exchange);
        }
        if self.run.exchange.id.is_empty() {
            _ = overwrite(&mut self.run.exchange.id, nginx.variable("request_id"));
        }
    }

    /// Modules can believe the forwarding headers. What the upstream gets in them is left to nginx.conf, so they
    /// do not count as edits.
    fn annotate(&mut self, peer: &[u8]) {
        let is_trusted = self.config.trusted_proxies.contains(parse_address(peer));
        self.run.annotate(if peer == b"unix:" { b"0.0.0.0" } else { peer }, is_trusted);
        let headers = &mut self.run.exchange.request.headers;
        // An edit shows as a line that moved to the end. So the last must be one that NGINX has, or a module that
        // sets `X-Request-Id` to the value above would seem to have changed nothing.
        if let Some(host) = headers.first(Known::Host) {
            self.given.clear();
            self.given.set_known(Known::Host, host);
            headers.set_known(Known::Host, self.given.first(Known::Host).unwrap_or_default());
        }
        edits::copy(headers, &mut self.given);
    }
}

fn names(authority: &[u8], host: &[u8]) -> bool {
    authority.split_at_checked(host.len()).is_some_and(|(name, rest)| {
        name.eq_ignore_ascii_case(host) && matches!(rest, [] | [b'.'] | [b':', ..] | [b'.', b':', ..])
    })
}

fn read_headers(nginx: Nginx, headers: &mut Headers) {
    headers.clear();
    nginx.request_headers(|name, value| headers.append(name, value.trim_ascii()));
}

fn overwrite(field: &mut String, text: &[u8]) -> Result<(), u16> {
    field.clear();
    field.push_str(str::from_utf8(text).map_err(|_| 400u16)?);
    Ok(())
}
