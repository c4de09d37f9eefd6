//! What a phase can read. Each type here is a key for [`Cx::get`](crate::Cx::get).
//!
//! Inputs show the edits of earlier phases. [`Value`](crate::Value) is an input too.

use core::{net::IpAddr, time::Duration};

use crate::host::Slots;
use crate::{
    HeadersRef, Version,
    host::{Exchange, Parts, Port, PortKind, View},
    sealed::Sealed,
    stage,
};
use alloc::vec::Vec;

/// Something that a phase can list in its `Inputs`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an input")]
pub trait Input: Sealed {
    /// What [`Cx::get`](crate::Cx::get) gives.
    type Ref<'r>;

    #[doc(hidden)]
    fn read(view: View<'_>) -> Self::Ref<'_>;

    #[doc(hidden)]
    fn port() -> Port;
}

/// An input that exists at stage `S`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read in stage `{S}`",
    label = "not an input of this stage",
    note = "the response exists from `Error` on, and the request body until `Forward`"
)]
pub trait ReadableIn<S>: Input {}

/// An input that the host need not wait for, so that a filter may read it.
#[diagnostic::on_unimplemented(
    message = "a filter cannot read `{Self}`",
    note = "filters run first, to decide whether the host waits for the body at all"
)]
pub trait Ready: Sealed {}

macro_rules! inputs {
    ($stages:tt $($(#[$doc:meta])* $name:ident: $type:ty = $kind:expr, |$exchange:ident| $read:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Sealed for $name {}

        impl Input for $name {
            type Ref<'r> = $type;

            #[inline]
            fn read(view: View<'_>) -> Self::Ref<'_> {
                let $exchange = view.exchange;
                $read
            }

            fn port() -> Port {
                Port::new(stringify!($name), $kind)
            }
        }

        inputs!(@readable $name $stages);
    )*};
    (@readable $name:ident [always]) => {
        #[diagnostic::do_not_recommend]
        impl Ready for $name {}
        #[diagnostic::do_not_recommend]
        impl<S> ReadableIn<S> for $name {}
    };
    (@readable $name:ident [$($stage:ident)*]) => {$(
        #[diagnostic::do_not_recommend]
        impl ReadableIn<stage::$stage> for $name {}
    )*};
}

const FIXED: PortKind = PortKind::Parts(Parts::NONE);

inputs! { [always]
    /// The method, such as `GET`.
    Method: &'r str = FIXED, |exchange| &exchange.request.method;
    /// The host that chose the zone: lower case, without a port.
    Host: &'r str = FIXED, |exchange| &exchange.host;
    /// The path in normal form: decoded, with one slash between segments and no `.`, `..` or `;parameter`. A
    /// `protect` [phase](crate::Phase) also runs for each of the path's other readings, which may have those.
    Path: &'r str = PortKind::Parts(Parts::TARGET), |exchange| &exchange.path;
    /// The query as written, without its `?`; empty if there is none.
    Query: &'r str = PortKind::Parts(Parts::TARGET), |exchange| exchange.request.query().unwrap_or("");
    /// The path and query as they will be forwarded.
    Target: &'r str = PortKind::Parts(Parts::TARGET), |exchange| &exchange.request.target;
    /// The request headers as the upstream will get them, forwarding headers included.
    RequestHeaders: HeadersRef<'r> = PortKind::Parts(Parts::REQUEST_HEADERS),
        |exchange| HeadersRef::new(&exchange.request.headers);
    /// The client's address, seen through trusted proxies. An IPv4 client is never in IPv6 form.
    ClientIp: IpAddr = FIXED, |exchange| exchange.client_ip;
    /// The SHA-256 of the client's verified certificate, in hexadecimal.
    ClientCertificate: Option<&'r str> = FIXED, |exchange| exchange.client_certificate.as_deref();
    /// Whether the client used TLS, to us or to a trusted proxy before us.
    Secure: bool = FIXED, |exchange| exchange.secure;
    /// The id that the upstream and the access log also get.
    RequestId: &'r str = FIXED, |exchange| &exchange.id;
    /// When the request arrived, since the Unix epoch. It is the same in every phase.
    Now: Duration = FIXED, |exchange| exchange.now;
    /// Whether an [`InternalRedirect`](crate::output::InternalRedirect) or an upstream chose the target, and not the client.
    IsInternal: bool = PortKind::Parts(Parts::TARGET), |exchange| exchange.reentries > 0;
    /// The path part of [`Target`], not normalised.
    RawPath: &'r str = PortKind::Parts(Parts::TARGET), |exchange| exchange.request.raw_path();
    /// The path and query as the client wrote them, before any `..` was resolved or any module changed them.
    ReceivedTarget: &'r str = FIXED, |exchange| exchange.received_target();
    /// The protocol that the client spoke.
    HttpVersion: Version = FIXED, |exchange| exchange.request.version;
    /// What the peer offered in its TLS handshake with us. `None` without TLS.
    TlsHello: Option<&'r Hello> = FIXED, |exchange| exchange.hello.as_deref();
}

/// What the module's rules, selectors and templates name. Pass it to `phasegate-rules`.
#[derive(Clone, Copy, Debug)]
pub struct Fields;

impl Sealed for Fields {}

impl Input for Fields {
    type Ref<'r> = Facts<'r>;

    #[inline]
    fn read(view: View<'_>) -> Facts<'_> {
        Facts { exchange: view.exchange, values: Some(view.values) }
    }

    fn port() -> Port {
        Port::new("Fields", PortKind::Fields)
    }
}

inputs!(@readable Fields [always]);

inputs! { [Normalize Rewrite Protect Answer Route Forward]
    /// The start of the request body, up to the phase's [`body_limit`](crate::Phase::body_limit). The host
    /// waits for it before the phase runs, and the upstream still gets the whole body.
    Body: BodyPrefix<'r> = PortKind::Body, |exchange| BodyPrefix::of(exchange);
}

inputs! { [Error Response Log]
    /// The response's status code.
    Status: u16 = PortKind::Parts(Parts::STATUS), |exchange| exchange.response.status;
    /// The response headers.
    ResponseHeaders: HeadersRef<'r> = PortKind::Parts(Parts::RESPONSE_HEADERS),
        |exchange| HeadersRef::new(&exchange.response.headers);
    /// Who made the response.
    Responder: Source = PortKind::Parts(Parts::STATUS), |exchange| exchange.source;
}

#[diagnostic::do_not_recommend]
impl Ready for Status {}
#[diagnostic::do_not_recommend]
impl Ready for ResponseHeaders {}
#[diagnostic::do_not_recommend]
impl Ready for Responder {}

/// What [`Body`] gives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BodyPrefix<'r> {
    /// The first bytes, without chunk framing but with any `Content-Encoding` still applied.
    pub bytes: &'r [u8],
    /// Whether they are the whole body.
    pub is_complete: bool,
}

impl<'r> BodyPrefix<'r> {
    pub(crate) fn of(exchange: &'r Exchange) -> Self {
        let bytes = &exchange.body[..exchange.body.len().min(exchange.body_limit)];
        Self { bytes, is_complete: exchange.body_ended && bytes.len() == exchange.body.len() }
    }
}

/// What [`Responder`] gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The proxy itself, as for a 502 or a 413.
    #[default]
    Proxy,
    /// A module, through [`Respond`](crate::output::Respond).
    Module,
    /// The upstream.
    Upstream,
}

/// What [`Fields`] gives. It is only good for passing to the rules, selectors and templates of `phasegate-rules`, which tell the
/// host at load what they will read.
#[derive(Clone, Copy)]
pub struct Facts<'r> {
    pub(crate) exchange: &'r Exchange,
    pub(crate) values: Option<&'r Slots>,
}

impl<'r> Facts<'r> {
    /// For rules outside of any module, which cannot name published fields.
    #[doc(hidden)]
    pub fn new(exchange: &'r Exchange) -> Self {
        Self { exchange, values: None }
    }
}

/// What [`TlsHello`] gives: what a client offered in its ClientHello. Each list is in the client's order, with GREASE.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Hello {
    /// Its `supported_versions`, or else its one version. TLS 1.3 is `0x0304`.
    pub versions: Vec<u16>,
    /// The cipher suites.
    pub ciphers: Vec<u16>,
    /// The type of each extension.
    pub extensions: Vec<u16>,
    /// The groups for key exchange.
    pub groups: Vec<u16>,
    /// The signature algorithms.
    pub signature_algorithms: Vec<u16>,
    /// The names in ALPN.
    pub protocols: Vec<Vec<u8>>,
}
