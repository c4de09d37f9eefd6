use phasegate_http1::{BodyDecoder, BodyEncoder, Error, Framing, Limits};

use crate::{Kind, ours};

/// The same error must come whether the input arrives whole or byte by byte.
#[track_caller]
fn assert_refused(kind: Kind, input: &str, error: Error) {
    for reads in [&[][..], &[1]] {
        let outcome = ours::read(kind, input.as_bytes(), reads, Limits { head_size: 128, headers: 3 });
        assert_eq!(outcome, (Vec::new(), Some(error)), "{input:?}");
    }
}

#[test]
fn bad_headers_are_refused_in_requests_and_responses() {
    let long = format!("A: {}", "a".repeat(128));
    for (headers, error, status) in [
        ("A : 1", Error::Syntax(httparse::Error::HeaderName), 400),
        ("A: 1\r\n folded", Error::Syntax(httparse::Error::HeaderName), 400),
        ("A: 1\r2", Error::Syntax(httparse::Error::HeaderValue), 400),
        ("A: \0", Error::Syntax(httparse::Error::HeaderValue), 400),
        (&long, Error::HeadTooLarge, 431),
        ("A: 1\r\nB: 2\r\nC: 3\r\nD: 4", Error::TooManyHeaders, 431),
        ("Content-Length:", Error::ContentLength, 400),
        ("Content-Length: +1", Error::ContentLength, 400),
        ("Content-Length: 0x1", Error::ContentLength, 400),
        ("Content-Length: 1, 1", Error::ContentLength, 400),
        ("Content-Length: 1\r\nContent-Length: 2", Error::ContentLength, 400),
        ("Content-Length: 9223372036854775808", Error::ContentLength, 400),
        ("Content-Length: 1\r\nTransfer-Encoding: chunked", Error::LengthWithChunking, 400),
        ("Transfer-Encoding:", Error::TransferEncoding, 400),
        ("Transfer-Encoding: identity", Error::TransferEncoding, 400),
        ("Transfer-Encoding: chunked,", Error::TransferEncoding, 400),
        ("Transfer-Encoding: chunked, gzip", Error::TransferEncoding, 400),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", Error::TransferEncoding, 400),
        ("Transfer-Encoding: gzip, chunked", Error::UnsupportedCoding, 501),
        ("Content-Length: 1", Error::WrongLength, 400),
    ] {
        assert_refused(Kind::Request, &format!("PUT / HTTP/1.1\r\n{headers}\r\n\r\n"), error);
        assert_refused(Kind::Response, &format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n"), error);
        assert_eq!(error.status(), status);
    }
}

#[test]
fn bad_first_lines_are_refused() {
    let long = format!("GET /{} HTTP/1.1", "a".repeat(128));
    for (kind, head, error) in [
        (Kind::Request, "GET /a b HTTP/1.1", Error::Syntax(httparse::Error::Version)),
        (Kind::Request, "GET / HTTP/3.0", Error::Syntax(httparse::Error::Version)),
        (Kind::Request, &long, Error::FirstLineTooLong),
        (Kind::Request, "PUT / HTTP/1.0\r\nTransfer-Encoding: chunked", Error::TransferEncoding),
        (Kind::Response, "HTTP/1.1 099 Low", Error::Status),
        (Kind::Response, "HTTP/1.1 600 High", Error::Status),
    ] {
        assert_refused(kind, &format!("{head}\r\n\r\n"), error);
    }
    assert_eq!(Error::FirstLineTooLong.status(), 414);
}

#[test]
fn bad_chunks_are_refused() {
    let (extension, trailer) =
        (format!("1;{}\r\n", "a".repeat(1024)), format!("0\r\nA: {}", "a".repeat(128)));
    for (body, error) in [
        ("z\r\n", Error::Chunk),
        ("\r\n", Error::Chunk),
        (" 1\r\n", Error::Chunk),
        ("+1\r\n", Error::Chunk),
        ("0x1\r\n", Error::Chunk),
        ("1 1\r\n", Error::Chunk),
        ("1\na\r\n", Error::Chunk),
        ("1\r\na\n", Error::Chunk),
        ("1\r\nab\r\n", Error::Chunk),
        ("1;a\rb\r\n", Error::Chunk),
        ("1;a=\"\r\n", Error::Chunk),
        ("8000000000000000\r\n", Error::Chunk),
        (&extension, Error::Chunk),
        ("0\r\n\n", Error::Trailers),
        ("0\r\nA: 1\n\r\n", Error::Trailers),
        ("0\r\nGET / HTTP/1.1\r\n\r\n", Error::Trailers),
        ("0\r\nA: 1\r\nB: 2\r\nC: 3\r\nD: 4\r\n\r\n", Error::TooManyHeaders),
        (&trailer, Error::HeadTooLarge),
        ("1\r\na\r\n0\r\n", Error::WrongLength),
    ] {
        assert_refused(
            Kind::Request,
            &format!("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{body}"),
            error,
        );
    }
}

#[test]
fn a_decoder_that_failed_never_finds_an_end() {
    let mut decoder = BodyDecoder::new(Framing::Chunked, Limits::default());
    decoder.decode(b"1\r\na").unwrap();
    for _ in 0..2 {
        assert_eq!(decoder.decode(b"\r\n0\r\nbad\r\n\r\n"), Err(Error::Trailers));
    }
    assert!(!decoder.is_done());
}

#[test]
fn the_encoder_holds_to_the_declared_length() {
    let mut out = Vec::new();
    assert_eq!(BodyEncoder::new(Framing::Exact(1)).data(b"ab", &mut out), Err(Error::WrongLength));
    assert_eq!(BodyEncoder::new(Framing::Empty).data(b"a", &mut out), Err(Error::WrongLength));
    assert_eq!(BodyEncoder::new(Framing::Exact(1)).end(None, &mut out), Err(Error::WrongLength));
    assert_eq!(out, b"");
}
