//! Reads the keys that give a module's own response its body.

use alloc::{format, string::String, sync::Arc};

use phasegate_module::{
    Bytes, HeaderValue,
    config::{ConfigError, Setup, Spanned},
    input::Facts,
    output::Respond,
    stage::Stage,
};

use crate::{Escape, Template, limits};

/// The body of a module's own response, from its keys `body`, `file` and `content_type`.
pub struct Page {
    content_type: HeaderValue,
    text: Arc<Template>,
}

impl Page {
    /// Nothing if there is neither `body` nor `file`. Without `content_type`, a file's extension tells the type,
    /// and that of `body` is `inline_type`.
    pub fn compile<S: Stage>(
        body: Option<&Spanned<String>>,
        file: Option<&Spanned<String>>,
        content_type: Option<&Spanned<HeaderValue>>,
        inline_type: HeaderValue,
        setup: &mut Setup,
    ) -> Result<Option<Self>, ConfigError> {
        let given = content_type.map(|value| HeaderValue::clone(value));
        match (body, file, content_type) {
            (Some(_), Some(file), _) => Err(file.error(r#"give "body" or "file", not both"#)),
            (None, None, Some(unused)) => Err(unused.error(r#"this has no effect without "body" or "file""#)),
            (None, None, None) => Ok(None),
            (Some(body), None, _) => {
                let content_type = given.unwrap_or(inline_type);
                let text =
                    Template::compile::<S>(body, Escape::for_content_type(content_type.as_bytes()), setup)?;
                Ok(Some(Self { content_type, text: Arc::new(text) }))
            }
            (None, Some(path), _) => Self::read::<S>(path, given, setup).map(Some),
        }
    }

    /// A file may hold another template language's braces, so unknown tokens stay.
    fn read<S: Stage>(
        path: &Spanned<String>,
        given: Option<HeaderValue>,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        let unknown = || path.error(r#"this file's extension tells no type; give "content_type""#);
        let content_type = given.or_else(|| type_of(path)).ok_or_else(unknown)?;
        let file = setup.read(path)?;
        let escape = Escape::for_content_type(content_type.as_bytes());
        if file.text().len() > limits::PAGE_BYTES {
            return Err(path.error(format!("a page may have {} bytes", limits::PAGE_BYTES)));
        }
        let key = [&[escape as u8], file.text().as_bytes()].concat();
        let text = setup.shared(key, |_| Ok::<_, ConfigError>(Template::lenient(file.text(), escape)))?;
        text.declare::<S>(path, setup)?;
        Ok(Self { content_type, text })
    }

    /// A response with this page. One without tokens is not copied.
    pub fn respond(&self, status: u16, facts: Facts<'_>) -> Respond {
        let body = match self.text.as_constant() {
            Some(_) => Bytes::from_owner(Constant(self.text.clone())),
            None => self.text.render_with_status(facts, status).into(),
        };
        Respond::new(status).body(self.content_type.clone(), body)
    }
}

struct Constant(Arc<Template>);

impl AsRef<[u8]> for Constant {
    fn as_ref(&self) -> &[u8] {
        self.0.as_constant().unwrap_or_default().as_bytes()
    }
}

fn type_of(path: &str) -> Option<HeaderValue> {
    Some(match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "html" | "htm" => HeaderValue::HTML,
        "txt" => HeaderValue::TEXT,
        "json" => HeaderValue::from_static("application/json"),
        "xml" => HeaderValue::from_static("application/xml"),
        "svg" => HeaderValue::from_static("image/svg+xml"),
        "css" => HeaderValue::from_static("text/css; charset=utf-8"),
        "js" => HeaderValue::from_static("text/javascript; charset=utf-8"),
        _ => return None,
    })
}
