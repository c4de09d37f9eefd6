//! A request to a FastCGI server, such as php-fpm.

use std::task::{Context, Poll, ready};

use phasegate_gateway::{
    Call, TooLarge,
    fastcgi::{self, Afterwards, ResponseDecoder},
};
use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_http1::{Decoded, Limits};
use phasegate_module::Text;
use phasegate_net::{Broken, Piece, Sink, Source, UpstreamSide, Wire};
use phasegate_telemetry::log;

use super::response_limits;

/// One request on a FastCGI connection.
pub(crate) struct FastCgiUpstream {
    wire: Wire,
    piece_size: usize,
    response: Response,
    afterwards: Afterwards,
    has_sent_end: bool,
    has_answered: bool,
    /// How much of the application's stderr has been taken.
    taken_stderr: usize,
}

/// Logs the application's stderr in one line when the request is over, however it ends.
struct Response {
    decoder: ResponseDecoder,
    upstream: Text,
    request_id: String,
}

impl FastCgiUpstream {
    /// `upstream` and `request_id` are for the log.
    pub(crate) fn new(
        mut wire: Wire,
        call: &Call<'_>,
        afterwards: Afterwards,
        limits: Limits,
        upstream: &Text,
        request_id: &str,
    ) -> Result<Self, TooLarge> {
        fastcgi::write_request(call, afterwards, wire.output())?;
        let response = Response {
            decoder: ResponseDecoder::new(&call.request.method, response_limits(limits)),
            upstream: upstream.clone(),
            request_id: request_id.into(),
        };
        Ok(Self {
            wire,
            piece_size: usize::MAX,
            response,
            afterwards,
            has_sent_end: false,
            has_answered: false,
            taken_stderr: 0,
        })
    }

    /// See [`Lease::take_stderr`](crate::Lease::take_stderr).
    pub(crate) fn take_stderr(&mut self) -> Option<String> {
        let all = self.response.decoder.stderr();
        let new = all[std::mem::replace(&mut self.taken_stderr, all.len())..].trim_ascii();
        (!new.is_empty()).then(|| format!("FastCGI sent in stderr: \"{}\"", new.escape_ascii()))
    }

    /// The connection, if both sides have ended the request and nothing follows.
    pub(crate) fn into_reusable(mut self) -> Option<Wire> {
        // A body that nobody has read may have all arrived, and stderr with it.
        while let Ok((used @ 1.., _)) = self.response.decoder.body(self.wire.input()) {
            self.wire.consume(used);
        }
        self.wire.release();
        let has_sent_all = self.has_sent_end && self.wire.backlog() == 0;
        let has_received_all = self.response.decoder.has_ended() && self.wire.input().is_empty();
        (self.afterwards == Afterwards::KeepOpen && has_sent_all && has_received_all).then_some(self.wire)
    }
}

impl UpstreamSide for FastCgiUpstream {
    fn poll_head(&mut self, cx: &mut Context<'_>, head: &mut ResponseHead) -> Poll<Result<Length, Broken>> {
        loop {
            let (used, length) = self
                .response
                .decoder
                .head(self.wire.input(), head)
                .map_err(|error| Broken::Gateway(error.into()))?;
            self.wire.consume(used);
            if let Some(length) = length {
                return Poll::Ready(Ok(length));
            }
            if !matches!(ready!(self.wire.poll_fill(cx)), Ok(1..)) {
                return Poll::Ready(Err(if self.has_answered { Broken::Closed } else { Broken::Unanswered }));
            }
            self.has_answered = true;
        }
    }
}

impl Source for FastCgiUpstream {
    fn limit_pieces(&mut self, most: usize) {
        self.piece_size = most;
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        loop {
            let input = self.wire.input_up_to(self.piece_size);
            let is_all = input.len() == self.wire.input().len();
            let (used, decoded) =
                self.response.decoder.body(input).map_err(|error| Broken::Gateway(error.into()))?;
            if let Decoded::Data(data) = decoded {
                return Poll::Ready(Ok(Piece::Data(&self.wire.consume(used)[data])));
            }
            self.wire.consume(used);
            self.wire.release();
            if decoded == Decoded::End {
                return Poll::Ready(Ok(Piece::End(None)));
            }
            if used == 0 && !is_all {
                self.piece_size = usize::MAX;
            } else if is_all && ready!(self.wire.poll_fill_up_to(cx, self.piece_size))? == 0 {
                return Poll::Ready(Err(Broken::Closed));
            }
        }
    }
}

impl Sink for FastCgiUpstream {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        fastcgi::write_body(data, self.wire.output_for(data.len()));
        Ok(())
    }

    /// CGI has no trailers.
    fn send_end(&mut self, _: Option<&Headers>) -> Result<(), Broken> {
        fastcgi::write_end(self.wire.output());
        self.has_sent_end = true;
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.wire.backlog()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.wire.poll_send(cx).map_err(Broken::from)
    }
}

impl Drop for Response {
    fn drop(&mut self) {
        let Self { decoder, upstream, request_id } = self;
        if let text @ [_, ..] = decoder.stderr().trim_ascii() {
            let text = String::from_utf8_lossy(text);
            log::warn(format_args!(
                "upstream {upstream:?}, request {request_id}: the application says: {text}"
            ));
        }
    }
}
