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
    let source = args.config.clone().map_or_else(|| from_flags(config_of(&args)), ConfigSource::File);
    serve(source, registry, extensions, |_| {})
}

pub(super) fn demo(
    listen: &str,
    admin: &str,
    registry: Arc<Registry>,
    extensions: Extensions,
) -> Result<u8, Failure> {
    let origin =
        demo::start_origin().map_err(|error| Failure::unable(format!("cannot start the origin: {error}")))?;
    serve(from_flags(demo::config(listen, admin, origin)), registry, extensions, |addresses| {
        _ = print(demo::guide(addresses))
    })
}

fn serve(
    source: ConfigSource,
    registry: Arc<Registry>,
    extensions: Extensions,
    on_ready: impl FnOnce(&[(String, String)]),
) -> Result<u8, Failure> {
    let is_file = matches!(source, ConfigSource::File(_));
    phasegate_server::run(registry, extensions, source, on_ready).map_err(|error| match error {
        RunError::Config(errors) if is_file => errors.into(),
        RunError::Probe(_) => Failure::wrong(error),
        error => Failure::unable(error),
    })
}

fn from_flags(text: String) -> ConfigSource {
    ConfigSource::Text { name: "(command line)".into(), text }
}

/// The config that the flags stand for. JSON's strings are TOML's too, so no flag can break out of its value.
fn config_of(args: &RunArgs) -> String {
    let key = |name: &str, value: &Option<String>| {
        value.as_ref().map_or(String::new(), |value| format!("{name} = {}\n", json!(value)))
    };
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
