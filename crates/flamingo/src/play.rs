//! Plays one case against one side.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use crate::{
    client::Client,
    finding::{Finding, Kind, Side},
    latency::Histogram,
    message::{Failure, Form, Request},
    origin::{ID_HEADER, Origin},
    suite::{
        Check, Defaults, EXCHANGE, Step, Test, Text, UNIQUE, Wanted,
        template::{self, Variables},
    },
    view::View,
};

/// A test of a suite, or a recorded request.
pub(crate) struct Case {
    /// The place among the inputs' [`crate::inputs::Unit`]s.
    pub(crate) unit: usize,
    /// The line or entry of its file.
    pub(crate) position: u64,
    pub(crate) work: Work,
}

pub(crate) enum Work {
    Test(Arc<Test>),
    Recorded { request: Request, status: Option<u16> },
}

/// One request, and what came of it.
pub(crate) struct Played {
    pub(crate) request: Request,
    pub(crate) outcome: Result<View, Failure>,
    pub(crate) unmet: Vec<Finding>,
}

impl Played {
    pub(crate) fn status(&self) -> Option<u16> {
        self.outcome.as_ref().ok().map(|view| view.answer.status)
    }
}

pub(crate) struct Player {
    pub(crate) side: Side,
    pub(crate) client: Client,
    pub(crate) stage: Rc<Stage>,
    pub(crate) figures: RefCell<Figures>,
}

/// What the sides share.
pub(crate) struct Stage {
    pub(crate) origin: Option<Origin>,
    pub(crate) defaults: Defaults,
    pub(crate) body_limit: usize,
}

#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) latency: Histogram,
    pub(crate) statuses: BTreeMap<u16, u64>,
    /// The host of the first request that got an answer.
    pub(crate) authority: Option<String>,
}

impl Player {
    /// Ends early at a step that leaves nothing to go on with.
    pub(crate) async fn play(&self, case: &Case) -> Vec<Played> {
        match &case.work {
            Work::Recorded { request, status } => {
                let mut played = self.send(request.clone(), &fresh_id()).await;
                if self.side == Side::Target && status.is_none_or(|status| status < 500) {
                    self.check(&mut played, &[Check::no_server_error()]);
                }
                vec![played]
            }
            Work::Test(test) => {
                let unique = fresh_id();
                let (mut all, mut own) = (Vec::new(), Variables::from([(UNIQUE.into(), unique.clone())]));
                for step in &test.steps {
                    let (mut played, goes_on) = self.step(step, &test.variables, &mut own).await;
                    // Each side was sent its own, so giving it back is no difference.
                    if let Ok(view) = &mut played.outcome {
                        view.replace(&unique, "${unique}");
                    }
                    all.push(played);
                    if !goes_on {
                        break;
                    }
                }
                all
            }
        }
    }

    /// Counts the answers towards this side's figures. Legacy's second ones are not counted, as they find warm caches.
    pub(crate) fn count(&self, all: &[Played]) {
        let mut figures = self.figures.borrow_mut();
        for played in all {
            let Ok(view) = &played.outcome else { continue };
            figures.authority.get_or_insert_with(|| played.request.authority.clone());
            figures.latency.record(view.answer.latency);
            *figures.statuses.entry(view.answer.status).or_default() += 1;
        }
    }

    async fn step(&self, step: &Step, shared: &Variables, own: &mut Variables) -> (Played, bool) {
        let id = fresh_id();
        own.insert(EXCHANGE.into(), id.clone());
        let prepared = {
            let mut fill = |text: &Text| template::expand(text, |name| template::find(name, &[own, shared]));
            step.request(&self.stage.defaults, &mut fill)
                .and_then(|request| Ok((request, step.expect.checks(&mut fill)?)))
        };
        let (request, mut checks) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                let outcome = Err(Failure::Unsendable(format!("with the captured values, {error}")));
                return (Played { request: Request::default(), outcome, unmet: Vec::new() }, false);
            }
        };
        // An error page lacks a text or a header as well as the right page does.
        let asks_for_nothing =
            checks.iter().all(|check| matches!(check.wanted, Wanted::Absent | Wanted::Lacking(_)));
        if self.side == Side::Target && (checks.is_empty() || asks_for_nothing && !step.foresees_its_status())
        {
            checks.push(Check::no_server_error());
        }
        let mut played = self.send(request, &id).await;
        self.check(&mut played, &checks);
        let Ok(view) = &played.outcome else { return (played, false) };
        for (name, field) in &step.capture {
            let Some(value) = view.lookup(field) else {
                let wanted = format!("a value to capture as {name}");
                played.unmet.push(Finding::new(field, Kind::Unmet(self.side), Some(wanted), None));
                return (played, false);
            };
            own.insert(name.clone(), value);
        }
        (played, true)
    }

    async fn send(&self, mut request: Request, id: &str) -> Played {
        let origin = self.stage.origin.as_ref().filter(|_| match &request.form {
            Form::Raw(bytes) => bytes.windows(id.len()).any(|window| window == id.as_bytes()),
            _ => true,
        });
        let own_headers = request.headers.0.len();
        if let Some(origin) = origin {
            origin.watch(id);
            request.headers.push(ID_HEADER, id);
        }
        let answer = self.client.send(&request).await;
        request.headers.0.truncate(own_headers);
        let upstream = origin.map(|origin| origin.take(id));
        let outcome = answer.map(|mut answer| {
            answer.upstream = upstream;
            View::new(&request, answer, self.stage.body_limit)
        });
        Played { request, outcome, unmet: Vec::new() }
    }

    fn check(&self, played: &mut Played, checks: &[Check]) {
        let Ok(view) = &played.outcome else { return };
        for check in checks.iter().filter(|check| !check.holds(view)) {
            let found = match &*check.field {
                "body" => Some(view.body_summary()),
                field if field.starts_with("json") => view.json_field(field),
                field => view.lookup(field),
            };
            played.unmet.push(Finding::new(
                &check.field,
                Kind::Unmet(self.side),
                Some(check.describe()),
                found,
            ));
        }
    }
}

fn fresh_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
