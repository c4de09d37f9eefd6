//! The phase that fetches keys, has the signature verified and admits the request.

use phasegate_module::{effect::VerifyingKey, prelude::*};

use crate::{
    Claims, Jwt, jwk,
    keys::{self, Keys},
    refusal::Refusal,
    rule::Rule,
    token::Token,
};

/// Verifies the request's token. No claim is read before the signature has held.
#[doc(hidden)]
pub struct Check;

/// A token on its way through [`Check`].
#[doc(hidden)]
pub struct Attempt {
    rule: usize,
    token: Token,
    /// The keys that are still to try, the next one last.
    keys: Vec<VerifyingKey>,
    has_refetched: bool,
}

impl Phase for Check {
    type Module = Jwt;
    type Stage = stage::Protect;
    type Inputs = (Fields, RequestHeaders, Now);
    type Outputs = (Fetch, Verify, Publish<Claims>, Authenticated, RequestHeader, Respond, Metric, LogField);

    fn run(zone: &Jwt, cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let Some(position) = zone.conditions.first_match(facts) else { return };
        let rule = &zone.rules[position];
        let token = match Token::of(cx.get(RequestHeaders), rule) {
            Ok(token) => token,
            Err(refusal) => return refuse(cx, rule, refusal),
        };
        let attempt = Attempt { rule: position, token, keys: Vec::new(), has_refetched: false };
        match &rule.keys {
            Keys::Fetched { usual, .. } => cx.ask(usual.clone(), attempt),
            Keys::Fixed(keys) => {
                let keys = keys::candidates(keys, &attempt.token);
                try_next_key(cx, rule, Attempt { keys, ..attempt }, UNKNOWN_KEY);
            }
        }
    }
}

impl Resume<Fetch> for Check {
    type Carry = Attempt;

    fn resume(zone: &Jwt, mut cx: Cx<Self>, attempt: Attempt, fetched: Fetched) {
        let rule = &zone.rules[attempt.rule];
        let page = Some(fetched).filter(|page| matches!(page.status, 200..300));
        let set = page.and_then(|page| jwk::read_published(&page.body, attempt.token.key_id.as_deref()));
        let keys = set.map(|set| keys::candidates(&set, &attempt.token));
        // The issuer may have begun to use a new key, or have mended its page.
        if let Keys::Fetched { recent, .. } = &rule.keys
            && keys.as_ref().is_none_or(Vec::is_empty)
            && !attempt.has_refetched
        {
            return cx.ask(recent.clone(), Attempt { has_refetched: true, ..attempt });
        }
        let Some(keys) = keys else {
            cx.emit(Metric("keys_unavailable"));
            cx.emit(LogField("refused", Text::from_static("jwks_url gives no key set")));
            return cx.emit(Respond::new(503));
        };
        try_next_key(cx, rule, Attempt { keys, ..attempt }, UNKNOWN_KEY);
    }
}

impl Resume<Verify> for Check {
    type Carry = Attempt;

    fn resume(zone: &Jwt, mut cx: Cx<Self>, attempt: Attempt, holds: bool) {
        let rule = &zone.rules[attempt.rule];
        if !holds {
            return try_next_key(cx, rule, attempt, Refusal::Invalid("the signature is wrong"));
        }
        if let Err(refusal) = admit(&mut cx, rule, &attempt.token) {
            refuse(cx, rule, refusal);
        }
    }
}

fn try_next_key(cx: Cx<Check>, rule: &Rule, mut attempt: Attempt, otherwise: Refusal) {
    match attempt.keys.pop() {
        Some(key) => cx.ask(attempt.token.verify_with(key), attempt),
        None => refuse(cx, rule, otherwise),
    }
}

fn admit(cx: &mut Cx<Check>, rule: &Rule, token: &Token) -> Result<(), Refusal> {
    let claims = Claims::read(&token.payload()?)?;
    if let Some(subject) = claims.subject() {
        cx.emit(LogField("subject", subject.into()));
    }
    rule.policy.judge(&claims, cx.get(Now))?;
    for (name, claim) in &rule.claim_headers {
        cx.emit(match claims.header_value(claim)? {
            Some(value) => RequestHeader::set(name.clone(), value),
            // An earlier module may have set it, and two identities must not be mixed.
            None => RequestHeader::remove(name.clone()),
        });
    }
    cx.emit(Metric("allowed"));
    cx.emit(Authenticated);
    cx.emit(Publish(claims));
    Ok(())
}

fn refuse(mut cx: Cx<Check>, rule: &Rule, refusal: Refusal) {
    match refusal.reason() {
        Some(reason) => {
            cx.emit(Metric("refused"));
            cx.emit(LogField("refused", Text::from_static(reason)));
        }
        None => cx.emit(Metric("challenged")),
    }
    cx.emit(refusal.answer(&rule.realm));
}

const UNKNOWN_KEY: Refusal = Refusal::Invalid("no key has the token's kid and algorithm");
