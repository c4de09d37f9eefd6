//! What a stage's figures must stay within.

use std::{collections::BTreeMap, fmt};

use phasegate_module::config::{ByteSize, ConfigError, Spanned, TimeSpan};
use serde::{
    Deserialize, Deserializer,
    de::{Error, Visitor},
};

#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    /// For each changed instance, and for the control as a whole.
    pub(crate) min_requests: f64,
    pub(crate) quantile: f64,
    /// The reasons that `fallback_rate` leaves out.
    pub(crate) expected_fallbacks: Vec<String>,
    pub(crate) list: Vec<Bound>,
}

/// A figure may reach `max`, and the control's figure times `ratio` plus `margin`.
#[derive(Clone, Debug)]
pub(crate) struct Bound {
    pub(crate) measure: Measure,
    pub(crate) max: Option<f64>,
    pub(crate) ratio: Option<f64>,
    pub(crate) margin: Option<f64>,
    /// Only the default bound on fallbacks is: an instance without legacy need not have the metric.
    pub(crate) is_optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Measure {
    ErrorRate,
    ClientErrorRate,
    Latency,
    FallbackRate,
    ShadowMismatches,
    Cpu,
    Memory,
    MemoryGrowth,
    Counter(Selector),
}

/// The series of one metric that have all of these labels.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selector {
    pub(crate) metric: String,
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Share,
    Seconds,
    Bytes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WrittenBounds {
    min_requests: Option<Spanned<u32>>,
    latency_percentile: Option<Spanned<f64>>,
    expected_fallbacks: Option<Vec<String>>,
    error_rate: Option<Spanned<WrittenBound>>,
    client_error_rate: Option<Spanned<WrittenBound>>,
    latency: Option<Spanned<WrittenBound>>,
    fallback_rate: Option<Spanned<WrittenBound>>,
    shadow_mismatches: Option<Spanned<WrittenBound>>,
    cpu: Option<Spanned<WrittenBound>>,
    memory: Option<Spanned<WrittenBound>>,
    memory_growth: Option<Spanned<WrittenBound>>,
    counters: Vec<Spanned<WrittenCounter>>,
}

#[derive(Deserialize)]
struct WrittenBound {
    max: Option<Spanned<Amount>>,
    ratio: Option<Spanned<f64>>,
    margin: Option<Spanned<Amount>>,
    #[serde(default)]
    off: bool,
}

#[derive(Deserialize)]
struct WrittenCounter {
    metric: Spanned<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    rate: Spanned<WrittenBound>,
}

impl Bounds {
    /// Each layer replaces the bounds that it names.
    pub(super) fn compile<'a>(layers: impl Iterator<Item = &'a WrittenBounds>) -> Result<Self, ConfigError> {
        let mut bounds = Self::default();
        for layer in layers {
            if let Some(count) = &layer.min_requests {
                let count =
                    Some(**count).filter(|it| *it > 0).ok_or_else(|| count.error("expected at least 1"))?;
                bounds.min_requests = count.into();
            }
            if let Some(percentile) = &layer.latency_percentile {
                if !(50.0..100.0).contains(&**percentile) {
                    return Err(percentile.error("expected a percentile from 50 to below 100, such as 99"));
                }
                bounds.quantile = **percentile / 100.0;
            }
            if let Some(reasons) = &layer.expected_fallbacks {
                bounds.expected_fallbacks.clone_from(reasons);
            }
            for (measure, written) in [
                (Measure::ErrorRate, &layer.error_rate),
                (Measure::ClientErrorRate, &layer.client_error_rate),
                (Measure::Latency, &layer.latency),
                (Measure::FallbackRate, &layer.fallback_rate),
                (Measure::ShadowMismatches, &layer.shadow_mismatches),
                (Measure::Cpu, &layer.cpu),
                (Measure::Memory, &layer.memory),
                (Measure::MemoryGrowth, &layer.memory_growth),
            ] {
                written.iter().try_for_each(|written| bounds.set(measure.clone(), written))?;
            }
            for counter in &layer.counters {
                if !is_identifier(&counter.metric) {
                    return Err(counter.metric.error(r#"expected a metric's name; labels go in "labels""#));
                }
                let selector =
                    Selector { metric: counter.metric.to_string(), labels: counter.labels.clone() };
                bounds.set(Measure::Counter(selector), &counter.rate)?;
            }
        }
        Ok(bounds)
    }

    fn set(&mut self, measure: Measure, written: &Spanned<WrittenBound>) -> Result<(), ConfigError> {
        self.list.retain(|bound| bound.measure != measure);
        if written.off == (written.max.is_some() || written.ratio.is_some() || written.margin.is_some()) {
            return Err(written.error(r#"give any of "max", "ratio" and "margin", or else "off = true""#));
        }
        if let Some(ratio) = written.ratio.as_ref().filter(|ratio| !(1.0..=1e6).contains(&***ratio)) {
            return Err(ratio.error("expected a ratio of at least 1; 1.5 allows half as much again"));
        }
        let amount =
            |it: &Option<Spanned<Amount>>| it.as_ref().map(|it| measure.unit().parse(it)).transpose();
        let (max, margin) = (amount(&written.max)?, amount(&written.margin)?);
        let ratio = written.ratio.as_deref().copied();
        self.list.extend((!written.off).then_some(Bound { measure, max, ratio, margin, is_optional: false }));
        Ok(())
    }

    pub(crate) fn has_relative(&self) -> bool {
        self.list.iter().any(Bound::is_relative)
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = &Selector> {
        self.list.iter().filter_map(|bound| match &bound.measure {
            Measure::Counter(selector) => Some(selector),
            _ => None,
        })
    }
}

/// Wide enough that twins on a busy machine pass, and relative, since only the operator knows what is normal.
impl Default for Bounds {
    fn default() -> Self {
        let relative = |measure: Measure, ratio, margin| {
            let is_optional = measure == Measure::FallbackRate;
            Bound { measure, max: None, ratio, margin: Some(margin), is_optional }
        };
        let list = vec![
            relative(Measure::ErrorRate, None, 0.01),
            relative(Measure::ClientErrorRate, None, 0.1),
            relative(Measure::Latency, Some(1.5), 0.025),
            relative(Measure::FallbackRate, None, 0.05),
            relative(Measure::Cpu, Some(2.0), 0.000_5),
            relative(Measure::MemoryGrowth, None, f64::from(64 << 20)),
        ];
        Self { min_requests: 200.0, quantile: 0.95, expected_fallbacks: vec!["cohort".into()], list }
    }
}

impl Bound {
    pub(crate) fn is_relative(&self) -> bool {
        self.ratio.is_some() || self.margin.is_some()
    }

    pub(crate) fn limit_beside(&self, control: f64) -> f64 {
        control * self.ratio.unwrap_or(1.0) + self.margin.unwrap_or(0.0)
    }
}

impl Measure {
    pub(crate) fn unit(&self) -> Unit {
        match self {
            Self::Latency | Self::Cpu => Unit::Seconds,
            Self::Memory | Self::MemoryGrowth => Unit::Bytes,
            _ => Unit::Share,
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ErrorRate => "error_rate",
            Self::ClientErrorRate => "client_error_rate",
            Self::Latency => "latency",
            Self::FallbackRate => "fallback_rate",
            Self::ShadowMismatches => "shadow_mismatches",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::MemoryGrowth => "memory_growth",
            Self::Counter(selector) => return selector.fmt(f),
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.metric)?;
        if self.labels.is_empty() { Ok(()) } else { write!(f, "{:?}", self.labels) }
    }
}

impl Unit {
    fn parse(self, amount: &Spanned<Amount>) -> Result<f64, ConfigError> {
        let text = amount.0.trim();
        let before = |unit: &str| {
            let number = text.to_lowercase().strip_suffix(unit)?.trim().parse::<f64>().ok();
            number.filter(|number| number.is_finite() && *number >= 0.0)
        };
        let parsed = match self {
            Self::Share => before("%").map(|percent| percent / 100.0).ok_or_else(|| {
                ConfigError::new(format!(r#"{text:?} is not a percentage; write it like "0.5%""#))
            }),
            Self::Seconds => match (before("us").or_else(|| before("µs")), before("ms")) {
                (Some(micros), _) => Ok(micros / 1e6),
                (_, Some(millis)) => Ok(millis / 1e3),
                _ => text.parse().map(|span: TimeSpan| span.0.as_secs_f64()),
            },
            Self::Bytes => text.parse().map(|size: ByteSize| size.0 as f64),
        };
        parsed.map_err(|error| error.at(amount))
    }

    pub(crate) fn show(self, value: f64) -> String {
        match self {
            Self::Share => format!("{:.2}%", value * 100.0),
            Self::Seconds => format!("{:.2}ms", value * 1e3),
            Self::Bytes => format!("{:.2}MiB", value / f64::from(1 << 20)),
        }
    }
}

/// A bare number is kept as text too, so that it gets the advice about its unit.
struct Amount(String);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(String::new()))
    }
}

impl Visitor<'_> for Amount {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number with its unit, in quotes")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number.to_string()))
    }
}

/// Whether `name` can stand in a Prometheus query as it is.
pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | ':'))
}
