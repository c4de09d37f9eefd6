//! The command line.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use phasegate_module::config::{ByteSize, TimeSpan};
use phasegate_recordings::{Url, UrlError};
use serde::Serialize;

use crate::{
    client::{Target, TlsFiles},
    compare::Ignore,
    message::Protocol,
};

/// Tests a proxy, compares two, and rolls a change out in stages.
#[derive(Parser)]
#[command(name = "flamingo", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) verb: Verb,
}

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Check one target against suites or recorded traffic
    #[command(after_help = EXIT_CODES)]
    Run {
        /// Where every connection goes [default: `new` in the folder's flamingo.toml]
        #[arg(long, value_name = "URL")]
        target: Option<Target>,
        /// The target's admin port, to count the answers that came through fallback
        #[arg(long, value_name = "URL")]
        new_admin: Option<Target>,
        #[command(flatten)]
        common: Common,
    },
    /// Send the same requests to legacy and to new, and report where they differ
    #[command(after_help = EXIT_CODES)]
    Compare {
        #[command(flatten)]
        pair: Pair,
        #[command(flatten)]
        common: Common,
    },
    Rollout(phasegate_rollout::RolloutArgs),
    /// Serve the built-in origin alone, until interrupted
    Origin {
        /// Such as 127.0.0.1:3000
        #[arg(long, value_name = "ADDR")]
        listen: SocketAddr,
    },
}

/// The verbs that play cases.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Run,
    Compare,
}

#[derive(Args, Default)]
pub(crate) struct Pair {
    /// The proxy whose answers are right [default: from the folder's flamingo.toml]
    #[arg(long, value_name = "URL")]
    pub(crate) legacy: Option<Target>,
    /// The proxy that is to replace it [default: from the folder's flamingo.toml]
    #[arg(long, value_name = "URL")]
    pub(crate) new: Option<Target>,
    /// New's admin port, to count the answers that came through fallback. A Phasegate gets no pass without it
    #[arg(long, value_name = "URL")]
    pub(crate) new_admin: Option<Target>,
    /// Leave out a field, such as header.server or json.items[].id; `*` is any text
    #[arg(long, value_name = "FIELD")]
    pub(crate) ignore: Vec<Ignore>,
}

#[derive(Args)]
pub(crate) struct Common {
    /// Suites (*.toml), access logs, HAR files, URL lists, folders of these, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    pub(crate) inputs: Vec<PathBuf>,
    /// The host of requests that name none [default: localhost]
    #[arg(long, value_parser = host)]
    pub(crate) host: Option<String>,
    /// Play only the tests that have one of these tags
    #[arg(long = "tag", value_name = "TAG")]
    pub(crate) tags: Vec<String>,
    /// Set a variable of the suites
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    pub(crate) variables: Vec<(String, String)>,
    /// Serve the built-in origin here, and check what the targets send it
    #[arg(long, value_name = "ADDR")]
    pub(crate) origin: Option<SocketAddr>,
    /// For requests that name none
    #[arg(long, default_value = "http1")]
    pub(crate) protocol: Protocol,
    #[command(flatten)]
    pub(crate) tls: TlsFiles,

    /// Also replay recorded requests that may change something, such as POST
    #[arg(long, help_heading = "Care")]
    pub(crate) unsafe_methods: bool,
    /// Replay recorded cookies, Authorization and the like
    #[arg(long, help_heading = "Care")]
    pub(crate) send_credentials: bool,
    /// Write credentials into reports and curl lines
    #[arg(long, help_heading = "Care")]
    pub(crate) show_secrets: bool,

    /// How many tests are under way at once
    #[arg(long, help_heading = "Limits", value_name = "N", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=50_000))]
    pub(crate) concurrency: u32,
    /// At most this many requests a second to each target
    #[arg(long, help_heading = "Limits", value_name = "N")]
    pub(crate) rate: Option<NonZeroU32>,
    /// For connecting, and again for a whole answer
    #[arg(long, help_heading = "Limits", value_name = "DURATION", default_value = "30s")]
    pub(crate) timeout: TimeSpan,
    /// A larger body, as sent or decompressed, is compared only by its digest
    #[arg(long, help_heading = "Limits", value_name = "SIZE", default_value = "8MiB")]
    pub(crate) max_body: ByteSize,

    /// Write the report as JSON
    #[arg(long, help_heading = "Reports", value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// Write the report as JUnit XML
    #[arg(long, help_heading = "Reports", value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// Write the report as one self-contained page
    #[arg(long, help_heading = "Reports", value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

pub(crate) fn host(text: &str) -> Result<String, UrlError> {
    Url::check_authority(text.as_bytes())
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

const EXIT_CODES: &str =
    "Exit codes: 0 passed; 1 a failure or difference; 2 no verdict, or the command could not run.";
