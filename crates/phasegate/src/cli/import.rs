//! `phasegate import`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::Args;
use phasegate_import::Options;

use super::{Failure, print};

#[derive(Args)]
pub(super) struct ImportArgs {
    /// NGINX's main config file
    nginx_conf: PathBuf,
    /// Where its relative paths start, like NGINX's -p
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Write a copy of the config, for NGINX to stand behind Phasegate. Keep it in the same folder
    #[arg(long, value_name = "FILE")]
    write_nginx: Option<PathBuf>,
    /// Where that NGINX will listen for plain HTTP [default: 127.0.0.1:18080]
    #[arg(long, value_name = "ADDR")]
    legacy: Option<String>,
    /// Where that NGINX will listen for TLS [default: the next port]
    #[arg(long, value_name = "ADDR")]
    legacy_tls: Option<String>,
    /// Take over only NGINX's main plain port, and listen here for it
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The same for its main TLS port
    #[arg(long, value_name = "ADDR")]
    listen_tls: Option<String>,
    /// Beside those two, take over the ports of the stream block
    #[arg(long)]
    streams: bool,
    /// Rank what stays on NGINX by its share of this log's requests
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
}

pub(super) fn run(args: ImportArgs) -> Result<u8, Failure> {
    let mut options = Options::default();
    options.prefix = args.prefix;
    options.listen = args.listen;
    options.listen_tls = args.listen_tls;
    options.streams = args.streams;
    options.legacy = args.legacy;
    options.legacy_tls = args.legacy_tls;
    options.copy = args.write_nginx.clone();
    options.access_log = args.access_log;
    let imported = phasegate_import::import(&args.nginx_conf, &options).map_err(|error| {
        if error.is_of_arguments() { Failure::unable(error) } else { Failure::wrong(error) }
    })?;
    if let Some((path, text)) = args.write_nginx.zip(imported.behind) {
        phasegate_import::write_copy(&path, &text)
            .map_err(|error| Failure::unable(format!("cannot write {}: {error}", path.display())))?;
    }
    _ = io::stderr().write_all(imported.report.as_bytes());
    print(imported.config)
}
