//! A waiting room: so many visitors are let in for a while, and the rest wait. It shows signing, and a value between two phases.
//!
//! ```toml
//! [zones.tickets.modules.waiting_room]
//! visitors = 500
//! visit = "10m"
//! secret_file = "room.secret"
//! ```

use phasegate_module::{
    effect::{Algorithm, VerifyingKey, hex},
    prelude::*,
};

/// One zone's room.
pub struct WaitingRoom {
    zone: String,
    visitors: u64,
    visit: Duration,
    secret: Bytes,
}

/// The `waiting_room` table.
#[derive(Deserialize)]
pub struct Config {
    /// How many may be inside at once, in the whole fleet.
    visitors: core::num::NonZeroU64,
    /// How long each may stay.
    visit: TimeSpan,
    /// At least 32 bytes, which sign the tickets.
    secret_file: Spanned<String>,
}

impl Module for WaitingRoom {
    const NAME: &str = "waiting_room";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Admit, HandOutTicket);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let secret = setup.read_bytes(&config.secret_file)?;
        if secret.len() < 32 {
            return Err(config.secret_file.error("the secret needs at least 32 bytes"));
        }
        Ok(Self { zone: setup.zone().into(), visitors: config.visitors.get(), visit: config.visit.0, secret })
    }
}

impl WaitingRoom {
    /// What is signed for a ticket that ends at this second.
    fn promise(&self, end: u64) -> Bytes {
        format!("{end} {}", self.zone).into()
    }
}

/// A new visitor's cookie: the second at which it ends, a dot, and a signature in hexadecimal.
pub struct Ticket(String);

impl ModuleValue for Ticket {
    type Producer = Admit;
}

/// Lets in whoever has a ticket, or can be given one.
pub struct Admit;

impl Phase for Admit {
    type Module = WaitingRoom;
    type Stage = stage::Protect;
    type Inputs = (RequestHeaders, Now);
    type Outputs = (Verify, Count, Sign, Respond, Publish<Ticket>);
    // A ticket says nothing of who its holder is, so pages stay as cacheable as they were.
    const LETS_NO_USER_IN: bool = true;

    fn run(room: &WaitingRoom, cx: Cx<Self>) {
        let ticket = cx.get(RequestHeaders).all("cookie").find_map(ticket_in);
        let Some((end, signature)) = ticket.filter(|&(end, _)| end > cx.get(Now).as_secs()) else {
            return queue(room, cx);
        };
        let key = VerifyingKey::Secret(room.secret.clone());
        cx.ask(Verify::signature(Algorithm::Hs256, key, room.promise(end), signature), ());
    }
}

impl Resume<Verify> for Admit {
    type Carry = ();

    fn resume(room: &WaitingRoom, cx: Cx<Self>, (): (), is_genuine: bool) {
        if !is_genuine {
            queue(room, cx);
        }
    }
}

/// Every ticket lasts as long as the window, so the tickets in the window are the visitors inside.
fn queue(room: &WaitingRoom, cx: Cx<Admit>) {
    cx.ask(Count::per(room.visit).shared_up_to(room.visitors), ());
}

impl Resume<Count> for Admit {
    type Carry = ();

    fn resume(room: &WaitingRoom, mut cx: Cx<Self>, (): (), inside: Counted) {
        if inside.count > room.visitors {
            let seconds = inside.resets_in.as_secs().clamp(1, 20);
            let page = Respond::new(503)
                .html("<!doctype html><title>Please wait</title><p>We are full. This page will let you in.");
            let page = page.header(HeaderName::from_static("retry-after"), seconds.into());
            return cx.emit(page.header(HeaderName::from_static("refresh"), seconds.into()));
        }
        let end = (cx.get(Now) + room.visit).as_secs();
        cx.ask(Sign::new(Algorithm::Hs256, room.secret.clone(), room.promise(end)), end);
    }
}

impl Resume<Sign> for Admit {
    /// When the ticket ends.
    type Carry = u64;

    fn resume(_: &WaitingRoom, mut cx: Cx<Self>, end: u64, signature: Bytes) {
        cx.emit(Publish(Ticket(format!("{end}.{}", hex(&signature)))));
    }
}

/// Sets the cookie.
pub struct HandOutTicket;

impl Phase for HandOutTicket {
    type Module = WaitingRoom;
    type Stage = stage::Response;
    type Inputs = (Value<Ticket>,);
    type Outputs = (ResponseHeader,);

    fn run(_: &WaitingRoom, mut cx: Cx<Self>) {
        let Some(Ticket(ticket)) = cx.get(Value::<Ticket>) else { return };
        let cookie = HeaderValue::escape(format!("ticket={ticket}; Path=/; HttpOnly; SameSite=Lax"));
        cx.emit(ResponseHeader::add(HeaderName::from_static("set-cookie"), cookie));
    }
}

fn ticket_in(cookies: &[u8]) -> Option<(u64, Bytes)> {
    let ticket =
        str::from_utf8(cookies).ok()?.split(';').find_map(|cookie| cookie.trim().strip_prefix("ticket="))?;
    let (end, digits) = ticket.split_once('.')?;
    let byte = |at: usize| u8::from_str_radix(digits.get(2 * at..2 * at + 2)?, 16).ok();
    Some((end.parse().ok()?, (0..32).map(byte).collect::<Option<_>>()?))
}
