//! `phasegate purge`: removes responses from a running proxy's cache.

use clap::{ArgGroup, Args};
use phasegate_config::control_path;
use phasegate_restart::Client;
use phasegate_server::{ControlCommand, PurgeRequest};
use serde_json::json;

use super::{Failure, args::ConfigFile, complain, count, print};

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["urls", "prefix", "tag", "all"])))]
pub(super) struct PurgeArgs {
    #[command(flatten)]
    file: ConfigFile,
    /// The zone [default: the one that serves each URL's host]
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// A URL, or with --zone a path on any of its hosts
    #[arg(value_name = "URL")]
    urls: Vec<String>,
    /// Every URL that starts with this one. Repeat it for several
    #[arg(long, value_name = "URL")]
    prefix: Vec<String>,
    /// Every response with this in Cache-Tag or Surrogate-Key. Repeat it for several
    #[arg(long, value_name = "TAG", requires = "zone")]
    tag: Vec<String>,
    /// Everything in the zone
    #[arg(long, requires = "zone", conflicts_with_all = ["urls", "prefix", "tag"])]
    all: bool,
}

pub(super) fn run(args: PurgeArgs) -> Result<u8, Failure> {
    if let Some(url) = args.urls.iter().chain(&args.prefix).find(|url| url.contains('*')) {
        complain("warning", format!("the * in {url:?} is no wildcard; --prefix takes how the URLs start"));
    }
    let mut request = PurgeRequest::default();
    request.zone = args.zone;
    request.all = args.all;
    request.urls = args.urls;
    request.prefixes = args.prefix;
    request.tags = args.tag;
    let answer =
        Client::new(control_path(&args.file.path)?).command(json!(ControlCommand::Purge(request)))?;
    let removed = serde_json::from_value(answer).map_err(Failure::unable)?;
    print(format!("purged {}\n", count(removed, "response")))
}
