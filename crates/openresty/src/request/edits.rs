//! Turns what modules made of a head into the fewest edits of NGINX's.

use phasegate_http_head::{Headers, path::decode_once};

use crate::nginx::{Edit, Nginx, Refused, Side};

/// Unlike `clone_from`, it keeps the memory.
pub(super) fn copy(from: &Headers, to: &mut Headers) {
    to.clear();
    from.iter().for_each(|header| to.append(header.name, header.value));
}

pub(super) fn apply(nginx: Nginx, side: Side, old: &Headers, new: &Headers) -> Result<(), Refused> {
    difference(old, new, |name, edit| nginx.edit(side, name, edit))
}

fn difference<E>(
    old: &Headers,
    new: &Headers,
    mut edit: impl FnMut(&[u8], Edit<'_>) -> Result<(), E>,
) -> Result<(), E> {
    // Edits remove lines or add them at the end, so those that stay are in step on both sides.
    let (mut changed, mut rest) = (Vec::<&[u8]>::new(), new.iter().peekable());
    let mut note = |name| {
        if !changed.iter().any(|noted| noted.eq_ignore_ascii_case(name)) {
            changed.push(name);
        }
    };
    for line in old.iter() {
        if rest.next_if(|kept| kept.name == line.name && kept.value == line.value).is_none() {
            note(line.name);
        }
    }
    rest.for_each(|line| note(line.name));

    for name in changed {
        let mut lines = new.iter().filter(|line| line.name.eq_ignore_ascii_case(name));
        match lines.next() {
            Some(first) => edit(first.name, Edit::Set(first.value))?,
            None => edit(name, Edit::Remove)?,
        }
        lines.try_for_each(|line| edit(line.name, Edit::Add(line.value)))?;
    }
    Ok(())
}

/// NGINX would forward it as a real separator, and the path would name something else.
pub(super) fn has_an_escaped_separator(path: &str) -> bool {
    path.as_bytes().windows(3).any(|it| it.eq_ignore_ascii_case(b"%2f") || it.eq_ignore_ascii_case(b"%3b"))
}

/// NGINX keeps a path decoded, and escapes it again for the upstream.
pub(super) fn unescape(path: &str, out: &mut Vec<u8>) {
    out.clear();
    out.extend(decode_once(path.as_bytes()).map(|(byte, _)| byte));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_changed_are_written_and_those_whole() {
        let mut old = Headers::default();
        for (name, value) in [("A", "1"), ("B", "1"), ("a", "2"), ("C", "1"), ("D", "1"), ("b", "2")] {
            old.append(name, value);
        }
        let mut new = old.clone();
        new.remove("a");
        new.set("c", "2");
        new.append("D", "2");

        let mut edits = Vec::new();
        let noted = difference(&old, &new, |name, edit| {
            edits.push(match edit {
                Edit::Set(value) => format!("{}={}", name.escape_ascii(), value.escape_ascii()),
                Edit::Add(value) => format!("{}+{}", name.escape_ascii(), value.escape_ascii()),
                Edit::Remove => format!("-{}", name.escape_ascii()),
            });
            Ok::<_, ()>(())
        });
        assert_eq!((noted, edits.join(" ")), (Ok(()), "-A c=2 D=1 D+2".into()));
    }
}
