//! Runs the plan of a TCP zone.

use std::ops::ControlFlow;

use phasegate_module::{
    effect::{Count, Failed},
    host::{Ask, Reply},
};

use super::{Need, Run};
use crate::Plan;

impl Run {
    /// Runs the plan of a [TCP zone](crate::Zone::is_tcp) for one connection, whose `client_ip`, `id` and `now`
    /// are in the exchange.
    ///
    /// It stops at a module's count, which the host must [reply](Self::reply) to before it calls this again. At the
    /// end, an error is the status of the refusal.
    pub fn screen_connection(&mut self, plan: &Plan) -> ControlFlow<Result<(), u16>, (&'static str, Count)> {
        // A reused run still has these of its last request.
        self.exchange.request = Default::default();
        self.exchange.client_certificate = None;
        self.exchange.secure = false;
        self.exchange.hello = None;
        loop {
            match self.advance(plan) {
                Need::Upstream => return ControlFlow::Break(Ok(())),
                Need::Send => return ControlFlow::Break(Err(self.exchange.response.status)),
                Need::Effect(module, Ask::Count(count)) => return ControlFlow::Continue((module, count)),
                Need::Effect(..) => self.reply(plan, Reply::Failed(Failed::Refused)),
                _ => return ControlFlow::Break(Err(500)),
            }
        }
    }
}
