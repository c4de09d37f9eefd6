//! Keeps secrets out of everything that Phasegate and its tools write down. It does no IO.
//!
//! ```
//! use phasegate_redact::{Form, redact};
//!
//! assert_eq!(redact(Form::Url, "/in?page=2&token=abc"), "/in?page=2&token=REDACTED");
//! ```
//!
//! A secret is known by its name (`names`) or by its shape. `find`, `body` and `config` locate secrets in each
//! [`Form`] of text. [`redact`] replaces them in one text. A [`Redactor`] is for texts that belong together, such
//! as a request and its answer: it also replaces copies of what it has found in any of them.

mod body;
mod config;
mod find;
mod names;
mod redactor;
mod secret;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use config::ConfigExcerpt;
pub use names::is_credential;
pub use redactor::{Redactor, could_be};
use secret::Found;

/// What stands in a secret's place.
pub const MASK: &str = "REDACTED";

/// What a piece of text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One URL or request target.
    Url,
    /// A sentence, which may quote URLs.
    Words,
    /// `Name: value`
    Header,
    /// The same, on its way to an upstream. See [`Redactor::know`].
    ForwardedHeader,
    /// A body, or a part of one.
    Body,
    /// A rule's `when`.
    Condition,
}

impl Form {
    fn find(self, text: &[u8]) -> Found {
        let mut found = Found::default();
        match self {
            Self::Url => find::in_url(text, 0, &mut found),
            Self::Words => find::in_words(text, 0, &mut found),
            Self::Header | Self::ForwardedHeader => find::in_header(text, &mut found),
            Self::Body => body::in_body(text, &mut found),
            Self::Condition => config::in_condition(text, 0, &mut found),
        }
        found
    }
}

/// `text` with [`MASK`] in place of each secret.
pub fn redact(form: Form, text: &str) -> Cow<'_, str> {
    match redact_bytes(form, text.as_bytes()) {
        Cow::Borrowed(_) => text.into(),
        Cow::Owned(redacted) => String::from_utf8_lossy(&redacted).into_owned().into(),
    }
}

/// Like [`redact`], for text that need not be UTF-8.
pub fn redact_bytes(form: Form, text: &[u8]) -> Cow<'_, [u8]> {
    form.find(text).replace(text, |_| MASK.as_bytes())
}

/// Like [`redact`], but only the names of a query or fragment stay. It is for what goes to other people's systems,
/// or onto a page without a login.
pub fn without_arguments(url: &str) -> String {
    let Some((start, arguments)) = url.split_once(['?', '#']) else { return redact(Form::Words, url).into() };
    let hide = |argument: &str| match argument.split_once('=') {
        // A token may stand alone, and then any `=` in it is base64's padding.
        Some((name, value)) if !value.trim_matches('=').is_empty() => format!("{name}={MASK}"),
        _ => MASK.into(),
    };
    let arguments: Vec<_> = arguments.split('&').filter(|it| !it.is_empty()).map(hide).collect();
    redact(Form::Words, &format!("{start}?{}", arguments.join("&"))).into()
}
