//! The commands that serve.

use std::sync::Arc;

use phasegate_config::ConfigSource;
use phasegate_engine::Registry;
use phasegate_proxy::Extensions;
use phasegate_server::RunError;
use serde_json::json;

use super::{Failure, args::RunArgs, print};
use crate::demo;

pub(super) fn run(args: RunArgs, registry: Arc<Registry>, extensions: Extensions) -> Result<u8, Failure> {
    let source = match (&args.config, &args.nginx) {
        (Some(file), _) => ConfigSource::File(file.clone()),
        (None, Some(conf)) => from_flags(nginx_table(conf, args.prefix.as_deref())? + &beside_nginx(&args)),
        (None, None) => from_flags(config_of(&args)),
    };
    serve(source, args.take_sockets, registry, extensions, |_| {})
}

pub(super) fn demo(
    listen: &str,
    admin: &str,
    registry: Arc<Registry>,
    extensions: Extensions,
) -> Result<u8, Failure> {
    let origin =
        demo::start_origin().map_err(|error| Failure::unable(format!("cannot start the origin: {error}")))?;
    serve(from_flags(demo::config(listen, admin, origin)), None, registry, extensions, |addresses| {
        _ = print(demo::guide(addresses))
    })
}

fn serve(
    source: ConfigSource,
    share_with: Option<std::path::PathBuf>,
    registry: Arc<Registry>,
    extensions: Extensions,
    on_ready: impl FnOnce(&[(String, String)]),
) -> Result<u8, Failure> {
    let is_file = !matches!(&source, ConfigSource::Text { text, .. } if !text.starts_with("[nginx]"));
    phasegate_server::run(registry, extensions, source, share_with, on_ready).map_err(|error| match error {
        RunError::Config(errors) if is_file => errors.into(),
        RunError::Probe(_) => Failure::wrong(error),
        error => Failure::unable(error),
    })
}

pub(super) fn from_flags(text: String) -> ConfigSource {
    ConfigSource::Text { name: phasegate_engine::config::Source::COMMAND_LINE.into(), text }
}

pub(super) fn nginx_table(
    conf: &std::path::Path,
    prefix: Option<&std::path::Path>,
) -> Result<String, Failure> {
    conf.metadata().map_err(|error| Failure::unable(format!("cannot read {}: {error}", conf.display())))?;
    let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
    Ok(format!("[nginx]\n{}{}", key("conf", &Some(text(conf))), key("prefix", &prefix.map(text))))
}

/// What the other flags of `run --nginx` stand for.
fn beside_nginx(args: &RunArgs) -> String {
    let mut config =
        format!("[server]\n{}{}", key("admin", &args.admin), key("access_log", &args.access_log));
    if args.legacy.is_some() {
        config += &format!(
            "[legacy]\n{}{}",
            key("address", &args.legacy),
            key("client_address", &args.client_address)
        );
    }
    if let Some(address) = &args.legacy_tls {
        // It has our own certificates, which are not for the address that we reach it by.
        config += &format!(
            "tls_address = {}\ntls.verify = false\n",
            json!(format!("https://{}", address.trim_start_matches("https://")))
        );
    }
    config
}

fn key(name: &str, value: &Option<String>) -> String {
    value.as_ref().map_or(String::new(), |value| format!("{name} = {}\n", json!(value)))
}

/// The config that the flags stand for. JSON's strings are TOML's too, so no flag can break out of its value.
fn config_of(args: &RunArgs) -> String {
    let with_scheme = |url: &String| {
        if url.contains("://") || url.starts_with("unix:") { url.clone() } else { format!("http://{url}") }
    };
    let certificates = args
        .cert
        .as_ref()
        .map(|cert| format!("certificates = [{{ cert = {}, key = {} }}]\n", json!(cert), json!(args.key)));
    let servers = json!(args.upstream.iter().map(with_scheme).collect::<Vec<_>>());
    let destination = match args.legacy {
        Some(_) => format!(
            "[legacy]\n{}{}",
            key("address", &args.legacy),
            key("client_address", &args.client_address)
        ),
        None => format!(
            "[upstreams.app]\nservers = {servers}\n[zones.default]\nhosts = ['*']\nupstream = 'app'\n"
        ),
    };
    [
        "[server]\n",
        &key("admin", &args.admin),
        &key("access_log", &args.access_log),
        if args.cert.is_some() {
            "[[listeners]]\nname = 'https'\n"
        } else {
            "[[listeners]]\nname = 'http'\n"
        },
        &key("address", &args.listen),
        &certificates.unwrap_or_default(),
        &destination,
    ]
    .concat()
}
