//! Compresses responses with zstd, brotli or gzip. It decides, and the host does the work.
//!
//! ```toml
//! [zones.shop.modules.compression]
//! ```
//!
//! Three phases: [`Negotiate`], at `normalize`, [`RestoreTags`], at `forward`, and [`Encode`], at `response`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod tags;
mod types;

use phasegate_module::{HeadersRef, prelude::*};
use phasegate_rules::When;

pub use crate::tags::RestoreTags;
use crate::{tags::HeldTags, types::Types};

/// One zone's compression settings.
pub struct Compression {
    /// With their levels, the best first.
    codings: Box<[(Coding, u8)]>,
    types: Arc<Types>,
    min_size: u64,
    when: When,
}

/// The `compression` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// In the order that breaks a client's ties. By default zstd, brotli, gzip.
    encodings: Option<Spanned<Vec<Spanned<Coding>>>>,
    #[serde(default)]
    levels: Levels,
    /// By default, text and the formats that are made of it.
    types: Option<Spanned<Vec<Spanned<String>>>>,
    /// 256 bytes by default, below which the framing eats the gain. A body of unknown length always counts as larger.
    min_size: Option<ByteSize>,
    /// By default, for every response.
    when: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
struct Levels {
    gzip: Option<Spanned<i64>>,
    brotli: Option<Spanned<i64>>,
    zstd: Option<Spanned<i64>>,
}

impl Module for Compression {
    const NAME: &str = "compression";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Config;
    type Phases = (Negotiate, RestoreTags, Encode);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let mut codings = vec![(Coding::Zstd, 3), (Coding::Brotli, 4), (Coding::Gzip, 5)];
        if let Some(listed) = &config.encodings {
            let position = |coding| listed.iter().position(|it| **it == coding);
            if listed.is_empty() {
                return Err(listed.error("list at least one encoding, or remove the compression table"));
            }
            if let Some((_, again)) = listed.iter().enumerate().find(|(at, it)| position(***it) != Some(*at))
            {
                return Err(again.error("this encoding is listed twice"));
            }
            codings.retain(|(coding, _)| position(*coding).is_some());
            codings.sort_by_key(|(coding, _)| position(*coding));
        }
        let Levels { gzip, brotli, zstd } = &config.levels;
        for (coding, written) in [(Coding::Gzip, gzip), (Coding::Brotli, brotli), (Coding::Zstd, zstd)] {
            let (Some(written), levels) = (written, coding.levels()) else { continue };
            let Some((_, level)) = codings.iter_mut().find(|(listed, _)| *listed == coding) else {
                return Err(written.error(r#"this has no effect: the encoding is not in "encodings""#));
            };
            *level =
                u8::try_from(**written).ok().filter(|level| levels.contains(level)).ok_or_else(|| {
                    written.error(format!("expected a level from {} to {}", levels.start(), levels.end()))
                })?;
        }
        let types = match &config.types {
            Some(types) => Arc::new(Types::compile(types)?),
            None => setup.shared("default types", |_| Ok(Types::default()))?,
        };
        Ok(Self {
            codings: codings.into(),
            types,
            min_size: config.min_size.map_or(256, |size| size.0).max(1),
            when: When::compile::<stage::Response>(config.when.as_ref(), setup)?,
        })
    }
}

/// The coding that the client likes best, with the zone's level for it.
#[doc(hidden)]
pub struct Accepted(Coding, u8);

impl ModuleValue for Accepted {
    type Producer = Negotiate;
}

/// Reads `Accept-Encoding`, before a rule can remove it to get a plain body from the upstream.
#[doc(hidden)]
pub struct Negotiate;

impl Phase for Negotiate {
    type Module = Compression;
    type Stage = stage::Normalize;
    type Inputs = (RequestHeaders, ClientCertificate);
    type Outputs = (Publish<Accepted>,);

    fn run(zone: &Compression, mut cx: Cx<Self>) {
        let headers = cx.get(RequestHeaders);
        let offered = zone.codings.iter().map(|(coding, _)| *coding);
        let best = Coding::negotiate(offered, headers.all("accept-encoding"));
        if let Some(&(coding, level)) = zone.codings.iter().find(|(coding, _)| Some(*coding) == best)
            && !forbids_transforms(headers)
            && !is_forced_by_another_site(&cx)
        {
            cx.emit(Publish(Accepted(coding, level)));
        }
    }
}

/// Asks for compression if the response is fit for it, and for `Vary` if another like it might be.
#[doc(hidden)]
pub struct Encode;

impl Phase for Encode {
    type Module = Compression;
    type Stage = stage::Response;
    type Inputs = (Fields, Status, ResponseHeaders, Value<Accepted>, Value<HeldTags>);
    type Outputs = (Compress, ResponseHeader, Metric);

    fn run(zone: &Compression, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let status = cx.get(Status);
        let headers = cx.get(ResponseHeaders);
        let is_listed = match headers.get("content-type") {
            // A 304 seldom names its type, yet must have the `Vary` of the response that it stands for.
            None if status == 304 => true,
            content_type => zone.types.contains(content_type.unwrap_or_default()),
        };
        if !is_listed
            || matches!(status, ..200 | 204)
            || forbids_transforms(headers)
            || !zone.when.holds(facts)
        {
            return;
        }
        let tag = headers.get("etag");
        if status == 304
            && let Some(held) = cx.get(Value::<HeldTags>).zip(tag).and_then(|(held, tag)| held.form_of(tag))
        {
            cx.emit(ResponseHeader::set(ETAG, held));
        }
        let size = headers.text("content-length").and_then(|size| size.parse::<u64>().ok());
        let is_fit = !matches!(status, 205 | 206 | 304)
            && size.is_none_or(|size| size >= zone.min_size)
            && headers.all("content-encoding").all(|coding| coding.eq_ignore_ascii_case(b"identity"));
        match cx.get(Value::<Accepted>) {
            Some(&Accepted(coding, level)) if is_fit => {
                if let Some(marked) = tag.and_then(tags::marked) {
                    cx.emit(ResponseHeader::set(ETAG, HeaderValue::escape(marked)));
                }
                cx.emit(Compress::with(coding, level));
                cx.emit(Metric(coding.token()));
            }
            _ => cx.emit(Compress::vary_only()),
        }
    }
}

/// Whether another site has made a browser send this request in its user's name. That site can see the size of the
/// response, and once it is compressed the size tells whether a guess in the URL matches a secret in the page (BREACH).
fn is_forced_by_another_site(cx: &Cx<Negotiate>) -> bool {
    let headers = cx.get(RequestHeaders);
    let has_credentials = || {
        headers.get("cookie").or(headers.get("authorization")).is_some()
            || cx.get(ClientCertificate).is_some()
    };
    headers.get("sec-fetch-site").is_some_and(|site| site.eq_ignore_ascii_case(b"cross-site"))
        && has_credentials()
}

fn forbids_transforms(headers: HeadersRef<'_>) -> bool {
    let mut directives = headers.all("cache-control").flat_map(|line| line.split(|&byte| byte == b','));
    directives.any(|directive| directive.trim_ascii().eq_ignore_ascii_case(b"no-transform"))
}

const ETAG: HeaderName = HeaderName::from_static("ETag");
