//! How many answers new got from legacy. They are legacy's own bytes, so only new's counter can tell.

use std::time::{Duration, Instant};

use crate::{
    Fatal,
    client::Client,
    message::{Failure, Form, Request, text},
    report::Fallback,
};

/// Without an admin port, adds to `gaps` unless new is known to be no Phasegate, and so to have no fallback.
/// `authority` is a name under which it has answered.
pub(crate) async fn uncounted(new: &Client, authority: &str, gaps: &mut Vec<String>) -> Fallback {
    let advice = "add --new-admin URL, or new_admin in flamingo.toml";
    match is_phasegate(new, authority).await {
        Ok(false) => return Fallback::unknown("give --new-admin URL to count them"),
        Ok(true) => gaps.push(format!("new is a Phasegate, so its answers may all be legacy's; {advice}")),
        Err(failure) => gaps.push(format!("it is not known whether new can fall back ({failure}); {advice}")),
    }
    Fallback::unknown("only new's admin port counts them")
}

/// Phasegate adds nothing to what it passes on. But it refuses an unknown version of HTTP by itself, before any zone
/// could change the answer, and other servers word that differently.
async fn is_phasegate(new: &Client, authority: &str) -> Result<bool, Failure> {
    let head = format!("OPTIONS * HTTP/9.9\r\nHost: {authority}\r\n\r\n");
    let request = Request {
        method: "OPTIONS".into(),
        authority: authority.into(),
        form: Form::Raw(head.into()),
        ..Request::default()
    };
    match new.send(&request).await {
        Ok(answer) => Ok(answer.status == 400 && answer.body.whole() == Some(b"400 Bad Request\n")),
        Err(Failure::Closed | Failure::CutShort | Failure::Malformed(_)) => Ok(false),
        Err(failure) => Err(failure),
    }
}

/// New's admin port, and what it had counted before the run.
pub(crate) struct Admin {
    client: Client,
    before: Served,
}

#[derive(Clone, Copy)]
struct Served {
    by_legacy: u64,
    in_all: u64,
}

impl Admin {
    pub(crate) async fn watch(client: Client) -> Result<Self, Fatal> {
        Ok(Self { before: Served::read(&client).await?, client })
    }

    /// Adds to `gaps` unless at least half of the run's `answers` are known to be new's own. Other clients' requests
    /// are counted too, so each one that fell back is taken to be the run's.
    pub(crate) async fn fallback(self, answers: u64, gaps: &mut Vec<String>) -> Fallback {
        let Served { by_legacy, in_all } = match self.served(answers).await {
            Ok(served) => served,
            Err(error) => {
                gaps.push("it is not known whether new's answers were its own".into());
                return Fallback::unknown(&error.to_string());
            }
        };
        if by_legacy.saturating_mul(2) > answers {
            gaps.push(format!(
                "{by_legacy} answers came from legacy, and the run had {answers}; do new's zones serve these hosts and \
                 paths? See --host"
            ));
        } else if in_all.saturating_sub(by_legacy).saturating_mul(2) < answers {
            gaps.push(format!(
                "{} counted {in_all} of {answers} answers; is it new's admin port?",
                self.client.target
            ));
        }
        Fallback::counted(by_legacy, in_all)
    }

    /// A request is counted when it has ended, which may be a moment after its answer has arrived.
    async fn served(&self, answers: u64) -> Result<Served, Fatal> {
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            let served = Served::read(&self.client).await?.since(self.before);
            let served = served.ok_or_else(|| Fatal::new("new's counters were reset during the run"))?;
            if served.in_all >= answers || Instant::now() > deadline {
                return Ok(served);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Served {
    async fn read(admin: &Client) -> Result<Self, Fatal> {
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

    /// `None` if the counters were reset.
    fn since(self, earlier: Self) -> Option<Self> {
        let by_legacy = self.by_legacy.checked_sub(earlier.by_legacy)?;
        Some(Self { by_legacy, in_all: self.in_all.checked_sub(earlier.in_all)? })
    }
}
