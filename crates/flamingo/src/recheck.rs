//! Takes the noise out of the findings, once the run is over.
//!
//! That a field varies for one request says little about another: `json.total` may count visitors here, and be a
//! price there. So the noise of the run only tells which differences are worth a second look. Such a request is sent
//! again, until legacy shows that the value varies for it too.

use std::{rc::Rc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    Fatal,
    compare::{Likeness, Noise, Values, varies_like},
    finding::{Finding, Kind},
    inputs::Unit,
    judge::Judge,
    play::{Case, Played, Work},
    tally::{Record, Replay},
};

/// Gives each record back to the tally, without its noise.
pub(crate) async fn settle_all(judge: &Rc<Judge>, units: &[Unit], concurrency: usize) -> Result<(), Fatal> {
    let mut records = judge.tally.borrow_mut().records()?;
    let not_before = Instant::now() + CLOCK_TICK;
    let mut asking = JoinSet::new();
    let mut confirmed = 0;
    loop {
        if asking.len() < concurrency
            && let Some(mut record) = records.next().transpose()?
        {
            let unit = &units[record.unit];
            let doubts = sort_out(&mut record, &judge.tally.borrow().noise);
            match case(&mut record, unit).filter(|_| !doubts.is_empty() && confirmed < MAX_CONFIRMED) {
                Some(case) => {
                    _ = asking.spawn_local(ask_again(judge.clone(), case, record, doubts, not_before))
                }
                None => {
                    conclude(&mut record, doubts);
                    judge.tally.borrow_mut().count(&record, unit);
                }
            }
            continue;
        }
        let Some(asked) = asking.join_next().await else { return Ok(()) };
        let (mut record, doubts) = asked.map_err(|error| Fatal::new(error.to_string()))?;
        confirmed += usize::from(doubts.iter().any(Doubt::is_confirmed));
        conclude(&mut record, doubts);
        judge.tally.borrow_mut().count(&record, &units[record.unit]);
    }
}

/// A difference that looks like noise which was seen elsewhere.
struct Doubt {
    /// Its place in [`Record::steps`].
    evidence: usize,
    finding: Finding,
    /// The further rounds in which both sides gave the field, and legacy's did not vary where new's had differed.
    steady_rounds: u32,
    /// Those of them in which new differed again.
    differing_rounds: u32,
}

/// Drops what is noise, leaves what is a difference, and returns the rest.
fn sort_out(record: &mut Record, noise: &Noise) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    for (evidence, step) in record.steps.iter_mut().enumerate() {
        for finding in std::mem::take(&mut step.findings) {
            let likeness = match (finding.kind, &finding.first, &finding.second) {
                (Kind::Stuck, ..) if !noise.is_stuck(&finding.field) => continue,
                (Kind::Suspect { .. }, Some(legacy), Some(new)) => {
                    noise.likeness(&finding.field, legacy, new)
                }
                _ => Likeness::Unlike,
            };
            match likeness {
                Likeness::Unlike => step.findings.push(finding),
                // Every answer has its own id and time, so without this no POST could be compared.
                Likeness::Long if record.replay.is_none() => {}
                _ => doubts.push(Doubt { evidence, finding, steady_rounds: 0, differing_rounds: 0 }),
            }
        }
    }
    doubts
}

fn case(record: &mut Record, unit: &Unit) -> Option<Case> {
    let work = match record.replay.take()? {
        Replay::Test => Work::Test(unit.test.clone()?),
        Replay::Recorded(request) => Work::Recorded { request, status: None },
    };
    Some(Case { unit: record.unit, position: record.position, work })
}

/// Returns the doubts that legacy has not shown to be noise.
async fn ask_again(
    judge: Rc<Judge>,
    case: Case,
    record: Record,
    mut doubts: Vec<Doubt>,
    not_before: Instant,
) -> (Record, Vec<Doubt>) {
    sleep_until(not_before).await;
    for _ in 0..ROUNDS {
        let Some(legacy) = judge.legacy.as_ref().filter(|_| !doubts.is_empty()) else { break };
        let sides = [legacy.play(&case).await, judge.new.play(&case).await];
        let noise = &judge.tally.borrow().noise;
        for (at, evidence) in record.steps.iter().enumerate() {
            let [legacy, new] = sides.each_ref().map(|side| values(side.get(evidence.step), evidence.status));
            if let Some((legacy, new)) = legacy.zip(new) {
                doubts.retain_mut(|doubt| doubt.evidence != at || doubt.outlasts(&legacy, &new, noise));
            }
        }
    }
    (record, doubts)
}

/// An answer with another status, such as a rate limit's, says nothing about the first one's fields.
fn values(played: Option<&Played>, status: Option<u16>) -> Option<Values<'_>> {
    played.filter(|played| played.status() == status)?.outcome.as_ref().ok().map(Values::of)
}

fn conclude(record: &mut Record, doubts: Vec<Doubt>) {
    for doubt in doubts {
        let kind = match doubt.steady_rounds {
            _ if doubt.is_confirmed() => Kind::Changed,
            // New has mostly agreed since: the value is one that rarely varies.
            ROUNDS => continue,
            _ => Kind::Unsettled,
        };
        record.steps[doubt.evidence].findings.push(Finding { kind, ..doubt.finding });
    }
}

impl Doubt {
    /// Takes in one more answer from each side. False if legacy has now varied where new differed.
    fn outlasts(&mut self, legacy: &Values<'_>, new: &Values<'_>, noise: &Noise) -> bool {
        let finding = &self.finding;
        let (Some(first), Some(first_of_new), Some(later), Some(later_of_new)) =
            (&finding.first, &finding.second, legacy.get(finding), new.get(finding))
        else {
            return true;
        };
        // A line that has moved is not a line that varies.
        if later != first && noise.likeness(&finding.field, first, later) == Likeness::Unlike {
            return true;
        }
        self.steady_rounds += 1;
        self.differing_rounds += u32::from(!varies_like(first, later, later_of_new));
        !varies_like(first, later, first_of_new)
    }

    fn is_confirmed(&self) -> bool {
        self.differing_rounds >= ENOUGH_TO_CONFIRM
    }
}

/// If both sides draw a value by the same chance, then legacy gives one throughout and new another this often for
/// about one request in a million, at the worst.
const ROUNDS: u32 = 32;
const ENOUGH_TO_CONFIRM: u32 = 12;
/// A time in seconds has moved on by then.
const CLOCK_TICK: Duration = Duration::from_millis(1100);
/// The run has failed by then, and more requests would only load the targets.
const MAX_CONFIRMED: usize = 100;
