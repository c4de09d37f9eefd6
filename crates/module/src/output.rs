//! What a phase can emit, through [`Cx::emit`](crate::Cx::emit).
//!
//! [`Publish`](crate::Publish) and the [effects](crate::effect) are listed in `Outputs` too.

use alloc::{boxed::Box, string::String, vec::Vec};

pub use crate::cache::UseCache;
pub use crate::compress::{Coding, Compress};
use crate::{
    Bytes, HeaderName, HeaderValue, Phase, Text,
    config::UpstreamName,
    host::{Action, Edit, Outbox, Parts, Port, PortKind},
    sealed::Sealed,
    stage,
};
use crate::{config::Url, effect::Fetch};

/// Something that phase `P` may list in its `Outputs`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an output")]
pub trait Output<P>: Sealed {
    #[doc(hidden)]
    fn port() -> Port;
}

/// An output that makes sense at stage `S`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be emitted in stage `{S}`",
    label = "not an output of this stage",
    note = "the documentation of each output lists its stages"
)]
pub trait EmittableIn<S>: Sealed {}

/// An output that needs no answer from the host.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be emitted",
    note = "an effect goes through `cx.ask`"
)]
pub trait Emit: Sealed {
    #[doc(hidden)]
    fn queue(self, outbox: &mut Outbox);
}

/// Answers the request. From `normalize` to `forward` it skips to `error`; in `error` it replaces the response.
///
/// A replaced response keeps its headers, such as `Retry-After` and `Set-Cookie`, except for those that
/// describe the old body. If a phase responds twice, the last one counts.
#[derive(Clone, Debug)]
pub struct Respond {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) body: Option<(HeaderValue, Bytes)>,
}

impl Respond {
    /// A response with `status`, from 200 to 599, and a line of text that names it.
    pub fn new(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: None }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sets the body and its type.
    #[must_use]
    pub fn body(mut self, content_type: HeaderValue, body: impl Into<Bytes>) -> Self {
        self.body = Some((content_type, body.into()));
        self
    }

    /// Sets a plain-text body.
    #[must_use]
    pub fn text(self, body: impl Into<Bytes>) -> Self {
        self.body(HeaderValue::TEXT, body)
    }

    /// Sets an HTML body. Escaping what the client sent is up to the caller.
    #[must_use]
    pub fn html(self, body: impl Into<Bytes>) -> Self {
        self.body(HeaderValue::HTML, body)
    }
}

/// Changes the path, in `normalize` or `rewrite`. It takes the form that [`Path`](crate::input::Path) gives,
/// and is escaped for the upstream. One with a `..` segment or a NUL, in any spelling, gives 400. To carry a part of
/// the client's path over unchanged, use [`SetRawPath`].
#[derive(Clone, Debug)]
pub struct SetPath(pub String);

/// Like [`SetPath`], but takes the path as it stands in a URL, so that `%2F` and `;parameters` reach the upstream.
/// One with a `..` segment or a NUL, in any spelling, gives 400.
#[derive(Clone, Debug)]
pub struct SetRawPath(pub String);

/// Changes the query, in `normalize` or `rewrite`. It takes the form that [`Query`](crate::input::Query)
/// gives; whatever cannot stand in a URL is escaped, and an empty one is removed.
#[derive(Clone, Debug)]
pub struct SetQuery(pub String);

/// Sends the request to another of the config's upstreams, in `route`. The last one counts.
#[derive(Clone, Debug)]
pub struct UseUpstream(pub UpstreamName);

/// Sends the request to the server of this URL, in `route`. The URL's path is not used. Of this and [`UseUpstream`], the last counts.
///
/// In every zone, the server must be at a public address or in `tenants.networks`. Otherwise the client gets 502.
#[derive(Clone, Debug)]
pub struct UseOrigin(pub Url);

/// Says that the request is some user's, from `normalize` to `forward`. A login emits it for each request that it lets in.
///
/// No cache then shares the response, unless the upstream marks it as public.
#[derive(Clone, Copy, Debug)]
pub struct Authenticated;

/// Has the host make a request that nobody waits for, in any stage. The module never hears how it went.
///
/// One request may dispatch 16. A zone that has too many under way loses the next ones, which are counted as failed effects.
#[derive(Clone, Debug)]
pub struct Dispatch(pub Fetch);

/// Starts the request again at `protect`, with another target, in `route` or `error`. The client is not told.
///
/// In `route`, the request keeps its method and its body. In `error`, it becomes a `GET` for a page, which takes the place
/// of the response's body; the status and the other headers stay. A page that is refused or missing leaves the response as
/// it was, but with a line of text in place of an upstream's body.
///
/// An effect that a phase has had performed is not performed again, so nothing counts twice. After ten redirects, one more
/// is a fault of the module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InternalRedirect {
    /// The path and query, as they stand in a URL. A `..` segment or a NUL gives 400.
    pub target: String,
    /// If set, it gets the request, and the `answer` and `route` stages are skipped.
    pub upstream: Option<Text>,
}

impl InternalRedirect {
    /// A redirect to `target`.
    pub fn to(target: String) -> Self {
        Self { target, upstream: None }
    }

    /// Sets [`Self::upstream`].
    #[must_use]
    pub fn at(self, upstream: UpstreamName) -> Self {
        Self { upstream: Some(upstream.into()), ..self }
    }
}

/// Hands the request to the legacy proxy as the client sent it, from `normalize` to `forward`.
///
/// The `protect` phases still run first, and an answer from any of them stands. Without a legacy proxy in the
/// config, it is answered with 500.
#[derive(Clone, Copy, Debug)]
pub struct Fallback;

/// Edits the request's headers, from `normalize` to `forward`. Setting `Host` does not change the zone.
/// Setting or removing a header also removes its [lookalikes](crate::HeadersRef::lookalikes).
#[derive(Clone, Debug)]
pub struct RequestHeader(Edit);

/// Edits the response's headers, in `error` or `response`.
#[derive(Clone, Debug)]
pub struct ResponseHeader(Edit);

macro_rules! header_edits {
    ($($output:ident)*) => {$(
        impl $output {
            /// Replaces every line of `name` with one.
            pub fn set(name: HeaderName, value: HeaderValue) -> Self {
                Self(Edit::Set(name, value))
            }

            /// Adds a line, beside any of the same name.
            pub fn add(name: HeaderName, value: HeaderValue) -> Self {
                Self(Edit::Add(name, value))
            }

            /// Removes every line of `name`.
            pub fn remove(name: HeaderName) -> Self {
                Self(Edit::Remove(name))
            }
        }
    )*};
}

header_edits!(RequestHeader ResponseHeader);

/// Passes the response body through a [`Transform`] as it streams, in `response`.
///
/// Transforms apply in the order emitted. The host drops `Content-Length` and `Accept-Ranges` and weakens
/// the `ETag`. It leaves alone responses without a body, ranges (206) and upgraded connections.
pub struct TransformBody {
    #[doc(hidden)]
    pub transform: Box<dyn Transform>,
    #[doc(hidden)]
    pub is_decoded: bool,
}

impl TransformBody {
    /// `transform` gets the bytes as the upstream sent them, so check `Content-Encoding` first.
    pub fn new(transform: impl Transform) -> Self {
        Self { transform: Box::new(transform), is_decoded: false }
    }

    /// `transform` gets the body without its gzip, deflate, brotli or zstd coding, and the host compresses the result again.
    /// A body in any other coding is answered with 500.
    pub fn decoded(transform: impl Transform) -> Self {
        Self { transform: Box::new(transform), is_decoded: true }
    }
}

/// Rewrites one response body piece by piece. What it writes is sent at once, so streams are not held back.
///
/// If it panics, the response is cut short in a way that the client can tell.
pub trait Transform: Send + 'static {
    /// Takes the next piece, which may end anywhere, and appends to `out`.
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>);

    /// Appends whatever was held back. Not called if the body breaks off.
    fn finish(&mut self, _out: &mut Vec<u8>) {}
}

/// Adds one to `phasegate_module_events_total{module, event}`, in any stage.
#[derive(Clone, Copy, Debug)]
pub struct Metric(pub &'static str);

/// Adds `MODULE.KEY` with a value to the request's line in the JSON access log, in any stage.
#[derive(Clone, Debug)]
pub struct LogField(pub &'static str, pub Text);

macro_rules! outputs {
    ($($name:ident in [$($stage:ident)*], $parts:expr, |$output:ident| $action:expr;)*) => {$(
        impl Sealed for $name {}

        impl<P: Phase> Output<P> for $name
        where
            $name: EmittableIn<P::Stage>,
        {
            fn port() -> Port {
                Port::new(stringify!($name), PortKind::Parts($parts))
            }
        }

        #[diagnostic::do_not_recommend]
        impl Emit for $name {
            #[inline]
            fn queue(self, outbox: &mut Outbox) {
                let $output = self;
                outbox.actions.push($action);
            }
        }

        $(#[diagnostic::do_not_recommend] impl EmittableIn<stage::$stage> for $name {})*
    )*};
}

outputs! {
    Respond in [Normalize Rewrite Protect Answer Route Forward Error], Parts::RESPONSE,
        |respond| Action::Respond { status: respond.status, headers: respond.headers, body: respond.body };
    SetPath in [Normalize Rewrite], Parts::TARGET, |path| Action::SetPath(path.0);
    SetRawPath in [Normalize Rewrite], Parts::TARGET, |path| Action::SetRawPath(path.0);
    SetQuery in [Normalize Rewrite], Parts::TARGET, |query| Action::SetQuery(query.0);
    UseUpstream in [Route], Parts::NONE, |route| Action::UseUpstream(route.0.into());
    UseOrigin in [Route], Parts::NONE, |origin| Action::UseOrigin(origin.0);
    Authenticated in [Normalize Rewrite Protect Answer Route Forward], Parts::NONE, |_mark| Action::Authenticated;
    Dispatch in [Normalize Rewrite Protect Answer Route Forward Error Response Log], Parts::NONE,
        |dispatch| Action::Dispatch(Box::new(dispatch.0));
    InternalRedirect in [Route Error], Parts::ALL, |redirect| Action::InternalRedirect(redirect);
    UseCache in [Forward], Parts::NONE, |cache| Action::UseCache(cache);
    Fallback in [Normalize Rewrite Protect Answer Route Forward], Parts::NONE, |_fallback| Action::Fallback;
    RequestHeader in [Normalize Rewrite Protect Answer Route Forward], Parts::REQUEST_HEADERS,
        |edit| Action::RequestHeader(edit.0);
    ResponseHeader in [Error Response], Parts::RESPONSE_HEADERS, |edit| Action::ResponseHeader(edit.0);
    TransformBody in [Response], Parts::NONE, |transform| Action::Transform(transform);
    Compress in [Response], Parts::RESPONSE_HEADERS, |compress| Action::Compress(compress);
    Metric in [Normalize Rewrite Protect Answer Route Forward Error Response Log], Parts::NONE,
        |metric| Action::Metric(metric.0);
    LogField in [Normalize Rewrite Protect Answer Route Forward Error Response Log], Parts::NONE,
        |field| Action::LogField(field.0, field.1);
}
