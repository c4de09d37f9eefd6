//! Finds the commands in a page, such as `<!--# include virtual="/head.html" -->`.

/// One command, as it is written.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Command {
    pub(super) name: Vec<u8>,
    parameters: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Command {
    /// Takes the next command off `rest`, with the text before it. The command has no name if it is malformed, and is
    /// missing at the end of the page.
    pub(super) fn take<'t>(rest: &mut &'t [u8]) -> (&'t [u8], Option<Self>) {
        let Some(start) = memchr::memmem::find(rest, OPENS) else { return (std::mem::take(rest), None) };
        let (text, opened) = rest.split_at(start);
        *rest = &opened[OPENS.len()..];
        let command = Self::read(rest).unwrap_or_else(|| {
            *rest = memchr::memmem::find(rest, CLOSES).map_or(&[], |at| &rest[at + CLOSES.len()..]);
            Self::default()
        });
        (text, Some(command))
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.parameters.iter().find(|(own, _)| own == name.as_bytes()).map(|(_, value)| &value[..])
    }

    fn read(rest: &mut &[u8]) -> Option<Self> {
        let mut command = Self { name: word(rest)?, parameters: Vec::new() };
        while command.parameters.len() <= MAX_PARAMETERS {
            if let Some(after) = rest.trim_ascii_start().strip_prefix(CLOSES) {
                *rest = after;
                return Some(command);
            }
            let name = word(rest)?;
            *rest = rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
            command.parameters.push((name, quoted(rest)?));
        }
        None
    }
}

fn word(rest: &mut &[u8]) -> Option<Vec<u8>> {
    *rest = rest.trim_ascii_start();
    let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    rest.split_off(..length).filter(|word| !word.is_empty()).map(Into::into)
}

/// A backslash stays, unless it is before the quote.
fn quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let quote = *rest.first().filter(|quote| b"\"'".contains(quote))?;
    *rest = &rest[1..];
    let mut value = Vec::new();
    loop {
        match *rest.split_off_first()? {
            byte if byte == quote => return Some(value),
            b'\\' => match *rest.split_off_first()? {
                byte if byte == quote => value.push(quote),
                byte => value.extend([b'\\', byte]),
            },
            byte => value.push(byte),
        }
    }
}

const OPENS: &[u8] = b"<!--#";
const CLOSES: &[u8] = b"-->";
const MAX_PARAMETERS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_hold_a_quote_and_the_end_of_a_command() {
        let mut rest = &br#"a<!--# set var='v' value = "\"-->\$"-->b"#[..];
        let (text, command) = Command::take(&mut rest);
        assert_eq!(
            (text, command.unwrap().get("value"), rest),
            (&b"a"[..], Some(&br#""-->\$"#[..]), &b"b"[..])
        );
    }

    #[test]
    fn a_malformed_command_ends_where_it_seems_to() {
        let mut rest = &b"<!--# echo var=x -->b"[..];
        assert_eq!((Command::take(&mut rest).1, rest), (Some(Command::default()), &b"b"[..]));
    }
}
