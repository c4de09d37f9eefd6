//! `phasegate import`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::Args;
use phasegate_import::{Error, Options};

use super::{Failure, print};

#[derive(Args)]
pub(super) struct ImportArgs {
    /// nginx.conf, or a file of bare server or location blocks
    nginx_conf: PathBuf,
    /// Where NGINX will listen for plain HTTP
    #[arg(long, value_name = "ADDR")]
    legacy: String,
    /// Where Phasegate will listen for plain HTTP
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Where NGINX will listen for TLS
    #[arg(long, value_name = "ADDR", requires = "listen_tls")]
    legacy_tls: Option<String>,
    /// Where Phasegate will listen for TLS
    #[arg(long, value_name = "ADDR", requires = "legacy_tls")]
    listen_tls: Option<String>,
    /// Rank what stays on NGINX by its share of this log's requests
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Translate limit_req into the nearest sliding window, rather than leave it to NGINX
    #[arg(long)]
    approximate_limits: bool,
    /// Move the servers of the stream block to Phasegate, with their ports
    #[arg(long)]
    streams: bool,
}

pub(super) fn run(args: ImportArgs) -> Result<u8, Failure> {
    let mut options = Options::new(&args.listen, &args.legacy);
    options.tls = args.listen_tls.zip(args.legacy_tls);
    options.access_log = args.access_log;
    options.approximate_limits = args.approximate_limits;
    options.streams = args.streams;
    let imported = phasegate_import::import(&args.nginx_conf, &options).map_err(|error| match error {
        Error::Unreadable { .. } | Error::Address(_) => Failure::unable(error),
        _ => Failure::wrong(error),
    })?;
    _ = io::stderr().write_all(imported.report.as_bytes());
    print(imported.config)
}
