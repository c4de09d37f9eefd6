//! The verbs and flags of the command line.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use phasegate_engine::Share;
use phasegate_module::config::TimeSpan;

/// A reverse proxy that you extend with typed, IO-free modules
#[derive(Parser)]
#[command(name = "phasegate", version, after_help = EXIT_CODES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Serve traffic
    Run(RunArgs),
    /// Validate a config without serving it
    Check {
        /// The main config file
        #[arg(short, long, value_name = "FILE", required_unless_present = "nginx", conflicts_with = "nginx")]
        config: Option<PathBuf>,
        /// An nginx.conf. It passes if it needs no NGINX
        #[arg(long, value_name = "FILE")]
        nginx: Option<PathBuf>,
        /// With --nginx: where its relative paths start, like NGINX's -p
        #[arg(long, value_name = "DIR", requires = "nginx")]
        prefix: Option<PathBuf>,
        /// Treat warnings as errors
        #[arg(long)]
        strict: bool,
        /// Succeed even if files in zones_dir are wrong, as `run` does
        #[arg(long, conflicts_with = "strict")]
        main_only: bool,
    },
    /// Swap the config in the running process
    Reload {
        #[command(flatten)]
        file: ConfigFile,
        /// Read only this zone
        #[arg(long, value_name = "NAME")]
        zone: Option<String>,
    },
    /// Hand over to a new process, without dropping a connection
    Restart {
        #[command(flatten)]
        file: ConfigFile,
        /// The binary to run, now and in later restarts [default: the path that the process was started by]
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
        /// How long the new process may take [default: server.restart_timeout]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<TimeSpan>,
    },
    /// Stop the running process, and wait until it has finished its requests
    Stop {
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Start NGINX on the running process's sockets, so that stopping Phasegate then drops no connection
    GiveSockets {
        #[command(flatten)]
        file: ConfigFile,
        /// NGINX's command line
        #[arg(last = true, value_name = "COMMAND", default_value = "nginx")]
        command: Vec<String>,
    },
    /// Show the running process, and older ones that are still draining
    Status {
        #[command(flatten)]
        file: ConfigFile,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the cohorts' shares, or change one in the running process
    Cohort {
        #[command(flatten)]
        file: ConfigFile,
        /// The cohort
        name: Option<String>,
        /// The percentage that Phasegate takes from now on, also after a restart
        #[arg(value_name = "PERCENT")]
        share: Option<Share>,
        /// Return to the share in the config
        #[arg(long, requires = "name", conflicts_with = "share")]
        reset: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what shadow mode has found, grouped by cause
    Mismatches {
        #[command(flatten)]
        file: ConfigFile,
        /// Then start the list afresh
        #[arg(long)]
        clear: bool,
        /// Print JSON, with the latest mismatches one by one
        #[arg(long)]
        json: bool,
    },
    /// Remove responses from the running process's cache
    Purge(super::purge::PurgeArgs),
    /// Show what a config does with one request, phase by phase. Nothing is sent
    Explain(Box<super::explain::ExplainArgs>),
    /// Record requests from the running process, for `explain --capture`
    Capture(super::capture::CaptureArgs),
    /// Replay recorded traffic through two configs, and report what they treat differently. Nothing is sent
    Diff(super::diff::DiffArgs),
    /// List this binary's phases in running order
    Modules {
        /// Show which module affects which
        #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "dot", ignore_case = true)]
        graph: Option<GraphFormat>,
        /// The main config file that has the zone
        #[arg(short, long, value_name = "FILE", requires = "zone")]
        config: Option<PathBuf>,
        /// Show only this zone's, with what its rules and templates read
        #[arg(long, value_name = "NAME", requires = "config")]
        zone: Option<String>,
    },
    /// Print a JSON Schema of the main file, with this binary's modules, for editors
    Schema {
        /// Print that of a tenant's file instead
        #[arg(long)]
        zone: bool,
    },
    /// Write a config that runs an nginx.conf, and report what in it needs NGINX
    Import(super::import::ImportArgs),
    /// Serve a small built-in site through five of the stock modules
    Demo {
        /// Where to listen
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
        listen: String,
        /// Where to serve /metrics and /healthz
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9901")]
        admin: String,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages
    Man {
        /// The folder to write them to
        dir: PathBuf,
    },
}

#[derive(Args)]
pub(super) struct ConfigFile {
    /// The main config file
    #[arg(short = 'c', long = "config", value_name = "FILE")]
    pub(super) path: PathBuf,
}

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true).args(["config", "listen", "nginx"])))]
#[command(group(ArgGroup::new("destination").args(["upstream", "legacy"])))]
pub(super) struct RunArgs {
    /// The main config file
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["upstream", "legacy", "client_address", "cert", "key", "admin", "access_log"])]
    pub(super) config: Option<PathBuf>,
    /// An nginx.conf, to serve as it is
    #[arg(long, value_name = "FILE", conflicts_with_all = ["upstream", "cert", "key"])]
    pub(super) nginx: Option<PathBuf>,
    /// With --nginx: where its relative paths start, like NGINX's -p
    #[arg(long, value_name = "DIR", requires = "nginx")]
    pub(super) prefix: Option<PathBuf>,
    /// Share the listening sockets of the process that this pid file names, if it runs
    #[arg(long, value_name = "PIDFILE")]
    pub(super) take_sockets: Option<PathBuf>,
    /// Without a file: where to listen, such as 127.0.0.1:8080, :80 or unix:PATH
    #[arg(long, value_name = "ADDR", requires = "destination")]
    pub(super) listen: Option<String>,
    /// Without a file: the server for every request. Repeat it for several
    #[arg(long, value_name = "URL")]
    pub(super) upstream: Vec<String>,
    /// Without a file: the proxy that gets every request unchanged. With --nginx, only those that need NGINX
    #[arg(long, value_name = "ADDR")]
    pub(super) legacy: Option<String>,
    /// With --nginx and --legacy: where that NGINX listens for TLS
    #[arg(long, value_name = "ADDR", requires = "legacy", requires = "nginx")]
    pub(super) legacy_tls: Option<String>,
    /// With --legacy: how that proxy learns each client's address
    #[arg(long, value_name = "HOW", conflicts_with = "upstream", value_parser = ["proxy_protocol", "header", "none"], ignore_case = true)]
    pub(super) client_address: Option<String>,
    /// Without a file: serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "key")]
    pub(super) cert: Option<String>,
    /// Without a file: the certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(super) key: Option<String>,
    /// Without a file: where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDR")]
    pub(super) admin: Option<String>,
    /// Without a file: "stdout" or a path for the access log
    #[arg(long, value_name = "TARGET")]
    pub(super) access_log: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum GraphFormat {
    Dot,
    Mermaid,
    Json,
}

const EXIT_CODES: &str = "Exit codes: 0 success; 1 the config is wrong, or the reload or restart failed; \
                          2 the command could not run.";
