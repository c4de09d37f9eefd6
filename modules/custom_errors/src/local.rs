//! The pages that the zone itself has: in a folder, or behind one of its routes.

use phasegate_module::prelude::*;

use crate::{CustomErrors, MatchedRule};

/// Answers with the page at the `path` of the [`MatchedRule`].
#[doc(hidden)]
pub struct ServeLocalPage;

impl Phase for ServeLocalPage {
    type Module = CustomErrors;
    type Stage = stage::Error;
    type Inputs = (Value<MatchedRule>, Fields, Status);
    type Outputs = (FindFile, InternalRedirect, Respond, Metric);
    const FILTERS: &[Filter<Self>] =
        &[Filter::Zone("has a path", |zone| zone.rules.iter().any(|rule| rule.local.is_some()))];

    fn run(_: &CustomErrors, mut cx: Cx<Self>) {
        let Some(matched @ MatchedRule(rule)) = cx.get(Value::<MatchedRule>) else { return };
        let Some(page) = &rule.local else { return };
        let status = cx.get(Status);
        let path = page.path(cx.get(Fields), rule.status.unwrap_or(status));
        if let Some(folder) = &page.folder {
            return cx.ask(FindFile::new(folder.clone(), path).read_up_to(MAX_SIZE), matched.clone());
        }
        // This sets the status, and stands if the route gives no page.
        if let Some(answer) = rule.answer(None, cx.get(Fields), status).or(rule.status.map(Respond::new)) {
            cx.emit(answer);
        }
        cx.emit(Metric("pages_served"));
        cx.emit(InternalRedirect::to(path));
    }
}

impl Resume<FindFile> for ServeLocalPage {
    type Carry = MatchedRule;

    fn resume(_: &CustomErrors, mut cx: Cx<Self>, MatchedRule(rule): MatchedRule, file: Option<Bytes>) {
        let page = file.and_then(|bytes| rule.page_from(&bytes));
        if page.is_none() {
            cx.emit(Metric("fetches_failed"));
        }
        if let Some(answer) = rule.answer(page.as_ref(), cx.get(Fields), cx.get(Status)) {
            cx.emit(answer);
            cx.emit(Metric("pages_served"));
        }
    }

    fn failed(zone: &CustomErrors, cx: Cx<Self>, matched: MatchedRule, _: Failed) {
        Self::resume(zone, cx, matched, None);
    }
}

const MAX_SIZE: usize = 1 << 20;
