//! Compresses response bodies as streams, in bounded memory.

use std::{
    io::{self, Write},
    sync::LazyLock,
};

use phasegate_budget::{Claim, Resource, Shed, Usage, memory};
use phasegate_module::output::Coding;
use zstd::stream::raw::CParameter;

/// Compresses one body, piece by piece. Its memory is bounded whatever the body's size.
pub struct Compressor {
    codec: Codec,
    _seat: Seat,
}

enum Codec {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::stream::write::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    /// `size` is a guess at the body's, which saves a small body the cost of large tables.
    pub fn new(seat: Seat, size: Option<u64>) -> io::Result<Self> {
        let Seat { coding, level, window, .. } = seat;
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

/// The memory for one [`Compressor`]. Slow readers and long streams keep theirs, so all of them together have a ceiling.
pub struct Seat {
    coding: Coding,
    level: u8,
    window: u32,
    _memory: Claim,
}

static ENCODERS: LazyLock<Usage> = LazyLock::new(Usage::default);

impl Seat {
    /// `level` is one of [`Coding::levels`]. From half of the ceiling on, seats are small. `None` if there is no room at all.
    pub fn take(coding: Coding, level: u8) -> Option<Self> {
        let ceiling = if memory::is_tight() { 0 } else { Self::ceiling() };
        let low_level = match coding {
            Coding::Brotli => level.min(2),
            Coding::Zstd => 1,
            _ => level,
        };
        let sizes = [(level, WINDOW_BITS, ceiling / 2), (low_level, SMALL_WINDOW_BITS, ceiling)];
        let seat = sizes.into_iter().find_map(|(level, window, ceiling)| {
            let mut memory = ENCODERS.claim();
            memory.resize(cost(coding, level, window), ceiling).then_some(Self {
                coding,
                level,
                window,
                _memory: memory,
            })
        });
        if seat.is_none() {
            Shed::Compression.count(Resource::Memory);
        }
        seat
    }

    /// For all seats together, in bytes.
    pub fn ceiling() -> u64 {
        (memory::limit() / 4).min(256 << 20)
    }

    /// By all seats together, in bytes.
    pub fn taken() -> u64 {
        ENCODERS.get()
    }
}

/// About the most that an encoder holds, with its buffers.
fn cost(coding: Coding, level: u8, window: u32) -> u64 {
    const KIB: u64 = 1024;
    match (coding, window) {
        (Coding::Brotli, WINDOW_BITS) if level > 5 => 16_384 * KIB,
        (Coding::Brotli, WINDOW_BITS) => 4096 * KIB,
        (Coding::Brotli, _) => 1024 * KIB,
        (Coding::Zstd, WINDOW_BITS) => 2048 * KIB,
        _ => 512 * KIB,
    }
}

const SMALL_WINDOW_BITS: u32 = 15;
/// 512 KiB. Browsers refuse a zstd window of over 8 MiB (RFC 9659).
const WINDOW_BITS: u32 = 19;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_seats_run_short_the_window_shrinks_and_then_there_is_none() {
        // Noise, twice: only a window that spans it finds the repeat.
        let noise = std::iter::successors(Some(1u64), |x| {
            Some(x.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1))
        });
        let body = noise.map(|x| (x >> 56) as u8).take(100_000).collect::<Vec<_>>().repeat(2);
        let finds_repeat = |coding| {
            let mut compressor = Compressor::new(Seat::take(coding, 5).unwrap(), None).unwrap();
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
        let mut seats: Vec<_> = std::iter::from_fn(|| Seat::take(Coding::Gzip, 5)).collect();
        assert!(Seat::taken() <= Seat::ceiling());
        assert!(Seat::take(Coding::Brotli, 5).is_none());
        seats.truncate(seats.len() * 3 / 4);
        assert_eq!([Coding::Brotli, Coding::Zstd].map(finds_repeat), [false; 2]);
        seats.clear();
        assert_eq!([Coding::Brotli, Coding::Zstd].map(finds_repeat), [true; 2]);
    }
}
