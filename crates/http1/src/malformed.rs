//! Requests that break the grammar but whose framing is beyond doubt. NGINX accepts these, so they can be handed
//! to it; they are never served.

use std::ops::Range;

use phasegate_http_head::{Known, RequestHead, Version, path::push_escape, syntax};

use crate::Error;

/// Reads the head at the start of `input`, and returns its length. Lines that are no valid header are left out
/// of `head`, but stay in its received bytes.
///
/// Accepted: extra spaces in the request line, a minor version above 1, a target that is not UTF-8, any number of
/// headers, a line without a colon, and forbidden characters in a header that the proxy does not act on.
pub(crate) fn request(input: &[u8], head: &mut RequestHead) -> Result<Option<usize>, Error> {
    let mut lines = lines(input).skip_while(|(line, _)| line.is_empty());
    let Some((first, _)) = lines.next() else {
        return if may_be_method(input.trim_ascii_start()) { Ok(None) } else { Err(REFUSED) };
    };
    request_line(&input[first], head).ok_or(REFUSED)?;
    let Some((_, length)) = lines.clone().find(|(line, _)| line.is_empty()) else { return Ok(None) };

    head.headers.receive(&input[..length]);
    for (line, _) in lines.take_while(|(line, _)| !line.is_empty()) {
        if let Some((name, value)) = header(&input[line.clone()])? {
            head.headers
                .index(line.start..line.start + name, line.start + value.start..line.start + value.end);
        }
    }
    Ok(Some(length))
}

/// Each whole line without its end, and where the next one starts.
pub(crate) fn lines(input: &[u8]) -> impl Iterator<Item = (Range<usize>, usize)> + Clone {
    let mut start = 0;
    memchr::memchr_iter(b'\n', input).map(move |end| {
        let line = start..if input[start..end].ends_with(b"\r") { end - 1 } else { end };
        start = end + 1;
        (line, start)
    })
}

/// The same test for a whole line as for its start, so that it does not matter where the input was split.
fn may_be_method(start: &[u8]) -> bool {
    start.first().is_none_or(u8::is_ascii_uppercase)
}

fn request_line(line: &[u8], head: &mut RequestHead) -> Option<()> {
    let mut words = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let method = words.next()?;
    let target = words.next()?;
    let version = words.next()?;
    if words.next().is_some() || !line.starts_with(method) || line.iter().any(u8::is_ascii_control) {
        return None;
    }
    head.version = match version.strip_prefix(b"HTTP/1.")? {
        b"0" => Version::Http10,
        [b'1'..=b'9'] => Version::Http11,
        _ => return None,
    };
    head.method =
        str::from_utf8(method).ok().filter(|_| syntax::is_token(method) && may_be_method(method))?.into();
    head.target.clear();
    for chunk in target.utf8_chunks() {
        head.target.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|&byte| push_escape(byte, &mut head.target));
    }
    Some(())
}

/// The length of the name and the place of the value, or `None` for a line that means nothing to us.
fn header(line: &[u8]) -> Result<Option<(usize, Range<usize>)>, Error> {
    let colon = line.iter().position(|&byte| byte == b':');
    let (name, value) = colon.map_or((line, &[][..]), |colon| (&line[..colon], &line[colon + 1..]));
    // A fold, a blank before the colon, a CR or a NUL: parsers disagree on where such a line ends or what it is.
    if name.is_empty()
        || name.iter().any(|&byte| byte <= b' ' || byte == 0x7f)
        || value.iter().any(|byte| b"\r\0".contains(byte))
    {
        return Err(REFUSED);
    }
    let start = value.iter().take_while(|byte| b" \t".contains(byte)).count();
    let end = value.len() - value[start..].iter().rev().take_while(|byte| b" \t".contains(byte)).count();
    if colon.is_some()
        && syntax::is_token(name)
        && !value[start..end].iter().any(|&byte| byte.is_ascii_control() && byte != b'\t')
    {
        return Ok(Some((name.len(), name.len() + 1 + start..name.len() + 1 + end)));
    }
    let letters = |name: &[u8]| {
        name.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect::<Vec<_>>()
    };
    let acted_on = [
        Known::Connection,
        Known::ContentLength,
        Known::Expect,
        Known::Host,
        Known::TransferEncoding,
        Known::Upgrade,
    ];
    if acted_on.iter().any(|known| letters(known.name().as_bytes()) == letters(name)) {
        Err(REFUSED)
    } else {
        Ok(None)
    }
}

const REFUSED: Error = Error::Syntax(httparse::Error::Token);

#[cfg(test)]
mod tests {
    use crate::{Framing, HeadParser, Limits};

    use super::*;

    fn parse(input: &[u8]) -> Result<(bool, Framing), Error> {
        let mut parser = HeadParser::new(Limits::default()).allowing_malformed(true);
        let mut head = RequestHead::default();
        let parsed = (0..=input.len())
            .find_map(|end| parser.request(&input[..end], &mut head).transpose())
            .unwrap()?;
        assert_eq!((parsed.length, head.headers.received()), (input.len(), input));
        Ok((parsed.is_malformed, parsed.framing))
    }

    #[test]
    fn malformed_heads_keep_their_framing() {
        let many = format!("GET / HTTP/1.1\r\n{}", "A: 1\r\n".repeat(500));
        for start in [
            &b"GET  /  HTTP/1.1 \r\n"[..],
            b"GET / HTTP/1.2\r\n",
            b"GET /caf\xe9 HTTP/1.1\n",
            b"GET / HTTP/1.1\r\nX[1]: a\r\nBare\r\nY: \x01\r\n",
            many.as_bytes(),
        ] {
            assert_eq!(
                parse(&[start, b"Content-Length: 3 \r\n\r\n"].concat()),
                Ok((true, Framing::Exact(3)))
            );
        }
        assert_eq!(parse(b"GET / HTTP/1.1\r\n\r\n"), Ok((false, Framing::Empty)));
    }

    #[test]
    fn a_malformed_method_has_the_same_fate_wherever_it_is_split() {
        for (method, is_accepted) in [("PUT", true), ("put", false), ("~PUT", false)] {
            let input = format!("{method} / HTTP/1.5\r\n\r\n");
            for split in 0..=input.len() {
                let mut parser = HeadParser::new(Limits::default()).allowing_malformed(true);
                let parsed = [split, input.len()].into_iter().find_map(|end| {
                    parser.request(&input.as_bytes()[..end], &mut RequestHead::default()).transpose()
                });
                assert_eq!(parsed.unwrap().is_ok(), is_accepted, "{method} at {split}");
            }
        }
    }

    #[test]
    fn a_malformed_head_is_no_cover_for_ambiguity() {
        for lines in [
            "Content-Length : 3",
            "A: 1\r\n Content-Length: 3",
            "A: 1\rContent-Length: 3",
            "Content-Length",
            "Content(Length): 3",
            "Transfer-Encoding: \x0bchunked",
            "Content-Length: 3\r\nContent-Length: 4",
            "Content-Length: 3\r\nTransfer-Encoding: chunked",
            "Host: a\x01",
            ": 1",
        ] {
            assert!(parse(format!("GET  / HTTP/1.1\r\n{lines}\r\n\r\n").as_bytes()).is_err(), "{lines:?}");
        }
        for line in ["GET /\r\n\r\n", "GET / x HTTP/1.1\r\n\r\n", "GET\t/ HTTP/1.1\r\n\r\n", "\x16\x03\x01"] {
            assert!(parse(line.as_bytes()).is_err(), "{line:?}");
        }
    }
}
