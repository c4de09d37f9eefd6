//! FastCGI responses, and the requests that FastCGI and uwsgi carry.

use std::{collections::BTreeSet, net::Ipv6Addr};

use phasegate_gateway::{Call, Script, fastcgi::ResponseDecoder, uwsgi};
use phasegate_http_head::{Length, ResponseHead};
use phasegate_http1::{Decoded, Framing, Limits, Persistence, write_response};

use crate::http1::{assert_sendable_response, request_head};

/// A FastCGI response reads the same however it is split, and is valid HTTP. No header of a request can set one of
/// our variables.
pub fn gateway(input: &[u8]) -> bool {
    if !input.starts_with(&[1]) {
        return request(input);
    }
    for limits in [Limits::default(), Limits { head_size: 48, headers: 2 }] {
        let whole = response(input, input.len(), limits);
        for step in [1, 2 + input.len() % 29] {
            assert_eq!(response(input, step, limits), whole, "in pieces of {step}");
        }
    }
    response(input, input.len(), Limits::default()).is_some()
}

/// The response as HTTP, with `step` more bytes arriving at a time.
fn response(input: &[u8], step: usize, limits: Limits) -> Option<Vec<u8>> {
    let mut arrivals = input.chunks(step);
    let mut decoder = ResponseDecoder::new("GET", limits);
    let mut head = ResponseHead::default();
    let mut unread = Vec::new();
    let length = loop {
        unread.extend_from_slice(arrivals.next()?);
        let (used, length) = decoder.head(&unread, &mut head).ok()?;
        unread.drain(..used);
        if let Some(length) = length {
            break length;
        }
    };
    assert_sendable_response(&head);
    let mut body = Vec::new();
    loop {
        let (used, decoded) = decoder.body(&unread).ok()?;
        match decoded {
            Decoded::Data(data) => body.extend_from_slice(&unread[data]),
            Decoded::NeedMore => unread.extend_from_slice(arrivals.next()?),
            Decoded::End => break,
        }
        unread.drain(..used);
    }
    match length {
        Length::Empty => assert!(body.is_empty()),
        Length::Exact(length) => assert_eq!(body.len() as u64, length),
        Length::Unknown => {}
    }
    let mut written = Vec::new();
    write_response(&head, Framing::Empty, Persistence::Implied, &mut written);
    Some([written, body].concat())
}

fn request(input: &[u8]) -> bool {
    let Some((request, _)) = request_head(input) else { return false };
    let call = Call {
        given: None,
        request: &request,
        received_target: &request.target,
        host: "shop.example",
        is_secure: true,
        client_ip: Ipv6Addr::LOCALHOST.into(),
        client_port: None,
        server_ip: None,
        body_length: 0,
        script: Script { root: Some(b"/srv"), name: b"/index.php", path_info: b"/a" },
        configured: &[],
    };
    let mut packet = Vec::new();
    if uwsgi::write_request(&call, &mut packet).is_err() {
        return false;
    }
    let mut rest = &packet[4..];
    let mut names = BTreeSet::new();
    while !rest.is_empty() {
        let [name, value] = [(); 2].map(|()| {
            let length = rest.split_off(..2).expect("a length follows");
            rest.split_off(..usize::from(u16::from_le_bytes([length[0], length[1]])))
                .expect("its text follows")
        });
        assert!(names.insert(name) && name != b"HTTP_PROXY", "{}", name.escape_ascii());
        assert!(!value.contains(&0));
    }
    true
}
