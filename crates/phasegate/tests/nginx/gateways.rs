//! An application server for FastCGI and uwsgi, which says what it got.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

type Input = BufReader<TcpStream>;

pub(crate) fn echo() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = |stream| _ = thread::spawn(move || answer(&mut BufReader::new(stream)));
    thread::spawn(move || listener.incoming().flatten().for_each(serve));
    address
}

fn answer(input: &mut Input) -> io::Result<()> {
    if input.fill_buf()?.first() == Some(&1) {
        return fastcgi(input);
    }
    let words = uwsgi(input)?;
    let length = words.chunks(2).find(|pair| pair[0] == b"CONTENT_LENGTH");
    let length = length.and_then(|pair| str::from_utf8(&pair[1]).ok()?.parse().ok()).unwrap_or(0);
    take(input, length)?;
    input.get_mut().write_all(response(&words, length).replacen("Status:", "HTTP/1.1", 1).as_bytes())
}

/// `words` are names and values in turn.
fn response(words: &[Vec<u8>], body_length: usize) -> String {
    let pairs = words.chunks(2).map(|pair| format!("{}={}", pair[0].escape_ascii(), pair[1].escape_ascii()));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort();
    let received = pairs.join(" | ");
    let status = if received.contains("missing") { "404 Not Found" } else { "200 OK" };
    format!(
        "Status: {status}\r\nContent-Type: text/plain\r\nX-Received: {received} | {body_length} bytes\r\n\r\nThe application.\n"
    )
}

fn take(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn fastcgi(input: &mut Input) -> io::Result<()> {
    let (mut parameters, mut body_length) = (Vec::new(), 0);
    loop {
        let head = take(input, 8)?;
        let content = take(input, u16::from_be_bytes([head[4], head[5]]).into())?;
        take(input, head[6].into())?;
        match head[1] {
            4 => parameters.extend(content),
            5 if content.is_empty() => break,
            5 => body_length += content.len(),
            _ => {}
        }
    }
    let (mut rest, mut words) = (&parameters[..], Vec::new());
    let length = |rest: &mut &[u8]| match take(rest, 1)?[0] {
        short @ ..128 => Ok(short.into()),
        _ => take(rest, 3).map(|bytes| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))),
    };
    while !rest.is_empty() {
        for length in [length(&mut rest)?, length(&mut rest)?] {
            words.push(take(&mut rest, length)?);
        }
    }
    let record = |kind, content: &[u8]| {
        [&[1, kind, 0, 1][..], &(content.len() as u16).to_be_bytes(), &[0, 0], content].concat()
    };
    let records = [record(6, response(&words, body_length).as_bytes()), record(6, &[]), record(3, &[0; 8])];
    input.get_mut().write_all(&records.concat())
}

fn uwsgi(input: &mut Input) -> io::Result<Vec<Vec<u8>>> {
    let head = take(input, 4)?;
    let packet = take(input, u16::from_le_bytes([head[1], head[2]]).into())?;
    let (mut rest, mut words) = (&packet[..], Vec::new());
    while let Ok(length) = take(&mut rest, 2) {
        words.push(take(&mut rest, u16::from_le_bytes([length[0], length[1]]).into())?);
    }
    Ok(words)
}
