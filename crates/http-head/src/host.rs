//! The normal form of a host: lower case, without the port and without a closing dot.

use alloc::string::String;

/// The longest name that DNS allows.
pub const MAX_LENGTH: usize = 253;

/// The text is not a host with an optional port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidHost;

/// Writes the normal form of the host in `authority` over `out`. An empty authority gives an empty host.
pub fn normalize(authority: &[u8], out: &mut String) -> Result<(), InvalidHost> {
    out.clear();
    let host = match authority {
        [b'[', ..] => bracketed(authority)?,
        _ => named(authority)?,
    };
    let host = str::from_utf8(host).map_err(|_| InvalidHost)?;
    out.push_str(host);
    out.make_ascii_lowercase();
    Ok(())
}

/// For an authority that is not valid: the host that NGINX would take it for. `None` if it refuses it too.
pub fn read_leniently(authority: &[u8]) -> Option<String> {
    if authority.iter().any(|&byte| byte <= b' ' || b"/\\@[".contains(&byte)) {
        return None;
    }
    let name = authority.split(|&byte| byte == b':').next()?;
    Some(String::from_utf8_lossy(name).trim_end_matches('.').to_ascii_lowercase())
}

fn bracketed(authority: &[u8]) -> Result<&[u8], InvalidHost> {
    let end = authority.iter().position(|&byte| byte == b']').ok_or(InvalidHost)?;
    let address = str::from_utf8(&authority[1..end]).map_err(|_| InvalidHost)?;
    address.parse::<core::net::Ipv6Addr>().map_err(|_| InvalidHost)?;
    check_port(&authority[end + 1..])?;
    Ok(&authority[..=end])
}

fn named(authority: &[u8]) -> Result<&[u8], InvalidHost> {
    let mut end = 0;
    let mut after_dot = true;
    for &byte in authority {
        match byte {
            b'.' if after_dot => return Err(InvalidHost),
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'~' | b'.' => after_dot = byte == b'.',
            _ => break,
        }
        end += 1;
    }
    check_port(&authority[end..])?;
    let name = authority[..end].strip_suffix(b".").unwrap_or(&authority[..end]);
    if name.len() > MAX_LENGTH { Err(InvalidHost) } else { Ok(name) }
}

fn check_port(rest: &[u8]) -> Result<(), InvalidHost> {
    match rest {
        [] => Ok(()),
        [b':', digits @ ..] if digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit) => Ok(()),
        _ => Err(InvalidHost),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(authority: &str) -> Option<String> {
        let mut out = String::new();
        normalize(authority.as_bytes(), &mut out).ok().map(|()| out)
    }

    #[test]
    fn spellings_of_one_host_agree() {
        for spelling in ["shop.example", "SHOP.Example:8080", "shop.example.", "shop.example.:"] {
            assert_eq!(normal(spelling).as_deref(), Some("shop.example"), "{spelling}");
        }
        assert_eq!(normal("[::1]:80").as_deref(), Some("[::1]"));
    }

    #[test]
    fn anything_else_is_refused() {
        for bad in
            ["a b", "user@shop.example", "a/b", "a..b", ".a", "a:b", "a:1:2", "[::1", "[x]", "%61", "a,b"]
        {
            assert_eq!(normal(bad), None, "{bad}");
        }
    }
}
