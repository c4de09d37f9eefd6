//! One rule's keys: which service is asked, and which headers go each way.

use phasegate_module::prelude::*;
use phasegate_rules::keys;

use crate::{question, sign_in::SignIn};

/// One rule, checked.
pub(crate) struct Rule {
    /// Without headers, and never cached.
    pub(crate) fetch: Fetch,
    pub(crate) request_headers: Vec<HeaderName>,
    /// `request_headers` had a `*`.
    pub(crate) sends_all: bool,
    pub(crate) upstream_headers: Vec<HeaderName>,
    pub(crate) client_headers: Vec<HeaderName>,
    /// The first that the answer has names the user.
    pub(crate) user_from: Vec<HeaderName>,
    pub(crate) sign_in: Option<SignIn>,
}

#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule applies to every request.
    pub(crate) when: Option<Spanned<String>>,
    /// Where the service is.
    url: Url,
    /// The client's headers that the service gets; `*` for all. By default the credentials, and those by which
    /// a service tells a browser from a script.
    request_headers: Option<List>,
    /// The headers of a 2xx answer that go into the request.
    #[serde(default)]
    upstream_headers: List,
    /// The headers of a 2xx answer that go into the response.
    #[serde(default)]
    client_headers: List,
    /// The header of a 2xx answer that names the user. By default those that common services use.
    user_from: Option<HeaderName>,
    /// Where a 401 sends the client, with `{{url}}` for the URL that it asked for. By default it gets the 401.
    sign_in: Option<Spanned<String>>,
    /// How long a client may wait for the service: 2 s by default, at most 30 s.
    timeout: Option<Spanned<TimeSpan>>,
}

type List = Vec<Spanned<HeaderName>>;

impl Rule {
    pub(crate) fn compile(config: &RuleConfig) -> Result<Self, ConfigError> {
        let fetch = Fetch::get(config.url.clone()).max_size(MAX_BODY).drop_large_body();
        let fetch = keys::with_timeout(fetch, config.timeout.as_ref())?;
        let (all, listed): (List, List) =
            config.request_headers.iter().flatten().cloned().partition(|name| name.as_str() == "*");
        if let Some(own) = listed.iter().find(|name| question::is_always_sent(name)) {
            return Err(
                own.error("the proxy always sends this header, with a value of its own; leave it out")
            );
        }
        for name in config.upstream_headers.iter().filter(|name| !is_credential(name)) {
            HeaderName::for_identity(name)?;
        }
        Ok(Self {
            fetch,
            request_headers: match config.request_headers {
                Some(_) => names(&listed)?,
                None => REQUEST_HEADERS.map(HeaderName::from_static).into(),
            },
            sign_in: config.sign_in.as_ref().map(SignIn::parse).transpose()?,
            sends_all: !all.is_empty(),
            upstream_headers: names(&config.upstream_headers)?,
            client_headers: names(&config.client_headers)?,
            user_from: match &config.user_from {
                Some(name) => vec![name.clone()],
                None => USER_HEADERS.map(HeaderName::from_static).into(),
            },
        })
    }
}

pub(crate) fn is_credential(name: &HeaderName) -> bool {
    ["authorization", "cookie"].iter().any(|credential| name.as_str().eq_ignore_ascii_case(credential))
}

fn names(list: &List) -> Result<Vec<HeaderName>, ConfigError> {
    let check = |(at, name): (usize, &Spanned<HeaderName>)| match name.as_str() {
        _ if at >= MAX_LIST => Err(name.error(format_args!("a list has at most {MAX_LIST} headers"))),
        text if text.contains('*') => Err(name.error("there are no wildcards here; list each header")),
        text if list[..at].iter().any(|earlier| earlier.as_str().eq_ignore_ascii_case(text)) => {
            Err(name.error(format_args!("{text:?} is given twice")))
        }
        _ => Ok(HeaderName::clone(name)),
    };
    list.iter().enumerate().map(check).collect()
}

const MAX_BODY: usize = 64 << 10;
const MAX_LIST: usize = 64;
const REQUEST_HEADERS: [&str; 5] = ["Authorization", "Cookie", "Accept", "User-Agent", "X-Requested-With"];
const USER_HEADERS: [&str; 4] = ["Remote-User", "X-Forwarded-User", "X-Auth-Request-User", "X-User"];
