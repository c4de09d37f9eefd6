//! An explanation as text.

use phasegate_engine::trace::{Note, NoteKind, State, Step, Trace};
use phasegate_explain::{Action, Capture, Explanation, Octets, Outcome};
use phasegate_http_head::reason_phrase;

/// `servers` are those of the upstream or legacy proxy that gets the request.
pub(super) fn explanation(told: &Explanation, servers: &str) -> String {
    let mut lines = vec![format!("{} from {}", told.request, told.client_ip)];
    lines.push(match (&told.outcome.zone, &told.zone_place) {
        (Some(zone), Some(place)) => format!("zone {zone} ({place})"),
        (Some(zone), None) => format!("zone {zone}"),
        (None, _) => "no zone".into(),
    });
    let ours = told.shadow.as_ref().unwrap_or(&told.outcome);
    let names_a_rule = |step: &Step| step.notes.iter().any(|note| note.place.is_some());
    if told.steps.iter().any(|step| step.stage != Trace::PROXY || names_a_rule(step)) {
        lines.push(String::new());
        lines.extend(table(&told.steps, ours));
        let off = |step: &Step| format!("{}::{} (needs \"{}\")", step.module, step.phase, filter(step));
        let off: Vec<_> = told.zone_use.phases_off.iter().map(off).collect();
        let lists = [("off in this zone", &off), ("not used", &told.zone_use.modules_unused)];
        let mut lists = lists.map(|(title, list)| wrapped(title, list)).concat();
        lists.extend(told.influences.iter().map(|influence| format!("  can affect: {influence}")));
        lines.extend((!lists.is_empty()).then(String::new).into_iter().chain(lists));
    }

    lines.push(String::new());
    lines.push(format!("result: {}", result(&told.outcome, told, servers)));
    if let Some(shadow) = &told.shadow {
        lines.push(format!("compared with: {}", result(shadow, told, "")));
    }
    if !told.is_connection {
        lines.extend(messages(ours));
    }
    joined(&lines)
}

/// `differences` are the lines of only the live outcome, and those of only the replay.
pub(super) fn replay(capture: &Capture, differences: &[Vec<String>; 2]) -> String {
    let [live, replayed] = differences;
    if live.is_empty() && replayed.is_empty() {
        return "\nreplay: the same outcome as live\n".into();
    }
    let mut lines = vec![String::new(), "replay: DIFFERS from the live outcome".into()];
    lines.extend(live.iter().map(|line| format!("  live:    {}", shortened(line))));
    lines.extend(replayed.iter().map(|line| format!("  replay:  {}", shortened(line))));
    lines.push("The config may not be the one that ran.".into());
    if !capture.redacted.is_empty() {
        let names = capture.redacted.join(", ");
        lines.push(format!(
            "Or redaction may be why: a rule or module may read {names}. -H puts a header back."
        ));
    }
    if capture.is_cut {
        lines.push("Or a body may be why: one was too long to be kept whole.".into());
    }
    if !capture.steps.is_empty() {
        lines.extend([String::new(), "live:".into()]);
        lines.extend(table(&capture.steps, &capture.outcome));
    }
    joined(&lines)
}

/// A row for each note, under the stage and the module.
fn table(steps: &[Step], outcome: &Outcome) -> Vec<String> {
    let title = |step: &Step| {
        let has_twin = steps
            .iter()
            .any(|it| it.module == step.module && it.stage == step.stage && it.phase != step.phase);
        // After an internal redirect, the outcome names only the last one asked.
        let is_last_upstream =
            steps.iter().rfind(|it| it.stage == Trace::UPSTREAM).is_some_and(|it| std::ptr::eq(it, step));
        match &outcome.upstream {
            Some(upstream) if is_last_upstream => upstream.name.clone(),
            _ if has_twin => format!("{}::{}", step.module, step.phase),
            _ => step.module.clone(),
        }
    };
    let titles: Vec<_> = steps.iter().map(title).collect();
    let width = titles.iter().map(String::len).max().unwrap_or(0);
    let mut lines = Vec::new();
    let mut last_stage = "";
    for (step, title) in steps.iter().zip(&titles) {
        let rows = match step.state {
            State::Ran if step.notes.is_empty() => vec!["does nothing".into()],
            State::Ran => step.notes.iter().flat_map(note).collect(),
            State::Skipped | State::Off => vec![format!("skipped: needs \"{}\"", filter(step))],
            State::NotReached => vec!["not reached".into()],
        };
        for (at, row) in rows.iter().enumerate() {
            let stage =
                if std::mem::replace(&mut last_stage, &step.stage) == step.stage { "" } else { &step.stage };
            lines.push(format!("  {stage:9}  {:width$}  {row}", if at == 0 { title } else { "" }));
        }
    }
    lines
}

fn note(note: &Note) -> Vec<String> {
    match (&note.place, note.kind) {
        (Some(place), _) if note.text.len() > 40 => {
            vec![format!("matches {place}"), format!("  {}", note.text)]
        }
        (Some(place), _) => vec![format!("matches {place}  {}", note.text)],
        (None, NoteKind::Fault) => vec![format!("FAILS: {}", note.text)],
        (None, _) => vec![shortened(&note.text)],
    }
}

fn result(outcome: &Outcome, told: &Explanation, servers: &str) -> String {
    let status = outcome.response.as_ref().map_or("no response".into(), |response| {
        format!("{} {}", response.status, reason_phrase(response.status)).trim_end().to_owned()
    });
    let by = |module: &String| {
        let notes = told.steps.iter().filter(|step| step.module == *module).flat_map(|step| &step.notes);
        let place = notes.filter_map(|note| note.place.as_ref()).next_back();
        place.map_or(module.clone(), |place| format!("{module} ({place})"))
    };
    let servers = if servers.is_empty() { String::new() } else { format!(" ({servers})") };
    let upstream = outcome.upstream.as_ref().map(|it| &*it.name);
    let reason = outcome.reason.as_deref();
    let last_upstream = told.steps.iter().rfind(|step| step.stage == Trace::UPSTREAM);
    let is_from_folder = last_upstream
        .is_some_and(|step| step.notes.iter().any(|note| note.text.ends_with("(read from the folder)")));
    let mut text = match (outcome.action, &outcome.answered_by) {
        (Action::Forward, _) if told.is_connection => {
            format!("relayed to {}{servers}", upstream.unwrap_or(""))
        }
        (_, Some(module)) if told.is_connection => format!("closed by {}", by(module)),
        _ if told.is_connection => "closed".into(),
        (Action::Legacy, _) => format!("goes to the legacy proxy{servers}"),
        (Action::Forward, _) if is_from_folder => {
            format!("{status}, from the folder of {}{servers}", upstream.unwrap_or(""))
        }
        (Action::Forward, _) => format!("{status}, forwarded to {}{servers}", upstream.unwrap_or("")),
        (Action::Answer, Some(module)) => format!("{status}, answered by {}", by(module)),
        _ => format!("{status}, refused"),
    };
    text.extend(reason.map(|reason| format!(": {reason}")));
    text.extend(outcome.replaced_by.as_ref().map(|module| format!("; replaced by {}", by(module))));
    text
}

/// What the upstream and the client get, marked as curl does.
fn messages(outcome: &Outcome) -> Vec<String> {
    let marked = |mark: char, lines: &[Octets]| -> Vec<_> {
        lines.iter().map(|line| format!("  {mark} {}", shortened(&line.text()))).collect()
    };
    let mut lines = Vec::new();
    if let Some(request) = &outcome.upstream {
        lines.push(format!("  > {} {}", request.method, request.target));
        lines.extend(marked('>', &request.headers));
    }
    if let Some(response) = &outcome.response {
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(format!("  < {} {}", response.status, reason_phrase(response.status)));
        lines.extend(marked('<', &response.headers));
        let body = response.body.as_ref().map_or(&[][..], |body| &body.0);
        let rows = Octets::lines(body);
        lines.extend((!rows.is_empty()).then(|| "  <".to_owned()));
        if str::from_utf8(body).is_ok() {
            lines.extend(marked('<', &rows[..rows.len().min(BODY_LINES)]));
        }
        if rows.len() > BODY_LINES || str::from_utf8(body).is_err() {
            lines.push(format!("  < ({} bytes in all)", body.len()));
        }
    }
    lines
}

fn wrapped(title: &str, items: &[String]) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for item in items {
        match lines.last_mut() {
            None => lines.push(format!("  {title}: {item}")),
            Some(line) if line.len() + item.len() < 100 => *line += &format!(", {item}"),
            Some(line) => {
                line.push(',');
                lines.push(format!("    {item}"));
            }
        }
    }
    lines
}

fn filter(step: &Step) -> &str {
    step.filter.as_deref().unwrap_or("")
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(300).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn joined(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

/// What a client wrote must not steer the terminal, or pass for a line of ours.
pub(in crate::cli) fn printable(text: &str) -> String {
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escaped).collect()
}

const BODY_LINES: usize = 5;
