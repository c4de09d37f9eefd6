//! A request as every protocol is given it.

use std::net::IpAddr;

use phasegate_gateway::Call;
use phasegate_http_head::Length;
use phasegate_http1::Limits;
use phasegate_module::host::Exchange;
use phasegate_net::Fault;

use super::Protocol;
use crate::static_files::Script;

/// A request that is about to be sent to a server.
pub struct Outgoing<'a> {
    pub protocol: Protocol,
    pub exchange: &'a Exchange,
    pub length: Length,
    pub limits: Limits,
    /// This and the rest are for a [gateway](Protocol::is_gateway).
    pub script: Option<&'a Script>,
    pub client_port: Option<u16>,
    pub server_ip: Option<IpAddr>,
}

impl<'a> Outgoing<'a> {
    /// `root` is the site's folder as the server sees it, and `configured` are the operator's variables.
    pub(crate) fn call(
        &self,
        root: Option<&'a [u8]>,
        configured: &'a [(String, String)],
    ) -> Result<Call<'a>, Fault> {
        let exchange = self.exchange;
        let script = self.script.ok_or(Fault::Untranslatable)?;
        Ok(Call {
            request: &exchange.request,
            // An application routes by this. After an internal redirect, the client's may be one that was refused.
            received_target: if exchange.reentries == 0 {
                exchange.received_target()
            } else {
                &exchange.request.target
            },
            host: &exchange.host,
            is_secure: exchange.secure,
            client_ip: exchange.client_ip,
            client_port: self.client_port,
            server_ip: self.server_ip,
            body_length: match self.length {
                Length::Empty => 0,
                Length::Exact(length) => length,
                Length::Unknown => return Err(Fault::Untranslatable),
            },
            script: phasegate_gateway::Script { root, name: script.name(), path_info: script.path_info() },
            configured,
            given: None,
        })
    }
}
