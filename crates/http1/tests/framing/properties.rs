use phasegate_http_head::{Headers, RequestHead, ResponseHead};
use phasegate_http1::{BodyEncoder, Framing, Limits, Persistence, write_request, write_response};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{
    Kind, Seen,
    messages::{Pipeline, damaged, pieces, valid},
    ours::{self, Message},
    theirs,
};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(9112), failure_persistence: None, cases: 2000, ..Default::default()
    })]

    #[test]
    fn valid_pipelines_are_read_as_written_by_both(pipeline in valid(), reads in reads()) {
        let (messages, error) = ours::read(pipeline.kind, &pipeline.bytes, &reads, Limits::default());
        prop_assert_eq!(error, None);
        prop_assert_eq!(&seen(&messages), &pipeline.messages);
        agrees_with_hyper(&pipeline, &messages)?;
    }

    #[test]
    fn whatever_we_accept_hyper_frames_alike(pipeline in damaged(), reads in reads()) {
        let (messages, _) = ours::read(pipeline.kind, &pipeline.bytes, &reads, Limits::default());
        agrees_with_hyper(&pipeline, &messages)?;
    }

    /// Only the messages are compared: a head that is both malformed and too long may be refused as either.
    #[test]
    fn the_split_changes_nothing(pipeline in damaged(), reads in reads(), head_size in 40..400usize) {
        let limits = Limits { head_size, headers: 4 };
        let read = |reads| ours::read(pipeline.kind, &pipeline.bytes, reads, limits).0;
        let whole = read(&[]);
        prop_assert_eq!(&read(&reads), &whole);
        prop_assert_eq!(&read(&[1]), &whole);
    }

    #[test]
    fn what_is_encoded_decodes_to_the_same(
        mut pieces in pieces(), is_request: bool, is_chunked: bool, reads in reads()
    ) {
        pieces.insert(pieces.len() / 2, Vec::new());
        let (body, mut headers, mut trailers) = (pieces.concat(), Headers::default(), Headers::default());
        trailers.append("Sum", "1");
        let framing = if is_chunked { Framing::Chunked } else { Framing::Exact(body.len() as u64) };
        if !is_chunked {
            headers.append("Content-Length", body.len().to_string());
        }
        let (kind, start) = if is_request { (Kind::Request, "PUT") } else { (Kind::Response, "201") };
        let (mut bytes, mut encoder) = (head(kind, headers, framing), BodyEncoder::new(framing));
        pieces.iter().try_for_each(|piece| encoder.data(piece, &mut bytes))?;
        encoder.end(Some(&trailers), &mut bytes)?;

        let trailers = Vec::from_iter(is_chunked.then(|| ("sum".into(), "1".into())));
        let pipeline = Pipeline { kind, bytes, messages: vec![Seen { start: start.into(), body, trailers }] };
        let (messages, _) = ours::read(kind, &pipeline.bytes, &reads, Limits::default());
        prop_assert_eq!(&seen(&messages), &pipeline.messages);
        prop_assert_eq!(messages[0].end, pipeline.bytes.len());
        agrees_with_hyper(&pipeline, &messages)?;
    }
}

fn agrees_with_hyper(pipeline: &Pipeline, messages: &[Message]) -> Result<(), TestCaseError> {
    if pipeline.kind == Kind::Request {
        // hyper also judges the target, which is not framing and which this crate leaves to its caller.
        let comparable = messages.iter().take_while(|it| it.target.parse::<hyper::Uri>().is_ok()).count();
        let theirs = Vec::from_iter(theirs::requests(&pipeline.bytes).into_iter().take(comparable));
        prop_assert_eq!(seen(&messages[..comparable]), theirs);
        return Ok(());
    }
    let mut start = 0;
    // hyper does not hand out interim responses.
    for message in messages.iter().take_while(|message| !message.seen.start.starts_with('1')) {
        let bytes = &pipeline.bytes[std::mem::replace(&mut start, message.end)..message.end];
        let theirs = theirs::response(pipeline.kind, bytes, message.framing == Framing::UntilClose);
        prop_assert_eq!(Ok(&message.seen), theirs.as_ref());
    }
    Ok(())
}

fn head(kind: Kind, headers: Headers, framing: Framing) -> Vec<u8> {
    let mut out = Vec::new();
    if kind == Kind::Request {
        let mut head = RequestHead::default();
        (head.method, head.target, head.headers) = ("PUT".into(), "/".into(), headers);
        write_request(&head, framing, &mut out);
    } else {
        let mut head = ResponseHead::default();
        (head.status, head.headers) = (201, headers);
        write_response(&head, framing, Persistence::Implied, &mut out);
    }
    out
}

fn seen(messages: &[Message]) -> Vec<Seen> {
    messages.iter().map(|message| message.seen.clone()).collect()
}

fn reads() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..4usize, 1..100usize], 0..8)
}
