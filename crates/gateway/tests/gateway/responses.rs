//! FastCGI responses, however they are cut into records and reads.

use phasegate_gateway::{Error, fastcgi::ResponseDecoder};
use phasegate_http_head::{Length, ResponseHead};
use phasegate_http1::{Decoded, Error as HttpError, Framing, Limits, Persistence, write_response};
use proptest::prelude::*;

#[test]
fn what_a_script_prints_becomes_an_http_response() {
    for (printed, response) in [
        ("A: 1\r\n\r\nhi", "200 OK\r\nA: 1\r\n\r\nhi"),
        ("A:1 \nA: 2\n\n\nhi", "200 OK\r\nA: 1\r\nA: 2\r\n\r\n\nhi"),
        ("\r\nhi", "200 OK\r\n\r\nhi"),
        ("status: 404\n\n", "404 Not Found\r\n\r\n"),
        ("Status: 418 Short and stout\nStatus: 200\n\n", "418 Short and stout\r\n\r\n"),
        ("Location: /next\n\n", "302 Found\r\nLocation: /next\r\n\r\n"),
        ("Location: /new\nStatus: 201\n\n", "201 Created\r\nLocation: /new\r\n\r\n"),
        ("Status: 304\n\nstray", "304 Not Modified\r\n\r\n"),
        ("Content-Length: 2\nContent-Length: 2\n\nhi there", "200 OK\r\nContent-Length: 2\r\n\r\nhi"),
        ("Transfer-Encoding: chunked\nContent-Length: 2\n\nhi", "200 OK\r\nContent-Length: 2\r\n\r\nhi"),
    ] {
        let input = [record(STDOUT, printed.as_bytes(), 0), end(0)].concat();
        for step in [1, input.len()] {
            let seen = read("GET", &input, step).unwrap().unwrap();
            assert_eq!(seen.as_http, format!("HTTP/1.1 {response}"), "{printed:?}");
        }
    }
}

#[test]
fn each_fault_is_named() {
    let prints = |text: &str| [record(STDOUT, text.as_bytes(), 0), end(0)].concat();
    let endless_line = [record(STDOUT, &[b'a'; 40_000], 0), record(STDOUT, &[b'a'; 40_000], 0)].concat();
    for (input, error) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), Error::NotFastCgi),
        (vec![1, STDOUT, 0, 2, 0, 0, 0, 0], Error::StrayRecord),
        (record(11, &[0; 8], 0), Error::StrayRecord),
        (end(2), Error::Overloaded),
        (end(3), Error::Refused(3)),
        (prints("A: 1\n"), Error::NoHead),
        (prints("Status: 103\n\n"), Error::Status),
        (prints("Status: 200OK\n\n"), Error::Status),
        (prints("Status:\n\n"), Error::Status),
        (prints("A b: 1\n\n"), HttpError::Syntax(httparse::Error::HeaderName).into()),
        (prints("A: 1\rB: 2\n\n"), HttpError::Syntax(httparse::Error::HeaderValue).into()),
        (prints("Content-Length: -1\n\n"), HttpError::ContentLength.into()),
        (prints("Content-Length: 1\nContent-Length: 2\n\nab"), HttpError::ContentLength.into()),
        (prints("Content-Length: 3\n\nab"), HttpError::WrongLength.into()),
        (prints(&"A: 1\n".repeat(129)), HttpError::TooManyHeaders.into()),
        (endless_line, HttpError::HeadTooLarge.into()),
    ] {
        for step in [1, input.len()] {
            assert_eq!(read("GET", &input, step), Err(error));
        }
    }
}

#[test]
fn a_body_ends_at_its_length_or_else_only_with_the_request() {
    let declared = record(STDOUT, b"Content-Length: 2\n\nhi", 0);
    assert_eq!(read("GET", &declared, 99).unwrap().unwrap().length, Length::Exact(2));
    assert_eq!(read("HEAD", &declared, 99).unwrap().unwrap().length, Length::Empty);
    let undeclared = [record(STDOUT, b"\nhi", 0), record(STDOUT, b"", 0)].concat();
    assert_eq!(read("GET", &undeclared, 99), Ok(None));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn records_padding_messages_and_reads_do_not_change_a_response(
        headers in 0..40_usize,
        body in "[a-z\r\n]{0,200}",
        cuts in prop::collection::vec((1..60_usize, 0..9_u8, "e{0,300}"), 1..20),
        step in 1..300_usize,
    ) {
        let rest = "A: 1\r\n".repeat(headers) + "\r\n" + &body;
        let printed = format!("Status: 201\r\n{rest}");
        let mut unsent = printed.as_bytes();
        let mut input = Vec::new();
        let mut messages = String::new();
        for (length, padding, message) in cuts.iter().cycle() {
            let content = unsent.split_off(..unsent.len().min(*length)).unwrap();
            input.extend(record(STDOUT, content, *padding));
            input.extend(record(STDERR, message.as_bytes(), *padding));
            messages += message;
            if content.is_empty() {
                break;
            }
        }
        input.extend(end(0));
        messages.truncate(ResponseDecoder::MAX_STDERR);
        let as_http = format!("HTTP/1.1 201 Created\r\n{rest}");
        let expected = Seen { as_http, length: Length::Unknown, stderr: messages.into() };
        prop_assert_eq!(read("GET", &input, step), Ok(Some(expected)));
    }
}

#[derive(Debug, PartialEq)]
struct Seen {
    as_http: String,
    length: Length,
    stderr: Vec<u8>,
}

/// Lets `step` more bytes arrive at a time. `None` if the response does not end.
fn read(method: &str, input: &[u8], step: usize) -> Result<Option<Seen>, Error> {
    let mut arrivals = input.chunks(step);
    let mut decoder = ResponseDecoder::new(method, Limits::default());
    let mut head = ResponseHead::default();
    let mut unread = Vec::new();
    let length = loop {
        let Some(arrived) = arrivals.next() else { return Ok(None) };
        unread.extend_from_slice(arrived);
        let (used, length) = decoder.head(&unread, &mut head)?;
        unread.drain(..used);
        if let Some(length) = length {
            break length;
        }
    };
    let mut as_http = Vec::new();
    write_response(&head, Framing::Empty, Persistence::Implied, &mut as_http);
    loop {
        let (used, decoded) = decoder.body(&unread)?;
        match decoded {
            Decoded::Data(data) => as_http.extend_from_slice(&unread[data]),
            Decoded::NeedMore => match arrivals.next() {
                Some(arrived) => unread.extend_from_slice(arrived),
                None => return Ok(None),
            },
            Decoded::End => break,
        }
        unread.drain(..used);
    }
    Ok(Some(Seen { as_http: String::from_utf8(as_http).unwrap(), length, stderr: decoder.stderr().into() }))
}

fn record(kind: u8, content: &[u8], padding: u8) -> Vec<u8> {
    let [high, low] = u16::try_from(content.len()).unwrap().to_be_bytes();
    [&[1, kind, 0, 1, high, low, padding, 0], content, &vec![0xff; padding.into()]].concat()
}

fn end(status: u8) -> Vec<u8> {
    record(3, &[0, 0, 0, 0, status, 0, 0, 0], 3)
}

const STDOUT: u8 = 6;
const STDERR: u8 = 7;
