//! What a module needs to be a whole web server, as the one for nginx.conf is.
//!
//! Other modules edit a request that the proxy forwards in its own way. This one writes both heads itself, in the exchange's
//! [`Draft`], and then emits [`Drafted`] to say what becomes of them.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::{net::SocketAddr, ops::Range, time::Duration};

use bytes::Bytes;

use super::{Action, Ask, Exchange, Outbox, Parts, Port, PortKind, Reply, RequestHead, ResponseHead, View};
use crate::{
    Phase, Text,
    effect::{Count, Effect, Failed, Resume, Verify},
    input::{Input, ReadableIn},
    output::{Emit, Output, UseCache},
    sealed::Sealed,
};

/// A client's connection to one of such a module's listeners.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub listener: Text,
    /// The socket's two ends. `None` on a Unix socket.
    pub remote: Option<SocketAddr>,
    pub local: Option<SocketAddr>,
    /// The two ends that a PROXY header names, whoever has sent it.
    pub proxied: Option<[SocketAddr; 2]>,
    pub tls: Option<LinkTls>,
    /// Among the connections of this process.
    pub number: usize,
}

/// Versions and suites have OpenSSL's names.
#[derive(Clone, Debug, Default)]
pub struct LinkTls {
    pub server_name: String,
    pub version: &'static str,
    pub suite: &'static str,
    /// Stands for the authorities that the client's certificate was checked against. Zero if it was asked for none.
    pub client_check: u128,
    pub certificate: Option<Box<ClientCertificate>>,
    /// What ALPN has settled on.
    pub protocol: Vec<u8>,
    /// `None` if it is not known.
    pub is_resumed: Option<bool>,
}

/// One whose key the client has proved to hold. Its names and times have OpenSSL's forms.
#[derive(Clone, Debug, Default)]
pub struct ClientCertificate {
    pub der: Vec<u8>,
    pub subject: String,
    pub issuer: String,
    pub serial: String,
    pub validity: [String; 2],
    /// Why it is not trusted.
    pub distrust: Option<&'static str>,
    /// That is because no trusted authority has signed it.
    pub lacks_authority: bool,
}

/// The figures of all workers, for `stub_status`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Connections {
    pub open: u64,
    pub accepted: u64,
    /// Those that were not turned away.
    pub handled: u64,
    pub requests: u64,
    /// Those on which a head is on its way.
    pub reading: u64,
    /// Requests that are being answered.
    pub writing: u64,
}

impl Connections {
    /// Those that are idle.
    pub fn waiting(&self) -> u64 {
        self.open.saturating_sub(self.reading + self.writing)
    }
}

/// Where such a module and its host leave things for each other. It keeps its memory from request to request.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// From the host: which of the config's addresses the client has reached.
    pub address: usize,
    /// From the host: the [`LinkTls::client_check`] that the server demands.
    pub client_check: u128,
    /// From the host: which request of its connection this is.
    pub request_number: usize,
    /// From the host, if the config reads them.
    pub connections: Connections,
    /// From the host, if `records_attempts` is set.
    pub attempts: Vec<Attempt>,
    /// From the host: the response is the legacy proxy's, which has done all there is to do.
    pub is_finished: bool,

    /// For the upstream. It changes places with the client's for as long as the upstream is being asked.
    pub request: RequestHead,
    pub destination: Option<Box<Chosen>>,
    pub is_http10: bool,
    pub omits_body: bool,
    /// In place of the client's.
    pub body: Option<Bytes>,
    /// A client that closes its sending half before the response has left.
    pub heeds_half_close: bool,
    /// For FastCGI and uwsgi, beside the request's headers.
    pub variables: Variables,
    pub hash_key: Vec<u8>,
    pub cache: Option<UseCache>,
    pub cache_terms: CacheTerms,
    pub body_limit: Option<u64>,
    pub records_attempts: bool,

    pub response: ResponseHead,
    /// Of the file that the host has opened: each a text, and then a range.
    pub file_parts: Option<Vec<(String, Range<u64>)>>,
    /// What is sent of the upstream's body, if not all.
    pub part: Option<Range<u64>>,
    /// The connection ends without a response.
    pub closes: bool,
    pub is_unbuffered: bool,
    pub max_rate: Option<u64>,
    pub max_rate_after: u64,
    pub client_timeout: Option<Duration>,
    /// How long the connection may then be idle. Zero ends it.
    pub keepalive: Option<Duration>,
    /// Lines for the error logs, each with the position of its log.
    pub messages: Vec<(usize, Vec<u8>)>,
    /// What the host has for those logs, in NGINX's words. Each has the upstream's URL, or none.
    pub troubles: Vec<(String, String)>,
    pub scratch: Vec<u8>,
}

impl Draft {
    /// Readies it for another request. Both heads are left for the module to overwrite.
    pub fn reset(&mut self) {
        self.attempts.clear();
        self.is_finished = false;
        self.destination = None;
        self.cache = None;
        self.body = None;
        self.body_limit = None;
        self.messages.clear();
        self.troubles.clear();
        self.response.reset(0);
        self.file_parts = None;
        self.part = None;
        self.closes = false;
        self.is_unbuffered = false;
        self.max_rate = None;
        self.client_timeout = None;
        self.keepalive = None;
    }
}

/// Where NGINX uses a cache otherwise than a [`UseCache`] can say.
#[derive(Clone, Debug, Default)]
pub struct CacheTerms {
    /// What is stored is not used, but is replaced.
    pub refreshes: bool,
    /// The upstream may be asked whether a stale response is still good.
    pub revalidates: bool,
    /// Otherwise the request that refreshes a stale response waits for the new one.
    pub updates_in_background: bool,
    /// The upstream's statuses for which a stale response may stand in.
    pub failures: Vec<u16>,
    pub admission: Admission,
    /// The positions of the client's conditions and range, which the upstream gets only if nothing is to be stored.
    pub withheld: Vec<usize>,
    /// `slice`
    pub asks_in_slices: bool,
    /// From the host: the response is stale, and another request is refreshing it.
    pub is_updating: bool,
    /// From the host: it was not admitted, so the upstream has judged the conditions and the range.
    pub has_passed_by: bool,
}

/// Whether a miss fetches for the cache.
#[derive(Clone, Copy, Debug)]
pub enum Admission {
    /// Once its key has missed so often.
    AtUse(u8),
    Never,
}

impl Default for Admission {
    fn default() -> Self {
        Self::AtUse(1)
    }
}

/// One try at one server. Its times count from the start of the request.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub server: String,
    /// The one before it was for the same upstream.
    pub is_retry: bool,
    pub began: Duration,
    pub connected: Option<Duration>,
    /// When it had a head, or had failed.
    pub answered: Option<Duration>,
    pub has_head: bool,
    pub status: u16,
}

/// Names and values, one after the other.
#[derive(Clone, Debug, Default)]
pub struct Variables {
    bytes: Vec<u8>,
    /// Where each name ends, and each value.
    ends: Vec<(usize, usize)>,
}

impl Variables {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn push(&mut self, name: &[u8], skips_empty: bool, write_value: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend_from_slice(name);
        let name_end = self.bytes.len();
        write_value(&mut self.bytes);
        if skips_empty && self.bytes.len() == name_end {
            self.bytes.truncate(name_end - name.len());
        } else {
            self.ends.push((name_end, self.bytes.len()));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut start = 0;
        self.ends.iter().map(move |&(name_end, end)| {
            (&self.bytes[core::mem::replace(&mut start, end)..name_end], &self.bytes[name_end..end])
        })
    }
}

/// Output: what becomes of the draft.
#[derive(Debug)]
pub enum Drafted {
    /// Its request is sent. In `error`, that takes the place of the response so far.
    Pass(Destination),
    /// Its response, which has this status, is the response.
    Respond(u16, Body),
    /// The client gets nothing, and the log gets this status.
    Close(u16),
    /// Like [`Fallback`](crate::output::Fallback), but also in `error`.
    Fallback,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Named(Text),
    Chosen(Box<Chosen>),
}

/// An upstream that variables have chosen. The numbers are positions in the module's config.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chosen {
    pub transport: usize,
    /// If it is set, `host` and `port` do not count.
    pub group: Option<usize>,
    pub host: Text,
    pub port: u16,
    /// Set if it speaks TLS.
    pub tls_name: Option<Text>,
}

impl Destination {
    pub fn name(&self) -> Text {
        match self {
            Self::Named(name) => name.clone(),
            Self::Chosen(chosen) => alloc::format!("@nginx:{}:{}", chosen.host, chosen.port).into(),
        }
    }
}

#[derive(Debug)]
pub enum Body {
    Text(Bytes),
    /// See [`Draft::file_parts`].
    File(Vec<(String, Range<u64>)>),
    /// That of the response which the draft's replaces, or its [`Draft::part`].
    Upstream,
}

/// The effects of such a module. Its phase resumes with the host's reply as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Errand {
    /// Gives [`Reply::Looked`].
    Look {
        path: Vec<u8>,
        purpose: Purpose,
    },
    /// Adds the request to all buckets, and gives a count of 1 with the delay that is due. If one overflows, the count is its
    /// position plus 2, with the time in which it would be empty.
    Throttle {
        buckets: Vec<Bucket>,
        waits: bool,
    },
    /// A count of requests in flight that all zones share.
    Enter(Count),
    Verify(Verify),
    /// Sends the drafted request without the client's body, and gives [`Reply::Fetched`]. If no response comes, that is a
    /// bare 502 or 504.
    Subrequest {
        destination: Destination,
        wants_body: bool,
    },
    /// Reads the client's body into the exchange, if it has at most so many bytes. Gives a bare 200, or the status of what
    /// went wrong.
    ReadRequest(usize),
    /// Gives the body of the upstream's response as [`Reply::Fetched`].
    ReadResponse,
}

impl Errand {
    /// The largest body that one gives.
    pub const MAX_BODY: usize = 16 << 20;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Test,
    /// A small file's bytes come with the reply. The host keeps any other open, for [`Body::File`].
    Send,
    /// The bytes of a file of up to 16 MiB.
    Read,
    List,
    /// The bytes are the path, with its links followed.
    Resolve,
}

/// A leaky bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub key: Vec<u8>,
    /// In thousandths of a request a second.
    pub rate: u64,
    pub burst: u64,
    /// So many of the burst pass without a delay.
    pub undelayed: u64,
}

/// What the disk has at a path.
#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct Looked {
    pub kind: FileKind,
    pub size: u64,
    /// In seconds since the Unix epoch.
    pub modified: u64,
    pub is_executable: bool,
    #[serde(skip)]
    pub bytes: Option<Bytes>,
    #[serde(skip)]
    pub entries: Vec<Listed>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Folder,
    /// Such as a pipe.
    Other,
    #[default]
    Missing,
    /// A part of the path is no folder, or is too long to be one.
    NotUnderFolder,
    Forbidden,
    Unreadable,
}

impl FileKind {
    pub fn exists(self) -> bool {
        matches!(self, Self::File | Self::Folder | Self::Other)
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: Vec<u8>,
    pub is_folder: bool,
    pub size: u64,
    pub modified: u64,
}

/// Input: the exchange, with its link and its draft.
pub struct WholeExchange;

impl Sealed for WholeExchange {}

#[diagnostic::do_not_recommend]
impl<S> ReadableIn<S> for WholeExchange {}

#[diagnostic::do_not_recommend]
impl Input for WholeExchange {
    type Ref<'r> = &'r Exchange;

    #[inline]
    fn read(view: View<'_>) -> &Exchange {
        view.exchange
    }

    fn port() -> Port {
        Port::new("WholeExchange", PortKind::Parts(Parts::ALL))
    }
}

impl Sealed for Drafted {}

#[diagnostic::do_not_recommend]
impl<P: Phase> Output<P> for Drafted {
    fn port() -> Port {
        Port::new("Drafted", PortKind::Parts(Parts::ALL))
    }
}

#[diagnostic::do_not_recommend]
impl Emit for Drafted {
    #[inline]
    fn queue(self, outbox: &mut Outbox) {
        outbox.actions.push(Action::Drafted(self));
    }
}

impl Sealed for Errand {}

#[diagnostic::do_not_recommend]
impl Effect for Errand {
    /// It is never `None`, which lets a phase begin as it resumes.
    type Reply = Option<Reply>;

    fn into_ask(self) -> Ask {
        match self {
            Self::Verify(verify) => Ask::Verify(verify),
            other => Ask::Errand(other),
        }
    }

    fn from_reply(reply: Reply) -> Result<Option<Reply>, Failed> {
        Ok(Some(reply))
    }
}

#[diagnostic::do_not_recommend]
impl<P: Resume<Self>> Output<P> for Errand {
    fn port() -> Port {
        Port::new("Errand", PortKind::Effect)
    }
}
