//! Asks for a user name and a password, by RFC 7617.
//!
//! ```toml
//! [[zones.shop.modules.basic_auth.rules]]
//! when = 'starts_with(lower(http.request.uri.path), "/admin")'
//! realm = "Staff"
//! users_file = "staff.htpasswd"
//! user_header = "X-User"
//! ```
//!
//! One phase: [`Check`], at `protect`, has the host verify the password, and publishes the [`User`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod users;

use alloc::collections::BTreeMap;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use phasegate_module::{HeadersRef, prelude::*};
use phasegate_rules::{RuleSet, keys};

use crate::users::Users;

/// One zone's password rules.
pub struct BasicAuth {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `basic_auth` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// At least one. The first whose `when` holds decides.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default the rule applies to every request.
    when: Option<Spanned<String>>,
    /// What a browser files the password under: `Restricted` by default.
    realm: Option<Spanned<String>>,
    /// Each name with the hash of its password.
    users: Option<BTreeMap<String, Spanned<String>>>,
    /// More of them, in an htpasswd file.
    users_file: Option<Spanned<String>>,
    /// The request header in which the upstream gets the name. None by default.
    user_header: Option<Spanned<HeaderName>>,
}

struct Rule {
    challenge: HeaderValue,
    users: Users,
    user_header: Option<HeaderName>,
}

impl Module for BasicAuth {
    const NAME: &str = "basic_auth";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Check,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.rules.is_empty() {
            return Err(ConfigError::new(r#"this table guards nothing; give it "rules", or remove it"#));
        }
        let conditions =
            RuleSet::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }

    fn identity_headers(&self) -> Vec<HeaderName> {
        self.rules.iter().filter_map(|rule| rule.user_header.clone()).collect()
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        [HeaderName::from_static("Authorization")].into()
    }
}

impl Rule {
    fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.users.is_none() && config.users_file.is_none() {
            return Err(config.error(r#"this rule has no users; give it "users", "users_file" or both"#));
        }
        let realm = keys::realm(config.realm.as_ref())?;
        let file = config.users_file.as_ref().map(|path| setup.read(path)).transpose()?;
        Ok(Self {
            challenge: HeaderValue::escape(format!(r#"Basic realm="{realm}", charset="UTF-8""#)),
            users: Users::read(config.users.iter().flatten(), file.as_ref())?,
            user_header: config.user_header.as_ref().map(HeaderName::for_identity).transpose()?,
        })
    }
}

/// The user whose password was right.
#[non_exhaustive]
pub struct User {
    /// As in the config or the file.
    pub name: Text,
}

impl ModuleValue for User {
    type Producer = Check;
    const FIELDS: &[Field<Self>] = &[Field::Text("auth.user", |user| Some(&user.name))];

    fn show(&self) -> Option<String> {
        Some(self.name.to_string())
    }
}

/// Lets a request pass if its password is right, and answers 401 if not.
#[doc(hidden)]
pub struct Check;

impl Phase for Check {
    type Module = BasicAuth;
    type Stage = stage::Protect;
    type Inputs = (Fields, RequestHeaders);
    type Outputs = (Verify, Publish<User>, Authenticated, RequestHeader, Respond, Metric, LogField);

    fn run(zone: &BasicAuth, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let Some(position) = zone.conditions.first_match(facts) else { return };
        let rule = &zone.rules[position];
        let headers = cx.get(RequestHeaders);
        if headers.get("authorization").is_none() {
            cx.emit(Metric("challenged"));
            return cx.emit(challenge(rule));
        }
        let Some((name, password)) = credentials(headers) else { return refuse(cx, rule, "malformed") };
        let (user, hash) = match rule.users.find(&name) {
            Some((user, hash)) => (Some(user), Some(hash)),
            None => (None, rule.users.decoy_for(&name)),
        };
        match hash {
            Some(hash) => cx.ask(Verify::Password { hash, password }, (position, user)),
            None => refuse(cx, rule, "unknown user"),
        }
    }
}

impl Resume<Verify> for Check {
    /// The rule's position, and the user if there is one by that name.
    type Carry = (usize, Option<Text>);

    fn resume(zone: &BasicAuth, mut cx: Cx<Self>, (position, user): Self::Carry, holds: bool) {
        let rule = &zone.rules[position];
        // An unknown name is not logged: it is often a password in the wrong box.
        let Some(name) = user else { return refuse(cx, rule, "unknown user") };
        if !holds {
            return refuse(cx, rule, format!("wrong password for {name}"));
        }
        if let Some(header) = &rule.user_header {
            cx.emit(RequestHeader::set(header.clone(), HeaderValue::escape(&name)));
        }
        cx.emit(Metric("allowed"));
        cx.emit(LogField("user", name.clone()));
        cx.emit(Authenticated);
        cx.emit(Publish(User { name }));
    }
}

fn refuse(mut cx: Cx<Check>, rule: &Rule, reason: impl Into<Text>) {
    cx.emit(Metric("refused"));
    cx.emit(LogField("refused", reason.into()));
    cx.emit(challenge(rule));
}

fn challenge(rule: &Rule) -> Respond {
    Respond::new(401).header(const { HeaderName::from_static("WWW-Authenticate") }, rule.challenge.clone())
}

/// The name and the password. Of two `Authorization` lines, the upstream might read the one that we did not check.
fn credentials(headers: HeadersRef) -> Option<(Vec<u8>, Vec<u8>)> {
    let is_sound = |line: &&str| line.len() <= MAX_HEADER && headers.all("authorization").count() == 1;
    let (scheme, encoded) = headers.text("authorization").filter(is_sound)?.split_once(' ')?;
    let mut name =
        BASE64.decode(encoded.trim_start()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = name.split_off(name.iter().position(|&byte| byte == b':')? + 1);
    name.pop();
    Some((name, password))
}

const MAX_HEADER: usize = 1024;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
