//! What can run inside NGINX. These are lists of what is allowed, so that whatever the config or the module API
//! gains is refused here until this host has learnt it.

use phasegate_engine::{Mode, Plan, config::Node};
use phasegate_module::{
    config::ConfigError,
    host::{Port, PortKind},
    stage::StageId,
};

/// What `phasegate.load` was told.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) passes_unknown_hosts: bool,
    /// NGINX's config has a variable for the upstream's name.
    pub(crate) takes_upstream: bool,
    /// It has one for the target, and so can forward that byte for byte.
    pub(crate) takes_target: bool,
}

const MAIN_KEYS: &[&str] = &["version", "server", "upstreams", "tenants", "zones"];
const SERVER_KEYS: &[&str] = &["zones_dir", "trusted_proxies", "fetch_deny"];
const ZONE_KEYS: &[&str] = &["hosts", "upstream", "lists", "modules"];

/// They describe the proxy's process and connections, as nginx.conf does NGINX's. One file can thus serve both.
const MAIN_KEYS_OF_THE_PROXY: &[&str] = &["listeners", "acme", "limits", "legacy", "cohorts"];
const SERVER_KEYS_OF_THE_PROXY: &[&str] = &[
    "workers",
    "control",
    "admin",
    "admin_hosts",
    "access_log",
    "access_log_format",
    "state_dir",
    "probe",
    "restart_timeout",
    "drain_timeout",
    "drain_grace",
    "stop_timeout",
    "keep_first_pid",
];

const INPUTS: &[&str] = &[
    "Method",
    "Host",
    "Path",
    "Query",
    "Target",
    "RequestHeaders",
    "ClientIp",
    "ClientCertificate",
    "Secure",
    "RequestId",
    "Now",
    "Fields",
    "RawPath",
    "ReceivedTarget",
    "HttpVersion",
    "IsInternal",
    "Body",
    "Status",
    "ResponseHeaders",
    "Responder",
];
const OUTPUTS: &[&str] = &[
    "Respond",
    "SetPath",
    "SetRawPath",
    "SetQuery",
    "RequestHeader",
    "ResponseHeader",
    "TransformBody",
    "Metric",
    "LogField",
    "Count",
    "Authenticated",
    "Digest",
    "Sign",
    "Random",
];

pub(crate) fn check_main_keys(root: Node<'_>) -> Result<(), ConfigError> {
    let check = |table: Node<'_>, keys: &[&str]| match table.entries()?.find(|(key, _)| !lists(keys, key)) {
        Some((key, _)) => {
            let unknown = ConfigError::unknown("key", &key, keys.iter().copied());
            Err(key.error(format!("inside NGINX, this is an {unknown}")))
        }
        None => Ok(()),
    };
    check(root, &[MAIN_KEYS, MAIN_KEYS_OF_THE_PROXY].concat())?;
    root.child("server")
        .map_or(Ok(()), |server| check(server, &[SERVER_KEYS, SERVER_KEYS_OF_THE_PROXY].concat()))
}

pub(crate) fn check_zone_keys(zone: Node<'_>) -> Result<(), ConfigError> {
    for (key, value) in zone.entries()?.filter(|(key, _)| !lists(ZONE_KEYS, key)) {
        let advice = match &*key.to_ascii_lowercase() {
            "mode" if value.read::<Mode>()? == Mode::Serve => continue,
            "protocol" if value.read::<String>()?.eq_ignore_ascii_case("http") => continue,
            "max_body_size" => "use client_max_body_size in nginx.conf",
            "client_certificates" => "use ssl_verify_client in nginx.conf",
            _ => "it needs the Phasegate proxy",
        };
        return Err(key.error(format!("{:?} is not supported inside NGINX; {advice}", *key)));
    }
    Ok(())
}

/// `zone` is the table that `plan` was compiled from.
pub(crate) fn check_phases(plan: &Plan, zone: Node<'_>, options: Options) -> Result<(), ConfigError> {
    for (module, phase) in plan.declarations() {
        let mut ports = phase.inputs.iter().chain(&phase.outputs);
        let Some((port, why)) = ports.find_map(|port| Some((port, objection(port, phase.stage, options)?)))
        else {
            continue;
        };
        let mut modules = zone.child("modules").map(Node::entries).transpose()?.into_iter().flatten();
        let error = ConfigError::new(format!(
            "the module {module:?} cannot run inside NGINX: its {} phase uses {}, {why}",
            phase.stage.name(),
            port.name
        ));
        return Err(match modules.find(|(name, _)| name.eq_ignore_ascii_case(module)) {
            Some((name, _)) => error.at(&name),
            None => error,
        });
    }
    Ok(())
}

fn objection(port: &Port, stage: StageId, options: Options) -> Option<&'static str> {
    match &*port.name {
        _ if matches!(port.kind, PortKind::Value(_)) => None,
        name if INPUTS.contains(&name) || OUTPUTS.contains(&name) => None,
        "Fetch" | "Verify" => (stage > StageId::Error).then_some("and NGINX cannot wait that late"),
        "UseUpstream" => (!options.takes_upstream).then_some("so give phasegate.load an upstream_variable"),
        _ => Some("which needs the Phasegate proxy"),
    }
}

fn lists(keys: &[&str], key: &str) -> bool {
    keys.iter().any(|listed| listed.eq_ignore_ascii_case(key))
}
