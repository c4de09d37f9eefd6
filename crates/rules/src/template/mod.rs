//! Text with tokens, such as a redirect's target or an error page.

mod escape;
mod port;
mod token;

use alloc::{boxed::Box, format, string::String, sync::Arc, vec::Vec};
use core::ops::Range;

use crate::published::{self, ReadVisitor};
pub use escape::Escape;
use phasegate_module::host::ReadFacts;
use phasegate_module::{
    config::{ConfigError, Setup, Spanned},
    input::Facts,
    stage::Stage,
};

use self::{
    escape::Encoding,
    token::{TOKENS, Token},
};
use crate::limits;

/// Text with tokens, such as `Request {{request_id}} failed`. It is cheap to clone.
///
/// Tokens are found once, before any is replaced, so what a client sent is never taken for one.
#[derive(Clone)]
pub struct Template(Arc<Parsed>);

struct Parsed {
    /// The text without its tokens.
    text: Box<str>,
    slots: Box<[Slot]>,
}

struct Slot {
    at: usize,
    token: Token,
    encoding: Encoding,
}

impl Template {
    /// Checks text from the config for use in stage `S`. An unknown token is an error.
    pub fn compile<S: Stage>(
        source: &Spanned<String>,
        escape: Escape,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        for (count, mention) in mentions(source).enumerate() {
            mention
                .check::<S>(count, setup)
                .map_err(|error| error.at(source).within(mention.span.clone()))?;
        }
        if let Some((span, token)) =
            nginx_variable(source).filter(|_| !matches!(escape, Escape::Html | Escape::Json))
        {
            let advice = format!(
                "{} is NGINX's variable, and would be sent as it is; write {token}",
                &source[span.clone()]
            );
            return Err(source.error(advice).within(span));
        }
        // Finding a short text again would take more memory than a copy of it.
        let parse = |setup: &mut Setup| {
            Ok::<_, ConfigError>(Parsed::new(source, escape, |name| Token::in_config(name, setup)))
        };
        let template = Self(match source.len() {
            ..128 => parse(setup)?.into(),
            _ => setup.shared([&[escape as u8], source.as_bytes()].concat(), parse)?,
        });
        template.declare::<S>(source, setup)?;
        Ok(template)
    }

    /// Tells the host what its tokens read. `source` is where the config has it, or names it.
    pub(crate) fn declare<S: Stage>(
        &self,
        source: &Spanned<String>,
        setup: &mut Setup,
    ) -> Result<(), ConfigError> {
        let each_read =
            |visitor: ReadVisitor<'_>| self.0.slots.iter().for_each(|slot| visitor(slot.token.read()));
        published::declare(each_read, S::ID, source, setup).map(drop)
    }

    /// Takes text from elsewhere, such as a fetched page. Published fields, unknown tokens, and any after the 64th stay as text.
    pub fn lenient(text: &str, escape: Escape) -> Self {
        Self(Arc::new(Parsed::new(text, escape, Token::named)))
    }

    /// The text, if it has no token.
    pub fn as_constant(&self) -> Option<&str> {
        self.0.slots.is_empty().then_some(&self.0.text)
    }

    /// The text with this request's values.
    pub fn render(&self, facts: Facts<'_>) -> String {
        self.render_with_status(facts, facts.status().unwrap_or(0))
    }

    /// Like [`Self::render`], for a response that is about to get `status`.
    pub fn render_with_status(&self, facts: Facts<'_>, status: u16) -> String {
        let Parsed { text, slots } = &*self.0;
        let mut out = String::with_capacity(text.len() + 48 * slots.len());
        let mut written = 0;
        for (position, slot) in slots.iter().enumerate() {
            out.push_str(&text[written..slot.at]);
            slot.token.write(facts, status, slot.encoding, &mut out);
            written = slot.at;
            if slot.token == Token::Host && ends_authority(&text[written..], slot, slots.get(position + 1)) {
                port::write(facts, &mut out);
            }
        }
        out + &text[written..]
    }
}

/// Whether a host that stands at `slot` is followed by neither more of a name nor a port.
fn ends_authority(text_after: &str, slot: &Slot, next: Option<&Slot>) -> bool {
    match next.filter(|next| next.at == slot.at) {
        Some(next) => matches!(next.token, Token::Path | Token::RawPath),
        None => !text_after.starts_with(|c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c)),
    }
}

/// The place of the first variable that people bring along from NGINX, and what stands for it here.
fn nginx_variable(text: &str) -> Option<(core::ops::Range<usize>, &'static str)> {
    text.match_indices('$').find_map(|(start, _)| {
        let name = text[start + 1..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
        let token = match name {
            "host" | "http_host" | "server_name" => "{{host}}",
            "remote_addr" | "proxy_add_x_forwarded_for" => "{{ip}}",
            "request_uri" => "{{raw_path}}, and in a redirect set preserve_query = true",
            "uri" => "{{path}}",
            "args" | "query_string" => "{{query}}",
            "scheme" => "{{scheme}}",
            "request_id" => "{{request_id}}",
            _ => return None,
        };
        Some((start..start + 1 + name.len(), token))
    })
}

impl Parsed {
    fn new(source: &str, escape: Escape, token_named: impl Fn(&str) -> Option<Token>) -> Self {
        let mut text = String::with_capacity(source.len());
        let mut slots = Vec::new();
        let mut read = 0;
        let tokens = mentions(source).filter_map(|mention| {
            Some((token_named(mention.name).filter(|_| mention.is_closed)?, mention.span))
        });
        for (token, span) in tokens.take(limits::TOKENS) {
            escape.write_own(&source[read..span.start], &mut text);
            slots.push(Slot { at: text.len(), encoding: escape.encoding(&token, &text), token });
            read = span.end;
        }
        escape.write_own(&source[read..], &mut text);
        Self { text: text.into(), slots: slots.into() }
    }
}

/// `{{name}}`, or the start of one.
struct Mention<'a> {
    name: &'a str,
    span: Range<usize>,
    is_closed: bool,
}

impl Mention<'_> {
    fn check<S: Stage>(&self, earlier: usize, setup: &Setup) -> Result<(), ConfigError> {
        let name = self.name;
        let published = setup.fields().iter().map(|field| field.name);
        let message = match Token::in_config(name, setup) {
            None if published.clone().any(|field| field == name) => {
                format!("{name:?} is a map; add a dot and one of its keys")
            }
            None => {
                return Err(ConfigError::unknown(
                    "token",
                    name,
                    TOKENS.map(|(name, _)| name).into_iter().chain(published),
                ));
            }
            Some(_) if !self.is_closed => format!("the token {name:?} lacks its closing }}}}"),
            Some(token) if token.needs_response() && !S::ID.has_response() => {
                format!("the token {name:?} has no value in stage {}: there is no response yet", S::ID.name())
            }
            Some(_) if earlier == limits::TOKENS => format!("a text may have {} tokens", limits::TOKENS),
            Some(_) => return Ok(()),
        };
        Err(ConfigError::new(message))
    }
}

/// Other uses of braces, as in scripts and JSON, are no mention.
fn mentions(text: &str) -> impl Iterator<Item = Mention<'_>> {
    memchr::memchr_iter(b'{', text.as_bytes()).filter_map(|start| {
        let inner = text[start..].strip_prefix("{{")?.trim_start_matches(' ');
        let after =
            inner.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'));
        let name = &inner[..inner.len() - after.len()];
        let closed = after.trim_start_matches(' ').strip_prefix("}}");
        let span = start..text.len() - closed.unwrap_or(after).len();
        let is_mention = if closed.is_some() { !name.is_empty() } else { Token::named(name).is_some() };
        is_mention.then_some(Mention { name, span, is_closed: closed.is_some() })
    })
}
