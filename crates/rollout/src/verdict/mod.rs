//! Decides a bake from its samples. Nothing here reads a clock or does IO.

mod coverage;
mod estimate;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use estimate::{Estimate, View};

use crate::{
    metrics::{Sample, ServedBy, Window},
    plan::{Bound, Bounds, Control, Measure, Stage, Unit},
};

/// The samples of the changed instances and of the control, by instance.
pub(crate) type Samples<'a> = BTreeMap<&'a str, Vec<Sample>>;

/// The figures of the changed instances from before the change.
pub(crate) type Baseline = BTreeMap<String, Window>;

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// With the figures.
    Pass(Vec<String>),
    Fail(String),
    /// More time may settle it.
    Wait,
    Inconclusive(String),
}

/// What one bound says of one instance, from best to worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Within(String),
    Unsure(String),
    Breach(String),
}

/// Judges each changed instance alone, so that good ones cannot hide a bad one.
pub(crate) fn judge(stage: &Stage, samples: &Samples, baseline: &Baseline, now: Duration) -> Verdict {
    let witnesses = stage.witnesses();
    let control = Part::ALL.map(|part| {
        Window::pool(&Vec::from_iter(witnesses.iter().map(|name| part.of(samples.get(name), now))))
    });
    let mut findings = Vec::new();
    for name in stage.changed() {
        let own = Part::ALL.map(|part| part.of(samples.get(name), now));
        let case = Case {
            name,
            stage,
            own: &own,
            control: &control,
            baseline: baseline.get(name).filter(|_| stage.needs_baseline()),
            now,
        };
        findings.extend(stage.bounds.list.iter().filter_map(|bound| case.weigh(bound)));
        let subject = case.subject(Part::Whole);
        let lack = shortfall(name, samples.get(name), subject.requests(), stage.bake, &stage.bounds);
        let lack = lack.or_else(|| coverage::gap(name, subject, case.baseline, &stage.bounds));
        findings.extend(lack.map(Finding::Unsure));
    }
    let texts = |is_wanted: fn(&Finding) -> bool| {
        let wanted = findings.iter().filter(|it| is_wanted(it));
        let mut texts = Vec::from_iter(
            wanted.map(|(Finding::Within(it) | Finding::Unsure(it) | Finding::Breach(it))| it.clone()),
        );
        texts.dedup();
        texts
    };
    match findings.iter().max() {
        Some(Finding::Breach(_)) => Verdict::Fail(texts(|it| matches!(it, Finding::Breach(_))).join("; ")),
        Some(Finding::Unsure(_)) if now < stage.bake + stage.patience + grace(samples) => Verdict::Wait,
        Some(Finding::Unsure(_)) => {
            Verdict::Inconclusive(texts(|it| matches!(it, Finding::Unsure(_))).join("; "))
        }
        _ => Verdict::Pass(texts(|_| true)),
    }
}

/// Decides whether the samples taken before a change are enough to compare with.
pub(crate) fn judge_baseline(stage: &Stage, samples: &Samples, now: Duration) -> Verdict {
    let length = stage.bake.min(MAX_BASELINE);
    let lacking = stage.changed().into_iter().find_map(|name| {
        let window = Part::Whole.of(samples.get(name), now);
        shortfall(
            name,
            samples.get(name),
            View { window: &window, side: None }.requests(),
            length,
            &stage.bounds,
        )
    });
    match lacking {
        None => Verdict::Pass(Vec::new()),
        Some(_) if now < stage.bake + stage.patience + grace(samples) => Verdict::Wait,
        Some(why) => Verdict::Inconclusive(format!("before the change, {why}")),
    }
}

/// The metrics that a written bound needs and this sample lacks.
pub(crate) fn missing_metrics(bounds: &Bounds, sample: Sample) -> Vec<String> {
    let view = View { window: &Window::over(&[sample]), side: None };
    let needed = bounds.list.iter().filter(|bound| !bound.is_optional);
    let mut names = Vec::from_iter(needed.filter_map(|it| view.estimate(&it.measure, bounds.quantile).err()));
    names.dedup();
    names
}

fn shortfall(
    name: &str,
    samples: Option<&Vec<Sample>>,
    requests: f64,
    length: Duration,
    bounds: &Bounds,
) -> Option<String> {
    let span =
        samples.and_then(|all| Some(all.last()?.at.saturating_sub(all.first()?.at))).unwrap_or_default();
    if span < length {
        return Some(format!("the figures of {name} cover {span:.1?} of {length:.1?}"));
    }
    (requests < bounds.min_requests).then(|| too_few(name, requests, bounds))
}

fn too_few(name: &str, requests: f64, bounds: &Bounds) -> String {
    format!("{name} had {requests} requests, and min_requests is {}", bounds.min_requests)
}

/// Samples come in steps, so to cover a bake takes a step longer at each end, and one more to be read.
fn grace(samples: &Samples) -> Duration {
    let step = |all: &Vec<Sample>| match &all[..] {
        [first, second, ..] => second.at.saturating_sub(first.at),
        [first] => first.at,
        [] => Duration::ZERO,
    };
    samples.values().map(step).max().unwrap_or_default() * 3
}

#[derive(Clone, Copy)]
enum Part {
    Whole,
    Early,
    Late,
}

impl Part {
    const ALL: [Self; 3] = [Self::Whole, Self::Early, Self::Late];

    /// The first and the last third. Halves would not do: one stall can lie across their border.
    fn of(self, samples: Option<&Vec<Sample>>, now: Duration) -> Window {
        let samples = samples.map_or(&[][..], |it| it);
        let first_from = |time| samples.partition_point(|sample| sample.at < time);
        Window::over(match self {
            Self::Whole => samples,
            Self::Early => &samples[..(first_from(now / 3) + 1).min(samples.len())],
            Self::Late => &samples[first_from(now * 2 / 3).saturating_sub(1)..],
        })
    }
}

/// The evidence on one changed instance.
struct Case<'a> {
    name: &'a str,
    stage: &'a Stage,
    own: &'a [Window; 3],
    control: &'a [Window; 3],
    baseline: Option<&'a Window>,
    now: Duration,
}

impl Case<'_> {
    fn subject(&self, part: Part) -> View<'_> {
        let side = (self.stage.control == Control::Legacy).then_some(ServedBy::Phasegate);
        View { window: &self.own[part as usize], side }
    }

    fn estimate(&self, view: View, bound: &Bound) -> Result<Estimate, String> {
        view.estimate(&bound.measure, self.stage.bounds.quantile)
    }

    /// The control's figure over the same time, if it had enough requests over the whole of it.
    fn beside(&self, part: Part, bound: &Bound) -> Option<Estimate> {
        let of = |part: Part| match (&self.stage.control, &bound.measure) {
            (Control::Legacy, Measure::ErrorRate | Measure::ClientErrorRate | Measure::Latency) => {
                self.reference(View { window: &self.own[part as usize], side: Some(ServedBy::Legacy) }, bound)
            }
            (Control::Legacy, _) => None,
            _ => self.reference(View { window: &self.control[part as usize], side: None }, bound),
        };
        of(Part::Whole).filter(|whole| whole.count >= self.stage.bounds.min_requests).and_then(|_| of(part))
    }

    fn reference(&self, view: View, bound: &Bound) -> Option<Estimate> {
        let none = || Estimate { count: view.requests(), ..Estimate::default() };
        self.estimate(view, bound).ok().or_else(|| bound.is_optional.then(none))
    }

    fn weigh(&self, bound: &Bound) -> Option<Finding> {
        let (name, bounds) = (self.name, &self.stage.bounds);
        let own = match self.estimate(self.subject(Part::Whole), bound) {
            Ok(own) => own,
            Err(_) if bound.is_optional => return None,
            Err(metric) => return Some(Finding::Unsure(format!("{name} has no metric {metric}"))),
        };
        if own.count < bounds.min_requests {
            let what = if bound.measure == Measure::ShadowMismatches {
                format!("the shadow of {name}")
            } else {
                name.into()
            };
            return Some(Finding::Unsure(too_few(&what, own.count, bounds)));
        }
        let figure = format!("{} of {name} is {}", bound.measure, bound.measure.unit().show(own.value));
        let findings = [
            bound.max.map(|max| self.against_max(bound, own, max, &figure)),
            bound.is_relative().then(|| self.against_control(bound, own, &figure)).flatten(),
            bound.is_relative().then(|| self.against_baseline(bound, own, &figure)).flatten(),
        ];
        findings.into_iter().flatten().max()
    }

    fn against_max(&self, bound: &Bound, own: Estimate, max: f64, figure: &str) -> Finding {
        let text = format!("{figure} (limit {})", bound.measure.unit().show(max));
        let control = self.beside(Part::Whole, bound);
        if own.value <= max {
            Finding::Within(text)
        } else if control.is_some_and(|control| control.value > max && own.low <= control.high * ALIKE) {
            Finding::Unsure(format!("{text}, but the control is over the limit too"))
        } else {
            self.breach_if_sure(bound, own.low > max, text, |_| max)
        }
    }

    fn against_control(&self, bound: &Bound, own: Estimate, figure: &str) -> Option<Finding> {
        let Some(control) = self.beside(Part::Whole, bound) else {
            let text = format!("the control has too few requests, or no figure, for {}", bound.measure);
            return self.baseline.is_none().then_some(Finding::Unsure(text));
        };
        let show = |value| bound.measure.unit().show(value);
        let text = format!(
            "{figure} (control {}, limit {})",
            show(control.value),
            show(bound.limit_beside(control.value))
        );
        if !exceeds(own, control, bound) {
            return Some(Finding::Within(text));
        }
        let limit_in =
            |part| self.beside(part, bound).map_or(f64::INFINITY, |it| bound.limit_beside(it.value));
        Some(self.breach_if_sure(bound, own.low > bound.limit_beside(control.high), text, limit_in))
    }

    /// Times change as well as code, so a figure that is only worse than before is no breach. The exception is
    /// errors with no control at all: a pause would leave every request exposed to them.
    fn against_baseline(&self, bound: &Bound, own: Estimate, figure: &str) -> Option<Finding> {
        let is_cohort = self.stage.control == Control::Legacy;
        let has_control = self.beside(Part::Whole, bound).is_some();
        // Serving a request costs more than passing it on, and what legacy answers beside it says more.
        if is_cohort && (bound.measure == Measure::Cpu || has_control) {
            return None;
        }
        let before = self.reference(View { window: self.baseline?, side: None }, bound);
        let Some(before) = before.filter(|before| before.count >= self.stage.bounds.min_requests) else {
            let text = format!("there is nothing to compare {} of {} with", bound.measure, self.name);
            return (!has_control).then_some(Finding::Unsure(text));
        };
        let text = format!("{figure} (before the change {})", bound.measure.unit().show(before.value));
        let is_failing = matches!(bound.measure, Measure::ErrorRate | Measure::ClientErrorRate)
            && own.low > bound.limit_beside(before.high);
        Some(if is_failing && !has_control && self.now >= self.stage.bake / 2 {
            Finding::Breach(text)
        } else if exceeds(own, before, bound) {
            Finding::Unsure(format!("{text}, and no unchanged control can show whether the change is why"))
        } else {
            Finding::Within(text)
        })
    }

    /// One stall delays many requests at once, and a cache fills only once. So a time or a size must be out of
    /// bounds both early and late in at least half a bake. Errors count at once.
    fn breach_if_sure(
        &self,
        bound: &Bound,
        is_beyond_chance: bool,
        text: String,
        limit_in: impl Fn(Part) -> f64,
    ) -> Finding {
        // Growth adds up over the thirds, and an allocator's steps fall unevenly on them.
        let portion = if bound.measure == Measure::MemoryGrowth { 0.125 } else { 1.0 };
        let is_over = |part| {
            self.estimate(self.subject(part), bound).is_ok_and(|it| it.value > limit_in(part) * portion)
        };
        let is_lasting = matches!(bound.measure.unit(), Unit::Share)
            || (self.now >= self.stage.bake / 2 && is_over(Part::Early) && is_over(Part::Late));
        match (is_beyond_chance, is_lasting) {
            (true, true) => Finding::Breach(text),
            (true, false) => Finding::Unsure(format!("{text}, but not throughout the bake")),
            (false, _) => Finding::Unsure(format!("{text}, which could be chance")),
        }
    }
}

fn exceeds(own: Estimate, reference: Estimate, bound: &Bound) -> bool {
    // 24 ms and 26 ms fall in different buckets, and would read as twice as slow. The means tell.
    let is_blurred =
        own.bucket.zip(reference.bucket).is_some_and(|(own, other)| own.0 <= bound.limit_beside(other.1));
    let means_agree =
        own.mean.zip(reference.mean).is_some_and(|(own, other)| own <= bound.limit_beside(other));
    own.value > bound.limit_beside(reference.value) && !(is_blurred && means_agree)
}

/// Up to this ratio, a figure that is over its `max` together with the control's has the same cause.
const ALIKE: f64 = 2.0;
const MAX_BASELINE: Duration = Duration::from_secs(300);
