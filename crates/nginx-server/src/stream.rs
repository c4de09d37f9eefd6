//! A server of the `stream` block: whether a connection may pass, and where it goes.

use phasegate_module::host::{Destination, Exchange};
use phasegate_nginx_conf::{Operation, Target};

use crate::{
    Nginx, Totals, Visit,
    address::Client,
    log::Sink,
    walk::{Flow, State, Stop, Walk},
};

/// How a connection has ended.
#[derive(Clone, Copy, Default)]
pub struct Relayed {
    /// 200, or else 403, 500 or 502.
    pub status: u16,
}

impl Nginx {
    /// An error is the status for the log. The exchange has the link, and the name that the client asked for as its host.
    pub fn route_connection(&self, exchange: &Exchange) -> (Visit, Result<Destination, u16>) {
        let mut state = State::default();
        let routed = Walk::new(self, exchange, &mut exchange.draft.borrow_mut(), &mut state).route();
        (
            Visit(state.into()),
            routed.map_err(|stop| if let Stop::Status(status) = stop { status } else { 502 }),
        )
    }

    /// Logs a connection.
    pub fn log_connection(
        &self,
        exchange: &Exchange,
        visit: &Visit,
        relayed: Relayed,
        totals: Totals,
        write: Sink<'_>,
    ) {
        let state = &mut *visit.0.borrow_mut();
        Walk { relayed, ..Walk::new(self, exchange, &mut exchange.draft.borrow_mut(), state) }
            .log(totals, write);
    }
}

impl Walk<'_> {
    fn route(&mut self) -> Flow<Destination> {
        self.state.client = Client::of(self.exchange);
        self.state.client.see_through(&self.scope().access.real_ip, self.exchange);
        for step in &self.server.script {
            if let Operation::Set(variable, value) = &step.operation {
                self.set(*variable, value);
            }
        }
        if self.is_address_allowed() == Some(false) {
            return Err(Stop::Status(403));
        }
        let pass = self.pass()?;
        match &pass.target {
            Target::Fixed { url, .. } => self.destination(pass, url),
            Target::Chosen(template) => {
                let url = Self::parse_url(&self.evaluate(template), pass)?;
                self.destination(pass, &url)
            }
        }
    }
}
