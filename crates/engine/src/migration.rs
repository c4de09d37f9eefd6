//! The keys that share a zone's traffic with the legacy proxy.

use phasegate_module::{
    HeaderName, Text,
    config::{ConfigError, Setup, Spanned},
    stage,
};
use phasegate_rules::When;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

/// How a zone shares its traffic with the legacy proxy.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Migration {
    /// Who answers.
    pub mode: Mode,
    /// The cohort whose share decides whether Phasegate takes a request at all.
    pub cohort: Option<Text>,
    /// The zone's `shadow` table.
    pub shadow: ShadowConfig,
    /// What this build does not know, in a zone with `on_unknown = "legacy"`. All its requests fall back.
    pub unknown: Option<ConfigError>,
    pub(crate) legacy_when: Option<When>,
}

impl Migration {
    /// Whether the zone cannot do without a legacy proxy.
    pub fn needs_legacy(&self) -> bool {
        self.mode != Mode::Serve || self.legacy_when.is_some() || self.unknown.is_some()
    }
}

/// A zone's `mode`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Phasegate answers.
    #[default]
    Serve,
    /// The legacy proxy answers, and the modules run only to be compared with it.
    Shadow,
    /// The legacy proxy answers.
    Legacy,
}

/// The keys of a zone's `shadow` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShadowConfig {
    /// The share of `GET` and `HEAD` requests that are also sent to the zone's upstream. None by default, since
    /// the origin then sees those twice.
    pub deep: Share,
    /// Response headers that may differ.
    pub ignore_headers: Vec<HeaderName>,
}

/// A percentage from 0 to 100, exact to a hundredth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "f64")]
pub struct Share(u16);

impl Share {
    /// 100%.
    pub const ALL: Self = Self(10_000);

    /// Whether something with this evenly spread `hash` is in the share. What is in stays in as the share grows.
    pub fn includes(self, hash: u64) -> bool {
        hash % u64::from(Self::ALL.0) < self.0.into()
    }
}

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(percent: f64) -> Result<Self, String> {
        if percent != 0.0 && !(0.01..=100.0).contains(&percent) {
            return Err(format!("{percent} is not a percentage: 0, or from 0.01 to 100"));
        }
        Ok(Self((percent * 100.0).round() as u16))
    }
}

impl From<Share> for f64 {
    fn from(share: Share) -> Self {
        Self::from(share.0) / 100.0
    }
}

impl std::str::FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>();
        percent.map_err(|_| format!("{text:?} is not a percentage such as 25 or 0.5"))?.try_into()
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

/// A zone's `on_unknown`.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnUnknown {
    Error,
    Legacy,
}

/// The keys of a zone that concern the legacy proxy.
pub(crate) struct MigrationConfig {
    pub(crate) mode: Option<Spanned<Mode>>,
    pub(crate) cohort: Option<Text>,
    pub(crate) legacy_when: Option<Spanned<String>>,
    pub(crate) on_unknown: Option<Spanned<OnUnknown>>,
    pub(crate) shadow: Option<ShadowConfig>,
}

impl MigrationConfig {
    /// `None` for a zone that simply serves.
    pub(crate) fn compile(
        self,
        has_legacy: bool,
        setup: &mut Setup,
    ) -> Result<Option<Box<Migration>>, ConfigError> {
        let mode = self.mode.filter(|mode| **mode != Mode::Serve);
        let on_unknown = self.on_unknown.filter(|choice| **choice == OnUnknown::Legacy);
        let spans = [
            mode.as_ref().map(Spanned::span),
            self.legacy_when.as_ref().map(Spanned::span),
            on_unknown.map(|it| it.span()),
        ];
        if let Some(span) = spans.into_iter().flatten().next().filter(|_| !has_legacy) {
            return Err(Spanned::new((), span)
                .error("this needs a legacy proxy; add [legacy] with its address to the main file, or remove this key"));
        }
        let compile = |source| When::compile::<stage::Normalize>(Some(source), setup);
        let migration = Migration {
            legacy_when: self.legacy_when.as_ref().map(compile).transpose()?,
            mode: mode.map_or(Mode::Serve, Spanned::into_inner),
            cohort: self.cohort,
            shadow: self.shadow.unwrap_or_default(),
            unknown: None,
        };
        let is_plain =
            migration.mode == Mode::Serve && migration.cohort.is_none() && migration.legacy_when.is_none();
        Ok((!is_plain).then(|| Box::new(migration)))
    }
}
