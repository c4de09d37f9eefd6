//! How two configs treated one request differently, and which rule is behind it.

use std::fmt::{self, Arguments, Display};

use phasegate_engine::trace::{Aspect, Deed};
use phasegate_explain::{Action, Fate, Offline, Rule};
use phasegate_http_head::Headers;
use phasegate_redact::{Form, Redactor, redact};

/// One config, and what it did with the request.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) config: &'a Offline,
    pub(super) fate: Fate<'a>,
}

/// Takes a cause, and a way to say what one side did about it. A cause has nothing of the request in it.
pub(super) type Found<'a> = &'a mut dyn FnMut(Arguments<'_>, &dyn Fn(Side<'_>) -> String);

/// If the request ends elsewhere or with another status, that is its one cause. Otherwise each detail is one.
pub(super) fn compare(old: Side<'_>, new: Side<'_>, found: Found<'_>) {
    if !ends_alike(old, new, found) {
        return;
    }
    let before = old.fate;
    let after = new.fate;
    if before.zone() != after.zone() {
        let [from, to] = [before, after].map(|fate| fate.zone().unwrap_or("(none)"));
        found(format_args!("would be in the zone {to}, not {from}"), &summary);
    }
    if (before.upstream(), old.config.last_servers()) != (after.upstream(), new.config.last_servers()) {
        let servers = |side: Side<'_>| side.config.last_servers().to_owned();
        match (before.upstream(), after.upstream()) {
            (Some(from), Some(to)) if from != to => {
                let why = Why::of(old, new, &|aspect| matches!(aspect, Aspect::Upstream), None);
                found(format_args!("would go to the upstream {to}, not {from}{why}"), &servers)
            }
            (_, Some(name)) => {
                found(format_args!("would go to other servers of the upstream {name}"), &servers)
            }
            (_, None) => found(format_args!("would go to another legacy proxy"), &servers),
        }
    }
    if after.action() == Action::Legacy {
        return;
    }
    if after.action() == Action::Forward {
        if before.run.exchange.request.target != after.run.exchange.request.target {
            let why = Why::of(old, new, &|aspect| matches!(aspect, Aspect::Target), None);
            let target = |side: Side<'_>| redact(Form::Url, &side.fate.run.exchange.request.target).into();
            found(format_args!("would be forwarded with another path or query{why}"), &target);
        }
        compare_headers(old, new, Part::Request, found);
    }
    compare_headers(old, new, Part::Response, found);
    if before.trace.answer != after.trace.answer {
        let why = Why::of(old, new, &|aspect| matches!(aspect, Aspect::Answer), None);
        let body = |side: Side<'_>| match &side.fate.trace.answer {
            Some(body) => {
                let start = side.redactor().hide(Form::Body, &body[..body.len().min(4096)]);
                format!("{:?}", String::from_utf8_lossy(&start[..start.len().min(80)]))
            }
            None => "the upstream's".into(),
        };
        found(format_args!("would get another body{why}"), &body);
    }
    if after.action() == Action::Forward {
        compare_removals(old, new, found);
    }
    for (side, other, is_new) in [(new, old, true), (old, new, false)] {
        for deed in side.deeds_not_in(other) {
            let is_changed = other.deeds_not_in(side).any(|it| it.module == deed.module);
            let how = match (is_new, is_changed) {
                (true, true) => "be acted on differently",
                (true, false) => "now be acted on",
                (false, true) => continue,
                (false, false) => "no longer be acted on",
            };
            let words = |side: Side<'_>| {
                let its = side
                    .fate
                    .trace
                    .deeds
                    .iter()
                    .filter(|it| it.module == deed.module && !it.words.is_empty());
                let words: Vec<_> = its.map(|it| redact(Form::Words, &it.words)).collect();
                if words.is_empty() { "nothing".into() } else { words.join(", ") }
            };
            found(format_args!("would {how} by {}", side.blame(deed, None)), &words);
        }
    }
}

/// The upstream's headers are not known, so an edit that leaves none shows only in the deeds.
fn compare_removals(old: Side<'_>, new: Side<'_>, found: Found<'_>) {
    let edits = |side: Side<'_>, name: &str| {
        let is_its = |deed: &Deed| matches!(&deed.aspect, Aspect::ResponseHeader(it) if it.as_str().eq_ignore_ascii_case(name));
        side.fate.trace.deeds.iter().any(is_its)
    };
    for (side, other, change, how) in [(new, old, "lose", "by"), (old, new, "keep", "without")] {
        for deed in &side.fate.trace.deeds {
            let Aspect::ResponseHeader(name) = &deed.aspect else { continue };
            let name = name.as_str();
            if [old, new].iter().all(|it| it.headers(Part::Response).get(name).is_none())
                && !edits(other, name)
            {
                let blame = side.blame(deed, Some(name));
                let lower = name.to_ascii_lowercase();
                found(
                    format_args!(
                        "would now {change} the response header {lower} if the upstream sends it, {how} {blame}"
                    ),
                    &|side| if edits(side, name) { "removed" } else { "kept" }.into(),
                );
            }
        }
    }
}

fn ends_alike(old: Side<'_>, new: Side<'_>, found: Found<'_>) -> bool {
    let from = old.status();
    let to = new.status();
    let [was_why, why] = [old, new].map(|side| side.fate.reason().unwrap_or(""));
    let is_answer = |aspect: &Aspect| matches!(aspect, Aspect::Answer);
    let mut cause = |words: Arguments<'_>| found(words, &summary);
    match (old.fate.action(), new.fate.action(), old.answerer(), new.answerer()) {
        (Action::Legacy, Action::Legacy, ..) => return true,
        (before, after, ..) if before == after && from == to => return true,
        (_, Action::Legacy, ..) => cause(format_args!("would now go to the legacy proxy: {why}")),
        (Action::Answer, Action::Answer, ..) | (Action::Forward, Action::Forward, ..) => {
            cause(format_args!("would get {to}, not {from}{}", Why::of(old, new, &is_answer, None)))
        }
        (_, Action::Answer, _, Some(rule)) => cause(format_args!("would now be {} by {rule}", verb(to))),
        (_, Action::Refuse, ..) => cause(format_args!("would now be refused: {why}")),
        (Action::Legacy, ..) => {
            cause(format_args!("would no longer go to the legacy proxy, as when {was_why}"))
        }
        (_, _, Some(rule), _) => cause(format_args!("would no longer be {} by {rule}", verb(from))),
        _ => cause(format_args!("would no longer be refused, as when {was_why}")),
    }
    false
}

fn verb(status: u16) -> &'static str {
    match status {
        400.. => "blocked",
        300.. => "redirected",
        _ => "answered",
    }
}

fn summary(side: Side<'_>) -> String {
    let fate = side.fate;
    let status = side.status();
    match (fate.upstream(), side.answerer()) {
        _ if fate.action() == Action::Legacy => "the legacy proxy".into(),
        (Some(upstream), _) => format!("{status} from {upstream}"),
        (_, Some(Blame { rule: Some(rule), .. })) => format!("{status} by {}", rule.place()),
        (_, Some(blame)) => format!("{status} by {}", blame.module),
        _ if status == 0 => "no response".into(),
        _ => format!("{status} by the proxy"),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Request,
    Response,
}

fn compare_headers(old: Side<'_>, new: Side<'_>, part: Part, found: Found<'_>) {
    let before = old.headers(part);
    let after = new.headers(part);
    if before.iter().map(|it| (it.name, it.value)).eq(after.iter().map(|it| (it.name, it.value))) {
        return;
    }
    let all = || after.iter().chain(before.iter());
    for (at, header) in all().enumerate() {
        let name = str::from_utf8(header.name).unwrap_or_default();
        // A length follows from the body, which is compared itself. A trace has random ids.
        if name.eq_ignore_ascii_case("content-length")
            || (name.eq_ignore_ascii_case("traceparent") && before.get(name).and(after.get(name)).is_some())
            || before.all(name).eq(after.all(name))
            || all().take(at).any(|earlier| earlier.name.eq_ignore_ascii_case(header.name))
        {
            continue;
        }
        let is_its = |aspect: &Aspect| match (aspect, part) {
            (Aspect::RequestHeader(its), Part::Request) | (Aspect::ResponseHeader(its), Part::Response) => {
                its.as_str().eq_ignore_ascii_case(name)
            }
            (Aspect::Answer, Part::Response) => name.eq_ignore_ascii_case("content-type"),
            _ => false,
        };
        let change = match (before.get(name), after.get(name)) {
            (None, _) => "now have",
            (_, None) => "no longer have",
            _ => "have another value in",
        };
        let values = |side: Side<'_>| {
            let values: Vec<_> = side.headers(part).all(name).map(String::from_utf8_lossy).collect();
            let form = if part == Part::Request { Form::ForwardedHeader } else { Form::Header };
            let redactor = side.redactor();
            let hide = |value| redactor.hide_text(form, &format!("{name}:{value}")).split_off(name.len() + 1);
            if values.is_empty() {
                "none".into()
            } else {
                values.iter().map(hide).collect::<Vec<_>>().join(", ")
            }
        };
        let why = Why::of(old, new, &is_its, Some(name));
        let name = name.to_ascii_lowercase();
        let part = if part == Part::Request { "request" } else { "response" };
        found(format_args!("would {change} the {part} header {name}{why}"), &values);
    }
}

impl<'a> Side<'a> {
    fn status(self) -> u16 {
        self.fate.run.exchange.response.status
    }

    fn headers(self, part: Part) -> &'a Headers {
        let exchange = &self.fate.run.exchange;
        if part == Part::Request { &exchange.request.headers } else { &exchange.response.headers }
    }

    /// One that knows the request.
    fn redactor(self) -> Redactor {
        let exchange = &self.fate.run.exchange;
        let mut redactor = Redactor::default();
        redactor.know(exchange.request.headers.received());
        redactor
            .know(format!("{} {} {}", exchange.request.target, exchange.client_ip, exchange.id).as_bytes());
        redactor.learn(Form::Url, exchange.received_target().as_bytes());
        redactor
    }

    /// What it did that shows in no head, and that `other` did not.
    fn deeds_not_in(self, other: Self) -> impl Iterator<Item = &'a Deed> {
        self.fate.trace.deeds.iter().filter(move |deed| {
            let is_twin = |twin: &Deed| (twin.module, &twin.words) == (deed.module, &deed.words);
            !deed.words.is_empty() && !other.fate.trace.deeds.iter().any(is_twin)
        })
    }

    /// Who answered before any upstream was asked.
    fn answerer(self) -> Option<Blame<'a>> {
        let deeds = self.fate.run.answered_by.map_or(&[][..], |_| &self.fate.trace.deeds);
        deeds.iter().find(|deed| matches!(deed.aspect, Aspect::Answer)).map(|deed| self.blame(deed, None))
    }

    /// The rule behind a deed is the last that its module had matched by then. Where several apply at once, it is
    /// the last of them that has `word` in its text.
    fn blame(self, deed: &Deed, word: Option<&str>) -> Blame<'a> {
        let matched = self.fate.run.exchange.matched.borrow();
        let rules = || {
            let rules =
                matched.iter().take(deed.rules).rev().filter_map(|&rule| self.config.places.rule(rule));
            rules.filter(|rule| rule.module == Some(deed.module))
        };
        let names = |rule: &Rule<'_>, word: &str| {
            rule.rest.as_bytes().windows(word.len().max(1)).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
        };
        let rule = word.and_then(|word| rules().find(|rule| names(rule, word))).or_else(|| rules().next());
        Blame { module: deed.module, rule }
    }
}

struct Blame<'a> {
    module: &'static str,
    rule: Option<Rule<'a>>,
}

/// The rows of a data file are one cause, or a large file would fill the report.
impl Display for Blame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(rule) if rule.is_row => write!(f, "a row of {} ({})", rule.file, self.module),
            Some(rule) => write!(f, "{}:{} ({})", rule.file, rule.line, self.module),
            None => write!(f, "the module {}", self.module),
        }
    }
}

/// The rule of a module that has a word on something in only one config. Otherwise the rule that has the last
/// word now, or else the one that had it before.
struct Why<'a>(Option<(&'static str, Blame<'a>)>);

impl<'a> Why<'a> {
    fn of(old: Side<'a>, new: Side<'a>, is_its: &dyn Fn(&Aspect) -> bool, word: Option<&str>) -> Self {
        let deeds = |side: Side<'a>| side.fate.trace.deeds.iter().filter(|deed| is_its(&deed.aspect));
        let last = |must_be_alone: bool| {
            [("by", new, old), ("without", old, new)].into_iter().find_map(|(how, side, other)| {
                let counts = |deed: &&Deed| !must_be_alone || deeds(other).all(|it| it.module != deed.module);
                Some((how, side.blame(deeds(side).rfind(counts)?, word)))
            })
        };
        Self(last(true).or_else(|| last(false)))
    }
}

impl Display for Why<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |(how, blame)| write!(f, ", {how} {blame}"))
    }
}
