//! Compresses response bodies as streams, in bounded memory.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use phasegate_module::output::Coding;
use zstd::stream::raw::CParameter;

/// Compresses one body, piece by piece. Its memory is bounded whatever the body's size.
pub struct Compressor {
    codec: Codec,
    _seat: Option<Seat>,
}

enum Codec {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::stream::write::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    /// `level` is one of [`Coding::levels`]. `size` is a guess at the body's, which saves a small body the cost of
    /// large tables.
    pub fn new(coding: Coding, level: u8, size: Option<u64>) -> io::Result<Self> {
        // Slow readers and long streams keep their codecs, and must not be able to hold megabytes each.
        let seat = if coding == Coding::Gzip { None } else { Seat::take() };
        let (level, window) = match coding {
            Coding::Brotli if seat.is_none() => (level.min(2), SMALL_WINDOW_BITS),
            Coding::Zstd if seat.is_none() => (1, SMALL_WINDOW_BITS),
            _ => (level, WINDOW_BITS),
        };
        let codec = match coding {
            Coding::Gzip => {
                Codec::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level.into())))
            }
            Coding::Brotli => {
                Codec::Brotli(brotli::CompressorWriter::new(Vec::new(), 4096, level.into(), window).into())
            }
            Coding::Zstd => {
                let bits = size.map_or(window, |size| (size.max(1).ilog2() + 1).clamp(10, window));
                let mut encoder = zstd::stream::write::Encoder::new(Vec::new(), level.into())?;
                encoder.set_parameter(CParameter::WindowLog(bits))?;
                // The library sizes its tables for the level's own window, which is megabytes.
                encoder.set_parameter(CParameter::HashLog(bits.min(17)))?;
                encoder.set_parameter(CParameter::ChainLog(bits.min(16)))?;
                Codec::Zstd(encoder)
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(Self { codec, _seat: seat })
    }

    /// Takes `piece`, and appends whatever output is ready.
    pub fn write(&mut self, piece: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        self.with_writer(out, |writer| writer.write_all(piece))
    }

    /// Appends what a decoder needs to give all that was written so far. Each call costs some of the ratio.
    pub fn flush(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        self.with_writer(out, |writer| writer.flush())
    }

    /// Appends the rest.
    pub fn finish(self, out: &mut Vec<u8>) -> io::Result<()> {
        out.append(&mut match self.codec {
            Codec::Gzip(encoder) => encoder.finish()?,
            Codec::Brotli(encoder) => encoder.finish()?,
            Codec::Zstd(encoder) => encoder.finish()?,
        });
        Ok(())
    }

    fn with_writer(
        &mut self,
        out: &mut Vec<u8>,
        call: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        out.append(match &mut self.codec {
            Codec::Gzip(encoder) => call(encoder).map(|()| encoder.get_mut())?,
            Codec::Brotli(encoder) => call(encoder).map(|()| encoder.get_mut())?,
            Codec::Zstd(encoder) => call(encoder).map(|()| encoder.get_mut())?,
        });
        Ok(())
    }
}

/// The right to a codec's full size.
struct Seat;

static SEATS_TAKEN: AtomicUsize = AtomicUsize::new(0);

impl Seat {
    fn take() -> Option<Self> {
        SEATS_TAKEN
            .fetch_update(Relaxed, Relaxed, |taken| (taken < SEATS).then_some(taken + 1))
            .ok()
            .map(|_| Self)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS_TAKEN.fetch_sub(1, Relaxed);
    }
}

const SEATS: usize = 128;
const SMALL_WINDOW_BITS: u32 = 15;
/// 512 KiB. Browsers refuse a zstd window of over 8 MiB (RFC 9659).
const WINDOW_BITS: u32 = 19;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_small_only_while_every_seat_is_taken() {
        // Noise, twice: only a window that spans it finds the repeat.
        let noise = std::iter::successors(Some(1u64), |x| {
            Some(x.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1))
        });
        let body = noise.map(|x| (x >> 56) as u8).take(100_000).collect::<Vec<_>>().repeat(2);
        let finds_repeat = |coding| {
            let mut compressor = Compressor::new(coding, 5, None).unwrap();
            let mut out = Vec::new();
            compressor.write(&body, &mut out).and_then(|()| compressor.finish(&mut out)).unwrap();
            let mut plain = Vec::new();
            match coding {
                Coding::Brotli => brotli::BrotliDecompress(&mut &out[..], &mut plain).unwrap(),
                _ => zstd::stream::copy_decode(&out[..], &mut plain).unwrap(),
            }
            assert!(plain == body);
            out.len() < 150_000
        };
        let mut seats: Vec<_> = std::iter::from_fn(Seat::take).collect();
        assert_eq!(seats.len(), SEATS);
        assert_eq!([Coding::Brotli, Coding::Zstd].map(finds_repeat), [false; 2]);
        seats.pop();
        assert_eq!([Coding::Brotli, Coding::Zstd].map(finds_repeat), [true; 2]);
    }
}
