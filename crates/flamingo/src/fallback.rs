//! How many answers new got from legacy. They are legacy's own bytes, so only new's counter can tell.

use crate::{
    Fatal,
    client::Client,
    message::{Request, text},
};

#[derive(Clone, Copy)]
pub(crate) struct Served {
    by_legacy: u64,
    in_all: u64,
}

impl Served {
    pub(crate) async fn read(admin: &Client) -> Result<Self, Fatal> {
        let authority = admin.target.authority();
        let request =
            Request { method: "GET".into(), authority, target: b"/metrics".into(), ..Request::default() };
        let problem = |cause: String| Fatal::new(format!("{}/metrics: {cause}", admin.target));
        let answer = admin.send(&request).await.map_err(|failure| problem(failure.to_string()))?;
        let served = answer.body.whole().and_then(|body| Self::parse(&text(body)));
        served.ok_or_else(|| problem("it has no phasegate_requests_total; is this new's admin port?".into()))
    }

    fn parse(metrics: &str) -> Option<Self> {
        let mut served = None;
        for line in metrics.lines().filter_map(|line| line.strip_prefix("phasegate_requests_total{")) {
            let (labels, rest) = line.rsplit_once('}')?;
            let count = rest.split_whitespace().next()?.parse::<f64>().ok()? as u64;
            let served = served.get_or_insert(Self { by_legacy: 0, in_all: 0 });
            served.in_all = served.in_all.saturating_add(count);
            if labels.contains(r#"served_by="legacy""#) {
                served.by_legacy = served.by_legacy.saturating_add(count);
            }
        }
        served
    }

    /// The requests that fell back since `earlier`, and all that were served. `None` if the counters were reset.
    pub(crate) fn since(self, earlier: Self) -> Option<(u64, u64)> {
        self.by_legacy.checked_sub(earlier.by_legacy).zip(self.in_all.checked_sub(earlier.in_all))
    }
}
