//! Runs `set`, `if`, `rewrite`, `return` and `break`.

use std::mem;

use phasegate_module::host::{FileKind, Purpose};
use phasegate_nginx_conf::{
    AfterRewrite, Condition, FileTest, Operation, Part, Rewrite, Settable, Step, Template,
};

use crate::{
    uri,
    walk::{Flow, Next, Stop, Walk},
};

/// What follows a step.
enum Then {
    Step(usize),
    End,
    /// It has answered a subrequest, and the client's own request goes on.
    Leave(Next),
}

impl Walk<'_> {
    pub(crate) fn server_script(&mut self, at: usize) -> Flow {
        Ok(match self.take_step(&self.server.script, at)? {
            Then::Step(at) => Next::ServerScript(at),
            Then::End => Next::Search,
            Then::Leave(next) => next,
        })
    }

    pub(crate) fn location_script(&mut self, location: usize, at: usize) -> Flow {
        Ok(match self.take_step(&self.server.locations[location].script, at)? {
            Then::Step(at) => Next::Script(location, at),
            Then::End if self.state.frame.has_new_uri => {
                self.count_change()?;
                Next::Search
            }
            Then::End => Next::LimitRequests,
            Then::Leave(next) => next,
        })
    }

    fn take_step(&mut self, script: &[Step], at: usize) -> Flow<Then> {
        let Some(Step { line, operation }) = script.get(at) else { return Ok(Then::End) };
        match operation {
            Operation::Set(variable, value) => {
                self.cite(*line);
                self.set(*variable, value);
            }
            Operation::Rewrite(rewrite) => {
                let uri = self.state.frame.uri.clone();
                if self.matches(&rewrite.regex, &uri)? {
                    self.cite(*line);
                    self.rewrite(rewrite)?;
                    return Ok(if rewrite.then == AfterRewrite::GoOn {
                        Then::Step(at + 1)
                    } else {
                        Then::End
                    });
                }
                self.state.frame.groups.clear();
            }
            Operation::Return(status, text) => {
                self.cite(*line);
                return self.answer(*status, text.as_ref()).map(Then::Leave);
            }
            Operation::Break => {
                let frame = &mut self.state.frame;
                frame.has_left_location |= mem::take(&mut frame.has_new_uri);
                return Ok(Then::End);
            }
            Operation::If { condition, is_negated, location, end } => {
                if self.holds(condition)? == *is_negated {
                    return Ok(Then::Step(*end));
                }
                match location {
                    Some(location) => self.enter_block(*location)?,
                    None => self.cite(*line),
                }
            }
            Operation::Unsupported => {
                self.cite(*line);
                return self.fall_back();
            }
        }
        Ok(Then::Step(at + 1))
    }

    /// An `if` without a pass of its own keeps the one that would have answered.
    fn enter_block(&mut self, location: usize) -> Flow<()> {
        let earlier = self.state.frame.handler;
        self.enter(location)?;
        if self.location().handler.is_none() {
            self.state.frame.handler = earlier;
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, variable: Settable, value: &Template) {
        let value = self.evaluate(value);
        match variable {
            Settable::Defined(at) => self.state.set(at, value),
            Settable::LimitRate => self.state.limit_rate = Some(value),
            Settable::Args => {
                self.state.frame.args = value;
                self.state.frame.is_rewritten = true;
            }
        }
    }

    fn holds(&mut self, condition: &Condition) -> Flow<bool> {
        Ok(match condition {
            Condition::IsSet(value) => self.is_set(value),
            Condition::Equals(one, other) => self.evaluate(one) == self.evaluate(other),
            Condition::Matches(subject, regex) => {
                let subject = self.evaluate(subject);
                let is_match = self.matches(regex, &subject)?;
                if !is_match {
                    self.state.frame.groups.clear();
                }
                is_match
            }
            Condition::File(test, path) => {
                let found = self.look(Purpose::Test, |walk| Ok(walk.evaluate(path)))?;
                match test {
                    FileTest::IsFile => found.kind == FileKind::File,
                    FileTest::IsFolder => found.kind == FileKind::Folder,
                    FileTest::Exists => matches!(found.kind, FileKind::File | FileKind::Folder),
                    FileTest::IsExecutable => found.is_executable,
                }
            }
        })
    }

    /// Whether it is neither empty nor `0`.
    pub(crate) fn is_set(&mut self, value: &Template) -> bool {
        !matches!(&self.evaluate(value)[..], b"" | b"0")
    }

    fn rewrite(&mut self, rewrite: &Rewrite) -> Flow<()> {
        if let AfterRewrite::Redirect(status) = rewrite.then {
            let mut url = uri::unescape_redirect(&self.evaluate_for_query(&rewrite.path));
            let frame = &mut self.state.frame;
            if rewrite.keeps_args && !frame.args.is_empty() {
                url.push(if rewrite.has_question_mark { b'&' } else { b'?' });
                url.extend_from_slice(&frame.args);
            }
            frame.redirect = Some(url);
            return Err(Stop::Status(status));
        }
        let path = self.evaluate(&rewrite.path);
        let args = rewrite.args.as_ref().map(|args| self.evaluate_for_query(args));
        let frame = &mut self.state.frame;
        let old = Some(mem::take(&mut frame.args)).filter(|old| rewrite.keeps_args && !old.is_empty());
        frame.args = args.into_iter().chain(old).collect::<Vec<_>>().join(&b'&');
        frame.uri = path;
        frame.is_internal = true;
        frame.is_rewritten = true;
        frame.has_new_uri = rewrite.then != AfterRewrite::Break;
        frame.has_left_location |= rewrite.then == AfterRewrite::Break;
        if frame.uri.is_empty() || frame.uri.len() + frame.args.len() > MAX_URI {
            Err(Stop::Status(500))
        } else {
            Ok(())
        }
    }

    /// Groups are pieces of the decoded path, so they are escaped again if the client's path needed any decoding.
    fn evaluate_for_query(&mut self, template: &Template) -> Vec<u8> {
        let mut out = Vec::new();
        for part in &template.0 {
            let frame = &self.state.frame;
            match part {
                Part::Group(number) if frame.had_escape || frame.had_plus => {
                    uri::escape_argument(self.group(*number), &mut out)
                }
                _ => self.write_part(part, &mut out),
            }
        }
        out
    }

    /// `return`
    fn answer(&mut self, status: u16, text: Option<&Template>) -> Flow {
        if status >= 400 && text.is_none() {
            return Err(Stop::Status(status));
        }
        let text = text.map(|text| self.evaluate(text)).unwrap_or_default();
        if matches!(status, 301..=303 | 307 | 308) {
            self.state.frame.redirect = Some(text);
            return Err(Stop::Status(status));
        }
        self.send_text(status, None, text.into())
    }
}

/// Rewrites in a loop could otherwise multiply a URI's length ten times over.
const MAX_URI: usize = 1 << 20;
