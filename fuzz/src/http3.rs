//! A client's stream in HTTP/3.

use phasegate_http_head::{RequestHead, syntax};
use phasegate_http3::{ControlReader, Error, Event, Limits, RequestReader, SeenStreams};

/// It must read the same whole and byte by byte, both as a request and as a one-way stream. A head that is accepted must be fit for HTTP/1.
pub fn http3(input: &[u8]) -> bool {
    let one_way = |size| {
        let (mut reader, mut seen) = (ControlReader::default(), SeenStreams::default());
        input.chunks(size).try_for_each(|piece| reader.read(piece, &mut seen))
    };
    assert_eq!(one_way(1), one_way(usize::MAX));
    let whole = request(input, usize::MAX);
    assert_eq!(whole, request(input, 1));
    whole.is_ok()
}

fn request(input: &[u8], size: usize) -> Result<(String, Vec<u8>), Error> {
    let mut reader = RequestReader::new(Limits { head_size: 2048, headers: 16 });
    let (mut head, mut has_head, mut body) = (RequestHead::default(), false, Vec::new());
    for mut piece in input.chunks(size) {
        has_head = has_head || reader.read_head(&mut piece, &mut head)?;
        while has_head && let Event::Data(data) = reader.read_body(&mut piece)? {
            body.extend_from_slice(data);
        }
    }
    for line in head.headers.iter().chain(reader.end()?.into_iter().flat_map(|trailers| trailers.iter())) {
        // Empty cookies are joined with a blank at the end.
        assert!(syntax::is_token(line.name) && syntax::is_header_value(line.value.trim_ascii()));
    }
    assert!(syntax::is_token(head.method.as_bytes()) && !head.target.contains([' ', '\r', '\n']));
    Ok((format!("{head:?}"), body))
}
