//! Whether a bake has tried the change at all. An instance can be as good as its control when both fail, or when
//! legacy does the work of both.

use super::View;
use crate::{
    metrics::{Key, Window},
    plan::{Bounds, Measure},
};

/// Why the requests in `view` say too little about a change, although there are enough of them.
pub(super) fn gap(name: &str, view: View, before: Option<&Window>, bounds: &Bounds) -> Option<String> {
    // An operator who turns a bound off, or gives it a `max`, has said what is acceptable.
    let matters = |measure: Measure| bounds.list.iter().any(|it| it.measure == measure && it.max.is_none());
    let count = |measure, key| if matters(measure) { view.sum(key).unwrap_or(0.0) } else { 0.0 };
    let total = |window: &Window, wanted: Key| window.sum(|key| *key == wanted);

    let requests = view.requests();
    let errors = count(Measure::ErrorRate, Key::Errors);
    let failed = errors + count(Measure::ClientErrorRate, Key::ClientErrors);
    if errors * 2.0 > requests || requests - failed < bounds.min_requests {
        return Some(format!("{name} answered {failed} of {requests} requests with an error"));
    } else if !matters(Measure::FallbackRate) {
        return None;
    }

    // In a cohort's stage the view has only what Phasegate served, but that includes other zones.
    if view.side.is_some() {
        let outside = total(before?, Key::OutsideShare)? + total(view.window, Key::OutsideShare)?;
        return (outside == 0.0).then(|| {
            format!(
                "no request to {name} was outside a cohort's share before the change or since, so none has moved; \
                 if that is right, set bounds.fallback_rate.off"
            )
        });
    }
    let unseen = total(view.window, Key::Fallbacks)? - total(view.window, Key::Shadowed).unwrap_or(0.0);
    (requests - unseen < bounds.min_requests).then(|| {
        format!(
            "legacy answered {unseen} of the {requests} requests to {name}; if that is right, list the reasons in \
             bounds.expected_fallbacks"
        )
    })
}
