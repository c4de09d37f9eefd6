//! What a zone with `protocol = "tcp"` may hold. A connection has an address and nothing else of a request, so
//! whatever would look at more is refused here, and does not run against empty fields.

use phasegate_module::{
    Text,
    config::{ConfigError, Spanned},
    host::{Port, PortKind},
    stage::StageId,
};
use serde::Deserialize;

use super::Node;
use crate::plan::Step;

/// A zone's `protocol`.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum ZoneProtocol {
    #[default]
    Http,
    /// Modules judge a flow of datagrams as they do a connection.
    #[serde(alias = "udp")]
    Tcp,
}

pub(super) fn check_keys(zone: Node<'_>) -> Result<(), ConfigError> {
    let is_for_http = |key: &str| !KEYS.iter().any(|known| key.eq_ignore_ascii_case(known));
    if let Some((key, _)) = zone.entries()?.find(|(key, _)| is_for_http(key)) {
        return Err(key.error(format!(r#"{:?} has no use in a zone with protocol = "tcp" or "udp""#, *key)));
    }
    match zone.child("upstream") {
        Some(_) => Ok(()),
        None => Err(zone.spot().error(r#"the key "upstream" is missing"#)),
    }
}

/// Raw bytes to an HTTP upstream would pass by the rules of every zone that guards it.
pub(super) fn check_upstream(
    name: &Spanned<String>,
    is_tcp: bool,
    [http, tcp]: [&[Text]; 2],
) -> Result<(), ConfigError> {
    let (of_other_kind, problem) = match is_tcp {
        true => (http, r#"speaks HTTP; a zone with protocol = "tcp" needs one with tcp:// servers"#),
        false => (tcp, r#"takes TCP connections; only a zone with protocol = "tcp" can use it"#),
    };
    if of_other_kind.binary_search_by(|other| (**other).cmp(name)).is_ok() {
        return Err(name.error(format!("the upstream {:?} {problem}", **name)));
    }
    Ok(())
}

pub(super) fn check_step(step: &Step) -> Result<(), ConfigError> {
    let module = step.phase.module;
    let phase = &step.phase.info;
    let beyond = |ports: &[Port], allowed: &[&str]| {
        let fits = |port: &&Port| matches!(port.kind, PortKind::Value(_)) || allowed.contains(&&*port.name);
        ports.iter().find(|port| !fits(port)).map(|port| port.name.clone())
    };
    let why = match beyond(&phase.inputs, INPUTS).or_else(|| beyond(&phase.outputs, OUTPUTS)) {
        _ if !matches!(phase.stage, StageId::Normalize | StageId::Protect) => {
            format!("runs in stage {}", phase.stage.name())
        }
        Some(port) => format!("uses {port}"),
        None => return Ok(()),
    };
    Err(ConfigError::new(format!(
        "the module {module:?} cannot work on a TCP connection: its phase {} {why}, \
         and a connection has only protect phases that judge its address",
        phase.name
    )))
}

const KEYS: &[&str] = &["protocol", "hosts", "upstream", "lists", "modules"];
/// The rule language holds `Fields` to those that a connection has.
const INPUTS: &[&str] = &["ClientIp", "Fields", "Now", "RequestId"];
const OUTPUTS: &[&str] = &["Count", "LogField", "Metric", "Respond"];
