use phasegate_http_head::{Headers, Known, RequestHead, ResponseHead};
use phasegate_http1::{
    BodyDecoder, BodyEncoder, Decoded, Framing, HeadParser, Limits, Parsed, Persistence, write_request,
    write_response,
};

/// A request or response reads the same however it is split, and the same again once it is written out.
pub fn http1(input: &[u8]) -> bool {
    let tight = Limits { head_size: 96, headers: 3 };
    for (limits, allows_odd) in [(Limits::default(), false), (Limits::default(), true), (tight, true)] {
        let whole = read(input, input.len(), limits, allows_odd);
        for step in [1, 2 + input.len() % 29] {
            assert_eq!(read(input, step, limits, allows_odd), whole, "in pieces of {step}");
        }
    }
    let Some(message) = read(input, input.len(), Limits::default(), false) else { return false };
    let again = read(&message.written, message.written.len(), ROOMY, false).expect("what we write is valid");
    assert_eq!((again.length, &again.body), (message.written.len(), &message.body));
    assert_eq!(again.written, message.written);
    true
}

#[derive(Debug, PartialEq)]
struct Message {
    parsed: Parsed,
    length: usize,
    body: Vec<u8>,
    /// As it would be passed on.
    written: Vec<u8>,
}

/// Lets `step` more bytes arrive at a time. An error and a message that never ends are both `None`: the parser
/// may notice a fault at any point up to the end of a head.
fn read(input: &[u8], step: usize, limits: Limits, allows_odd: bool) -> Option<Message> {
    let mut arrivals = (1..=input.len().div_ceil(step.max(1))).map(|count| input.len().min(count * step));
    let (mut parser, mut written) = (HeadParser::new(limits).allowing_malformed(allows_odd), Vec::new());
    let (mut request, mut response) = (RequestHead::default(), ResponseHead::default());
    let is_response = input.starts_with(b"HTTP/");
    let (parsed, mut end) = loop {
        let end = arrivals.next()?;
        let parsed = match is_response {
            true => parser.response(&input[..end], false, &mut response),
            false => parser.request(&input[..end], &mut request),
        };
        if let Some(parsed) = parsed.ok()? {
            break (parsed, end);
        }
    };
    match is_response {
        true => write_response(&response, parsed.framing, Persistence::Implied, &mut written),
        false => write_request(&request, parsed.framing, &mut written),
    }

    let (mut decoder, mut at, mut body) =
        (BodyDecoder::new(parsed.framing, limits), parsed.length, Vec::new());
    loop {
        let (used, decoded) = decoder.decode(&input[at..end]).ok()?;
        match decoded {
            Decoded::Data(range) => body.extend_from_slice(&input[at..end][range]),
            Decoded::NeedMore => match arrivals.next() {
                Some(next) => end = next,
                None => decoder.close().ok()?,
            },
            Decoded::End => {
                let mut encoder = BodyEncoder::new(parsed.framing);
                encoder.data(&body, &mut written).expect("the body has its declared length");
                encoder.end(decoder.trailers(), &mut written).expect("the body has its declared length");
                return Some(Message { parsed, length: at + used, body, written });
            }
        }
        at += used;
    }
}

/// The request at the start of `input`, and what follows its head.
pub(crate) fn request_head(input: &[u8]) -> Option<(RequestHead, &[u8])> {
    let mut head = RequestHead::default();
    let parsed = HeadParser::new(ROOMY).request(input, &mut head).ok()??;
    Some((head, &input[parsed.length..]))
}

/// The same for a response.
pub(crate) fn response_head(input: &[u8]) -> Option<(ResponseHead, &[u8])> {
    let mut head = ResponseHead::default();
    let parsed = HeadParser::new(ROOMY).response(input, false, &mut head).ok()??;
    Some((head, &input[parsed.length..]))
}

/// No value in `head` breaks out of its place.
pub(crate) fn assert_sendable_request(head: &RequestHead) {
    let mut written = Vec::new();
    write_request(head, Framing::Empty, &mut written);
    let (again, rest) = request_head(&written).unwrap_or_else(|| panic!("{}", written.escape_ascii()));
    assert_eq!((&again.method, &again.target, rest), (&head.method, &head.target, &[][..]));
    assert_eq!(lines(&again.headers), lines(&head.headers));
}

/// The same for a response.
pub(crate) fn assert_sendable_response(head: &ResponseHead) {
    let mut written = Vec::new();
    write_response(head, Framing::Empty, Persistence::Implied, &mut written);
    let (again, rest) = response_head(&written).unwrap_or_else(|| panic!("{}", written.escape_ascii()));
    assert_eq!((again.status, rest), (head.status, &[][..]));
    assert_eq!(lines(&again.headers), lines(&head.headers));
}

fn lines(headers: &Headers) -> Vec<(&[u8], &[u8])> {
    let end_to_end = headers.iter().filter(|header| !header.known.is_some_and(Known::is_hop_by_hop));
    end_to_end.map(|header| (header.name, header.value.trim_ascii())).collect()
}

/// Writing a head may add to it.
const ROOMY: Limits = Limits { head_size: 1 << 24, headers: 4096 };
