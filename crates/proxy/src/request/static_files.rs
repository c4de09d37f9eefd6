//! Getting a response's head from an upstream that is a folder.

use std::{future::poll_fn, io, sync::Arc, task::Poll};

use phasegate_engine::{Plan, Run};
use phasegate_http_head::RequestHead;
use phasegate_module::{host::Exchange, output::Coding};
use phasegate_net::{Broken, Fault, is_exhaustion};
use phasegate_upstream::{FileBody, Folder, Found, Patience, Wanted, describe, name, plain};
use tokio::{task::spawn_blocking, time::Instant};

use super::{
    Request,
    content::{Body, Content},
};

impl Request<'_> {
    /// Like [`Self::forward`].
    pub(super) async fn read_folder(&mut self, folder: &Arc<Folder>) -> Result<Content, Fault> {
        poll_fn(|cx| {
            self.relay.upload.skip_what_is_here(cx, self.relay.client);
            Poll::Ready(())
        })
        .await;
        let mut body = match wanted(folder, &mut self.run.exchange) {
            Ok(wanted) => answer(folder, self.find(folder, wanted).await?, self.plan, &mut self.run.exchange),
            Err(body) => body,
        };
        if self.run.exchange.request.method == "HEAD" {
            body = FileBody::default();
        }
        Ok(Content { length: body.length(), body: Body::File(body) })
    }

    async fn find(&mut self, folder: &Arc<Folder>, wanted: Wanted) -> Result<Found, Fault> {
        if let Ok(found) = folder.find(&wanted, Patience::None) {
            return Ok(found);
        }
        let shared = folder.clone();
        let finding = spawn_blocking(move || shared.find(&wanted, Patience::Wait));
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
pub fn read_static_head(folder: &Folder, plan: &Plan, exchange: &mut Exchange) -> io::Result<()> {
    if let Ok(wanted) = wanted(folder, exchange) {
        answer(folder, folder.find(&wanted, Patience::Wait)?, plan, exchange);
    }
    Ok(())
}

/// An error is the answer to a request that no file can serve.
fn wanted(folder: &Folder, exchange: &mut Exchange) -> Result<Wanted, FileBody> {
    if !matches!(&*exchange.request.method, "GET" | "HEAD") {
        let body = plain(405, &mut exchange.response);
        exchange.response.headers.append("Allow", "GET, HEAD");
        Err(body)
    } else {
        let path =
            name::decode(exchange.request.raw_path()).ok_or_else(|| plain(400, &mut exchange.response))?;
        let codings = if folder.precompressed { accepted(&exchange.request) } else { Vec::new() };
        Ok(Wanted { path, codings })
    }
}

fn answer(folder: &Folder, found: Found, plan: &Plan, exchange: &mut Exchange) -> FileBody {
    if let Found::Index(_) = found
        && let Some(location) = with_slash(exchange.received_target())
        && !leads_back(&location, plan, exchange)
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
fn with_slash(target: &str) -> Option<String> {
    let (written, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let path = name::decode(written).filter(|path| !path.ends_with(b"/"))?;
    Some(name::encode(&path) + "/" + query)
}

/// Whether the zone would redirect a request for `location` to the client's own path, as it does with
/// `trailing_slash = "remove"`.
fn leads_back(location: &str, plan: &Plan, exchange: &Exchange) -> bool {
    let next = Run::rehearse_redirect(plan, exchange, location);
    next.is_some_and(|next| name_in(&String::from_utf8_lossy(&next)) == name_in(exchange.received_target()))
}

/// The name that the path of a URL or a target stands for.
fn name_in(url: &str) -> Option<Vec<u8>> {
    let url = url.split(['?', '#']).next()?;
    let path = if url.starts_with('/') { url } else { url.splitn(4, '/').nth(3)? };
    name::decode(path)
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
