//! What a run has left unchecked. Finding nothing wrong is a pass only if there is no such gap.

use std::collections::BTreeMap;

use crate::{
    inputs::Unit,
    play::{Case, Played, Work},
};

/// How far the cases of each unit got. Two sides that turn every request away are alike, and that proves nothing.
#[derive(Default)]
pub(crate) struct Coverage(BTreeMap<usize, Reached>);

#[derive(Clone, Copy, Default)]
struct Reached {
    cases: u64,
    /// With an error that nobody expected, or without the success that was recorded.
    missed: u64,
    /// With a 4xx, where nothing says what the status should be.
    refused: u64,
}

impl Coverage {
    /// `played` is from new, or the only target.
    pub(crate) fn add(&mut self, case: &Case, played: &[Played]) {
        let reached = self.0.entry(case.unit).or_default();
        reached.cases += 1;
        let Some(status) = played.last().and_then(Played::status) else { return };
        let recorded = match &case.work {
            Work::Test(test) if test.steps[played.len() - 1].foresees_its_status() => return,
            Work::Test(_) => None,
            Work::Recorded { status, .. } => status.filter(|&status| status >= 200),
        };
        match (recorded, status) {
            (_, 502..=504) => reached.missed += 1,
            (Some(recorded), _) if recorded == status => {}
            (_, 500..) | (Some(..300), 300..=303 | 305..) | (Some(..400), 400..) => reached.missed += 1,
            (None, 400..) => reached.refused += 1,
            _ => {}
        }
    }

    pub(crate) fn gaps(&self, units: &[Unit]) -> Vec<String> {
        let mut files = BTreeMap::<_, Reached>::new();
        let mut all = Reached::default();
        for (&unit, reached) in &self.0 {
            files.entry(&units[unit].path).or_default().add(reached);
            all.add(reached);
        }
        let mut gaps = Vec::new();
        for (path, Reached { cases, missed, .. }) in files {
            if missed * 2 > cases {
                gaps.push(format!(
                    "{missed} of {cases} answers for {} were 5xx, or not the success that was recorded; is the origin \
                     up? See also --host and --send-credentials",
                    path.display()
                ));
            }
        }
        // A few may be a look at the error page itself.
        if all.cases >= 10 && all.refused > 0 && all.missed + all.refused == all.cases {
            gaps.push(
                "every answer was an error; do the targets serve this host to this client? See --host".into(),
            );
        }
        if all.cases == 0 {
            gaps.push("there was nothing to send".into());
        }
        gaps
    }
}

impl Reached {
    fn add(&mut self, other: &Self) {
        self.cases += other.cases;
        self.missed += other.missed;
        self.refused += other.refused;
    }
}
