//! Passes a response body through the modules' transforms and compression, piece by piece.

use std::{
    io, mem,
    panic::{AssertUnwindSafe, catch_unwind},
};

use phasegate_host_services::Decompressor;
use phasegate_host_services::{Compressor, Seat};
use phasegate_http_head::{Headers, Known, ResponseHead, syntax};
use phasegate_module::output::TransformBody;
use phasegate_module::output::{Compress, Transform};

use super::panic_text;

/// The transforms of one response body, in the order that they apply. Compression is the last.
#[derive(Default)]
pub struct Transforms {
    chain: Vec<(&'static str, Link)>,
    /// What a module asked for, until the head is final.
    asked: Option<(&'static str, Compress)>,
    compression: Option<Box<Compression>>,
    input: Vec<u8>,
    output: Vec<u8>,
}

enum Link {
    Module(Box<dyn Transform>),
    /// For the transforms after it.
    Decoder(Box<Decompressor>),
}

/// A transform panicked, or the body could not be decoded for it. The response must be cut short.
#[derive(Debug)]
#[non_exhaustive]
pub struct TransformFailed {
    /// The module that emitted it.
    pub module: &'static str,
    /// What went wrong.
    pub message: String,
}

impl Transforms {
    /// Whether the body passes as it is.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.chain.is_empty() && self.compression.is_none()
    }

    /// Passes `piece` through every transform and holds nothing back; `is_last` also finishes them.
    pub fn apply(&mut self, piece: &[u8], is_last: bool) -> Result<&[u8], TransformFailed> {
        self.pass(piece, if is_last { Then::Finish } else { Then::Flush })
    }

    /// Like [`Self::apply`], but compression may keep some of `piece`, for a better ratio. Call [`Self::flush`]
    /// before waiting for more of the body.
    pub fn feed(&mut self, piece: &[u8], is_last: bool) -> Result<&[u8], TransformFailed> {
        self.pass(piece, if is_last { Then::Finish } else { Then::Hold })
    }

    /// Whether [`Self::flush`] has anything to give.
    #[inline]
    pub fn holds_back(&self) -> bool {
        self.compression.as_ref().is_some_and(|compression| compression.holds_back)
    }

    /// Gives what [`Self::feed`] has kept.
    pub fn flush(&mut self) -> Result<&[u8], TransformFailed> {
        self.pass(&[], Then::Flush)
    }

    fn pass(&mut self, piece: &[u8], then: Then) -> Result<&[u8], TransformFailed> {
        let Self { chain, compression, input, output, .. } = self;
        let mut first = Some(piece);
        let mut step = |module, work: &mut Work<'_>| {
            mem::swap(input, output);
            output.clear();
            let piece = first.take().unwrap_or(input);
            let outcome = catch_unwind(AssertUnwindSafe(|| work(piece, output))).map_err(panic_text);
            let outcome = outcome.and_then(|result| result.map_err(|error| error.to_string()));
            outcome.map_err(|message| TransformFailed { module, message })
        };
        for (module, link) in chain {
            step(*module, &mut |piece, out| {
                let transform = match link {
                    Link::Module(transform) => transform,
                    Link::Decoder(decoder) => return decoder.write(piece, then == Then::Finish, out),
                };
                if !piece.is_empty() {
                    transform.piece(piece, out);
                }
                if then == Then::Finish {
                    transform.finish(out);
                }
                Ok(())
            })?;
        }
        if let Some(compression) = compression {
            step(compression.module, &mut |piece, out| compression.pass(piece, then, out))?;
        }
        Ok(output)
    }

    pub(super) fn add(
        &mut self,
        module: &'static str,
        asked: TransformBody,
        response: &mut ResponseHead,
    ) -> Result<(), String> {
        if !has_whole_body(response) {
            return Ok(());
        }
        if asked.is_decoded {
            self.decode(module, &mut response.headers)?;
        }
        forget_exact_bytes(&mut response.headers);
        self.chain.push((module, Link::Module(asked.transform)));
        Ok(())
    }

    /// The client has accepted the coding that comes off, so it is put on again in the end.
    fn decode(&mut self, module: &'static str, headers: &mut Headers) -> Result<(), String> {
        let codings = headers.all("content-encoding").filter(|it| !it.eq_ignore_ascii_case(b"identity"));
        let coding = codings.collect::<Vec<_>>().join(&b", "[..]);
        if coding.is_empty() {
            return Ok(());
        }
        let unknown = || format!("needs the decoded body, but its coding is \"{}\"", coding.escape_ascii());
        let decoder = Decompressor::new(&coding).ok_or_else(unknown)?;
        if let Some(coding) = decoder.coding() {
            self.compress(module, Compress::with(coding, LEVEL_AFTER_DECODING));
        }
        headers.remove("content-encoding");
        self.chain.push((module, Link::Decoder(decoder.into())));
        Ok(())
    }

    pub(super) fn compress(&mut self, module: &'static str, compress: Compress) {
        let was_decoded = || self.chain.iter().any(|(_, link)| matches!(link, Link::Decoder(_)));
        if compress.choice().is_some() || self.asked.is_none() || !was_decoded() {
            self.asked = Some((module, compress));
        }
    }

    /// No phase will edit `response` any more.
    #[inline]
    pub(super) fn seal(&mut self, response: &mut ResponseHead) {
        if let Some((module, compress)) = self.asked {
            self.begin_compression(module, compress, response);
        }
    }

    fn begin_compression(&mut self, module: &'static str, compress: Compress, response: &mut ResponseHead) {
        self.asked = None;
        if compress.varies() {
            vary_by_encoding(&mut response.headers);
        }
        let is_plain =
            response.headers.all("content-encoding").all(|it| it.eq_ignore_ascii_case(b"identity"));
        if let Some((coding, level)) = compress.choice().filter(|_| is_plain && has_whole_body(response))
            && let Some(seat) = Seat::take(coding, level)
        {
            let size = response.headers.first(Known::ContentLength).and_then(syntax::decimal);
            forget_exact_bytes(&mut response.headers);
            response.headers.set("Content-Encoding", coding.token());
            self.compression = Some(Box::new(Compression {
                module,
                seat: Some(seat),
                size,
                codec: None,
                holds_back: false,
            }));
        }
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        if !self.is_empty() || self.asked.is_some() {
            *self = Self::default();
        }
    }
}

/// One link of the chain: takes a piece, and appends to the output.
type Work<'a> = dyn FnMut(&[u8], &mut Vec<u8>) -> io::Result<()> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    Hold,
    Flush,
    Finish,
}

struct Compression {
    module: &'static str,
    /// Until the codec has it.
    seat: Option<Seat>,
    size: Option<u64>,
    /// Made for the first piece, so that a `HEAD` or a stream that has said nothing yet costs no tables.
    codec: Option<Compressor>,
    holds_back: bool,
}

impl Compression {
    fn pass(&mut self, piece: &[u8], then: Then, out: &mut Vec<u8>) -> io::Result<()> {
        if piece.is_empty() && !self.holds_back && then != Then::Finish {
            return Ok(());
        }
        let new = self.seat.take().map(|seat| Compressor::new(seat, self.size)).transpose()?;
        let Some(mut codec) = new.or(self.codec.take()) else { return Ok(()) };
        codec.write(piece, out)?;
        self.holds_back = then == Then::Hold;
        match then {
            Then::Hold => {}
            Then::Flush => codec.flush(out)?,
            Then::Finish => return codec.finish(out),
        }
        self.codec = Some(codec);
        Ok(())
    }
}

fn has_whole_body(response: &ResponseHead) -> bool {
    !response.forbids_body() && response.status != 206
}

fn forget_exact_bytes(headers: &mut Headers) {
    for name in ["content-length", "accept-ranges", "content-md5", "content-digest", "repr-digest", "digest"]
    {
        headers.remove(name);
    }
    if let Some(strong) = headers.get("etag").filter(|tag| !tag.starts_with(b"W/")) {
        headers.set("ETag", [b"W/", strong].concat());
    }
}

/// Leaves one line, because some caches read only one.
fn vary_by_encoding(headers: &mut Headers) {
    let names = headers.all("vary").flat_map(|line| line.split(|&byte| byte == b','));
    let mut names: Vec<_> = names.map(<[u8]>::trim_ascii).filter(|name| !name.is_empty()).collect();
    if !names.iter().any(|name| *name == b"*" || name.eq_ignore_ascii_case(b"accept-encoding")) {
        names.push(b"Accept-Encoding");
        headers.set("Vary", names.join(&b", "[..]));
    }
}

const LEVEL_AFTER_DECODING: u8 = 4;
