//! A request of the proxy's own, without a body: a health check, the probe, or a module's fetch.

use std::future::poll_fn;

use phasegate_http_head::ResponseHead;
use phasegate_net::{Broken, Piece, Source, UpstreamSide};

/// Sends the request that `upstream` has begun, and passes over interim responses.
pub async fn final_head(upstream: &mut dyn UpstreamSide) -> Result<ResponseHead, Broken> {
    upstream.send_end(None)?;
    poll_fn(|cx| upstream.poll_flush(cx)).await.map_err(|_| Broken::Unanswered)?;
    let mut head = ResponseHead::default();
    while head.status < 200 {
        poll_fn(|cx| upstream.poll_head(cx, &mut head)).await?;
    }
    Ok(head)
}

/// Collects a body. `None` if it is over `max_size`.
pub async fn read_body(upstream: &mut dyn Source, max_size: usize) -> Result<Option<Vec<u8>>, Broken> {
    let mut body = Vec::new();
    while body.len() <= max_size {
        let mut is_end = |piece: Piece<'_>| match piece {
            Piece::Data(data) => {
                body.extend_from_slice(data);
                false
            }
            Piece::End(_) => true,
        };
        if poll_fn(|cx| upstream.poll_piece(cx).map_ok(&mut is_end)).await? {
            return Ok(Some(body));
        }
    }
    Ok(None)
}
