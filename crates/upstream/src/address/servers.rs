//! The entries of an upstream's `servers`.

use std::{fmt, net::IpAddr, path::PathBuf};

use phasegate_config_reader::Bounded;
use phasegate_module::config::{ConfigError, Url};
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::Address;

/// One entry of `servers`: a URL, or `{ url = "...", weight = 3, backup = true }`.
#[derive(Clone)]
pub struct Server {
    pub url: ServerUrl,
    pub weight: u32,
    /// It gets requests only when no other server can take them.
    pub is_backup: bool,
    /// Set if it is one of nginx.conf's.
    pub nginx: Option<std::sync::Arc<crate::NginxServer>>,
}

impl Server {
    pub fn at(url: ServerUrl) -> Self {
        Self { url, weight: 1, is_backup: false, nginx: None }
    }
}

impl<'de> Deserialize<'de> for Server {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ServerVisitor)
    }
}

struct ServerVisitor;

impl<'de> Visitor<'de> for ServerVisitor {
    type Value = Server;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a URL, or a table like { url = "http://10.0.0.1", weight = 3 }"#)
    }

    fn visit_str<E: Error>(self, url: &str) -> Result<Server, E> {
        Ok(Server::at(url.to_owned().try_into().map_err(E::custom)?))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Server, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Weighted {
            url: ServerUrl,
            weight: Option<Bounded<1, 1000>>,
            #[serde(default)]
            backup: bool,
        }
        let Weighted { url, weight, backup } = Weighted::deserialize(MapAccessDeserializer::new(table))?;
        Ok(Server { weight: weight.map_or(1, Bounded::get), is_backup: backup, ..Server::at(url) })
    }
}

#[derive(Clone, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum ServerUrl {
    Network(Url),
    /// `tcp://HOST:PORT`, held as the `http` URL of that address.
    Tcp(Url),
    /// Likewise for `udp://`.
    Udp(Url),
    Unix(PathBuf),
}

impl TryFrom<String> for ServerUrl {
    type Error = ConfigError;

    fn try_from(text: String) -> Result<Self, ConfigError> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        if let Some(address) = server_address(&text, "tcp") {
            return address.map(Self::Tcp);
        }
        if let Some(address) = server_address(&text, "udp") {
            return address.map(Self::Udp);
        }
        let scheme = text.trim().split_once("://").map_or("", |(scheme, _)| scheme);
        if !["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
            return Err(ConfigError::new(format!(
                "{text:?} is not a valid URL: it must start with http:// or https://, \
                 with tcp:// for a TCP zone, FastCGI or uwsgi, with udp://, or with unix: and a path"
            )));
        }
        if let Some((_, path)) = text.split_once("://unix:") {
            let path = path.split(':').next().unwrap_or(path);
            return Err(ConfigError::new(format!("a Unix socket has no scheme; write \"unix:{path}\"")));
        }
        let url: Url = text.parse()?;
        if url.target() != "/" {
            return Err(ConfigError::new(format!(
                "{text:?} has a path, but requests keep their own; leave it out"
            )));
        }
        Ok(Self::Network(url))
    }
}

impl ServerUrl {
    /// The address, unless it takes DNS to find.
    pub fn fixed_address(&self) -> Option<Address> {
        match self {
            Self::Network(url) | Self::Tcp(url) | Self::Udp(url) => {
                url.host().parse::<IpAddr>().ok().map(|ip| Address::Tcp((ip, url.port()).into()))
            }
            Self::Unix(path) => Some(Address::Unix(path.clone())),
        }
    }

    pub fn is_secure(&self) -> bool {
        self.network().is_some_and(Url::is_secure)
    }

    pub fn authority(&self) -> &str {
        self.network().map_or("localhost", Url::authority)
    }

    pub fn host(&self) -> &str {
        self.network().map_or("localhost", Url::host)
    }

    pub fn port(&self) -> u16 {
        self.network().map_or(0, Url::port)
    }

    pub(crate) fn network(&self) -> Option<&Url> {
        if let Self::Network(url) | Self::Tcp(url) | Self::Udp(url) = self { Some(url) } else { None }
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(url) => url.fmt(f),
            Self::Tcp(url) => write!(f, "tcp://{}", url.authority()),
            Self::Udp(url) => write!(f, "udp://{}", url.authority()),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// The address in `SCHEME://HOST:PORT`. `None` if `text` has another scheme.
fn server_address(text: &str, scheme: &str) -> Option<Result<Url, ConfigError>> {
    let (_, address) =
        text.trim().split_once("://").filter(|(written, _)| written.eq_ignore_ascii_case(scheme))?;
    let has_port = |url: &Url| url.authority().rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
    let url =
        format!("http://{address}").parse().ok().filter(|url: &Url| has_port(url) && url.target() == "/");
    let advice = format!(r#"write a host and a port, like "{scheme}://10.0.0.7:5432""#);
    Some(url.ok_or_else(|| ConfigError::new(format!("{text:?} is not a valid address; {advice}"))))
}
