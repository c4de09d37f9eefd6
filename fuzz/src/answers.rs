use phasegate_acme::fuzzing::certificate;
use phasegate_flamingo::fuzzing::{frames, responses};
use phasegate_fleet::fuzzing::etcd;
use phasegate_net::dial::fuzz_answer;
use phasegate_restart::fuzzing::message;
use phasegate_rollout::fuzzing::metrics;
use phasegate_telemetry::fuzzing::collector;

use crate::choose;

/// What another process sends. The first line names the parser, whose rule stands beside it.
pub fn answers(input: &[u8]) -> bool {
    match choose(input) {
        ("acme", input) => certificate(input),
        ("collector", input) => collector(input),
        ("control", input) => message(input),
        ("dns", input) => fuzz_answer(input),
        ("etcd", input) => etcd(input),
        ("metrics", input) => str::from_utf8(input).is_ok_and(metrics),
        ("responses", input) => responses(input),
        ("websocket", input) => frames(input),
        _ => false,
    }
}
