//! IO that a phase asks of its host, through [`Cx::ask`](crate::Cx::ask).
//!
//! The host performs an effect within a deadline and a size cap, and the phase resumes with the result. A
//! request may ask for 256 effects in all; one more is answered with 500.

mod find_file;
mod password;
mod verify;

use alloc::vec::Vec;
use core::{fmt, time::Duration};

pub use find_file::FindFile;
pub use password::{PasswordHash, PasswordScheme};
use phasegate_http_head::Headers;
pub use verify::{Algorithm, Signed, Verify, VerifyingKey};

use crate::{
    Bytes, Cx, HeaderName, HeaderValue, HeadersRef, Phase,
    config::Url,
    host::{Ask, Port, PortKind, Reply},
    output::Output,
    sealed::Sealed,
};

/// Something that the host does for a module.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an effect",
    note = "an output goes through `cx.emit`"
)]
pub trait Effect: Sealed + Sized + 'static {
    /// What comes back.
    type Reply;

    #[doc(hidden)]
    fn into_ask(self) -> Ask;

    #[doc(hidden)]
    fn from_reply(reply: Reply) -> Result<Self::Reply, Failed>;
}

/// The second half of a phase that asks for `E`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` asks for `{E}` but does not implement `Resume<{E}>`",
    label = "nothing takes the result"
)]
pub trait Resume<E: Effect>: Phase {
    /// What the phase keeps while the host works.
    type Carry: Send + 'static;

    /// Takes the result, and may emit or ask again. Only a module that fails open ever sees an `Err`.
    fn resume(zone: &Self::Module, cx: Cx<Self>, carry: Self::Carry, reply: Result<E::Reply, Failed>);
}

/// Why the host could not perform an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failed {
    /// The other side could not be reached, or broke off.
    Unreachable,
    /// The deadline passed.
    TimedOut,
    /// The result was over the size cap.
    TooLarge,
    /// The host does not allow or support it.
    Refused,
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "unreachable",
            Self::TimedOut => "timed out",
            Self::TooLarge => "too large",
            Self::Refused => "refused",
        })
    }
}

impl core::error::Error for Failed {}

/// Gets a URL. Any status is a result, and redirects are not followed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetch {
    /// What to get.
    pub url: Url,
    /// Headers to send beside `Host`.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The deadline for all of it: 2 s by default, at most 30 s.
    pub timeout: Duration,
    /// The largest body accepted: 1 MiB by default, at most 16 MiB.
    pub max_size: usize,
    /// Whether a body over `max_size` is left out, in place of failing the fetch. Off by default.
    pub drops_large_body: bool,
    /// How old a kept 2xx result may be: zero by default, at most a day. Unless it is zero, a zone's fetches
    /// that differ only in this and in `stale_for` share one request and its result.
    pub cache_for: Duration,
    /// How much older it may be while it is being fetched again, or if that fails: zero by default, at most a day.
    pub stale_for: Duration,
    keep_if: Option<BodyTest>,
}

#[derive(Clone, Copy, Debug)]
struct BodyTest(fn(&[u8]) -> bool);

impl PartialEq for BodyTest {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::fn_addr_eq(self.0, other.0)
    }
}

impl Eq for BodyTest {}

impl Fetch {
    /// A `GET` of `url`, with the defaults.
    pub fn get(url: Url) -> Self {
        Self {
            url,
            headers: Vec::new(),
            timeout: Duration::from_secs(2),
            max_size: 1 << 20,
            drops_large_body: false,
            cache_for: Duration::ZERO,
            stale_for: Duration::ZERO,
            keep_if: None,
        }
    }

    /// Adds to [`Self::headers`].
    #[must_use]
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sets [`Self::timeout`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets [`Self::max_size`].
    #[must_use]
    pub fn max_size(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }

    /// Sets [`Self::cache_for`].
    #[must_use]
    pub fn cache_for(self, cache_for: Duration) -> Self {
        Self { cache_for, ..self }
    }

    /// Sets [`Self::stale_for`].
    #[must_use]
    pub fn stale_for(self, stale_for: Duration) -> Self {
        Self { stale_for, ..self }
    }

    /// Sets [`Self::drops_large_body`].
    #[must_use]
    pub fn drop_large_body(self) -> Self {
        Self { drops_large_body: true, ..self }
    }

    /// Keeps a 2xx result only if its body passes `test`. Any other is treated as a 500 is: the last good result
    /// takes its place for [`Self::stale_for`]. The host runs the test, so it must be quick and must not panic.
    #[must_use]
    pub fn keep_if(self, test: fn(&[u8]) -> bool) -> Self {
        Self { keep_if: Some(BodyTest(test)), ..self }
    }

    /// Whether `page` may replace the last good result.
    #[doc(hidden)]
    pub fn keeps(&self, page: &Fetched) -> bool {
        (200..300).contains(&page.status) && self.keep_if.is_none_or(|test| test.0(&page.body))
    }

    /// Whether the two, of the same URL, can share one request and its result.
    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        let terms = |fetch: &Self| (fetch.timeout, fetch.max_size, fetch.drops_large_body, fetch.keep_if);
        self.headers == other.headers && terms(self) == terms(other)
    }
}

/// The result of a [`Fetch`].
#[derive(Clone, Debug)]
pub struct Fetched {
    /// The status code.
    pub status: u16,
    /// The whole body.
    pub body: Bytes,
    headers: Headers,
}

impl Fetched {
    #[doc(hidden)]
    pub fn new(status: u16, headers: Headers, body: Bytes) -> Self {
        Self { status, body, headers }
    }

    /// The response's headers.
    pub fn headers(&self) -> HeadersRef<'_> {
        HeadersRef::new(&self.headers)
    }
}

/// Adds one to a counter that all workers share.
///
/// For a limit, use [`Self::up_to`], whose window slides. Otherwise a window opens with the first count and lasts
/// `window`; then the counter starts from zero. Counters belong to the zone and the module, and outlive reloads as
/// long as key and window stay the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    window: Duration,
    /// Zero if it has none.
    limit: u64,
    is_shared: bool,
    /// Most keys fit here, so that counting does not allocate. The rest continues in `overflow`.
    inline: [u8; 47],
    inline_length: u8,
    overflow: Vec<u8>,
}

impl Count {
    /// A count with an empty key.
    pub fn per(window: Duration) -> Self {
        Self { window, limit: 0, is_shared: false, inline: [0; _], inline_length: 0, overflow: Vec::new() }
    }

    /// Adds a part to the key. Parts stay apart: `"a", "bc"` and `"ab", "c"` are two counters.
    #[must_use]
    #[inline]
    pub fn key(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        let start = usize::from(self.inline_length);
        match self.inline.get_mut(start..=start + part.len()) {
            Some([length, room @ ..]) if self.overflow.is_empty() => {
                *length = part.len() as u8;
                room.copy_from_slice(part);
                self.inline_length += *length + 1;
            }
            _ => {
                self.overflow.push(u8::MAX);
                self.overflow.extend_from_slice(&(part.len() as u64).to_le_bytes());
                self.overflow.extend_from_slice(part);
            }
        }
        self
    }

    /// Makes it a limit: at most `limit` counts are taken in any stretch of time as long as the window. One more
    /// gives `limit + 1` and is not counted. A limit of zero is none.
    #[must_use]
    #[inline]
    pub fn up_to(mut self, limit: u64) -> Self {
        self.limit = limit;
        self
    }

    /// As [`Self::up_to`], but for the whole fleet if the host is part of one. Up to a tenth more can then be taken,
    /// and the phase may have to wait for the other instances' counts.
    #[must_use]
    #[inline]
    pub fn shared_up_to(mut self, limit: u64) -> Self {
        self.is_shared = limit > 0;
        self.up_to(limit)
    }

    #[doc(hidden)]
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        (self.limit > 0).then_some(self.limit)
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// The window's length.
    #[doc(hidden)]
    pub fn window(&self) -> Duration {
        self.window
    }

    #[doc(hidden)]
    pub fn key_bytes(&self) -> [&[u8]; 2] {
        [&self.inline[..self.inline_length.into()], &self.overflow]
    }
}

/// The result of a [`Count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counted {
    /// The counter's value, this count included.
    pub count: u64,
    /// How long until the count falls: when a fixed window ends, or when a limit has more room.
    pub resets_in: Duration,
}

impl Counted {
    #[doc(hidden)]
    pub fn new(count: u64, resets_in: Duration) -> Self {
        Self { count, resets_in }
    }
}

macro_rules! effects {
    ($($effect:ident -> $variant:ident($reply:ty);)*) => {$(
        impl Sealed for $effect {}

        #[diagnostic::do_not_recommend]
        impl Effect for $effect {
            type Reply = $reply;

            #[inline]
            fn into_ask(self) -> Ask {
                Ask::$effect(self)
            }

            #[inline]
            fn from_reply(reply: Reply) -> Result<$reply, Failed> {
                match reply {
                    Reply::$variant(reply) => Ok(reply),
                    Reply::Failed(failed) => Err(failed),
                    _ => Err(Failed::Refused),
                }
            }
        }

        impl<P: Resume<$effect>> Output<P> for $effect {
            fn port() -> Port {
                Port { name: stringify!($effect).into(), kind: PortKind::Effect }
            }
        }
    )*};
}

effects! {
    Fetch -> Fetched(Fetched);
    Count -> Counted(Counted);
    Verify -> Verified(bool);
}
