//! Gathers samples until there is a verdict. A bake that is cut short begins again: nobody watched the gap.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{Halt, Run};
use crate::{
    instance::{Instance, Trouble},
    metrics::{Reader, Sample, Window},
    plan::{Move, Plan, Stage},
    verdict::{Baseline, Samples, Verdict, judge, judge_baseline},
};

impl Run<'_> {
    pub(super) fn baseline(&self, plan: &Plan, stage: &Stage, reader: &Reader) -> Result<Baseline, Halt> {
        let (samples, _) =
            self.watch(plan, stage, reader, &[], |samples, now| judge_baseline(stage, samples, now))?;
        Ok(samples.iter().map(|(name, samples)| (name.to_string(), Window::over(samples))).collect())
    }

    pub(super) fn bake(&self, plan: &Plan, stage: &Stage, reader: &Reader) -> Result<(), Halt> {
        let confirm = |it: &Move| {
            Instance { access: &plan.instances[&it.instance].access, shell: self.shell }.confirm(&it.change)
        };
        let at_first = stage.moves.iter().map(confirm).collect::<Result<Vec<_>, _>>()?;
        self.wait(stage.warm_up)?;
        let decide = |samples: &Samples, now| judge(stage, samples, &self.state.baseline, now);
        let watched = self.watch(plan, stage, reader, &stage.witnesses(), decide);
        // An instance that has crashed gives no figures, or fresh and healthy ones.
        if matches!(watched, Ok(_) | Err(Halt::Trouble(Trouble::Unknown(_)))) {
            for (it, earlier) in stage.moves.iter().zip(&at_first) {
                if confirm(it)?.has_crashed_since(earlier) {
                    return Err(Trouble::Failed(format!(
                        "{} was started afresh during the bake",
                        it.instance
                    ))
                    .into());
                }
            }
        }
        let (_, figures) = watched?;
        self.emit("figures", &figures.join("\n    "));
        Ok(())
    }

    fn watch<'s>(
        &self,
        plan: &Plan,
        stage: &'s Stage,
        reader: &Reader,
        witnesses: &[&'s str],
        decide: impl Fn(&Samples, Duration) -> Verdict,
    ) -> Result<(Samples<'s>, Vec<String>), Halt> {
        let names = [&stage.changed(), witnesses].concat();
        let (started, mut samples, mut scrapes) = (Instant::now(), Samples::new(), BTreeMap::new());
        let mut blind_looks = 0;
        loop {
            let mut blind = None;
            for (&name, taken) in names.iter().zip(reader.read_all(&names, &stage.bounds)) {
                match taken {
                    Ok(taken) => {
                        let is_new =
                            taken.scrape.is_none_or(|it| scrapes.insert(name, it.clone()) != Some(it));
                        // Prometheus may still hold a scrape from before the change.
                        if let Some(at) = taken.at.checked_duration_since(started).filter(|_| is_new) {
                            samples.entry(name).or_default().push(Sample { at, reading: taken.reading });
                        }
                    }
                    Err(_) if witnesses.contains(&name) => {}
                    Err(why) => blind = Some(why),
                }
            }
            blind_looks = if blind.is_some() { blind_looks + 1 } else { 0 };
            match (decide(&samples, started.elapsed()), blind) {
                (Verdict::Fail(why), _) => return Err(Trouble::Failed(why).into()),
                (_, Some(why)) if blind_looks >= MAX_BLIND_LOOKS => return Err(why.into()),
                (Verdict::Pass(figures), None) => return Ok((samples, figures)),
                (Verdict::Inconclusive(why), None) => return Err(format!("inconclusive: {why}").into()),
                _ => self.wait(plan.interval)?,
            }
        }
    }

    fn wait(&self, length: Duration) -> Result<(), Halt> {
        let started = Instant::now();
        while self.store.request().is_none() {
            let Some(left) = length.checked_sub(started.elapsed()) else { return Ok(()) };
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        Err(Halt::Interrupted)
    }
}

/// One lost scrape is common, and costs nothing: counters carry over it.
const MAX_BLIND_LOOKS: u32 = 3;
