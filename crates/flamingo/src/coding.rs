//! Undoes `Content-Encoding`, without ever holding more than the body limit.

use std::io::{self, Read};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Undecoded {
    TooLarge,
    Broken,
}

pub(crate) fn decode(body: &[u8], codings: &str, limit: usize) -> Result<Vec<u8>, Undecoded> {
    let mut body = body.to_vec();
    for (depth, coding) in list(codings).rev().enumerate() {
        if body.is_empty() {
            break;
        }
        let mut plain = Vec::new();
        let outcome = undo(coding, &body, limit as u64 + 1, &mut plain);
        if plain.len() > limit || depth == MAX_CODINGS {
            return Err(Undecoded::TooLarge);
        }
        outcome.map_err(|_| Undecoded::Broken)?;
        body = plain;
    }
    Ok(body)
}

fn undo(coding: &str, mut coded: &[u8], most: u64, plain: &mut Vec<u8>) -> io::Result<usize> {
    match coding {
        "gzip" | "x-gzip" => flate2::read::MultiGzDecoder::new(coded).take(most).read_to_end(plain),
        "deflate" => flate2::read::ZlibDecoder::new(coded).take(most).read_to_end(plain),
        "br" => brotli_decompressor::Decompressor::new(coded, 4096).take(most).read_to_end(plain),
        "zstd" => {
            while !coded.is_empty() && (plain.len() as u64) < most {
                let frame = ruzstd::decoding::StreamingDecoder::new(&mut coded).map_err(io::Error::other)?;
                frame.take(most - plain.len() as u64).read_to_end(plain)?;
            }
            Ok(plain.len())
        }
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// Whether a client that sent `accepted` can read `codings` (RFC 9110 §12.5.3).
pub(crate) fn is_acceptable(codings: &str, accepted: Option<&str>) -> bool {
    let Some(accepted) = accepted else { return true };
    let weight = |wanted: &str| {
        accepted.split(',').find_map(|item| {
            let (name, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight = weight.rsplit('=').next().and_then(|weight| weight.trim().parse::<f32>().ok());
            name.trim().eq_ignore_ascii_case(wanted).then_some(weight.unwrap_or(1.0))
        })
    };
    list(codings).all(|coding| weight(coding).or(weight("*")).is_some_and(|weight| weight > 0.0))
}

pub(crate) fn list(codings: &str) -> impl DoubleEndedIterator<Item = &str> {
    codings.split(',').map(str::trim).filter(|coding| !matches!(*coding, "" | "identity"))
}

const MAX_CODINGS: usize = 3;
