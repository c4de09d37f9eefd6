//! Performs what modules ask for, without ever blocking the worker. Lua lends the shared dict and the sockets;
//! what can only block runs on a thread while Lua sleeps.

mod fetch;
mod job;
mod pages;
mod passwords;

use std::{cell::RefCell, rc::Rc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use fetch::Download;
use pages::Pages;
use passwords::Check;
use phasegate_module::{
    effect::{Count, Counted, Failed},
    host::{Ask, Reply},
};

use crate::{
    allowance::Permits,
    config::{Config, Site},
    nginx::{self, Level, Nginx},
    step::{Outcome, Step},
};

/// What the effects of one worker share.
#[derive(Default)]
pub(crate) struct Effects {
    pages: RefCell<Pages>,
    verifiers: Permits<8>,
    /// Room for a counter's key.
    key: RefCell<Vec<u8>>,
}

/// What a request works with during one call from Lua.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub(crate) nginx: Nginx,
    pub(crate) effects: &'a Effects,
}

#[derive(Clone, Copy)]
pub(crate) struct Asker<'a> {
    pub(crate) site: &'a Rc<Site>,
    pub(crate) module: &'static str,
    pub(crate) can_wait: bool,
}

/// An effect under way. Dropping it gives it up.
pub(crate) enum Effect {
    Count { key: [u8; 16], window: Duration, limit: Option<u64> },
    Fetch(Box<Download>),
    Verify(Box<Check>),
}

pub(crate) enum Begun {
    Waiting(Effect),
    Done(Reply),
}

impl Effect {
    pub(crate) fn begin(host: Host<'_>, config: &Config, asker: Asker<'_>, ask: Ask) -> Begun {
        let mut effect = match ask {
            Ask::Compute(ask) => return Begun::Done(phasegate_host_services::compute(&ask)),
            _ if needs_the_proxy(&ask) => {
                let module = asker.module;
                let message = format_args!(
                    "module {module}: inside NGINX, a fetch is a GET without a body, and nothing is counted in flight"
                );
                nginx::log(Some(host.nginx), Level::Error, message);
                return Begun::Done(Reply::Failed(Failed::Refused));
            }
            Ask::Count(count) => {
                // To a shared dict, zero means for ever.
                let window = count.window().clamp(Duration::from_millis(1), MAX_WINDOW);
                let key = host.effects.key_of(asker, &count);
                return Begun::Waiting(Self::Count { key, window, limit: count.limit() });
            }
            Ask::Verify(ask) if !phasegate_host_services::is_slow(&ask) => {
                return Begun::Done(Reply::Verified(phasegate_host_services::verify(&ask)));
            }
            Ask::Verify(ask) if asker.can_wait => Self::Verify(Box::new(Check::new(ask, asker.site.clone()))),
            Ask::Fetch(fetch) if asker.can_wait => {
                Self::Fetch(Box::new(Download::new(fetch, asker.site.clone(), host.effects)))
            }
            _ => {
                let (zone, module) = (&*asker.site.zone.name, asker.module);
                let advice = "send this status to phasegate.error_page() with error_page";
                let message =
                    format_args!("zone {zone:?}: module {module} cannot wait in a filter; {advice}");
                nginx::log(Some(host.nginx), Level::Error, message);
                return Begun::Done(Reply::Failed(Failed::Refused));
            }
        };
        effect.advance(host, config, Outcome::Woke).map_or(Begun::Waiting(effect), Begun::Done)
    }

    /// What Lua must do for it now.
    pub(crate) fn step(&self) -> Step<'_> {
        match self {
            Self::Count { key, window, limit } => Step::Count { key, window: *window, limit: *limit },
            Self::Fetch(download) => download.step(),
            Self::Verify(check) => Step::Sleep(check.pause()),
        }
    }

    /// Takes what came of that, and gives the reply once there is one.
    pub(crate) fn advance(&mut self, host: Host<'_>, config: &Config, outcome: Outcome<'_>) -> Option<Reply> {
        match (self, outcome) {
            (Self::Count { .. }, Outcome::Counted { count: count @ 1.., resets_in }) => {
                Some(Reply::Counted(Counted::new(count, resets_in)))
            }
            (Self::Count { .. }, _) => Some(Reply::Failed(Failed::Refused)),
            (Self::Fetch(download), _) => {
                Some(download.advance(host, config, outcome)?.map_or_else(Reply::Failed, Reply::Fetched))
            }
            (Self::Verify(check), _) => {
                Some(check.poll(host.effects)?.map_or_else(Reply::Failed, Reply::Verified))
            }
        }
    }
}

fn needs_the_proxy(ask: &Ask) -> bool {
    match ask {
        Ask::Count(count) => count.is_in_flight(),
        Ask::Fetch(fetch) => &*fetch.method != "GET" || !fetch.body.is_empty(),
        _ => false,
    }
}

impl Effects {
    /// The same in every worker and after a reload, of one size, and with no collision to aim at.
    fn key_of(&self, Asker { site, module, .. }: Asker<'_>, count: &Count) -> [u8; 16] {
        let mut key = self.key.borrow_mut();
        key.clear();
        key.extend((count.window().as_millis() as u64).to_le_bytes());
        for part in
            [site.zone.name.as_bytes(), b"\0", module.as_bytes(), b"\0"].into_iter().chain(count.key_bytes())
        {
            key.extend_from_slice(part);
        }
        *digest(&SHA256, &key).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
    }
}

/// A century, which NGINX's clock can still add to.
const MAX_WINDOW: Duration = Duration::from_secs(100 * 365 * 86_400);
