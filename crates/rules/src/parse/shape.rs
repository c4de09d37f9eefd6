//! Refuses literals that no request can match, since a rule with one would be off without anyone knowing.

use alloc::{format, string::String};

use phasegate_http_head::{host, path, syntax};
use phasegate_module::Version;

use crate::{matcher::Place, operand::Text, value::Case};

/// What is known of every value of a string expression.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(super) form: Form,
    pub(super) letters: Letters,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    Any,
    Host,
    Path,
    Uri,
    FullUri,
    Extension,
    Query,
    /// Any other part of the target, not decoded.
    Escaped,
    /// The value of an argument or of a form's field.
    Argument,
    /// A method or a header's name.
    Token,
    Version,
    Fingerprint,
    /// Of a country or a continent.
    Code,
}

#[derive(Clone, Copy)]
pub(super) enum Letters {
    Mixed,
    /// Case has no meaning in this field, so literals are brought to the case of its values.
    Ignored(Case),
    /// The rule itself chose the case, so a literal in the other one is a mistake.
    Forced(Case),
}

/// Why a literal cannot match.
type Verdict = Result<(), String>;

impl Shape {
    pub(super) const ANY: Self = Self { form: Form::Any, letters: Letters::Mixed };

    pub(super) const CODE: Self = Self { form: Form::Code, letters: Letters::Ignored(Case::Upper) };

    /// The shape for an operator that lowers both sides.
    pub(super) fn caseless(self) -> Self {
        Self { letters: Letters::Ignored(Case::Lower), ..self }
    }

    /// What a comparison with `text`, which has this shape, looks at.
    pub(super) fn compared(self, text: Text) -> Text {
        if matches!(self.form, Form::Argument) { text.in_either_spelling() } else { text }
    }

    /// Tells shapes apart in the key of a shared matcher.
    pub(super) fn key(self) -> [u8; 2] {
        let letters = match self.letters {
            Letters::Mixed => 0,
            Letters::Ignored(case) => 1 + case as u8,
            Letters::Forced(case) => 3 + case as u8,
        };
        [self.form as u8, letters]
    }

    pub(super) fn fold(self, literal: &mut [u8]) {
        if let Letters::Ignored(case) = self.letters {
            case.apply(literal);
        }
    }

    /// Folds `literal`, and checks that some value has it at `place`.
    pub(super) fn fit(self, literal: &mut [u8], place: Place) -> Verdict {
        self.fold(literal);
        let text = String::from_utf8_lossy(literal);
        let verdict = match self.letters {
            _ if literal.is_empty() && place != Place::Whole => Ok(()),
            Letters::Forced(Case::Lower) if !Case::Lower.fits(literal) => {
                Err(format!("lower(...) leaves no upper case; write {:?}", text.to_ascii_lowercase()))
            }
            Letters::Forced(Case::Upper) if !Case::Upper.fits(literal) => {
                Err(format!("upper(...) leaves no lower case; write {:?}", text.to_ascii_uppercase()))
            }
            _ => self.check_form(&text, place),
        };
        verdict.map_err(|why| format!("{text:?} can never match: {why}"))
    }

    fn check_form(self, text: &str, place: Place) -> Verdict {
        let is_whole = place == Place::Whole;
        match self.form {
            Form::Any | Form::Argument => Ok(()),
            Form::Host => check_host(&text.to_ascii_lowercase(), place),
            Form::Path if place.is_at_start() && text.contains('?') => {
                Err("the path ends before the ?; use http.request.uri".into())
            }
            Form::Path => self.check_path(text, place),
            Form::Uri | Form::FullUri if !place.is_at_start() => Ok(()),
            Form::Uri => self.check_uri(text, place),
            Form::FullUri => self.check_full_uri(text, place),
            Form::Extension => {
                require(!text.contains(['.', '/']), "the extension is what follows the last dot")
            }
            Form::Query if place.is_at_start() && text.starts_with('?') => {
                Err("the query starts after the ?".into())
            }
            Form::Query | Form::Escaped => {
                require(!text.contains(' '), "this field is not decoded; wrap it in url_decode(...)")
            }
            Form::Token => {
                require(syntax::is_token(text.as_bytes()), "it is not part of a method or header name")
            }
            Form::Version => {
                let versions = [Version::Http10, Version::Http11, Version::Http2, Version::Http3];
                let is_known = versions.iter().any(|version| version.as_str().eq_ignore_ascii_case(text));
                require(
                    is_known || !is_whole,
                    r#"the versions are "HTTP/1.0", "HTTP/1.1", "HTTP/2" and "HTTP/3""#,
                )
            }
            Form::Code => {
                require(!text.eq_ignore_ascii_case("uk"), r#"the code of the United Kingdom is "GB""#)?;
                let is_letters = text.bytes().all(|byte| byte.is_ascii_alphabetic());
                require(
                    is_letters && (text.len() == 2 || !is_whole && text.len() < 2),
                    r#"it is a code of two letters, such as "FI""#,
                )
            }
            Form::Fingerprint => {
                let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
                require(
                    is_hex && (matches!(text.len(), 0 | 64) || !is_whole),
                    "a fingerprint is 64 hex digits, without colons",
                )
            }
        }
    }

    fn check_full_uri(self, text: &str, place: Place) -> Verdict {
        let is_scheme = |scheme: &str| self.same(scheme, "http") || self.same(scheme, "https");
        let rest = match text.split_once("://") {
            Some((scheme, rest)) if is_scheme(scheme) => rest,
            None if place == Place::Start && !text.contains('.') && !text.starts_with('/') => return Ok(()),
            _ => return Err("the full URI starts with http:// or https://".into()),
        };
        let (host, uri) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        require(self.same(host, &host.to_ascii_lowercase()), "the host in it is in lower case")?;
        check_host(&host.to_ascii_lowercase(), if uri.is_empty() { place } else { Place::Whole })?;
        match uri {
            "" => require(place == Place::Start, "the full URI has a path, at least /"),
            _ => self.check_uri(uri, place),
        }
    }

    fn check_uri(self, text: &str, place: Place) -> Verdict {
        match text.split_once('?') {
            Some((path, _)) => self.check_path(path, Place::Whole),
            None => self.check_path(text, place),
        }
    }

    /// Fills the open ends of `text` to make a path of it, and sees whether that is its own normal form.
    fn check_path(self, text: &str, place: Place) -> Verdict {
        require(!place.is_at_start() || text.starts_with('/') || text == "*", "a path starts with /")?;
        require(!seeks_parent(text, place), RESOLVED)?;
        require(!text.ends_with("/*"), STAR)?;
        let before = if place.is_at_start() { "" } else { "/x" };
        let after = if place.is_at_end() { "" } else { "x" };
        let filled = format!("{before}{text}{after}");
        let mut normal = String::new();
        path::normalize(&filled, &mut normal);
        if self.same(&filled, &normal) {
            return Ok(());
        }
        let fixed = normal.strip_prefix(before).and_then(|normal| normal.strip_suffix(after));
        let write = match fixed.filter(|fixed| fixed.len() > 1) {
            Some(fixed) => format!("write {fixed:?}, or "),
            None => String::new(),
        };
        Err(format!("the path is decoded and normalised first; {write}use raw.http.request.uri.path"))
    }

    fn same(self, a: &str, b: &str) -> bool {
        if let Letters::Mixed = self.letters { a == b } else { a.eq_ignore_ascii_case(b) }
    }
}

/// A name may start or end with two dots, but a rule that has them beside a slash is after the `..` segment.
fn seeks_parent(text: &str, place: Place) -> bool {
    let text = text.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace('\\', "/");
    let at_edge = text.ends_with("/..") || (place == Place::Anywhere && text.starts_with("../"));
    at_edge || text.contains("/../")
}

const STAR: &str = "only the wildcard operator gives * a meaning; for a path that really has one, use raw.http.request.uri.path";
const RESOLVED: &str =
    "this path has its .. resolved; to see what the client wrote, use raw.http.request.uri.path";

fn check_host(text: &str, place: Place) -> Verdict {
    require(!text.contains('*'), "only the wildcard operator gives * a meaning")?;
    require(text.is_ascii(), "write an international name in its xn-- form")?;
    let fits = if place == Place::Whole {
        let mut normal = String::new();
        host::normalize(text.as_bytes(), &mut normal).is_ok() && normal == text
    } else {
        let has_port =
            text.contains(':') && !text.contains(['[', ']']) && (place.is_at_end() || text.contains('.'));
        let has_closing_dot = place.is_at_end() && text.ends_with('.');
        let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_~.:[]".contains(&byte));
        is_name && !has_port && !has_closing_dot
    };
    require(fits, "the host is a name alone, without scheme, port, path or closing dot")
}

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
