//! Takes every text of a capture or an explanation to the redactor.

use phasegate_engine::trace::{Note, NoteKind, Step};
use phasegate_redact::{Form, Redactor};

use super::{
    effects::EffectResult,
    fate::Outcome,
    inputs::{Inputs, Message, Octets},
};

/// All that is told of one request.
pub struct Texts<'a> {
    pub inputs: &'a mut Inputs,
    pub outcomes: Vec<&'a mut Outcome>,
    pub steps: &'a mut [Step],
}

type Visit<'a> = &'a mut dyn FnMut(Form, &mut Vec<u8>);

impl Texts<'_> {
    /// Replaces secrets where their names show them, and wherever they were copied to. See
    /// [`Redactor::with_verdict`] for `verdict`.
    pub fn redact(mut self, verdict: Option<bool>) -> Redactor {
        let mut redactor = Redactor::with_verdict(verdict);
        self.inputs.make_known(&mut redactor);
        for forwarded in self.outcomes.iter().flat_map(|outcome| &outcome.upstream) {
            redactor.know(forwarded.target.as_bytes());
        }
        self.visit(&mut |form, text| redactor.learn(form, text));
        self.visit(&mut |form, text| *text = redactor.hide(form, text));
        redactor
    }

    fn visit(&mut self, visit: Visit<'_>) {
        visit_head(&mut self.inputs.head, visit);
        visit(Form::Body, &mut self.inputs.body.0);
        self.inputs
            .upstream
            .iter_mut()
            .chain(&mut self.inputs.later_upstreams)
            .for_each(|answer| visit_message(answer, visit));
        for effect in &mut self.inputs.effects {
            visit_string(Form::Words, &mut effect.asks, visit);
            if let EffectResult::Fetched(page) = &mut effect.result {
                visit_message(page, visit);
            }
        }
        for outcome in &mut self.outcomes {
            outcome.response.iter_mut().for_each(|response| visit_message(response, visit));
            if let Some(forwarded) = &mut outcome.upstream {
                visit_string(Form::Url, &mut forwarded.target, visit);
                forwarded.headers.iter_mut().for_each(|line| visit(Form::ForwardedHeader, &mut line.0));
            }
        }
        self.steps.iter_mut().flat_map(|step| &mut step.notes).for_each(|note| visit_note(note, visit));
    }
}

impl Inputs {
    /// Tells `redactor` all that a module could copy into a header without having it from the config.
    pub fn make_known(&self, redactor: &mut Redactor) {
        redactor.know(&self.head.0);
        redactor.know(&self.body.0);
        redactor.know(self.request_id.as_bytes());
        self.peer.inspect(|peer| redactor.know(peer.to_string().as_bytes()));
        for effect in &self.effects {
            if let EffectResult::Fetched(page) = &effect.result {
                page.headers.iter().for_each(|line| redactor.know(&line.0));
            }
        }
    }
}

/// Line ends stay as they came.
fn visit_head(head: &mut Octets, visit: Visit<'_>) {
    let mut form = Form::Words;
    let mut changed = Vec::new();
    for line in head.0.split_inclusive(|&byte| byte == b'\n') {
        let mut text = line.trim_ascii_end().to_vec();
        let end = &line[text.len()..];
        if !text.is_empty() {
            visit(form, &mut text);
            form = Form::Header;
        }
        changed.extend([&text, end].concat());
    }
    head.0 = changed;
}

fn visit_message(message: &mut Message, visit: Visit<'_>) {
    message.headers.iter_mut().for_each(|line| visit(Form::Header, &mut line.0));
    message.body.iter_mut().for_each(|body| visit(Form::Body, &mut body.0));
}

/// An output that has a header ends in `header NAME: VALUE`.
fn visit_note(note: &mut Note, visit: Visit<'_>) {
    match (note.kind, note.text.split_once(" header ")) {
        (NoteKind::Rule, _) => visit_string(Form::Condition, &mut note.text, visit),
        (NoteKind::Output, Some((words, line))) if !words.contains('=') => {
            let form = if words.ends_with("request") { Form::ForwardedHeader } else { Form::Header };
            let mut line = line.to_owned();
            visit_string(form, &mut line, visit);
            note.text = format!("{words} header {line}");
        }
        _ => visit_string(Form::Words, &mut note.text, visit),
    }
}

fn visit_string(form: Form, text: &mut String, visit: Visit<'_>) {
    let mut bytes = std::mem::take(text).into_bytes();
    visit(form, &mut bytes);
    *text = String::from_utf8_lossy(&bytes).into();
}
