//! Times the phases of one request.

use std::time::Duration;

use phasegate_module::stage::StageId;

use super::{Event, Run};
use crate::Plan;

/// Notes when each phase of a request ran, by a clock that the host lends.
pub struct Stopwatch {
    clock: fn() -> Duration,
    laps: Vec<Lap>,
}

struct Lap {
    step: usize,
    first_event: usize,
    start: Duration,
    end: Duration,
}

/// A phase that got past its filters.
#[non_exhaustive]
pub struct TimedPhase<'a> {
    /// Its module's name.
    pub module: &'static str,
    /// Its own name.
    pub name: &'a str,
    /// Its stage.
    pub stage: StageId,
    /// When it began.
    pub start: Duration,
    /// When it was done, with every effect that it asked for.
    pub end: Duration,
    /// All that was reported from its start to that of the next phase.
    pub events: &'a [(&'static str, Event)],
}

impl Stopwatch {
    /// One that has timed nothing yet.
    pub fn new(clock: fn() -> Duration) -> Self {
        Self { clock, laps: Vec::new() }
    }
}

impl Run {
    /// The phases of `plan` that have run under [`Self::stopwatch`], in order.
    pub fn timed_phases<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = TimedPhase<'a>> {
        let laps = self.stopwatch.as_ref().map_or(&[][..], |stopwatch| &stopwatch.laps);
        laps.iter().enumerate().map(move |(at, lap)| {
            let phase = &plan.steps[lap.step].phase;
            let events = lap.first_event..laps.get(at + 1).map_or(self.events.len(), |next| next.first_event);
            TimedPhase {
                module: phase.module,
                name: &phase.info.name,
                stage: phase.info.stage,
                start: lap.start,
                end: lap.end,
                events: self.events.get(events).unwrap_or_default(),
            }
        })
    }

    #[inline]
    pub(super) fn start_lap(&mut self) {
        if let Some(stopwatch) = &mut self.stopwatch {
            let now = (stopwatch.clock)();
            stopwatch.laps.push(Lap {
                step: self.next - 1,
                first_event: self.events.len(),
                start: now,
                end: now,
            });
        }
    }

    /// Makes the present the end of the phase that began last.
    #[inline]
    pub(super) fn extend_lap(&mut self) {
        if let Some(stopwatch) = &mut self.stopwatch
            && let Some(lap) = stopwatch.laps.last_mut()
        {
            lap.end = (stopwatch.clock)();
        }
    }
}
