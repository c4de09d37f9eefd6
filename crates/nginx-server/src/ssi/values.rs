//! The variables of a page, the strings that have them, and the conditions of `if`.

use phasegate_nginx_conf::{Groups, Regex};

use super::Outcome;
use crate::walk::Walk;

impl Walk<'_> {
    /// One that a page has set comes before the config's.
    pub(super) fn page_variable(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        let name = name.to_ascii_lowercase();
        if let Some(value) = self.pages().variables.get(&name) {
            return Some(value.clone());
        }
        let variable = self.conf.variable_named(str::from_utf8(&name).ok()?)?;
        let mut value = Vec::new();
        self.write_variable(&variable, &mut value).then_some(value)
    }

    pub(super) fn set_page_variable(&mut self, name: &[u8], value: Vec<u8>) -> Outcome {
        self.pages().spend(name.len() + value.len())?;
        self.pages().variables.insert(name.to_ascii_lowercase(), value);
        Ok(())
    }

    /// Puts in the values for `$name` and `${name}`.
    pub(super) fn expand(&mut self, mut rest: &[u8]) -> Outcome<Vec<u8>> {
        let mut out = Vec::new();
        while let Some(&byte) = rest.split_off_first() {
            match (byte, rest.first()) {
                (b'\\', Some(&escaped @ (b'\\' | b'\'' | b'"' | b'$'))) => {
                    out.push(escaped);
                    rest = &rest[1..];
                }
                (b'$', _) => {
                    let value = self.page_variable(take_name(&mut rest).ok_or("a variable has no name")?);
                    self.pages().spend(value.as_ref().map_or(0, Vec::len))?;
                    out.extend(value.unwrap_or_default());
                }
                _ => out.push(byte),
            }
        }
        Ok(out)
    }

    /// It is `TEXT`, `TEXT = TEXT` or `TEXT = /REGEX/`, or one of those with `!=`.
    pub(super) fn holds_in_page(&mut self, condition: &[u8]) -> Outcome<bool> {
        let end = condition.iter().position(|byte| b" =!".contains(byte)).unwrap_or(condition.len());
        let left = self.expand(&condition[..end])?;
        let (is_negated, right) = match condition[end..].trim_ascii_start() {
            [] => return Ok(!left.is_empty()),
            [b'=', right @ ..] => (false, right),
            [b'!', b'=', right @ ..] => (true, right),
            _ => return Err("a condition is malformed"),
        };
        let is_equal = match right.trim_ascii_start() {
            [b'/', pattern @ .., b'/'] => self.matches_in_page(pattern, &left)?,
            text => {
                self.expand(text.strip_prefix(br"\").filter(|it| it.starts_with(b"/")).unwrap_or(text))?
                    == left
            }
        };
        Ok(is_equal != is_negated)
    }

    /// A match sets the variables of its groups, by number and by name.
    fn matches_in_page(&mut self, pattern: &[u8], subject: &[u8]) -> Outcome<bool> {
        // Making a regex takes about as long as copying so much.
        self.pages().spend(64 << 10)?;
        let pattern = String::from_utf8_lossy(pattern).replace(r"\$", "$");
        let mut names = Vec::new();
        let regex = Regex::new(&pattern, false, |name| {
            names.push(name.to_owned());
            names.len() - 1
        });
        let regex = regex.map_err(|_| "a regex cannot be used")?;
        let mut groups = Groups::new();
        if !regex.find(subject, &mut groups).map_err(|_| "a regex takes too long")? {
            return Ok(false);
        }
        let numbered = (0..groups.len()).map(|group| (group, group.to_string()));
        for (group, name) in numbered.chain(regex.named.iter().map(|&(group, at)| (group, names[at].clone())))
        {
            let (start, end) = groups[group];
            self.set_page_variable(name.as_bytes(), subject[start..end].into())?;
        }
        Ok(true)
    }

    /// `$date_gmt` or `$date_local`, in the form that the page has asked for.
    pub(crate) fn date(&self, is_gmt: bool) -> String {
        let own = self.state.pages.as_ref().and_then(|pages| pages.open.last()?.time_format.as_deref());
        let mut time = self.local_time();
        if is_gmt {
            time = time.with_time_zone(jiff::tz::TimeZone::UTC);
        }
        let format = own.unwrap_or("%A, %d-%b-%Y %H:%M:%S %Z");
        let format = if is_gmt { &format.replace("%Z", "GMT") } else { format };
        jiff::fmt::strtime::format(format, &time).unwrap_or_default()
    }
}

fn take_name<'t>(rest: &mut &'t [u8]) -> Option<&'t [u8]> {
    let has_braces = rest.starts_with(b"{");
    *rest = &rest[usize::from(has_braces)..];
    let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    let name = rest.split_off(..length).filter(|name| !name.is_empty())?;
    (!has_braces || rest.split_off_first() == Some(&b'}')).then_some(name)
}
