//! The command line. Results go to stdout, everything else to stderr.

mod args;
mod capture;
mod control;
mod diff;
mod explain;
mod give_sockets;
mod import;
mod purge;
mod serve;

use std::{
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use args::{Cli, Command, GraphFormat};
use clap::{CommandFactory, Parser};
use phasegate_config::{ConfigErrors, ConfigSource, Summary};
use phasegate_engine::{Graph, Modules, Registry};
use phasegate_proxy::Extensions;

pub(crate) fn main(modules: Modules, extensions: Extensions) -> ExitCode {
    let command = Cli::parse().command;
    let registry = modules.into_registry().map_err(Failure::wrong);
    match registry.and_then(|registry| dispatch(command, registry, extensions)) {
        Ok(code) => code.into(),
        Err(Failure { code, message }) => {
            complain("error", message);
            code.into()
        }
    }
}

fn dispatch(command: Command, registry: Arc<Registry>, extensions: Extensions) -> Result<u8, Failure> {
    extensions.effects.check(registry.calls()).map_err(Failure::wrong)?;
    match command {
        Command::Run(args) => serve::run(args, registry, extensions),
        Command::Demo { listen, admin } => serve::demo(&listen, &admin, registry, extensions),
        Command::Check { config, nginx, prefix, strict, main_only } => match nginx {
            Some(conf) => check(
                &conf,
                serve::from_flags(serve::nginx_table(&conf, prefix.as_deref())?),
                registry,
                strict,
                main_only,
            ),
            None => {
                let file = config.unwrap_or_default();
                check(&file, ConfigSource::File(file.clone()), registry, strict, main_only)
            }
        },
        Command::Reload { file, zone } => control::reload(&file.path, zone),
        Command::Restart { file, binary, timeout } => {
            control::restart(&file.path, binary.as_deref(), timeout.map(|span| span.0))
        }
        Command::Stop { file } => control::stop(&file.path),
        Command::GiveSockets { file, command } => give_sockets::run(&file.path, &command),
        Command::Status { file, json } => control::status(&file.path, json),
        Command::Cohort { file, name, share, reset, json } => {
            control::cohort(&file.path, name, reset.then_some(None).or(share.map(Some)), json)
        }
        Command::Mismatches { file, clear, json } => control::mismatches(&file.path, clear, json),
        Command::Purge(args) => purge::run(args),
        Command::Explain(args) => explain::run(&args, registry),
        Command::Capture(args) => capture::run(args),
        Command::Diff(args) => diff::run(&args, registry),
        Command::Modules { graph, config, zone } => modules(registry, graph, config.zip(zone)),
        Command::Schema { zone: false } => print(format!("{:#}\n", phasegate_config::main_schema(&registry))),
        Command::Schema { zone: true } => print(format!("{:#}\n", phasegate_config::zone_schema(&registry))),
        Command::Import(args) => import::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "phasegate", &mut script);
            print(String::from_utf8_lossy(&script))
        }
        Command::Man { dir } => {
            let written =
                std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(Cli::command(), &dir));
            written
                .map(|()| 0)
                .map_err(|error| Failure::unable(format!("cannot write to {}: {error}", dir.display())))
        }
    }
}

/// `zone` is a main file and the name of one of its zones.
fn modules(
    registry: Arc<Registry>,
    format: Option<GraphFormat>,
    zone: Option<(PathBuf, String)>,
) -> Result<u8, Failure> {
    let load = |(file, name): (PathBuf, String)| {
        phasegate_explain::Offline::load(registry.clone(), ConfigSource::File(file))?
            .zone(&name)
            .map_err(Failure::wrong)
    };
    let zone = zone.map(load).transpose()?;
    let graph = zone.as_deref().map_or_else(|| Graph::new(&registry), Graph::of_zone);
    print(match format {
        None => graph.to_string(),
        Some(GraphFormat::Dot) => graph.dot(),
        Some(GraphFormat::Mermaid) => graph.mermaid(),
        Some(GraphFormat::Json) => graph.json(),
    })
}

fn check(
    file: &std::path::Path,
    source: ConfigSource,
    registry: Arc<Registry>,
    strict: bool,
    main_only: bool,
) -> Result<u8, Failure> {
    let name = file.display().to_string();
    let summary = phasegate_config::check(registry, source)?;
    if main_only {
        return print(format!("{name}: the main file is valid\n"));
    }
    show_problems(&summary, if strict { "error" } else { "warning" });
    // `--strict` is for pipelines, which rarely run on the machine that will serve.
    if !strict {
        summary.machine_warnings.iter().for_each(|warning| complain("warning", warning));
    }
    if !summary.zone_errors.is_empty() || (strict && !summary.warnings.is_empty()) {
        return Ok(1);
    }
    print(format!("{name}: valid, {}\n", count(summary.zones as u64, "zone")))
}

fn show_problems(summary: &Summary, warnings_as: &str) {
    summary.notices.iter().for_each(|notice| complain("notice", notice));
    summary.warnings.iter().for_each(|warning| complain(warnings_as, warning));
    summary.zone_errors.iter().for_each(|error| complain("error", error));
}

/// A message for stderr and an exit code.
struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    /// The thing that was checked or tried is wrong.
    fn wrong(message: impl Display) -> Self {
        Self { code: 1, message: message.to_string() }
    }

    /// The command could not run.
    fn unable(message: impl Display) -> Self {
        Self { code: 2, message: message.to_string() }
    }
}

impl From<ConfigErrors> for Failure {
    fn from(errors: ConfigErrors) -> Self {
        if errors.is_unreadable() { Self::unable(errors) } else { Self::wrong(errors) }
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(result: impl Display) -> Result<u8, Failure> {
    match write!(io::stdout(), "{result}").and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::unable(format!("cannot write: {error}")))
        }
        _ => Ok(0),
    }
}

fn complain(level: &str, message: impl Display) {
    _ = writeln!(io::stderr(), "{level}: {message}");
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
