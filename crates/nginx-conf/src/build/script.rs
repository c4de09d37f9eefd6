//! `set`, `if`, `rewrite`, `return` and `break`.

use super::{Builder, Outcome, args, invalid, unsupported};
use crate::{
    AfterRewrite, Condition, FileTest, Operation, Rewrite, Server, Settable, Step, syntax::Directive,
};

impl Builder {
    /// The script of the location at `location`, or of the server itself.
    pub(super) fn script(
        &mut self,
        block: &Directive,
        location: Option<usize>,
        server: &mut Server,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        for directive in block.block() {
            if directive.name != "if" {
                steps.extend(self.step(directive));
                continue;
            }
            let line = self.line(directive);
            let condition = self.condition(directive);
            let condition = self.judge(directive, condition);
            let mut inner: Vec<_> =
                directive.block().iter().filter_map(|directive| self.step(directive)).collect();
            let variant = self.variant(server, location.unwrap_or(0), directive);
            if location.is_none() && server.locations[variant].scope.is_unsupported {
                inner.insert(0, Step { line, operation: Operation::Unsupported });
            }
            let end = steps.len() + 1 + inner.len();
            let operation = condition.map_or(Operation::Unsupported, |(condition, is_negated)| {
                Operation::If { condition, is_negated, location: location.and(Some(variant)), end }
            });
            steps.push(Step { line, operation });
            steps.extend(inner);
        }
        steps
    }

    /// `None` if the directive is no part of a script.
    pub(super) fn step(&mut self, directive: &Directive) -> Option<Step> {
        let outcome = match &*directive.name {
            "set" => args::two(directive)
                .and_then(|(name, value)| Ok(Operation::Set(self.settable(name)?, self.template(value)?))),
            "rewrite" => self.rewrite(directive).map(|rewrite| Operation::Rewrite(rewrite.into())),
            "return" => self.answer(directive),
            "break" => Ok(Operation::Break),
            _ => return None,
        };
        Some(Step {
            line: self.line(directive),
            operation: self.judge(directive, outcome).unwrap_or(Operation::Unsupported),
        })
    }

    pub(super) fn settable(&mut self, word: &str) -> Outcome<Settable> {
        match word.strip_prefix('$') {
            None => invalid("a variable's name starts with $"),
            Some("args") => Ok(Settable::Args),
            Some("limit_rate") => Ok(Settable::LimitRate),
            Some(name) if self.is_built_in(name) => unsupported("this variable cannot be set"),
            Some(name) => Ok(Settable::Defined(self.declare_variable(name))),
        }
    }

    fn answer(&mut self, directive: &Directive) -> Outcome<Operation> {
        let (status, text) = match &directive.args[..] {
            [url] if is_url(url) => (302, Some(url)),
            [status, text @ ..] if text.len() <= 1 => (args::status_in(status, 0..=999)?, text.first()),
            _ => return invalid("it takes a status and perhaps a text, or a URL"),
        };
        if status < 200 {
            return unsupported("a status below 200 is not supported");
        }
        Ok(Operation::Return(
            status,
            text.filter(|text| !text.is_empty()).map(|text| self.template(text)).transpose()?,
        ))
    }

    fn rewrite(&mut self, directive: &Directive) -> Outcome<Rewrite> {
        let ([pattern, written] | [pattern, written, _]) = &directive.args[..] else {
            return invalid("it takes a regex, a replacement and perhaps a flag");
        };
        let replacement = written.strip_suffix('?').unwrap_or(written);
        let then = match directive.arg(2) {
            "permanent" => AfterRewrite::Redirect(301),
            "redirect" => AfterRewrite::Redirect(302),
            _ if is_url(replacement) => AfterRewrite::Redirect(302),
            "last" => AfterRewrite::Last,
            "break" => AfterRewrite::Break,
            "" => AfterRewrite::GoOn,
            _ => return invalid("its flag is one of last, break, redirect and permanent"),
        };
        let parts = replacement.split_once('?').filter(|_| !matches!(then, AfterRewrite::Redirect(_)));
        Ok(Rewrite {
            regex: self.regex(pattern, false)?,
            path: self.template(parts.map_or(replacement, |(path, _)| path))?,
            args: parts.map(|(_, args)| self.template(args)).transpose()?,
            has_question_mark: replacement.contains('?'),
            keeps_args: !written.ends_with('?'),
            then,
        })
    }

    /// Also says whether it is negated.
    fn condition(&mut self, directive: &Directive) -> Outcome<(Condition, bool)> {
        let mut words: Vec<&str> = directive.args.iter().map(String::as_str).collect();
        match words.first().and_then(|first| first.strip_prefix('(')) {
            Some("") => _ = words.remove(0),
            Some(first) => words[0] = first,
            None => return invalid("a condition stands in parentheses"),
        }
        match words.pop().and_then(|last| last.strip_suffix(')')) {
            Some(last) => words.extend(Some(last).filter(|last| !last.is_empty())),
            None => return invalid("a condition stands in parentheses"),
        }
        let (operator, condition) = match words[..] {
            [variable] if variable.starts_with('$') => ("", Condition::IsSet(self.template(variable)?)),
            [variable, operator @ ("=" | "!="), value] => {
                (operator, Condition::Equals(self.template(variable)?, self.template(value)?))
            }
            [variable, operator @ ("~" | "~*" | "!~" | "!~*"), pattern] => (
                operator,
                Condition::Matches(self.template(variable)?, self.regex(pattern, operator.ends_with('*'))?),
            ),
            [operator, path] => {
                let test = match operator.strip_prefix('!').unwrap_or(operator) {
                    "-f" => FileTest::IsFile,
                    "-d" => FileTest::IsFolder,
                    "-e" => FileTest::Exists,
                    "-x" => FileTest::IsExecutable,
                    _ => return invalid("this is not a condition"),
                };
                (operator, Condition::File(test, self.template(path)?))
            }
            _ => return invalid("this is not a condition"),
        };
        Ok((condition, operator.starts_with('!')))
    }
}

fn is_url(text: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| text.starts_with(start))
}
