//! What the readers make of good and bad streams, however these are cut.

use phasegate_http_head::{Headers, RequestHead};
use phasegate_http3::{
    Code, ControlReader, Error, Event, Limits, RequestReader, SeenStreams, write_data, write_trailers,
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const LIMITS: Limits = Limits { head_size: 1024, headers: 4 };
const GET: &str = ":method=GET :scheme=https :authority=a :path=/";

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0x40 | (payload.len() >> 8) as u8, payload.len() as u8], payload].concat()
}

/// `lines` are `name=value`, with blanks between them and `~` for a blank in them. All are written as literals.
fn head(lines: &str) -> Vec<u8> {
    let mut block = vec![0, 0];
    for (name, value) in lines.split(' ').map(|line| line.split_once('=').unwrap()) {
        block.extend(if name.len() < 7 {
            vec![0x20 | name.len() as u8]
        } else {
            vec![0x27, name.len() as u8 - 7]
        });
        block.extend([name.as_bytes(), &[value.len() as u8], value.replace('~', " ").as_bytes()].concat());
    }
    frame(1, &block)
}

/// The request as text, from pieces of `size` bytes.
fn read(stream: &[u8], size: usize) -> Result<String, Error> {
    let (mut reader, mut head, mut body, mut has_head) =
        (RequestReader::new(LIMITS), RequestHead::default(), Vec::new(), false);
    for mut piece in stream.chunks(size) {
        has_head = has_head || reader.read_head(&mut piece, &mut head)?;
        while has_head && let Event::Data(data) = reader.read_body(&mut piece)? {
            body.extend_from_slice(data);
        }
    }
    let lines = |headers: &Headers| -> Vec<_> {
        headers
            .iter()
            .map(|it| format!("{}={}", it.name.to_ascii_lowercase().escape_ascii(), it.value.escape_ascii()))
            .collect()
    };
    let trailers = reader.end()?.map(lines).unwrap_or_default();
    Ok(format!(
        "{} {} {} [{}] {}",
        head.method,
        head.target,
        lines(&head.headers).join(" "),
        body.escape_ascii(),
        trailers.join(" ")
    ))
}

#[test]
fn a_request_reads_alike_in_pieces_of_any_size() {
    let start = head(&format!("{GET} host=A cookie=a=1 cookie=b=2 content-length=3"));
    let stream =
        [frame(0x21, b"grease"), start, frame(0, b"ab"), frame(0, b""), frame(0, b"c"), head("sum=1")]
            .concat();
    for size in 1..=stream.len() {
        let request = read(&stream, size).unwrap();
        assert!(
            request.starts_with("GET / host=a ")
                && request.contains("cookie=a=1; b=2")
                && request.ends_with("[abc] sum=1"),
            "{request}"
        );
    }
}

#[test]
fn huffman_codes_read_as_in_the_specification() {
    let with_host = |coded: &[u8]| {
        read(&frame(1, &[&[0, 0, 0xd1, 0xd7, 0xc1, 0x50, 0x80 | coded.len() as u8], coded].concat()), 99)
    };
    // RFC 7541, C.4.1.
    let coded = [0xf1, 0xe3, 0xc2, 0xe5, 0xf2, 0x3a, 0x6b, 0xa0, 0xab, 0x90, 0xf4, 0xff];
    assert_eq!(with_host(&coded).unwrap(), "GET / host=www.example.com [] ");
    // Too much padding, padding with zeros, and the code for the end of a string.
    for wrong in [&[0x1f, 0xff][..], &[0x18], &[0xff; 4]] {
        assert!(
            matches!(with_host(wrong), Err(Error::Connection(Code::QpackDecompressionFailed, _))),
            "{wrong:x?}"
        );
    }
}

#[test]
fn what_could_mislead_an_http1_server_is_malformed() {
    let added = [
        "a=b\r\nc:d",
        "a=\0",
        "A=b",
        "a:b=c",
        "transfer-encoding=chunked",
        "connection=a",
        "upgrade=websocket",
        "te=gzip",
        ":path=/b",
    ];
    let more = ["a=b :protocol=websocket", ":protocol=websocket", ":status=200", "content-length=1"];
    let replaced = [
        ("GET", "GET~/"),
        ("=/", "=/a~b"),
        ("=/", "=http://b/"),
        ("=/", "="),
        (" :path=/", ""),
        ("https", "ftp"),
        ("GET", "CONNECT"),
    ];
    let heads = added
        .iter()
        .chain(&more)
        .map(|line| format!("{GET} {line}"))
        .chain(replaced.map(|(from, to)| GET.replace(from, to)));
    for lines in heads {
        assert!(matches!(read(&head(&lines), 99), Err(Error::Malformed(_))), "{lines:?}");
    }
    let too_long = [head(&format!("{GET} content-length=1")), frame(0, b"ab")].concat();
    assert!(matches!(read(&too_long, 99), Err(Error::Malformed(_))));
}

#[test]
fn a_frame_out_of_place_or_cut_short_ends_the_connection() {
    for (stream, code) in [
        (frame(0, b"a"), Code::FrameUnexpected),
        ([head(GET), frame(4, b"")].concat(), Code::FrameUnexpected),
        ([head(GET), head("a=b"), frame(0, b"a")].concat(), Code::FrameUnexpected),
        ([head(GET), vec![0, 2, b'a']].concat(), Code::FrameError),
        (frame(1, &[1, 0, 0x80]), Code::QpackDecompressionFailed),
    ] {
        assert!(matches!(read(&stream, 99), Err(Error::Connection(got, _)) if got == code), "{stream:?}");
    }
}

#[test]
fn a_large_head_is_refused_before_it_is_read() {
    assert_eq!(read(&[1, 0x44, 1], 99), Err(Error::TooLarge));
    assert_eq!(read(&head(&format!("{GET} a=1 a=2 a=3 a=4 a=5")), 99), Err(Error::TooLarge));
}

#[test]
fn the_control_stream_keeps_its_rules() {
    let outcome = |streams: &[&[u8]]| {
        let mut seen = SeenStreams::default();
        let read = |stream: &&[u8]| {
            let mut reader = ControlReader::default();
            stream.chunks(1).try_for_each(|byte| reader.read(byte, &mut seen))
        };
        streams.iter().try_for_each(read).err().map(|error| match error {
            Error::Connection(code, _) => code,
            other => panic!("{other}"),
        })
    };
    assert_eq!(outcome(&[&[0, 4, 2, 1, 0, 7, 1, 0], &[2, 0x20], &[3], &[0x21, 1], &[0x21]]), None);
    assert_eq!(outcome(&[&[0, 7, 1, 0]]), Some(Code::MissingSettings));
    assert_eq!(outcome(&[&[0, 4, 0, 4, 0]]), Some(Code::FrameUnexpected));
    assert_eq!(outcome(&[&[0, 4, 2, 2, 0]]), Some(Code::SettingsError));
    assert_eq!(outcome(&[&[0], &[0]]), Some(Code::StreamCreationError));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back(body in vec(b'a'..=b'z', 0..20_000), name in "X-[a-z]{1,20}|Server", value in "[a-z]{0,400}", size in 1..3000_usize) {
        let (mut stream, mut trailers) = (head(GET), Headers::default());
        trailers.append(&name, &value);
        write_data(&body, &mut stream);
        write_trailers(&trailers, &mut stream);
        prop_assert_eq!(read(&stream, size), Ok(format!("GET / host=a [{}] {}={value}", body.escape_ascii(), name.to_lowercase())));
    }
}
