//! Reads and writes HTTP/1 bodies on a connection.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use phasegate_http_head::Headers;
use phasegate_http1::{BodyDecoder, BodyEncoder, Decoded, Framing, Limits};
use tokio::io::AsyncWrite;

use super::{Broken, Piece};
use crate::socket::Wire;

/// The two bodies of one HTTP/1 exchange on a [`Wire`], for a client and an upstream alike.
pub struct Http1Bodies {
    decoder: BodyDecoder,
    encoder: BodyEncoder,
    sent_end: bool,
    needs_shutdown: bool,
    /// What is sent already has its framing.
    sends_raw: bool,
    /// What has been decoded, with its framing and the size of its data, while that is being kept.
    framed: Option<Box<(Vec<u8>, usize)>>,
    /// See [`Source::limit_pieces`](super::Source::limit_pieces).
    pub(super) piece_size: usize,
}

impl Http1Bodies {
    #[inline]
    pub fn new(incoming: Framing, outgoing: Framing, limits: Limits) -> Self {
        let decoder = BodyDecoder::new(incoming, limits);
        let encoder = BodyEncoder::new(outgoing);
        Self {
            decoder,
            encoder,
            sent_end: false,
            needs_shutdown: false,
            sends_raw: false,
            framed: None,
            piece_size: usize::MAX,
        }
    }

    #[inline]
    pub fn expect(&mut self, incoming: Framing, limits: Limits) {
        self.decoder = BodyDecoder::new(incoming, limits);
    }

    #[inline]
    pub fn begin(&mut self, outgoing: Framing) {
        self.encoder = BodyEncoder::new(outgoing);
        self.sent_end = false;
        self.sends_raw = false;
    }

    /// Begins a body that is already framed as `outgoing`.
    #[inline]
    pub fn begin_raw(&mut self, outgoing: Framing) {
        self.begin(if outgoing == Framing::UntilClose { outgoing } else { Framing::Empty });
        self.sends_raw = true;
    }

    pub fn limit_pieces(&mut self, most: usize) {
        self.piece_size = most;
    }

    pub fn keep_framing(&mut self, keep: bool) {
        self.framed = keep.then(|| self.framed.take().unwrap_or_default());
    }

    pub fn take_framed(&mut self) -> Option<Vec<u8>> {
        self.framed.take().map(|framed| framed.0)
    }

    /// Like [`Self::poll_piece`], but the pieces are the bytes as they came. `on_data` sees the data in them.
    #[inline]
    pub fn poll_raw<'a>(
        &mut self,
        wire: &'a mut Wire,
        cx: &mut Context<'_>,
        mut on_data: impl FnMut(&[u8]),
    ) -> Poll<Result<Piece<'a>, Broken>> {
        loop {
            let (used, decoded) = self.decode(wire)?;
            if let Decoded::Data(data) = &decoded {
                on_data(&wire.input()[data.clone()]);
            }
            if used > 0 {
                return Poll::Ready(Ok(Piece::Data(wire.consume(used))));
            }
            if decoded == Decoded::End {
                wire.release();
                return Poll::Ready(Ok(Piece::End(None)));
            }
            if ready!(wire.poll_fill_up_to(cx, self.piece_size))? == 0 {
                self.decoder.close().map_err(|_| Broken::Closed)?;
            }
        }
    }

    #[inline]
    fn decode(&mut self, wire: &Wire) -> Result<(usize, Decoded), Broken> {
        let (used, decoded) = self.decoder.decode(wire.input_up_to(self.piece_size))?;
        if wire.input().len() <= self.piece_size || matches!(decoded, Decoded::Data(_) | Decoded::End) {
            return Ok((used, decoded));
        }
        // Trailers may be longer than a piece.
        let (more, mut decoded) = self.decoder.decode(&wire.input()[used..])?;
        if let Decoded::Data(data) = &mut decoded {
            *data = used + data.start..used + data.end;
        }
        Ok((used + more, decoded))
    }

    /// How many of the next bytes that come are surely data, which can pass undecoded.
    pub(super) fn unframed_to_come(&self) -> u64 {
        if self.framed.is_some() { 0 } else { self.decoder.unframed_left() }
    }

    /// How much data can go out as it is.
    pub(super) fn unframed_room(&self) -> u64 {
        if self.sends_raw { u64::MAX } else { self.encoder.unframed_room() }
    }

    pub(super) fn count_received(&mut self, length: usize) {
        self.decoder.skip(length as u64);
    }

    pub(super) fn count_sent(&mut self, length: usize) {
        self.encoder.skip(length as u64);
    }

    #[inline]
    pub fn received_all(&self) -> bool {
        self.decoder.is_done()
    }

    #[inline]
    pub fn sent_all(&self) -> bool {
        self.sent_end
    }

    pub fn ends_by_closing(&self) -> bool {
        self.encoder.ends_by_closing()
    }

    #[inline]
    pub fn poll_piece<'a>(
        &'a mut self,
        wire: &'a mut Wire,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Piece<'a>, Broken>> {
        loop {
            let (used, decoded) = self.decode(wire)?;
            if let Some((framed, data_size)) = self.framed.as_deref_mut() {
                framed.extend_from_slice(&wire.input()[..used]);
                *data_size += if let Decoded::Data(data) = &decoded { data.len() } else { 0 };
                // One-byte chunks fit; a kilobyte of extensions on each does not.
                if framed.len() > 8 * *data_size + 128 * 1024 {
                    return Poll::Ready(Err(phasegate_http1::Error::Chunk.into()));
                }
            }
            if let Decoded::Data(data) = decoded {
                return Poll::Ready(Ok(Piece::Data(&wire.consume(used)[data])));
            }
            wire.consume(used);
            if decoded == Decoded::End {
                wire.release();
                return Poll::Ready(Ok(Piece::End(self.decoder.trailers())));
            }
            if ready!(wire.poll_fill_up_to(cx, self.piece_size))? == 0 {
                self.decoder.close().map_err(|_| Broken::Closed)?;
            }
        }
    }

    #[inline]
    pub fn send_data(&mut self, wire: &mut Wire, data: &[u8]) -> Result<(), Broken> {
        if self.sends_raw || self.encoder.count_unframed(data)? {
            wire.append(data);
            return Ok(());
        }
        Ok(self.encoder.data(data, wire.output_for(data.len()))?)
    }

    #[inline]
    pub fn send_end(&mut self, wire: &mut Wire, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.encoder.end(trailers, wire.output())?;
        self.sent_end = true;
        self.needs_shutdown = self.encoder.ends_by_closing();
        Ok(())
    }

    #[inline]
    pub fn poll_flush(&mut self, wire: &mut Wire, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        ready!(wire.poll_send(cx))?;
        if self.needs_shutdown {
            // A peer that has closed already needs no telling.
            _ = ready!(Pin::new(wire).poll_shutdown(cx));
            self.needs_shutdown = false;
        }
        Poll::Ready(Ok(()))
    }
}
