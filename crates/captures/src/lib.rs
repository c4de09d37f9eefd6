//! A live request, kept so that it can be played again.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

pub mod effects;
mod fate;
mod inputs;
mod texts;
mod traps;

pub use effects::{Assumptions, Effect, EffectResult};
pub use fate::{Action, Fate, Forwarded, Outcome};
pub use inputs::{Failure, Inputs, Message, Octets, Tls};
use phasegate_engine::trace::Step;
use phasegate_redact::could_be;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use texts::Texts;
pub use traps::{CaptureCommand, obey_capture};
pub use traps::{Traps, hand_in};

/// A request's inputs, and what a running proxy made of them.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Capture {
    version: u32,
    /// What its handling depended on.
    pub inputs: Inputs,
    /// What became of it.
    pub outcome: Outcome,
    /// What the phases did. A running proxy does not know which rules matched.
    pub steps: Vec<Step>,
    /// The names of the headers, arguments and fields whose values were replaced.
    pub redacted: Vec<String>,
    /// Whether a body was too long to be kept whole.
    #[serde(default)]
    pub is_cut: bool,
}

impl Capture {
    pub fn new(inputs: Inputs, outcome: Outcome, steps: Vec<Step>) -> Self {
        let mut capture =
            Self { version: VERSION, inputs, outcome, steps, redacted: Vec::new(), is_cut: false };
        let mut room = MAX_BODIES;
        let mut is_cut = false;
        let mut fit = |body: &mut Octets| {
            let fits = body.0.len() <= room;
            body.0.truncate(room);
            body.0.shrink_to_fit();
            room -= body.0.len();
            is_cut |= !fits;
            fits
        };
        pages(&mut capture.inputs).filter_map(|page| page.body.as_mut()).for_each(|body| _ = fit(body));
        capture.inputs.body_ended &= fit(&mut capture.inputs.body);
        if let Some(response) = &mut capture.outcome.response {
            response.body.take_if(|body| !fit(body));
        }
        Self { is_cut, ..capture }
    }

    /// Reads the captures of a file: JSON objects, one after another.
    pub fn read_all(text: &str) -> Result<Vec<Self>, String> {
        let read = |(value, number): (serde_json::Result<Value>, usize)| {
            let value = value.map_err(|error| format!("this is not JSON: {error}"))?;
            match value["version"].as_u64() {
                None => return Err(format!("entry {number} is no capture: it has no \"version\"")),
                Some(version) if version != u64::from(VERSION) => {
                    return Err(format!(
                        "capture {number} has version {version}, and this build reads {VERSION}"
                    ));
                }
                Some(_) => {}
            }
            let mut capture: Self =
                serde_json::from_value(value).map_err(|why| format!("capture {number}: {why}"))?;
            let Inputs { upstream, failure, .. } = &capture.inputs;
            let statuses = [upstream.as_ref().map(|it| it.status), failure.as_ref().map(|it| it.status)];
            if let Some(status) = statuses.into_iter().flatten().find(|status| !(100..600).contains(status)) {
                return Err(format!("capture {number}: {status} is no status"));
            }
            capture.inputs.is_recorded = capture.inputs.upstream.is_some();
            Ok(capture)
        };
        serde_json::Deserializer::from_str(text).into_iter().zip(1..).map(read).collect()
    }

    /// How a replay with `inputs` differs: the lines that only the live outcome has, and those that only the
    /// replay's has. Both are redacted in the same way first, since an older build may have hidden less.
    /// `Date`, `Content-Length`, `traceparent` and `Via` do not count.
    pub fn differences(&self, inputs: &Inputs, replayed: &Outcome) -> [Vec<String>; 2] {
        let mut captures = [self.clone(), Self::new(inputs.clone(), replayed.clone(), Vec::new())];
        captures.iter_mut().for_each(Self::redact);
        let outcomes = captures.each_ref().map(|capture| &capture.outcome);
        let has_bodies = outcomes.iter().all(|it| it.response.as_ref().is_some_and(|it| it.body.is_some()));
        let [live, replay] = outcomes.map(|outcome| facts(outcome, has_bodies));
        let only_live = live.iter().filter(|live| !replay.iter().any(|replay| could_be(live, replay)));
        let only_replay = replay.iter().filter(|replay| !live.iter().any(|live| could_be(live, replay)));
        [only_live.cloned().collect(), only_replay.cloned().collect()]
    }

    pub fn redact(&mut self) {
        let verdicts = self.inputs.effects.iter().filter_map(|effect| match effect.result {
            EffectResult::Verified(holds) => Some(holds),
            _ => None,
        });
        let verdict = verdicts.max();
        let texts =
            Texts { inputs: &mut self.inputs, outcomes: vec![&mut self.outcome], steps: &mut self.steps };
        self.redacted = texts.redact(verdict).into_names();
    }
}

fn pages(inputs: &mut Inputs) -> impl Iterator<Item = &mut Message> {
    inputs.effects.iter_mut().filter_map(|effect| match &mut effect.result {
        EffectResult::Fetched(page) => Some(page),
        _ => None,
    })
}

/// An outcome as lines that can be compared one by one.
fn facts(outcome: &Outcome, with_body: bool) -> Vec<String> {
    let headers = |side: &str, lines: &[Octets]| -> Vec<_> {
        let counts = |(name, _): &(&[u8], &[u8])| {
            !["date", "content-length", "traceparent", "via"]
                .iter()
                .any(|noise| name.eq_ignore_ascii_case(noise.as_bytes()))
        };
        let text = String::from_utf8_lossy;
        let headers = lines.iter().filter_map(Octets::as_header).filter(counts);
        headers
            .map(|(name, value)| format!("{side} header {}: {}", text(name).to_lowercase(), text(value)))
            .collect()
    };
    let named = [
        ("zone", &outcome.zone),
        ("answered by", &outcome.answered_by),
        ("replaced by", &outcome.replaced_by),
        ("to the legacy proxy:", &outcome.fallback),
    ];
    let mut facts: Vec<_> =
        named.iter().filter_map(|(words, it)| Some(format!("{words} {}", it.as_ref()?))).collect();
    facts.extend(outcome.response.as_ref().map(|response| format!("status {}", response.status)));
    if let Some(forwarded) = &outcome.upstream {
        facts.push(format!("to the upstream {}: {} {}", forwarded.name, forwarded.method, forwarded.target));
        facts.extend(headers("request", &forwarded.headers));
    }
    if let Some(response) = &outcome.response {
        facts.extend(headers("response", &response.headers));
        facts.extend(
            response.body.as_ref().filter(|_| with_body).map(|body| format!("body {:?}", body.text())),
        );
    }
    facts
}

const VERSION: u32 = 1;
/// Of one capture together. Written as JSON, they must fit in a message of the control socket.
const MAX_BODIES: usize = 2 << 20;
