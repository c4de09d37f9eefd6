//! Suites and answers, for the fuzz targets. Nothing here opens a socket.

use std::{
    io::Cursor,
    path::Path,
    pin::pin,
    task::{Context, Poll, Waker},
};

use phasegate_http_head::ResponseHead;
use phasegate_http1::HeadParser;

use crate::{
    compare::{Noise, differences},
    message::{Answer, Form, Protocol, Request},
    suite::{
        Defaults, Loader, Text,
        template::{Variables, expand},
    },
    view::{Content, View},
    websocket::{self, Role},
    wire::{LIMITS, Wire},
};

/// Loads a suite. Neither its text nor a value that it captures can add a line to a request that is not `raw`.
pub fn suite(path: &Path) -> Result<(), String> {
    let defaults = Defaults { host: "shop.example".into(), protocol: Protocol::Http1 };
    let overrides = Variables::new();
    let mut loader =
        Loader { defaults: &defaults, overrides: &overrides, has_origin: true, secrets: Vec::new() };
    for test in loader.load(path).map_err(|error| error.to_string())? {
        for (step, captured) in test.steps.iter().flat_map(|step| [(step, "1"), (step, "1\r\nAdded: 1")]) {
            let value = |name: &str| test.variables.get(name).map_or(captured, String::as_str).to_owned();
            let mut fill = |text: &Text| expand(text, |name| Ok(value(name)));
            let Ok(request) = step.request(&defaults, &mut fill) else { continue };
            let mut head =
                [request.method.as_bytes(), &request.target[..], request.authority.as_bytes()].concat();
            request.headers.write(&mut head);
            let ends = head.iter().filter(|byte| matches!(byte, b'\r' | b'\n')).count();
            assert!(
                matches!(request.form, Form::Raw(_)) || ends == 2 * request.headers.0.len(),
                "{request:?}"
            );
        }
    }
    Ok(())
}

/// The input is up to three responses: legacy's, legacy's second and new's. An answer that legacy gave is no
/// difference, and another text is one unless it is noise.
pub fn responses(input: &[u8]) -> bool {
    let (mut wire, mut views) = (wire_of(&[]), Vec::new());
    wire.input.extend_from_slice(input);
    let request = Request { method: "GET".into(), ..Request::default() };
    while let Some(answer) = answer(&mut wire).filter(|_| views.len() < 3) {
        views.push(View::new(&request, answer, BODY_LIMIT));
    }
    let [before, after, new] = match &views[..] {
        [] => return false,
        views => [0, 1, 2].map(|at| &views[at % views.len()]),
    };
    let are_alike = |new, after| differences(before, new, after, &mut Noise::default()).is_empty();
    assert!(are_alike(before, Some(after)) && are_alike(after, Some(after)));
    if let (Content::Text(legacy), Content::Text(text)) = (&before.content, &new.content) {
        assert!(legacy == text || !are_alike(new, None));
    }
    are_alike(new, Some(after));
    true
}

fn answer(wire: &mut Wire) -> Option<Answer> {
    let mut head = ResponseHead::default();
    let parsed = HeadParser::new(LIMITS).response(&wire.input, false, &mut head).ok()??;
    _ = wire.input.split_to(parsed.length);
    let (body, trailers) = at_once(wire.body(parsed.framing, BODY_LIMIT)).ok()?;
    Some(Answer { status: head.status, headers: (&head.headers).into(), body, trailers, ..Answer::default() })
}

/// A WebSocket message reads the same once it is sent on.
pub fn frames(input: &[u8]) -> bool {
    let receive = |wire: &mut Wire| at_once(websocket::receive(wire, Role::Server, BODY_LIMIT)).ok();
    let Some((opcode, payload)) = receive(&mut wire_of(input)) else { return false };
    let (near, far) = tokio::io::duplex(2 * BODY_LIMIT);
    assert!(at_once(websocket::send(&mut Wire::new(Box::new(near)), Role::Client, opcode, &payload)));
    assert_eq!(receive(&mut Wire::new(Box::new(far))), Some((opcode, payload)));
    true
}

fn wire_of(input: &[u8]) -> Wire {
    Wire::new(Box::new(tokio::io::join(Cursor::new(input.to_vec()), tokio::io::sink())))
}

fn at_once<T>(work: impl Future<Output = T>) -> T {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("the streams are in memory"),
    }
}

const BODY_LIMIT: usize = 16 << 10;
