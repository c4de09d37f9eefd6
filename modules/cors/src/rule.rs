//! One CORS rule: its keys, its answer to a preflight and the headers that it adds.

use phasegate_module::{HeadersRef, InvalidHeader, prelude::*};

use crate::{items, origins::Pattern};

/// One rule, checked. A list that is `None` was written as `*`.
pub(crate) struct Rule {
    origins: Option<Vec<Pattern>>,
    methods: Option<Vec<String>>,
    headers: Option<Vec<String>>,
    expose: Option<HeaderValue>,
    credentials: bool,
    max_age: HeaderValue,
}

#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule applies to every request.
    pub(crate) when: Option<Spanned<String>>,
    /// Each is exact, or has `*.` before its host. `*` alone is every origin.
    origins: List,
    /// What a preflight may ask for: `GET`, `HEAD` and `POST` by default.
    methods: Option<List>,
    /// The request headers that a preflight may ask for: by default the two that nearly every API needs.
    headers: Option<List>,
    /// The response headers that a page may read, beside those that it always may.
    expose: Option<List>,
    /// Whether a page may send cookies and read the answer.
    #[serde(default)]
    credentials: bool,
    /// How long a browser may keep a preflight's answer: 10 minutes by default, so that a change soon counts.
    max_age: Option<Spanned<TimeSpan>>,
}

type List = Spanned<Vec<Spanned<String>>>;

impl Rule {
    pub(crate) fn compile(config: &RuleConfig) -> Result<Self, ConfigError> {
        if config.origins.is_empty() {
            return Err(config.origins.error(r#"list an origin, such as "https://app.example", or "*""#));
        }
        if config.credentials {
            config.check_credentials()?;
        }
        let tokens = |list: &Option<List>, default: &[&str]| match list {
            Some(list) => unless_any(list, token),
            None => Ok(Some(default.iter().map(|&name| name.into()).collect::<Vec<String>>())),
        };
        let mut methods = tokens(&config.methods, &["GET", "HEAD", "POST"])?;
        methods.iter_mut().flatten().for_each(|method| method.make_ascii_uppercase());
        let expose = tokens(&config.expose, &[])?.map_or("*".into(), |names| names.join(", "));
        let max_age = match &config.max_age {
            Some(age) if age.0 > Duration::from_secs(86_400) || age.0.subsec_nanos() != 0 => {
                return Err(
                    age.error(r#"this must be whole seconds, up to "1d": no browser keeps it longer"#)
                );
            }
            Some(age) => age.0.as_secs(),
            None => 600,
        };
        Ok(Self {
            origins: unless_any(&config.origins, Pattern::parse)?,
            methods,
            headers: tokens(&config.headers, &["Authorization", "Content-Type"])?,
            expose: (!expose.is_empty()).then(|| HeaderValue::escape(expose)),
            credentials: config.credentials,
            max_age: max_age.into(),
        })
    }

    /// With `*`, every response has the same headers, so that a cache needs only one copy.
    pub(crate) fn depends_on_origin(&self) -> bool {
        self.origins.is_some()
    }

    /// The answer to a preflight, or the part of it that is not allowed.
    pub(crate) fn preflight(&self, request: HeadersRef) -> Result<Respond, &'static str> {
        let origin = self.allowed_origin(request).ok_or("origin")?;
        let method = request.text("access-control-request-method").filter(|method| is_token(method));
        let methods = match (&self.methods, method) {
            (None, Some(method)) => HeaderValue::escape(method),
            (Some(listed), Some(method)) if listed.iter().any(|listed| listed == method) => {
                HeaderValue::escape(listed.join(", "))
            }
            _ => return Err("method"),
        };
        let allowed =
            |name| str::from_utf8(name).ok().filter(|name| self.allows_header(name)).ok_or("header");
        let asked: Vec<&str> =
            items(request, "access-control-request-headers").map(allowed).collect::<Result<_, _>>()?;
        let headers = [
            Some((ALLOW_ORIGIN, origin)),
            self.credentials.then_some((ALLOW_CREDENTIALS, TRUE)),
            Some((ALLOW_METHODS, methods)),
            (!asked.is_empty()).then(|| (ALLOW_HEADERS, HeaderValue::escape(asked.join(", ")))),
            Some((MAX_AGE, self.max_age.clone())),
        ];
        Ok(headers
            .into_iter()
            .flatten()
            .fold(Respond::new(204), |answer, (name, value)| answer.header(name, value)))
    }

    /// What any other response gets. For an origin that is not allowed, nothing.
    pub(crate) fn response_headers(
        &self,
        request: HeadersRef,
    ) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let headers = self.allowed_origin(request).map(|origin| {
            [
                Some((ALLOW_ORIGIN, origin)),
                self.credentials.then_some((ALLOW_CREDENTIALS, TRUE)),
                self.expose.clone().map(|names| (EXPOSE_HEADERS, names)),
            ]
        });
        headers.into_iter().flatten().flatten()
    }

    fn allowed_origin(&self, request: HeadersRef) -> Option<HeaderValue> {
        let Some(patterns) = &self.origins else { return Some(const { HeaderValue::from_static("*") }) };
        let origin = request.text("origin").filter(|_| request.all("origin").count() == 1)?;
        patterns.iter().any(|pattern| pattern.matches(origin)).then(|| HeaderValue::escape(origin))
    }

    fn allows_header(&self, name: &str) -> bool {
        let is_name = |listed: &str| listed.eq_ignore_ascii_case(name);
        match &self.headers {
            Some(listed) => listed.iter().map(String::as_str).chain(HARMLESS_HEADERS).any(is_name),
            None => is_token(name),
        }
    }
}

impl RuleConfig {
    fn check_credentials(&self) -> Result<(), ConfigError> {
        let is_anyone =
            |origin: &&Spanned<String>| ["*", "null"].contains(&&*origin.trim().to_ascii_lowercase());
        if let Some(anyone) = self.origins.iter().find(is_anyone) {
            return Err(anyone.error("with credentials, any site could act as your users; list the origins"));
        }
        match self.expose.iter().flat_map(|list| list.iter()).find(|name| name.trim() == "*") {
            Some(all) => {
                Err(all.error(r#"with credentials, browsers take "*" for a name; list the headers"#))
            }
            None => Ok(()),
        }
    }
}

/// The parsed entries, or `None` for `["*"]`.
fn unless_any<T>(
    list: &List,
    parse: impl Fn(&Spanned<String>) -> Result<T, ConfigError>,
) -> Result<Option<Vec<T>>, ConfigError> {
    match list.iter().find(|entry| entry.trim() == "*") {
        _ if list.len() > MAX_LIST => Err(list.error(format_args!("a list has at most {MAX_LIST} entries"))),
        Some(_) if list.len() == 1 => Ok(None),
        Some(any) => Err(any.error(r#""*" covers the other entries; write it alone, or leave it out"#)),
        None => list.iter().map(parse).collect::<Result<_, _>>().map(Some),
    }
}

fn token(written: &Spanned<String>) -> Result<String, ConfigError> {
    match written.trim() {
        name if is_token(name) && !name.contains('*') => Ok(name.into()),
        name => {
            Err(written.error(format_args!("{name:?} is not one name; give each whole, in its own quotes")))
        }
    }
}

fn is_token(text: &str) -> bool {
    !matches!(text.parse::<HeaderName>(), Err(InvalidHeader::Name(_)))
}

const MAX_LIST: usize = 1000;
/// A browser asks for these only when their values are unusual.
const HARMLESS_HEADERS: [&str; 3] = ["accept", "accept-language", "content-language"];
const ALLOW_ORIGIN: HeaderName = HeaderName::from_static("Access-Control-Allow-Origin");
const ALLOW_CREDENTIALS: HeaderName = HeaderName::from_static("Access-Control-Allow-Credentials");
const ALLOW_METHODS: HeaderName = HeaderName::from_static("Access-Control-Allow-Methods");
const ALLOW_HEADERS: HeaderName = HeaderName::from_static("Access-Control-Allow-Headers");
const EXPOSE_HEADERS: HeaderName = HeaderName::from_static("Access-Control-Expose-Headers");
const MAX_AGE: HeaderName = HeaderName::from_static("Access-Control-Max-Age");
const TRUE: HeaderValue = HeaderValue::from_static("true");
