//! A buffered connection, for the client and the origin alike.

use bytes::{Buf, BytesMut};
use phasegate_http1::{BodyDecoder, Decoded, Framing, Limits};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::message::{Body, Failure, Lines};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    /// What has been read and not yet used.
    pub(crate) input: BytesMut,
}

impl Wire {
    pub(crate) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, input: BytesMut::new() }
    }

    /// Reads more, or returns false if the peer has closed.
    pub(crate) async fn fill(&mut self) -> bool {
        self.input.reserve(4096);
        self.stream.read_buf(&mut self.input).await.is_ok_and(|length| length > 0)
    }

    /// Writes `bytes`, and reads meanwhile: a peer may answer before it has read everything, and then stop reading.
    /// Returns whether all were written.
    pub(crate) async fn send(&mut self, bytes: &[u8]) -> bool {
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let input = &mut self.input;
        let read = async {
            while input.len() < MAX_EARLY_INPUT && reader.read_buf(input).await.is_ok_and(|length| length > 0)
            {
            }
        };
        tokio::select! {
            biased;
            written = async { writer.write_all(bytes).await.and(writer.flush().await) } => written.is_ok(),
            () = read => false,
        }
    }

    pub(crate) async fn take(&mut self, length: usize) -> Result<BytesMut, Failure> {
        while self.input.len() < length {
            if !self.fill().await {
                return Err(Failure::CutShort);
            }
        }
        Ok(self.input.split_to(length))
    }

    /// Reads a body and its trailers.
    pub(crate) async fn body(&mut self, framing: Framing, limit: usize) -> Result<(Body, Lines), Failure> {
        let (mut decoder, mut body) = (BodyDecoder::new(framing, LIMITS), Body::default());
        loop {
            let (used, decoded) = decoder.decode(&self.input)?;
            if let Decoded::Data(range) = &decoded {
                body.push(&self.input[range.clone()], limit);
            }
            self.input.advance(used);
            match decoded {
                Decoded::End => return Ok((body, decoder.trailers().map(Lines::from).unwrap_or_default())),
                Decoded::NeedMore if !self.fill().await => decoder.close().map_err(|_| Failure::CutShort)?,
                _ => {}
            }
        }
    }
}

pub(crate) const LIMITS: Limits = Limits { head_size: 256 * 1024, headers: 512 };
const MAX_EARLY_INPUT: usize = 64 << 20;
