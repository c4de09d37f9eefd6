//! Fills the exchange from NGINX's request, so that modules see what they would in the proxy.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::SystemTime,
};

use phasegate_head::{Headers, Known, Version};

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
        let headers = &self.run.exchange.request.headers;
        for name in [Known::Forwarded, Known::XRealIp, Known::XClientCertSha256] {
            if headers.has(name)
                && (name == Known::XClientCertSha256 || !self.config.trusted_proxies.contains(peer))
            {
                headers.known(name).for_each(|value| self.claims.append(name.name(), value));
            }
        }
    }

    /// No module saw them, so none could refuse or remove them. It waits until NGINX's realip module has had its
    /// turn, and leaves alone what that believed, and what a module or other Lua has written since.
    pub(super) fn drop_claims(&self, nginx: Nginx) -> Result<(), Refused> {
        for claim in self.claims.iter() {
            let peer = nginx.variable("realip_remote_addr");
            let is_believed = claim.known != Some(Known::XClientCertSha256)
                && !peer.is_empty()
                && peer != nginx.variable("remote_addr");
            let is_written = claim.known.is_some_and(|name| self.run.exchange.request.headers.has(name));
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
        let (exchange, trusted) = (&mut self.run.exchange, &self.config.trusted_proxies);
        exchange.client_ip = peer.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        exchange.secure = nginx.variable("scheme") == b"https";
        let mut id = None;
        if trusted.contains(peer) {
            let headers = &exchange.request.headers;
            for address in vouched(headers, Known::XForwardedFor).rev().map_while(parse_address) {
                exchange.client_ip = address;
                if !trusted.contains(Some(address)) {
                    break;
                }
            }
            if let Some(scheme) = vouched(headers, Known::XForwardedProto).next_back() {
                exchange.secure = scheme.eq_ignore_ascii_case(b"https");
            }
            id = vouched(headers, Known::XRequestId).next().filter(|id| {
                id.len() <= 128
                    && id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=".contains(byte))
            });
        }
        _ = overwrite(&mut exchange.id, id.unwrap_or_else(|| nginx.variable("request_id")));
    }

    /// Modules can believe the forwarding headers. What the upstream gets in them is left to nginx.conf, so they
    /// do not count as edits.
    fn annotate(&mut self, peer: &[u8]) {
        let (exchange, trusted) = (&mut self.run.exchange, &self.config.trusted_proxies);
        let headers = &mut exchange.request.headers;
        if !trusted.is_empty() && trusted.contains(parse_address(peer)) {
            headers.retain(|header| header.known.is_none() || !header.name.contains(&b'_'));
        } else {
            for claim in [Known::XForwardedFor, Known::XForwardedHost, Known::Forwarded, Known::XRealIp] {
                headers.remove_known(claim);
            }
        }
        headers.join_known(
            Known::XForwardedFor,
            ", ",
            Some(if peer == b"unix:" { b"0.0.0.0" } else { peer }),
        );
        headers.set_known(Known::XForwardedProto, if exchange.secure { "https" } else { "http" });
        if !headers.has(Known::XForwardedHost) {
            headers.copy_known(Known::XForwardedHost, Known::Host);
        }
        headers.set_known(Known::XRequestId, &exchange.id);
        headers.remove_known(Known::XClientCertSha256);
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

/// The items of a header that a trusted proxy wrote. It has passed `X_Forwarded_For` on as the client's own words.
fn vouched(headers: &Headers, name: Known) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines = headers.iter().filter(move |line| line.known == Some(name) && !line.name.contains(&b'_'));
    let items = lines.flat_map(|line| line.value.split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Some proxies add the port or brackets.
fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.trim_matches(['[', ']']).parse().ok();
    bare.or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip())).map(|address: IpAddr| address.to_canonical())
}
