//! One range of a body that can only be read from its start.

use std::{
    ops::Range,
    task::{Context, Poll, ready},
};

use super::{Broken, Piece, Source};

/// It passes over what comes before the range, and reads nothing after it.
pub struct Part {
    whole: Box<dyn Source>,
    /// How much of the whole has been read.
    read: u64,
    range: Range<u64>,
    piece: Vec<u8>,
}

impl Part {
    pub fn of(whole: Box<dyn Source>, range: Range<u64>) -> Self {
        Self { whole, read: 0, range, piece: Vec::new() }
    }

    /// What lies in `range` of a piece that begins at `start` of its body.
    pub fn cut<'a>(piece: &'a [u8], start: u64, range: &Range<u64>) -> &'a [u8] {
        let within = |offset: u64| offset.saturating_sub(start).min(piece.len() as u64) as usize;
        &piece[within(range.start)..within(range.end)]
    }
}

impl Source for Part {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.read >= self.range.end {
            return Poll::Ready(Ok(Piece::End(None)));
        }
        let Piece::Data(data) = ready!(self.whole.poll_piece(cx))? else {
            return Poll::Ready(Err(Broken::Closed));
        };
        self.piece.clear();
        self.piece.extend_from_slice(Self::cut(data, self.read, &self.range));
        self.read += data.len() as u64;
        // An empty piece shows the relay that the upstream is not idle.
        Poll::Ready(Ok(Piece::Data(&self.piece)))
    }

    fn limit_pieces(&mut self, most: usize) {
        self.whole.limit_pieces(most);
    }
}
