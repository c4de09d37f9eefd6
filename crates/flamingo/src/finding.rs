//! What can be wrong with an exchange, and its title in a report.

use serde::{Deserialize, Serialize};

use crate::view::family;

/// One thing that is wrong with one exchange.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) field: String,
    pub(crate) kind: Kind,
    /// [`Kind::labels`] says whose these two values are.
    pub(crate) first: Option<String>,
    pub(crate) second: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Changed,
    /// Changed, unless it turns out to be noise once the run is over.
    Suspect {
        /// Where it is in legacy's body, if that is text.
        line: Option<usize>,
    },
    /// It may be noise or not, and there is no way to tell.
    Unsettled,
    /// Noise, unless new turns out to give this one value throughout the run.
    Stuck,
    Missing,
    Added,
    /// An expectation does not hold.
    Unmet(Side),
    /// Nothing was learnt about the targets.
    NoVerdict(Option<Side>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Side {
    Legacy,
    New,
    /// The only side of `flamingo run`.
    Target,
}

impl Finding {
    pub(crate) fn new(field: &str, kind: Kind, first: Option<String>, second: Option<String>) -> Self {
        Self { field: field.into(), kind, first, second }
    }

    /// The title under which findings of one cause are grouped.
    pub(crate) fn cause(&self) -> String {
        let field = family(&self.field);
        let [first, second] = [&self.first, &self.second].map(|value| value.as_deref().unwrap_or("nothing"));
        let is_brief = matches!(&*field, "status" | "connection");
        let is_text = matches!(&*field, "body" | "json");
        match self.kind {
            Kind::Changed if is_brief => format!("{field}: {first} on legacy, {second} on new"),
            Kind::Changed | Kind::Suspect { .. } => format!("{field} differs"),
            Kind::Unsettled => format!("{field} differs, and it is not known whether that is noise"),
            Kind::Stuck => format!("{field} varies on legacy, but never on new"),
            Kind::Missing if is_text => format!("{field} lacks lines on new"),
            Kind::Added if is_text => format!("{field} has more lines on new"),
            Kind::Missing => format!("{field} is missing on new"),
            Kind::Added => format!("{field} is only on new"),
            Kind::Unmet(side) if is_brief => {
                format!("{field}: expected {first}, got {second} from {}", side.name())
            }
            Kind::Unmet(side) => format!("{field} is not as expected on {}", side.name()),
            Kind::NoVerdict(Some(side)) => format!("the request did not reach {}", side.name()),
            Kind::NoVerdict(None) => "neither side answered".into(),
        }
    }
}

impl Kind {
    pub(crate) fn labels(self) -> [&'static str; 2] {
        match self {
            Self::Unmet(side) | Self::NoVerdict(Some(side)) => ["expected", side.name()],
            _ => [Side::Legacy.name(), Side::New.name()],
        }
    }
}

impl Side {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Legacy => "legacy",
            Self::New => "new",
            Self::Target => "target",
        }
    }
}
