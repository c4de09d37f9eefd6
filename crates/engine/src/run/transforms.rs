use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
};

use phasegate_head::ResponseHead;
use phasegate_module::output::Transform;

use super::panic_text;

/// The transforms of one response body, in the order that they apply.
#[derive(Default)]
pub struct Transforms {
    chain: Vec<(&'static str, Box<dyn Transform>)>,
    input: Vec<u8>,
    output: Vec<u8>,
}

/// A transform panicked. The response must be cut short.
#[derive(Debug)]
#[non_exhaustive]
pub struct TransformFailed {
    /// The module that emitted it.
    pub module: &'static str,
    /// The panic's message.
    pub message: String,
}

impl Transforms {
    /// Whether the body passes as it is.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.chain.is_empty()
    }

    /// Passes `piece` through every transform; `is_last` also finishes them.
    pub fn apply(&mut self, piece: &[u8], is_last: bool) -> Result<&[u8], TransformFailed> {
        let Self { chain, input, output } = self;
        for (at, (module, transform)) in chain.iter_mut().enumerate() {
            mem::swap(input, output);
            output.clear();
            let piece = if at == 0 { piece } else { &input[..] };
            let step = AssertUnwindSafe(|| {
                if !piece.is_empty() {
                    transform.piece(piece, output);
                }
                if is_last {
                    transform.finish(output);
                }
            });
            catch_unwind(step).map_err(|panic| TransformFailed { module, message: panic_text(panic) })?;
        }
        Ok(if chain.is_empty() { &[] } else { output })
    }

    pub(super) fn add(
        &mut self,
        module: &'static str,
        transform: Box<dyn Transform>,
        response: &mut ResponseHead,
    ) {
        if response.forbids_body() || response.status == 206 {
            return;
        }
        let headers = &mut response.headers;
        for name in ["content-length", "accept-ranges", "content-md5", "content-digest", "repr-digest"] {
            headers.remove(name);
        }
        if let Some(strong) = headers.get("etag").filter(|tag| !tag.starts_with(b"W/")) {
            headers.set("ETag", [b"W/", strong].concat());
        }
        self.chain.push((module, transform));
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        if !self.is_empty() {
            *self = Self::default();
        }
    }
}
