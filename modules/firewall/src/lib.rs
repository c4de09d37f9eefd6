//! Blocks, allows or logs requests by rule.
//!
//! ```toml
//! [[zones.shop.modules.firewall.rules]]
//! when = 'http.request.uri.path contains "/admin" and not ip.src in {10.0.0.0/8}'
//! action = "block"
//! ```
//!
//! Three phases, all at `protect`:
//!
//! 1. [`ScreenBeforeLogin`] runs only where a rule reads the user, and the others therefore wait for the logins. It
//!    blocks what would be blocked whoever the user is.
//! 2. [`Screen`] tries the rules for as long as the request's head decides them.
//! 3. [`Inspect`] waits for the body and goes on from there. Other requests never reach it.

#![no_std]
#![forbid(unsafe_code)]

mod body;

use phasegate_module::prelude::*;
use phasegate_rules::{BodyRules, Escape, Template, Verdict};

use crate::body::{BodyConfig, BodyPolicy};

/// One zone's firewall.
pub struct Firewall {
    conditions: BodyRules,
    rules: Box<[Rule]>,
    body: BodyPolicy,
    reads_user: bool,
}

/// The `firewall` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// Tried in order, until one blocks or allows.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
    /// For rules that read the request body.
    body: Option<Spanned<BodyConfig>>,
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

impl Action {
    fn event(self) -> &'static str {
        match self {
            Self::Block => "blocked",
            Self::Allow => "allowed",
            Self::Log => "logged",
        }
    }
}

struct Rule {
    action: Action,
    status: u16,
    reads_user: bool,
    /// Apart, since most rules have neither.
    words: Option<Box<Words>>,
}

struct Words {
    body: Option<Template>,
    name: Option<Text>,
}

impl Module for Firewall {
    const NAME: &str = "firewall";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (ScreenBeforeLogin, Screen, Inspect);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            BodyRules::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let compile = |(position, rule): (usize, &Spanned<RuleConfig>)| {
            Rule::compile(rule, conditions.reads_user(position, setup), setup)
        };
        let rules: Box<[Rule]> = config.rules.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
        if let Some(unused) = config.body.as_ref().filter(|_| !conditions.reads_body()) {
            return Err(unused.error("this has no effect: no rule reads a field of http.request.body"));
        }
        let body = BodyPolicy::compile(config.body.as_deref())?;
        let futile =
            (0..config.rules.len()).find(|&rule| body.blocks_larger && conditions.names_truncated(rule));
        if let Some(when) = futile.and_then(|rule| config.rules[rule].when.as_ref()) {
            return Err(
                when.error(r#"a truncated body is blocked by default; set body.on_larger = "inspect""#)
            );
        }
        Ok(Self { conditions, reads_user: rules.iter().any(|rule| rule.reads_user), rules, body })
    }
}

impl Rule {
    fn compile(config: &RuleConfig, reads_user: bool, setup: &mut Setup) -> Result<Self, ConfigError> {
        const UNUSED: &str = r#"only a rule with action = "block" answers, so this would have no effect"#;
        match (&config.status, &config.body) {
            _ if config.action == Action::Block => {}
            (Some(status), _) => return Err(status.error(UNUSED)),
            (_, Some(body)) => return Err(body.error(UNUSED)),
            (None, None) => {}
        }
        if let Some(body) = config.body.as_ref().filter(|_| setup.is_tcp()) {
            return Err(body.error("a blocked TCP connection is closed without an answer; leave this out"));
        }
        let template = |body| Template::compile::<stage::Protect>(body, Escape::Plain, setup);
        let body = config.body.as_ref().map(template).transpose()?;
        let name = config.name.clone();
        Ok(Self {
            action: config.action,
            status: config.status.as_deref().map_or(403, |&status| status.into()),
            reads_user,
            words: (body.is_some() || name.is_some()).then(|| Box::new(Words { body, name })),
        })
    }

    fn name(&self, position: usize) -> Text {
        let name = self.words.as_ref().and_then(|words| words.name.clone());
        name.unwrap_or_else(|| (position + 1).to_string().into())
    }

    fn refusal(&self, facts: Facts) -> Respond {
        match self.words.as_ref().and_then(|words| words.body.as_ref()) {
            Some(body) => Respond::new(self.status).text(body.render(facts)),
            None => Respond::new(self.status),
        }
    }
}

/// Carries out the rule that has matched, and gives whether it ends the search. It is no function because each
/// phase has a `Cx` of its own type.
macro_rules! act {
    ($cx:ident, $zone:ident, $position:ident, $logged:ident) => {{
        let rule = &$zone.rules[$position];
        let event = rule.action.event();
        let name = rule.name($position);
        if rule.action == Action::Block {
            $cx.emit(rule.refusal($cx.get(Fields)));
        }
        $cx.emit(Metric(event));
        if rule.action == Action::Log {
            $logged.push(name)
        } else {
            $cx.emit(LogField(event, name))
        }
        rule.action != Action::Log
    }};
}

/// Keeps a banned client from guessing passwords.
#[doc(hidden)]
pub struct ScreenBeforeLogin;

impl Phase for ScreenBeforeLogin {
    type Module = Firewall;
    type Stage = stage::Protect;
    type Inputs = (Fields,);
    type Outputs = (Respond, Metric, LogField);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules on the user", |zone| zone.reads_user)];
    const STAYS_BEFORE_LOGINS: bool = true;

    fn run(zone: &Firewall, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let may_allow_user = |rule: &Rule| rule.reads_user && rule.action == Action::Allow;
        let end = zone.rules.iter().position(may_allow_user).unwrap_or(zone.rules.len());
        for (position, verdict) in
            zone.conditions.before_body(0, facts).take_while(|(position, _)| *position < end)
        {
            let rule = &zone.rules[position];
            match rule.action {
                Action::Allow => return,
                Action::Block if verdict == Verdict::Matches && !rule.reads_user => {
                    cx.emit(rule.refusal(facts));
                    cx.emit(Metric(rule.action.event()));
                    return cx.emit(LogField(rule.action.event(), rule.name(position)));
                }
                Action::Block | Action::Log => {}
            }
        }
    }
}

/// Acts on each rule that matches, up to the first that blocks, allows or needs the body.
#[doc(hidden)]
pub struct Screen;

impl Phase for Screen {
    type Module = Firewall;
    type Stage = stage::Protect;
    type Inputs = (Fields,);
    type Outputs = (Respond, Metric, LogField, Publish<Undecided>);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Firewall, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let mut logged = Vec::new();
        for (position, verdict) in zone.conditions.before_body(0, facts) {
            if verdict == Verdict::NeedsBody {
                return cx.emit(Publish(Undecided { logged }));
            } else if act!(cx, zone, position, logged) {
                break;
            }
        }
        if let Some(field) = logged_field(&logged) {
            cx.emit(field);
        }
    }
}

/// [`Screen`] has stopped for want of the body, on some reading of the path.
#[doc(hidden)]
pub struct Undecided {
    /// The names of the `log` rules that have matched so far.
    logged: Vec<Text>,
}

impl ModuleValue for Undecided {
    type Producer = Screen;
}

/// Goes on through the rules once the start of the body is there.
#[doc(hidden)]
pub struct Inspect;

impl Phase for Inspect {
    type Module = Firewall;
    type Stage = stage::Protect;
    type Inputs = (Value<Undecided>, Fields, RequestHeaders, Body);
    type Outputs = (Respond, Metric, LogField);
    const FILTERS: &[Filter<Self>] = &[
        Filter::Zone("has rules on the body", |zone| zone.conditions.reads_body()),
        Filter::Request("a rule depends on the body", |_, cx| cx.get(Value::<Undecided>).is_some()),
    ];

    fn body_limit(zone: &Firewall) -> usize {
        zone.body.limit as usize
    }

    fn run(zone: &Firewall, mut cx: Cx<Self>) {
        let Some(undecided) = cx.get(Value::<Undecided>) else { return };
        let facts = cx.get(Fields);
        let body = cx.get(Body);
        let mut logged = undecided.logged.clone();
        let Some(start) = zone.first_to_need_body(facts) else { return };
        let refusal = zone.body.refusal(body, cx.get(RequestHeaders));
        let is_only_form = refusal.is_none();
        if let Some((refusal, event)) =
            refusal.or_else(|| zone.body.form_refusal(&zone.conditions, facts, body))
        {
            for (position, verdict) in zone.conditions.before_body(start, facts) {
                let rule = &zone.rules[position];
                let is_blind =
                    verdict == Verdict::NeedsBody && (!is_only_form || zone.conditions.reads_form(position));
                // A rule that only logs, as one on trial does, must not cause a refusal.
                if is_blind && rule.action != Action::Log {
                    cx.emit(refusal);
                    cx.emit(Metric(event));
                    cx.emit(LogField(event, rule.name(position)));
                    break;
                }
                let matches = verdict == Verdict::Matches || zone.conditions.holds(position, facts, body);
                if matches && act!(cx, zone, position, logged) {
                    break;
                }
            }
        } else {
            for position in zone.conditions.with_body(start, facts, body) {
                if act!(cx, zone, position, logged) {
                    break;
                }
            }
        }
        if let Some(field) = logged_field(&logged) {
            cx.emit(field);
        }
    }
}

impl Firewall {
    /// Where [`Screen`] stopped for this reading of the path, unless the head decided it.
    fn first_to_need_body(&self, facts: Facts) -> Option<usize> {
        let mut open = self.conditions.before_body(0, facts);
        let stops = |&(position, verdict): &(usize, Verdict)| {
            verdict == Verdict::NeedsBody || self.rules[position].action != Action::Log
        };
        open.find(stops).filter(|(_, verdict)| *verdict == Verdict::NeedsBody).map(|(position, _)| position)
    }
}

/// One field for all of them, since a line of JSON has each key once.
fn logged_field(logged: &[Text]) -> Option<LogField> {
    (!logged.is_empty()).then(|| LogField("logged", logged.join(",").into()))
}
