//! Asks a given name server for addresses (RFC 1035), which the system's resolver cannot be told to do.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    time::timeout,
};

/// What a name server knows of a name.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub addresses: Vec<IpAddr>,
    /// The shortest that any of them may be kept.
    pub lifetime: Option<Duration>,
    /// The last name that it is an alias of, as a question has it.
    alias: Option<Vec<u8>>,
}

/// Asks each of `servers` in turn until one answers, for the IPv6 addresses of `name` or for its IPv4 ones.
pub async fn ask_name_servers(servers: &[SocketAddr], name: &str, wants_ipv6: bool) -> io::Result<Records> {
    let mut name = encode(name).ok_or_else(|| io::Error::other("it is not a host name"))?;
    let kind = if wants_ipv6 { AAAA } else { A };
    let mut lifetime = None;
    for _ in 0..=MAX_ALIASES {
        let records = ask_any(servers, &[&name[..], &kind.to_be_bytes(), &[0, 1]].concat()).await?;
        lifetime = records.lifetime.into_iter().chain(lifetime).min();
        match records.alias {
            Some(alias) if records.addresses.is_empty() => name = alias,
            _ => return Ok(Records { lifetime, ..records }),
        }
    }
    Err(io::Error::other("its aliases go on and on"))
}

/// A server that is silent is asked again, but not one that has answered with an error.
async fn ask_any(servers: &[SocketAddr], question: &[u8]) -> io::Result<Records> {
    let mut failure = io::Error::other("there is no name server");
    for (turn, &server) in (1..).zip(servers.iter().cycle().take(servers.len().max(TRIES))) {
        match timeout(PATIENCE, ask(server, question)).await {
            Ok(Err(error)) if turn < servers.len() => failure = error,
            Ok(outcome) => return outcome,
            Err(silent) => failure = silent.into(),
        }
    }
    Err(failure)
}

async fn ask(server: SocketAddr, question: &[u8]) -> io::Result<Records> {
    let query = [&crate::random::<2>()[..], ASKS_ONE_RECURSIVELY, question].concat();
    let mut message = ask_by_udp(server, &query).await?;
    if message[2] & IS_TRUNCATED != 0 {
        message = ask_by_tcp(server, &query).await?;
    }
    match message[3] & 15 {
        NO_ERROR | NO_SUCH_NAME => Ok(read_answers(&message, query.len())),
        code => Err(io::Error::other(format!("the name server answers with the code {code}"))),
    }
}

async fn ask_by_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut message = vec![0; 4096];
    loop {
        let length = socket.recv(&mut message).await?;
        if answers(&message[..length], query) {
            message.truncate(length);
            return Ok(message);
        }
    }
}

async fn ask_by_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&(query.len() as u16).to_be_bytes()[..], query].concat()).await?;
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    if answers(&message, query) {
        Ok(message)
    } else {
        Err(io::Error::other("the name server answers another question"))
    }
}

/// Whatever does not repeat the id and the question is no answer to it.
fn answers(message: &[u8], query: &[u8]) -> bool {
    message.get(HEAD..query.len()).is_some_and(|question| question.eq_ignore_ascii_case(&query[HEAD..]))
        && message[..2] == query[..2]
}

fn encode(name: &str) -> Option<Vec<u8>> {
    let mut encoded = Vec::new();
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        encoded.push(u8::try_from(label.len()).ok().filter(|length| (1..64).contains(length))?);
        encoded.extend_from_slice(label.as_bytes());
    }
    encoded.push(0);
    (encoded.len() <= MAX_NAME).then_some(encoded)
}

/// They begin at `start`. Every address is the name's or its aliases'. A message that is cut short gives those that it has.
fn read_answers(message: &[u8], start: usize) -> Records {
    let mut records = Records::default();
    let mut rest = &message[start..];
    let count = u16::from_be_bytes([message[6], message[7]]);
    for (kind, seconds, data) in (0..count).map_while(|_| read_record(&mut rest)) {
        match (kind, <[u8; 4]>::try_from(data), <[u8; 16]>::try_from(data)) {
            (A, Ok(octets), _) => records.addresses.push(octets.into()),
            (AAAA, _, Ok(octets)) => records.addresses.push(octets.into()),
            (CNAME, ..) => records.alias = expand(message, data),
            _ => {}
        }
        let lifetime = Duration::from_secs(seconds.into());
        records.lifetime = Some(records.lifetime.map_or(lifetime, |other| other.min(lifetime)));
    }
    records
}

/// The name at the start of `rest`, whose end may be a pointer into `message`.
fn expand<'a>(message: &'a [u8], mut rest: &'a [u8]) -> Option<Vec<u8>> {
    let mut name = Vec::new();
    // Pointers may lead in a circle.
    for _ in 0..MAX_NAME {
        match *rest {
            [0, ..] => return Some([&name[..], &[0]].concat()).filter(|name| name.len() <= MAX_NAME),
            [high @ 0xc0..=0xff, low, ..] => {
                rest = message.get(usize::from(u16::from_be_bytes([high & 0x3f, low]))..)?
            }
            [length @ 1..64, ..] => name.extend_from_slice(rest.split_off(..=usize::from(length))?),
            _ => break,
        }
    }
    None
}

/// Gives its type, its lifetime in seconds, and its data.
fn read_record<'a>(rest: &mut &'a [u8]) -> Option<(u16, u32, &'a [u8])> {
    loop {
        match *rest.split_off_first()? {
            0 => break,
            0xc0.. => {
                rest.split_off_first()?;
                break;
            }
            length => _ = rest.split_off(..usize::from(length))?,
        }
    }
    let fixed = rest.split_off(..10)?;
    let data = rest.split_off(..usize::from(u16::from_be_bytes([fixed[8], fixed[9]])))?;
    Some((
        u16::from_be_bytes([fixed[0], fixed[1]]),
        u32::from_be_bytes([fixed[4], fixed[5], fixed[6], fixed[7]]),
        data,
    ))
}

/// The fuzz target. `message` answers a question about `a.x`.
#[cfg(feature = "fuzzing")]
pub fn fuzz_answer(message: &[u8]) -> bool {
    let query = [b"id", ASKS_ONE_RECURSIVELY, b"\x01a\x01x\0\0\x01\0\x01"].concat();
    answers(message, &query) && {
        let records = read_answers(message, query.len());
        assert!(records.alias.is_none_or(|alias| alias.len() <= MAX_NAME));
        !records.addresses.is_empty()
    }
}

/// The head of a query, after its id.
const ASKS_ONE_RECURSIVELY: &[u8] = &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
const HEAD: usize = 12;
const IS_TRUNCATED: u8 = 2;
const A: u16 = 1;
const CNAME: u16 = 5;
const AAAA: u16 = 28;
const NO_ERROR: u8 = 0;
const NO_SUCH_NAME: u8 = 3;
const MAX_NAME: usize = 255;
const MAX_ALIASES: usize = 8;
const TRIES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(3);

#[cfg(test)]
mod tests {
    use super::*;

    /// For `a.x`: it is an alias of `b.x`, which has an address.
    const MESSAGE: &[u8] = b"id\x81\x80\0\x01\0\x02\0\0\0\0\x01a\x01x\0\0\x01\0\x01\
        \xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x04\x01b\xc0\x0e\xc0\x21\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\0\0\x02";
    const ANSWERS_START: usize = 21;

    #[test]
    fn an_alias_is_read_and_a_cut_message_gives_what_it_has() {
        let whole = Records {
            addresses: vec![[127, 0, 0, 2].into()],
            lifetime: Some(Duration::from_secs(9)),
            alias: encode("b.x"),
        };
        assert_eq!(read_answers(MESSAGE, ANSWERS_START), whole);
        assert!(
            (ANSWERS_START..MESSAGE.len())
                .all(|end| read_answers(&MESSAGE[..end], ANSWERS_START).addresses.is_empty())
        );
    }

    #[test]
    fn a_name_that_points_at_itself_is_none() {
        assert_eq!(expand(b"\xc0\0", b"\xc0\0"), None);
    }
}
