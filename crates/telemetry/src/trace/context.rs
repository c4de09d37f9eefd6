//! The `traceparent` and `tracestate` headers of W3C Trace Context.

use std::fmt;

use phasegate_http_head::Headers;

/// A `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Parent {
    pub(crate) trace: u128,
    pub(crate) span: u64,
    pub(crate) flags: u8,
}

pub(super) const SAMPLED: u8 = 1;
/// A promise about the trace id, which must be passed on with it.
pub(super) const RANDOM: u8 = 2;

impl Parent {
    /// `None` unless there is exactly one, and it is valid.
    pub(crate) fn read(headers: &Headers) -> Option<Self> {
        let mut lines = headers.all("traceparent");
        let mut fields = lines.next().filter(|_| lines.next().is_none())?.split(|&byte| byte == b'-');
        let mut hex = |digits: usize| {
            let is_hex = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field = fields.next().filter(|field| field.len() == digits && field.iter().all(is_hex))?;
            u128::from_str_radix(str::from_utf8(field).ok()?, 16).ok()
        };
        let version = hex(2)?;
        let trace = hex(32)?;
        let span = hex(16)? as u64;
        let flags = hex(2)? as u8;
        // Only a later version may have more fields.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self { trace, span, flags })
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

/// All lines as one, cut to the members that fit. `None` if any is invalid.
pub(super) fn read_state(headers: &Headers) -> Option<String> {
    let mut members: Vec<(&str, &str)> = Vec::new();
    for member in headers.all("tracestate").flat_map(|line| line.split(|&byte| byte == b',')) {
        let member = str::from_utf8(member.trim_ascii()).ok()?;
        if member.is_empty() {
            continue;
        }
        let (key, _) = member.split_once('=').filter(|(key, value)| is_key(key) && is_value(value))?;
        if members.len() == MAX_MEMBERS || members.iter().any(|(earlier, _)| *earlier == key) {
            return None;
        }
        members.push((key, member));
    }
    // The standard's order of sacrifice: long members, and then the oldest.
    let mut members: Vec<_> = members.into_iter().map(|(_, member)| member).collect();
    while members.iter().map(|member| member.len() + 1).sum::<usize>() > MAX_STATE + 1 {
        members.remove(members.iter().rposition(|member| member.len() > 128).unwrap_or(members.len() - 1));
    }
    Some(members.join(","))
}

fn is_key(key: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    key.len() <= 256
        && key.bytes().next().is_some_and(is_plain)
        && key.bytes().all(|byte| is_plain(byte) || b"_-*/@".contains(&byte))
}

fn is_value(value: &str) -> bool {
    (1..=256).contains(&value.len()) && value.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=')
}

const MAX_MEMBERS: usize = 32;
const MAX_STATE: usize = 512;

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: &str, lines: &[&str]) -> Headers {
        let mut headers = Headers::default();
        lines.iter().for_each(|line| headers.append(name, line));
        headers
    }

    #[test]
    fn a_traceparent_is_exact_or_absent() {
        let read = |lines: &[&str]| Parent::read(&headers("Traceparent", lines)).map(|it| it.to_string());
        let good = "00-000102030405060708090a0b0c0d0e0f-00000000000000ab-01";
        assert_eq!(read(&[good]).as_deref(), Some(good));
        assert_eq!(read(&[&format!("cc{}-more", &good[2..])]).as_deref(), Some(good));
        assert_eq!(read(&[good, good]), None);
        for bad in [
            good.to_uppercase(),
            format!("{good}-more"),
            format!("cc{}.more", &good[2..]),
            format!("ff{}", &good[2..]),
            good.replace("ab", "00"),
            good.replace("000102030405060708090a0b0c0d0e0f", &"0".repeat(32)),
            good.replace("-01", "-+1"),
            good.replace("0f-", "f-"),
            good[..52].into(),
            String::new(),
        ] {
            assert_eq!(read(&[&bad]), None, "{bad}");
        }
    }

    #[test]
    fn a_tracestate_is_joined_checked_and_cut() {
        let read = |lines: &[&str]| read_state(&headers("tracestate", lines));
        assert_eq!(read(&["a=1 ,, t@v=x y", "", "b=2"]).as_deref(), Some("a=1,t@v=x y,b=2"));
        let many = |count| (0..count).map(|at| format!("k{at}=1")).collect::<Vec<_>>().join(",");
        assert_eq!(read(&[&many(32)]), Some(many(32)));
        for bad in ["A=1", "a", "a=", "=1", "a=1=2", "a=é", "a=1,a=2", "a =1", &many(33)] {
            assert_eq!(read(&[bad]), None, "{bad}");
        }
        let long = "x".repeat(256);
        assert_eq!(read(&[&format!("a={long},b={long},c=1")]), Some(format!("a={long},c=1")));
    }
}
