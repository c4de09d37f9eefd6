//! Replaces an origin's own address in its HTML, also where the origin compresses. It shows a transform of the decoded body.
//!
//! ```toml
//! [zones.blog.modules.html_links]
//! from = "http://blog.internal"
//! to = "https://blog.example"
//! ```

use memchr::memmem;
use phasegate_module::prelude::*;

/// The `html_links` table.
#[derive(Clone, Deserialize)]
pub struct HtmlLinks {
    from: Url,
    to: Url,
}

impl Module for HtmlLinks {
    const NAME: &str = "html_links";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Self;
    type Phases = (RewriteLinks,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

/// Starts the transform, for HTML only.
pub struct RewriteLinks;

impl Phase for RewriteLinks {
    type Module = HtmlLinks;
    type Stage = stage::Response;
    type Inputs = (ResponseHeaders,);
    type Outputs = (TransformBody,);
    const FILTERS: &[Filter<Self>] = &[Filter::Request("is HTML", |_, cx| {
        cx.get(ResponseHeaders)
            .text("content-type")
            .is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/html"))
    })];

    fn run(links: &HtmlLinks, mut cx: Cx<Self>) {
        cx.emit(TransformBody::decoded(Replace { links: links.clone(), held: Vec::new() }));
    }
}

struct Replace {
    links: HtmlLinks,
    /// The end of the body so far, which may be the start of a link.
    held: Vec<u8>,
}

impl Transform for Replace {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        let (from, to) = (self.links.from.origin().as_bytes(), self.links.to.origin().as_bytes());
        self.held.extend_from_slice(piece);
        let mut done = 0;
        for at in memmem::find_iter(&self.held, from) {
            out.extend_from_slice(&self.held[done..at]);
            out.extend_from_slice(to);
            done = at + from.len();
        }
        let safe = done.max(self.held.len().saturating_sub(from.len() - 1));
        out.extend_from_slice(&self.held[done..safe]);
        self.held.drain(..safe);
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.held);
    }
}
