//! How many of an access log's requests each block keeps on NGINX. No `rewrite` or `try_files` is followed.

use std::{collections::BTreeMap, fs::File, io, ops::ControlFlow, path::Path};

use phasegate_http_head::{host, path::read_plainly};
use phasegate_nginx_conf::{Conf, Line, Server};
use phasegate_recordings::{Options, Recorded};

use crate::Error;

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    pub(crate) served: u64,
    pub(crate) without_host: u64,
    pub(crate) skipped: u64,
    by_block: BTreeMap<Line, u64>,
}

impl Traffic {
    pub(crate) fn read(path: &Path, conf: &Conf) -> Result<Self, Error> {
        let unreadable = |source| phasegate_nginx_conf::Error::Unreadable { path: path.into(), source };
        let file = File::open(path).map_err(unreadable)?;
        let largest = conf.servers.iter().rev().max_by_key(|server| server.locations.len());
        let largest = largest.ok_or(Error::Unfit("the config has no HTTP server; leave out --access-log"))?;
        let mut traffic = Self::default();
        let mut options = Options::default();
        options.unsafe_methods = true;
        let read = phasegate_recordings::read(file, options, |entry| {
            if traffic.requests + traffic.skipped == MAX_LINES {
                return ControlFlow::Break(());
            }
            match entry.request.ok().filter(|request| request.url.target.starts_with(b"/")) {
                Some(request) => traffic.count(&request, conf, largest),
                None => traffic.skipped += 1,
            }
            ControlFlow::Continue(())
        });
        read.map_err(|error| unreadable(io::Error::other(error)))?;
        if traffic.requests == 0 { Err(Error::NotALog(path.into())) } else { Ok(traffic) }
    }

    fn count(&mut self, request: &Recorded, conf: &Conf, largest: &Server) {
        self.requests += 1;
        self.without_host += u64::from(request.url.authority.is_none());
        let server = server_of(request, conf).unwrap_or(largest);
        let target = String::from_utf8_lossy(&request.url.target);
        let uri = read_plainly(target.split('?').next().unwrap_or_default());
        let found = server.search(uri.as_bytes(), &mut |regex| regex.find(uri.as_bytes(), &mut Vec::new()));
        match found.ok().and_then(|found| found.location()).map(|at| &server.locations[at]) {
            Some(location) if !location.needs_nginx() => self.served += 1,
            location => *self.by_block.entry(location.map_or(server.line, |it| it.line)).or_default() += 1,
        }
    }

    pub(crate) fn share(&self, count: u64) -> String {
        format!("{:5.1}%", 100.0 * count as f64 / self.requests as f64)
    }

    /// A line for each block, the busiest first.
    pub(crate) fn ranked(&self, conf: &Conf) -> Vec<String> {
        let mut blocks = Vec::from_iter(&self.by_block);
        blocks.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let describe = |(line, count): (&Line, &u64)| {
            format!("{}  {}  {}", self.share(*count), conf.lines[*line].0, conf.lines[*line].1)
        };
        blocks.into_iter().map(describe).collect()
    }
}

/// A log that names no scheme is taken to be of TLS, wherever a server with that name has it.
fn server_of<'c>(request: &Recorded, conf: &'c Conf) -> Option<&'c Server> {
    let mut name = String::new();
    _ = host::normalize(request.url.authority.as_ref()?.as_bytes(), &mut name);
    let has_tls = !request.names_scheme || request.url.secure;
    let addresses = conf.addresses.iter().filter(|address| !address.is_stream);
    let address = addresses
        .rev()
        .max_by_key(|address| (address.named_server(&name).is_some(), address.has_tls == has_tls))?;
    conf.servers.get(address.named_server(&name).unwrap_or(address.default_server))
}

const MAX_LINES: u64 = 1_000_000;
