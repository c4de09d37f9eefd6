//! Gets a response's head from an upstream's folder, or learns which script answers.

use std::{future::poll_fn, io, sync::Arc, task::Poll};

use phasegate_engine::{Plan, Run};
use phasegate_http_head::RequestHead;
use phasegate_module::{
    effect::{Failed, FindFile},
    host::{Exchange, Reply},
    output::Coding,
};
use phasegate_net::{Broken, Fault, is_exhaustion};
use phasegate_telemetry::log;
use phasegate_upstream::{
    FileBody, Folder, Found, NotRun, Patience, Script, Upstream, Wanted, describe, list, name, plain,
};
use tokio::{task::spawn_blocking, time::Instant};

use super::{
    Request,
    content::{Body, Content},
};

/// What a folder makes of a request.
pub enum FolderAnswer {
    /// Its head is in the exchange.
    Body(FileBody),
    Script(Script),
    /// A 404, whose head is in the exchange.
    NotRun(NotRun, FileBody),
}

impl Request<'_> {
    /// Leaves the response's head in the exchange, unless a script must run.
    pub(super) async fn read_folder(
        &mut self,
        upstream: &Upstream,
        folder: &Arc<Folder>,
    ) -> Result<FolderAnswer, Fault> {
        let answer = match wanted(folder, &self.run.exchange) {
            Ok(wanted) => {
                let found = self
                    .ask_disk(upstream, folder, move |folder, patience| folder.find(&wanted, patience))
                    .await?;
                answer(folder, found, self.plan, &mut self.run.exchange)
            }
            Err(status) => FolderAnswer::Body(refuse(status, &mut self.run.exchange)),
        };
        if let FolderAnswer::NotRun(why, _) = &answer {
            let Exchange { id, request, .. } = &self.run.exchange;
            log::warn(format_args!(
                "zone {:?}, request {id}: {} is not run: {why}",
                self.zone_name(),
                request.raw_path()
            ));
        }
        Ok(answer)
    }

    /// The content of an answer that needs no server, and so no request body.
    pub(super) async fn file_content(&mut self, mut body: FileBody) -> Content {
        poll_fn(|cx| {
            self.relay.upload.skip_what_is_here(cx, self.relay.client);
            Poll::Ready(())
        })
        .await;
        if self.run.exchange.request.method == "HEAD" {
            body = FileBody::default();
        }
        Content { length: body.length(), body: Body::File(body) }
    }

    pub(super) async fn find_file(&mut self, ask: FindFile) -> Reply {
        let upstream = self.settings.upstreams.get(&ask.folder);
        let Some((upstream, folder)) = upstream.and_then(|it| Some((it, it.folder.as_ref()?))) else {
            return Reply::Failed(Failed::Refused);
        };
        let reply =
            self.ask_disk(upstream, folder, move |folder, patience| folder.perform(&ask, patience)).await;
        reply.unwrap_or_else(|fault| {
            log::warn(format_args!("zone {:?}, request {}: {fault}", self.zone_name(), self.run.exchange.id));
            Reply::Failed(if matches!(fault, Fault::UpstreamTimeout) {
                Failed::TimedOut
            } else {
                Failed::Unreachable
            })
        })
    }

    /// Calls `ask` on this thread, and again on another if it would have to wait.
    async fn ask_disk<T: Send + 'static>(
        &mut self,
        upstream: &Upstream,
        folder: &Arc<Folder>,
        ask: impl Fn(&Folder, Patience) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        match ask(folder, Patience::None) {
            Ok(found) => Ok(found),
            Err(_) => Box::pin(self.wait_for_disk(upstream, folder, ask)).await,
        }
    }

    async fn wait_for_disk<T: Send + 'static>(
        &mut self,
        upstream: &Upstream,
        folder: &Arc<Folder>,
        ask: impl Fn(&Folder, Patience) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let shared = folder.clone();
        let finding = spawn_blocking(move || ask(&shared, Patience::Wait));
        let by = Instant::now() + upstream.header_timeout;
        let found = self
            .relay
            .deadline
            .limit(by, finding)
            .await
            .ok_or_else(|| self.relay.timed_out(Fault::UpstreamTimeout))?;
        found.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| match is_exhaustion(&error) {
            true => Fault::Connect(error),
            false => {
                let error = io::Error::other(format!("cannot read {}: {error}", folder.root.display()));
                Fault::Upstream(Broken::Io(error))
            }
        })
    }
}

/// What `Request::read_folder` gives, for `explain`, which may wait for the disk.
pub fn read_static_head(folder: &Folder, plan: &Plan, exchange: &mut Exchange) -> io::Result<FolderAnswer> {
    Ok(match wanted(folder, exchange) {
        Ok(wanted) => answer(folder, folder.find(&wanted, Patience::Wait)?, plan, exchange),
        Err(status) => FolderAnswer::Body(refuse(status, exchange)),
    })
}

/// An error is the status for a request that no file can serve.
fn wanted(folder: &Folder, exchange: &Exchange) -> Result<Wanted, u16> {
    if folder.scripts.is_none() && !only_reads(&exchange.request) {
        return Err(405);
    }
    let path = name::decode(exchange.request.raw_path()).ok_or(400u16)?;
    let codings = if folder.precompressed { accepted(&exchange.request) } else { Vec::new() };
    Ok(Wanted { path, codings })
}

fn answer(folder: &Folder, found: Found, plan: &Plan, exchange: &mut Exchange) -> FolderAnswer {
    if matches!(found, Found::Index(_) | Found::IndexScript(_) | Found::Unlisted)
        && only_reads(&exchange.request)
        && exchange.reentries == 0
        && let Some(location) = with_slash(exchange.received_target())
        && !leads_back(&location, plan, exchange)
    {
        let body = plain(301, &mut exchange.response);
        exchange.response.headers.append("Location", location);
        // It repeats this client's query, which a cache's key may leave out.
        if exchange.cache.is_some() {
            exchange.response.headers.append("Cache-Control", "private");
        }
        return FolderAnswer::Body(body);
    }
    FolderAnswer::Body(match found {
        Found::Script(script) | Found::IndexScript(script) => return FolderAnswer::Script(script),
        Found::NotRun(why) => return FolderAnswer::NotRun(why, plain(404, &mut exchange.response)),
        Found::File(_) | Found::Index(_) if !only_reads(&exchange.request) => refuse(405, exchange),
        Found::File(selected) | Found::Index(selected) => {
            let body = describe(selected, &exchange.request, &mut exchange.response);
            if folder.precompressed {
                exchange.response.headers.append("Vary", "Accept-Encoding");
            }
            body
        }
        Found::Listing(listing) => {
            let path = name_in(exchange.received_target()).unwrap_or_default();
            list(&listing, &path, &mut exchange.response)
        }
        Found::Nothing | Found::Unlisted => plain(404, &mut exchange.response),
        Found::Forbidden => plain(403, &mut exchange.response),
    })
}

fn only_reads(request: &RequestHead) -> bool {
    matches!(&*request.method, "GET" | "HEAD")
}

fn refuse(status: u16, exchange: &mut Exchange) -> FileBody {
    let body = plain(status, &mut exchange.response);
    if status == 405 {
        exchange.response.headers.append("Allow", "GET, HEAD");
    }
    body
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
