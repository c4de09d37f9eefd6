//! Asks a given name server for addresses (RFC 1035), which the system's resolver cannot be told to do.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{net::UdpSocket, time::timeout};

/// What a name server knows of a name.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub addresses: Vec<IpAddr>,
    /// The shortest that any of them may be kept.
    pub lifetime: Option<Duration>,
}

/// Asks each of `servers` in turn until one answers, for the IPv6 addresses of `name` or for its IPv4 ones.
pub async fn ask_name_servers(servers: &[SocketAddr], name: &str, wants_ipv6: bool) -> io::Result<Records> {
    let question = question(name, if wants_ipv6 { AAAA } else { A })
        .ok_or_else(|| io::Error::other("it is not a host name"))?;
    let mut outcome = Err(io::Error::other("there is no name server"));
    for &server in servers.iter().cycle().take(servers.len().max(TRIES)) {
        outcome =
            timeout(PATIENCE, ask(server, &question)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn ask(server: SocketAddr, question: &[u8]) -> io::Result<Records> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    let id: [u8; 2] = crate::random();
    socket.send(&[&id[..], ASKS_ONE_RECURSIVELY, question].concat()).await?;
    let mut message = vec![0; 4096];
    loop {
        let length = socket.recv(&mut message).await?;
        // Whatever does not repeat the id and the question is no answer to it.
        let Some((head, rest)) = message[..length].split_at_checked(12).filter(|(head, _)| head[..2] == id)
        else {
            continue;
        };
        let Some((_, answers)) =
            rest.split_at_checked(question.len()).filter(|(it, _)| it.eq_ignore_ascii_case(question))
        else {
            continue;
        };
        return match head[3] & 15 {
            NO_ERROR | NO_SUCH_NAME => Ok(read_answers(answers, u16::from_be_bytes([head[6], head[7]]))),
            code => Err(io::Error::other(format!("the name server answers with the code {code}"))),
        };
    }
}

fn question(name: &str, kind: u16) -> Option<Vec<u8>> {
    let mut question = Vec::new();
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        question.push(u8::try_from(label.len()).ok().filter(|length| (1..64).contains(length))?);
        question.extend_from_slice(label.as_bytes());
    }
    question.extend([[0].as_slice(), &kind.to_be_bytes(), &[0, 1]].concat());
    (name.len() <= 254).then_some(question)
}

/// The server has followed any aliases, so every address is the name's. A message that is cut short gives those that it has.
fn read_answers(mut rest: &[u8], count: u16) -> Records {
    let mut records = Records::default();
    for (kind, seconds, data) in (0..count).map_while(|_| read_record(&mut rest)) {
        match (kind, <[u8; 4]>::try_from(data), <[u8; 16]>::try_from(data)) {
            (A, Ok(octets), _) => records.addresses.push(octets.into()),
            (AAAA, _, Ok(octets)) => records.addresses.push(octets.into()),
            _ => {}
        }
        let lifetime = Duration::from_secs(seconds.into());
        records.lifetime = Some(records.lifetime.map_or(lifetime, |other| other.min(lifetime)));
    }
    records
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

/// The head of a query, after its id.
const ASKS_ONE_RECURSIVELY: &[u8] = &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
const A: u16 = 1;
const AAAA: u16 = 28;
const NO_ERROR: u8 = 0;
const NO_SUCH_NAME: u8 = 3;
const TRIES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(3);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_is_passed_over_and_a_cut_message_gives_what_it_has() {
        let answers =
            b"\xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x03\x01b\0\x01b\0\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\0\0\x02";
        let whole =
            Records { addresses: vec![[127, 0, 0, 2].into()], lifetime: Some(Duration::from_secs(9)) };
        assert_eq!(read_answers(answers, 2), whole);
        assert!((0..answers.len()).all(|length| read_answers(&answers[..length], 2).addresses.is_empty()));
    }
}
