//! The header names that the proxy itself acts on, which are recognised once for each line.

macro_rules! known {
    ($($variant:ident $name:literal)*) => {
        /// A header name that the proxy itself acts on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Known {
            $(#[doc = $name] $variant,)*
            /// Every name that starts with `X-Accel-`. By these an application directs the proxy before it.
            XAccel,
        }

        impl Known {
            /// The name in its customary spelling.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::XAccel => "X-Accel-",
                }
            }

            /// Recognises `name`, in any letter case.
            #[inline]
            pub fn find(name: &[u8]) -> Option<Self> {
                $(if name.len() == $name.len() && same_name(name, $name.as_bytes()) {
                    return Some(Self::$variant);
                })*
                let family = Self::XAccel.name();
                let start = name.get(..family.len())?;
                same_name(start, family.as_bytes()).then_some(Self::XAccel)
            }
        }
    };
}

known! {
    Authorization "Authorization"
    CdnLoop "CDN-Loop"
    Connection "Connection"
    ContentLength "Content-Length"
    Cookie "Cookie"
    Date "Date"
    Expect "Expect"
    Forwarded "Forwarded"
    Host "Host"
    Http2Settings "HTTP2-Settings"
    KeepAlive "Keep-Alive"
    MaxForwards "Max-Forwards"
    PhasegateCredentials "Phasegate-Credentials"
    ProxyConnection "Proxy-Connection"
    Te "TE"
    TransferEncoding "Transfer-Encoding"
    Upgrade "Upgrade"
    Via "Via"
    XClientCertSha256 "X-Client-Cert-SHA256"
    XForwardedFor "X-Forwarded-For"
    XForwardedHost "X-Forwarded-Host"
    XForwardedProto "X-Forwarded-Proto"
    XRealIp "X-Real-IP"
    XRequestId "X-Request-Id"
}

impl Known {
    /// Whether the header describes one connection and so never passes a proxy (RFC 9110 §7.6.1).
    pub const fn is_hop_by_hop(self) -> bool {
        matches!(
            self,
            Self::Connection
                | Self::Http2Settings
                | Self::KeepAlive
                | Self::ProxyConnection
                | Self::Te
                | Self::TransferEncoding
                | Self::Upgrade
        )
    }

    pub(crate) const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// Ignores case, and reads `_` as `-` in names that start with `x`. CGI and its heirs give both spellings
/// one variable, so `X_Forwarded_For` would otherwise pass a forged address around our own header.
#[inline(always)]
fn same_name(name: &[u8], known: &[u8]) -> bool {
    let lenient = known[0] == b'X';
    name.iter().zip(known).all(|(&byte, &wanted)| match wanted {
        b'-' => byte == b'-' || (lenient && byte == b'_'),
        b'0'..=b'9' => byte == wanted,
        _ => byte | 0x20 == wanted | 0x20,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn underscores_count_as_dashes_only_in_the_headers_we_vouch_for() {
        assert_eq!(Known::find(b"x_forwarded_FOR"), Some(Known::XForwardedFor));
        assert_eq!(Known::find(b"content-LENGTH"), Some(Known::ContentLength));
        assert_eq!(Known::find(b"Content_Length"), None);
    }
}
