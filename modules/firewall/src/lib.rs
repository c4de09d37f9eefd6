//! Blocks, allows or logs requests by rule.
//!
//! ```toml
//! [[zones.shop.modules.firewall.rules]]
//! when = 'http.request.uri.path contains "/admin" and not ip.src in {10.0.0.0/8}'
//! action = "block"
//! ```
//!
//! One phase: [`Screen`], at `protect`.

#![no_std]
#![forbid(unsafe_code)]

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, RuleSet, Template};

/// One zone's firewall.
pub struct Firewall {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `firewall` table.
#[derive(Deserialize)]
pub struct Config {
    /// Tried in order, until one blocks or allows.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default the rule applies to every request.
    when: Option<Spanned<String>>,
    action: Action,
    /// For `block`: 403 by default.
    status: Option<Spanned<StatusCode>>,
    /// For `block`: plain text with tokens. By default a line that names the status.
    body: Option<Spanned<String>>,
    /// What the access log calls the rule. By default its position, from 1.
    name: Option<Text>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Block,
    Allow,
    Log,
}

struct Rule {
    action: Action,
    status: u16,
    body: Option<Template>,
    name: Option<Text>,
}

impl Module for Firewall {
    const NAME: &str = "firewall";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Screen,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }
}

impl Rule {
    fn compile(config: &RuleConfig, setup: &mut Setup) -> Result<Self, ConfigError> {
        const UNUSED: &str = r#"only a rule with action = "block" answers, so this would have no effect"#;
        match (&config.status, &config.body) {
            _ if config.action == Action::Block => {}
            (Some(status), _) => return Err(status.error(UNUSED)),
            (_, Some(body)) => return Err(body.error(UNUSED)),
            (None, None) => {}
        }
        let template = |body| Template::compile::<stage::Protect>(body, Escape::Plain, setup);
        Ok(Self {
            action: config.action,
            status: config.status.as_deref().map_or(403, |&status| status.into()),
            body: config.body.as_ref().map(template).transpose()?,
            name: config.name.clone(),
        })
    }

    fn name(&self, position: usize) -> Text {
        self.name.clone().unwrap_or_else(|| (position + 1).to_string().into())
    }

    fn refusal(&self, facts: Facts) -> Respond {
        match &self.body {
            Some(body) => Respond::new(self.status).text(body.render(facts)),
            None => Respond::new(self.status),
        }
    }
}

/// Acts on each rule that matches, up to the first that blocks or allows.
pub struct Screen;

impl Phase for Screen {
    type Module = Firewall;
    type Stage = stage::Protect;
    type Inputs = (Fields,);
    type Outputs = (Respond, Metric, LogField);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Firewall, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let mut logged = Vec::new();
        for position in zone.conditions.matches(facts) {
            let rule = &zone.rules[position];
            let verdict = match rule.action {
                Action::Log => {
                    cx.emit(Metric("logged"));
                    logged.push(rule.name(position));
                    continue;
                }
                Action::Allow => "allowed",
                Action::Block => {
                    cx.emit(rule.refusal(facts));
                    "blocked"
                }
            };
            cx.emit(Metric(verdict));
            cx.emit(LogField(verdict, rule.name(position)));
            break;
        }
        // One field for all of them, since a line of JSON has each key once.
        if !logged.is_empty() {
            cx.emit(LogField("logged", logged.join(",").into()));
        }
    }
}
