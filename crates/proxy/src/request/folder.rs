//! Getting a response's head from an upstream that is a folder.

use std::{future::poll_fn, io, sync::Arc, task::Poll};

use phasegate_head::{
    Length, RequestHead,
    path::{self, Reading},
};
use phasegate_module::{host::Exchange, output::Coding};
use tokio::{task::spawn_blocking, time::Instant};

use super::{Fault, Request};
use crate::{
    folder::{Body, Folder, Found, Patience, Wanted, describe, plain},
    net::is_exhaustion,
    side::Broken,
    upstream::Lease,
};

impl Request<'_> {
    /// Like [`Self::forward`].
    pub(super) async fn read_folder(&mut self, folder: &Arc<Folder>) -> Result<(Lease, Length), Fault> {
        poll_fn(|cx| {
            self.relay.upload.skip_what_is_here(cx, self.relay.client);
            Poll::Ready(())
        })
        .await;
        let mut body = match wanted(folder, &mut self.run.exchange) {
            Ok(wanted) => answer(folder, self.find(folder, wanted).await?, &mut self.run.exchange),
            Err(body) => body,
        };
        if self.run.exchange.request.method == "HEAD" {
            body = Body::default();
        }
        let length = body.length();
        Ok((Lease::unpooled(Box::new(body)), length))
    }

    async fn find(&mut self, folder: &Arc<Folder>, wanted: Wanted) -> Result<Found, Fault> {
        if let Ok(found) = folder.find(&wanted, Patience::None) {
            return Ok(found);
        }
        let shared = folder.clone();
        let finding = spawn_blocking(move || shared.find(&wanted, Patience::Wait).map_err(io::Error::from));
        let by = Instant::now() + self.relay.timeouts.header;
        let found = self.relay.deadline.limit(by, finding).await.ok_or(Fault::UpstreamTimeout)?;
        found.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| match is_exhaustion(&error) {
            true => Fault::Connect(error),
            false => {
                let error = io::Error::other(format!("cannot read {}: {error}", folder.root.display()));
                Fault::Upstream(Broken::Io(error))
            }
        })
    }
}

/// The head that [`Request::read_folder`] gives, for `explain`, which may wait for the disk.
pub(crate) fn read_head(folder: &Folder, exchange: &mut Exchange) -> io::Result<()> {
    if let Ok(wanted) = wanted(folder, exchange) {
        answer(folder, folder.find(&wanted, Patience::Wait)?, exchange);
    }
    Ok(())
}

/// An error is the answer to a request that no file can serve.
fn wanted(folder: &Folder, exchange: &mut Exchange) -> Result<Wanted, Body> {
    let mut path = String::new();
    if !matches!(&*exchange.request.method, "GET" | "HEAD") {
        let body = plain(405, &mut exchange.response);
        exchange.response.headers.append("Allow", "GET, HEAD");
        Err(body)
    } else if path::normalize(exchange.request.raw_path(), &mut path) == Reading::Invalid {
        Err(plain(400, &mut exchange.response))
    } else {
        let codings = if folder.precompressed { accepted(&exchange.request) } else { Vec::new() };
        Ok(Wanted { path, codings })
    }
}

fn answer(folder: &Folder, found: Found, exchange: &mut Exchange) -> Body {
    if let Found::Index(_) = found
        && let Some(location) = with_slash(exchange.received_target())
    {
        let body = plain(301, &mut exchange.response);
        exchange.response.headers.append("Location", location);
        // It repeats this client's query, which a cache's key may leave out.
        if exchange.cache.is_some() {
            exchange.response.headers.append("Cache-Control", "private");
        }
        return body;
    }
    match found {
        Found::File(selected) | Found::Index(selected) => {
            let body = describe(selected, &exchange.request, &mut exchange.response);
            if folder.precompressed {
                exchange.response.headers.append("Vary", "Accept-Encoding");
            }
            body
        }
        Found::Nothing => plain(404, &mut exchange.response),
        Found::Forbidden => plain(403, &mut exchange.response),
    }
}

/// The client's own target with a slash after its path, unless it has one, which a rewrite has dropped.
///
/// The normal form has no `//` and no `\`, so a browser cannot take it for another host.
fn with_slash(target: &str) -> Option<String> {
    let (written, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let (mut normal, mut location) = (String::new(), String::new());
    path::normalize(written, &mut normal);
    path::encode(&normal, &mut location);
    (!normal.ends_with('/')).then(|| location + "/" + query)
}

fn accepted(request: &RequestHead) -> Vec<Coding> {
    let mut ranked = Vec::new();
    loop {
        let others = Folder::CODINGS.into_iter().filter(|coding| !ranked.contains(coding));
        match Coding::negotiate(others, request.headers.all("accept-encoding")) {
            Some(next) => ranked.push(next),
            None => return ranked,
        }
    }
}
