//! Plays a case on each side, and hands what is wrong to the tally.

use std::{cell::RefCell, rc::Rc};

use crate::compare::allowed;
use crate::{
    Fatal,
    compare::{Ignore, differences},
    coverage::Coverage,
    finding::{Finding, Kind, Side},
    message::text,
    play::{Case, Played, Player, Work},
    report::{Reproducer, Secrets, side_by_side},
    tally::{Evidence, Record, Replay, Tally},
};

pub(crate) struct Judge {
    pub(crate) legacy: Option<Player>,
    /// Or the only target.
    pub(crate) new: Player,
    pub(crate) ignore: Vec<Ignore>,
    pub(crate) secrets: Secrets,
    pub(crate) reproducer: Reproducer,
    pub(crate) tally: RefCell<Tally>,
    pub(crate) coverage: RefCell<Coverage>,
}

impl Judge {
    pub(crate) fn players(&self) -> impl Iterator<Item = &Player> {
        self.legacy.iter().chain([&self.new])
    }

    pub(crate) async fn try_case(self: Rc<Self>, case: Case) -> Result<(), Fatal> {
        let (steps, can_repeat) = match &self.legacy {
            Some(legacy) => self.compare(legacy, &case).await,
            None => (self.run(&case).await, false),
        };
        let has_suspect =
            steps.iter().flat_map(|step| &step.findings).any(|it| matches!(it.kind, Kind::Suspect { .. }));
        let replay = (can_repeat && has_suspect).then_some(match case.work {
            Work::Test(_) => Replay::Test,
            Work::Recorded { request, .. } => Replay::Recorded(request),
        });
        self.tally.borrow_mut().add(&Record { unit: case.unit, position: case.position, replay, steps })
    }

    async fn run(&self, case: &Case) -> Vec<Evidence> {
        let all = self.new.play(case).await;
        self.new.count(&all);
        self.coverage.borrow_mut().add(case, &all);
        let evidence = |(at, played): (usize, &Played)| {
            let failed = played.outcome.as_ref().err().map(|failure| {
                let side = Side::Target;
                failure_finding(
                    if failure.is_before_sending() { Kind::NoVerdict(Some(side)) } else { Kind::Unmet(side) },
                    played,
                )
            });
            self.evidence(at, played.unmet.iter().cloned().chain(failed).collect(), &[played])
        };
        all.iter().enumerate().filter_map(evidence).collect()
    }

    /// Also says whether the case may be played again.
    async fn compare(&self, legacy: &Player, case: &Case) -> (Vec<Evidence>, bool) {
        let (once, own_rules) = match &case.work {
            Work::Test(test) => (test.once, &test.ignore[..]),
            Work::Recorded { .. } => (false, &[][..]),
        };
        let before = legacy.play(case).await;
        let new = self.new.play(case).await;
        let is_whole = !matches!(&case.work, Work::Test(test) if test.steps.len() > before.len());
        let can_repeat =
            !once && is_whole && before.iter().all(|it| it.request.is_safe() && it.outcome.is_ok());
        let after = if can_repeat { legacy.play(case).await } else { Vec::new() };
        legacy.count(&before);
        self.new.count(&new);
        self.coverage.borrow_mut().add(case, &new);

        let evidence = |(at, (before, new)): (usize, (&Played, &Played))| {
            let mut findings = self.differences(before, new, after.get(at), own_rules);
            findings.extend(shared_failure(before, new, after.get(at)));
            findings.extend(before.unmet.iter().chain(&new.unmet).cloned());
            self.evidence(at, findings, &[before, new])
        };
        (before.iter().zip(&new).enumerate().filter_map(evidence).collect(), can_repeat)
    }

    fn differences(
        &self,
        before: &Played,
        new: &Played,
        after: Option<&Played>,
        own_rules: &[Ignore],
    ) -> Vec<Finding> {
        let connection =
            |kind| vec![Finding::new("connection", kind, Some(outcome(before)), Some(outcome(new)))];
        match (&before.outcome, &new.outcome) {
            (Ok(before), Ok(new)) => {
                let mut tally = self.tally.borrow_mut();
                let mut findings =
                    differences(before, new, after.and_then(|it| it.outcome.as_ref().ok()), &mut tally.noise);
                findings.retain(|finding| {
                    let rule = self.ignore.iter().chain(own_rules).find(|rule| rule.covers(finding));
                    let allowed = allowed(finding, before, new).map(|words| Ignore(words.into()));
                    let rule = rule.or(allowed.as_ref());
                    // The first value of any random field is held as stuck, so that is no difference to count.
                    if let Some(rule) = rule.filter(|_| finding.kind != Kind::Stuck) {
                        *tally.ignored.entry(rule.clone()).or_default() += 1;
                    }
                    rule.is_none()
                });
                findings
            }
            (Err(_), Err(_)) => connection(Kind::NoVerdict(None)),
            (Err(failure), _) if failure.is_before_sending() => {
                vec![failure_finding(Kind::NoVerdict(Some(Side::Legacy)), before)]
            }
            (_, Err(failure)) if failure.is_before_sending() => {
                vec![failure_finding(Kind::NoVerdict(Some(Side::New)), new)]
            }
            _ => connection(Kind::Changed),
        }
    }

    /// `sides` is in the order of [`Self::players`].
    fn evidence(&self, step: usize, mut findings: Vec<Finding>, sides: &[&Played]) -> Option<Evidence> {
        if findings.is_empty() {
            return None;
        }
        findings.truncate(MAX_FINDINGS + 1);
        // What was dropped must not pass for noise.
        if let Some(Finding { kind: kind @ (Kind::Suspect { .. } | Kind::Stuck), .. }) =
            findings.get_mut(MAX_FINDINGS)
        {
            *kind = Kind::Changed;
        }
        let secrets = self.secrets.with_those_of(sides);
        let reproduce = |(player, played): (&Player, &&Played)| {
            (player.side, self.reproducer.command(&played.request, &player.client.target, &secrets))
        };
        let rows = match sides {
            [legacy, new] if self.tally.borrow_mut().wants_rows(&findings) => {
                side_by_side(legacy, new, &findings, &secrets)
            }
            _ => Vec::new(),
        };
        let request = &sides[0].request;
        Some(Evidence {
            step,
            status: sides.last().and_then(|played| played.status()),
            request: secrets
                .show("", &format!("{} {}{}", request.method, request.authority, text(&request.target))),
            commands: self
                .players()
                .zip(sides)
                .filter(|(_, it)| !it.request.authority.is_empty())
                .map(reproduce)
                .collect(),
            findings,
            rows,
            secrets,
        })
    }
}

/// Legacy failed once and answered once. That new failed too does not show that it can answer.
fn shared_failure(before: &Played, new: &Played, after: Option<&Played>) -> Option<Finding> {
    let (legacy, new) = ([before.status()?, after?.status()?], new.status()?);
    let good =
        legacy.into_iter().find(|&status| status < 500).filter(|_| new >= 500 && legacy.contains(&new))?;
    Some(Finding::new("status", Kind::Unsettled, Some(good.to_string()), Some(new.to_string())))
}

fn failure_finding(kind: Kind, played: &Played) -> Finding {
    Finding::new("connection", kind, Some("an answer".into()), Some(outcome(played)))
}

fn outcome(played: &Played) -> String {
    played.outcome.as_ref().map_or_else(ToString::to_string, |view| format!("status {}", view.answer.status))
}

const MAX_FINDINGS: usize = 1000;
