//! Takes the content coding off a response body as it streams.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use phasegate_module::output::Coding;
use zstd::stream::{raw, zio};

/// Decodes one body, piece by piece.
pub enum Decompressor {
    #[doc(hidden)]
    Gzip(MultiGzDecoder<Bounded>),
    #[doc(hidden)]
    Deflate(ZlibDecoder<Bounded>),
    #[doc(hidden)]
    Brotli(Box<brotli::DecompressorWriter<Bounded>>),
    #[doc(hidden)]
    Zstd(zio::Writer<Bounded, raw::Decoder<'static>>),
}

/// Holds what one piece decodes to. A few bytes can stand for gigabytes.
#[derive(Default)]
pub struct Bounded(Vec<u8>);

impl Decompressor {
    /// `None` if `content_encoding` is not one coding that is known.
    pub fn new(content_encoding: &[u8]) -> Option<Self> {
        let out = Bounded::default();
        Some(match &content_encoding.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Self::Gzip(MultiGzDecoder::new(out)),
            b"deflate" => Self::Deflate(ZlibDecoder::new(out)),
            b"br" => Self::Brotli(brotli::DecompressorWriter::new(out, 16 << 10).into()),
            b"zstd" => {
                let mut decoder = raw::Decoder::new().ok()?;
                decoder.set_parameter(raw::DParameter::WindowLogMax(ZSTD_WINDOW_BITS)).ok()?;
                Self::Zstd(zio::Writer::new(out, decoder))
            }
            _ => return None,
        })
    }

    /// The coding that the body had, if it is one that we can produce.
    pub fn coding(&self) -> Option<Coding> {
        match self {
            Self::Gzip(_) => Some(Coding::Gzip),
            Self::Deflate(_) => None,
            Self::Brotli(_) => Some(Coding::Brotli),
            Self::Zstd(_) => Some(Coding::Zstd),
        }
    }

    /// Appends what `piece` decodes to. With `is_last`, a body that is not whole is an error.
    pub fn write(&mut self, piece: &[u8], is_last: bool, out: &mut Vec<u8>) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        };
        writer.write_all(piece)?;
        writer.flush()?;
        if is_last {
            self.finish()?;
        }
        let Bounded(decoded) = match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.writer_mut(),
        };
        out.append(decoded);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(decoder) => decoder.try_finish(),
            Self::Deflate(decoder) => decoder.try_finish(),
            Self::Brotli(decoder) => decoder.close(),
            Self::Zstd(decoder) => decoder.finish(),
        }
    }
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_PIECE {
            return Err(io::Error::other("one piece of the body decodes to over 16 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

const MAX_PIECE: usize = 16 << 20;
/// 8 MiB, which is all that HTTP allows (RFC 9659).
const ZSTD_WINDOW_BITS: u32 = 23;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Compressor, Seat};

    fn encoded(coding: Coding, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        let mut compressor = Compressor::new(Seat::take(coding, 1).unwrap(), None).unwrap();
        compressor.write(body, &mut out).unwrap();
        compressor.finish(&mut out).unwrap();
        out
    }

    fn decoded(coding: Coding, bytes: &[u8], piece_size: usize) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let mut decompressor = Decompressor::new(coding.token().as_bytes()).unwrap();
        bytes.chunks(piece_size).try_for_each(|piece| decompressor.write(piece, false, &mut out))?;
        decompressor.write(&[], true, &mut out).map(|()| out)
    }

    #[test]
    fn a_body_decodes_from_any_pieces_unless_it_is_cut_short_or_swells_too_far() {
        let body: Vec<u8> = (0..3000).flat_map(|number: u32| number.to_string().into_bytes()).collect();
        for coding in [Coding::Gzip, Coding::Brotli, Coding::Zstd] {
            let bytes = encoded(coding, &body);
            for piece_size in [1, 7, usize::MAX] {
                assert_eq!(decoded(coding, &bytes, piece_size).unwrap(), body, "{coding:?}");
            }
            assert!(decoded(coding, &bytes[..bytes.len() - 5], 100).is_err(), "{coding:?}");
        }
        let bomb = encoded(Coding::Zstd, &vec![0; MAX_PIECE + 1]);
        assert!(decoded(Coding::Zstd, &bomb, usize::MAX).unwrap_err().to_string().contains("16 MiB"));
    }
}
