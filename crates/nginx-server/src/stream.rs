//! A server of the `stream` block: whether a connection may pass, and where it goes.

use phasegate_module::{
    effect::{Count, Counted},
    host::{Destination, Errand, Exchange, Reply},
};
use phasegate_nginx_conf::{Level, Operation, Target, Template, units};

use crate::{
    Nginx, Totals, Visit,
    address::Client,
    log::Sink,
    walk::{Flow, Next, State, Stop, Walk},
};

/// How a connection has ended.
#[derive(Clone, Copy, Default)]
pub struct Relayed {
    /// 200, or else 400, 403, 500, 502 or 503.
    pub status: u16,
}

/// What becomes of a connection.
pub enum Routed {
    /// With the most bytes a second from the client, and to it. Zero is no limit.
    Pass(Destination, [u64; 2]),
    /// It gets this, and is closed.
    Text(Vec<u8>),
}

impl Visit {
    /// For a connection, before anything is known of it.
    pub fn of_connection(exchange: &Exchange) -> Self {
        Self(State { client: Client::of(exchange), ..State::default() }.into())
    }
}

/// In each, the exchange has the link. An error is the status for the log.
impl Nginx {
    /// Decides before any handshake. `enter` counts the connection among those in flight.
    pub fn admit_connection(
        &self,
        exchange: &Exchange,
        visit: &Visit,
        enter: &mut dyn FnMut(&Count) -> Counted,
    ) -> Result<(), u16> {
        self.walk(exchange, visit, |walk| walk.admit(enter)).map_err(status_of)
    }

    /// After `ssl_preread`, the exchange also has the hello, and the name in it as its host.
    pub fn route_connection(&self, exchange: &Exchange, visit: &Visit) -> Result<Routed, u16> {
        self.walk(exchange, visit, |walk| walk.route()).map_err(status_of)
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
        self.walk(exchange, visit, |walk| {
            walk.relayed = relayed;
            walk.log(totals, write);
        });
    }

    fn walk<T>(&self, exchange: &Exchange, visit: &Visit, step: impl FnOnce(&mut Walk<'_>) -> T) -> T {
        step(&mut Walk::new(self, exchange, &mut exchange.draft.borrow_mut(), &mut visit.0.borrow_mut()))
    }
}

fn status_of(stop: Stop) -> u16 {
    match stop {
        Stop::Status(495 | 496) => 500,
        Stop::Status(status) => status,
        _ => 502,
    }
}

impl Walk<'_> {
    fn admit(&mut self, enter: &mut dyn FnMut(&Count) -> Counted) -> Flow<()> {
        self.state.client.see_through(&self.scope().access.real_ip, self.exchange);
        for step in &self.server.script {
            if let Operation::Set(variable, value) = &step.operation {
                self.set(*variable, value);
            }
        }
        let mut next = Next::LimitConnections(0);
        while let Next::LimitConnections(at) = next {
            match self.limit_connections(at) {
                Err(Stop::Ask(Errand::Enter(count))) => self.reply = Some(Reply::Counted(enter(&count))),
                outcome => next = outcome?,
            }
        }
        if self.is_address_allowed() == Some(false) {
            self.report(Level::Error, format_args!("access forbidden by rule"));
            return Err(Stop::Status(403));
        }
        Ok(())
    }

    fn route(&mut self) -> Flow<Routed> {
        self.check_certificate()?;
        if let Some(Operation::Return(_, Some(text))) = self.server.script.last().map(|step| &step.operation)
        {
            return Ok(Routed::Text(self.evaluate(text)));
        }
        let pass = self.pass()?;
        let destination = match &pass.target {
            Target::Fixed { url, .. } => self.destination(pass, url)?,
            Target::Chosen(template) => {
                let url = Self::parse_url(&self.evaluate(template), pass)?;
                self.destination(pass, &url)?
            }
        };
        let stream = &self.scope().stream;
        let rate =
            |written: &Option<Template>| units::size(str::from_utf8(&self.evaluate(written.as_ref()?)).ok()?);
        Ok(Routed::Pass(
            destination,
            [&stream.upload_rate, &stream.download_rate].map(rate).map(Option::unwrap_or_default),
        ))
    }
}
