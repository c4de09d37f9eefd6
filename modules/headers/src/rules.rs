//! Compiles the rules that set, add and remove headers, and finds the edits for a message.

use alloc::collections::{BTreeMap, BTreeSet};

use phasegate_module::{prelude::*, stage::Stage};
use phasegate_rules::{Escape, RuleSet, Template};

/// The rules for one direction.
pub(crate) struct Rules {
    conditions: RuleSet,
    edits: Box<[Edits]>,
}

/// One rule's edits, in the order in which they apply.
type Edits = Box<[(HeaderName, Edit)]>;

pub(crate) enum Edit {
    Remove,
    Set(Content),
    Add(Content),
}

pub(crate) enum Content {
    Constant(HeaderValue),
    Template(Template),
}

#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule always applies.
    when: Option<Spanned<String>>,
    /// Names whose lines are dropped. This comes first.
    #[serde(default)]
    remove: Vec<Spanned<HeaderName>>,
    /// Values, with tokens, that replace all lines of their name.
    #[serde(default)]
    set: BTreeMap<Spanned<HeaderName>, Spanned<String>>,
    /// Values, with tokens, that join any lines of their name. This comes last.
    #[serde(default)]
    add: BTreeMap<Spanned<HeaderName>, Spanned<String>>,
}

impl Rules {
    pub(crate) fn compile<S: Stage>(
        rules: &[Spanned<RuleConfig>],
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        let conditions = RuleSet::compile::<S, _>(rules, |rule| rule.when.as_ref(), setup)?;
        let edits = rules.iter().map(|rule| rule.edits::<S>(setup).map_err(|error| error.at(rule)));
        Ok(Self { conditions, edits: edits.collect::<Result<_, _>>()? })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// The names that some rule sets or removes.
    pub(crate) fn decided(&self) -> impl Iterator<Item = &HeaderName> {
        self.edits.iter().flatten().filter(|(_, edit)| !matches!(edit, Edit::Add(_))).map(|(name, _)| name)
    }

    /// Gives `apply` the edits of each rule that matches, and says whether any did.
    pub(crate) fn for_each_edit(&self, facts: Facts, mut apply: impl FnMut(HeaderName, &Edit)) -> bool {
        let mut has_matched = false;
        for position in self.conditions.matches(facts) {
            self.edits[position].iter().for_each(|(name, edit)| apply(name.clone(), edit));
            has_matched = true;
        }
        has_matched
    }
}

impl RuleConfig {
    /// An upstream must refuse a request with no `Host` or with two (RFC 9112 §3.2).
    pub(crate) fn check_keeps_one_host(&self) -> Result<(), ConfigError> {
        match self
            .remove
            .iter()
            .chain(self.add.keys())
            .find(|name| name.as_str().eq_ignore_ascii_case("host"))
        {
            Some(name) => Err(name.error(r#"a request has exactly one Host; change it with "set""#)),
            None => Ok(()),
        }
    }

    fn edits<S: Stage>(&self, setup: &mut Setup) -> Result<Edits, ConfigError> {
        if let Some(pattern) = self.remove.iter().find(|name| name.as_str().contains('*')) {
            return Err(pattern.error("* is no wildcard here; list each header by its name"));
        }
        let mut edits: Vec<_> = self.remove.iter().map(|name| ((**name).clone(), Edit::Remove)).collect();
        let mut already_set = BTreeSet::new();
        for (name, value) in &self.set {
            if !already_set.insert(name.as_str().to_ascii_lowercase()) {
                return Err(name.error(format!("{:?} is set twice, in different spellings", name.as_str())));
            }
            edits.push(((**name).clone(), Edit::Set(Content::compile::<S>(value, setup)?)));
        }
        for (name, value) in &self.add {
            edits.push(((**name).clone(), Edit::Add(Content::compile::<S>(value, setup)?)));
        }
        if edits.is_empty() {
            return Err(ConfigError::new(r#"this rule does nothing; give it "set", "add" or "remove""#));
        }
        Ok(edits.into())
    }
}

impl Content {
    fn compile<S: Stage>(source: &Spanned<String>, setup: &mut Setup) -> Result<Self, ConfigError> {
        let written: HeaderValue = source.parse().map_err(|error| source.error(error))?;
        let template = Template::compile::<S>(source, Escape::Header, setup)?;
        Ok(if template.as_constant().is_some() { Self::Constant(written) } else { Self::Template(template) })
    }

    pub(crate) fn render(&self, facts: Facts) -> HeaderValue {
        match self {
            Self::Constant(value) => value.clone(),
            Self::Template(template) => HeaderValue::escape(template.render(facts)),
        }
    }
}
