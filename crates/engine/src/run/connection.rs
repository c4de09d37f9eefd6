use phasegate_module::{
    effect::{Count, Counted, Failed},
    host::{Ask, Reply},
};

use super::{Need, Run};
use crate::Plan;

impl Run {
    /// Runs the plan of a [TCP zone](crate::Zone::is_tcp) for one connection, whose `client_ip`, `id` and `now`
    /// are in the exchange. `count` is given the module's name. An error is the status of the refusal.
    pub fn screen_connection(
        &mut self,
        plan: &Plan,
        mut count: impl FnMut(&'static str, &Count) -> Counted,
    ) -> Result<(), u16> {
        // A reused run still has these of its last request.
        self.exchange.request = Default::default();
        (self.exchange.client_certificate, self.exchange.secure) = (None, false);
        loop {
            let reply = match self.advance(plan) {
                Need::Upstream => return Ok(()),
                Need::Send => return Err(self.exchange.response.status),
                Need::Effect(module, Ask::Count(ask)) => Reply::Counted(count(module, &ask)),
                Need::Effect(..) => Reply::Failed(Failed::Refused),
                _ => return Err(500),
            };
            self.reply(plan, reply);
        }
    }
}
