//! Tests of the journal.

use std::fs;

use tempfile::TempDir;

use super::*;

/// Writes one batch. An empty text removes its zone.
fn write(path: &Path, mark: Option<Mark>, texts: &[(&str, &str)]) -> Mark {
    let resumed = mark.and_then(|mark| Appender::resume(path, mark));
    let mut appender = resumed.unwrap_or_else(|| Appender::open(path).unwrap().0);
    for (zone, text) in texts {
        match *text {
            "" => appender.forget(zone).unwrap(),
            text => appender.keep(zone, &Fingerprint::of(&[zone, text]), text).unwrap(),
        }
    }
    appender.finish().unwrap()
}

/// The texts of the zones `a`, `b` and `c`.
fn kept(path: &Path) -> [String; 3] {
    let journal = Journal::read(path).unwrap();
    ["a", "b", "c"].map(|zone| journal.text(zone).unwrap_or_default())
}

fn place() -> (TempDir, PathBuf) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("zones");
    (dir, path)
}

#[test]
fn the_format_is_the_documented_one() {
    let (_dir, path) = place();
    write(&path, None, &[("a", "x = 1\n"), ("a", "")]);
    let hex: String = fs::read(&path).unwrap()[28..].iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = [
        "0100000006000000",
        "5446b41b2b512d9a0eb7083b2b4af76afba5dfc4b5835c280c5a2ce47d825ac0",
        "6178203d20310a",
        "6d63074a",
        "0100000000000000",
        "0000000000000000000000000000000000000000000000000000000000000000",
        "61",
        "c5412fbc",
    ];
    assert_eq!(&fs::read(&path).unwrap()[..28], b"phasegate last good zones 1\n");
    assert_eq!(hex, expected.concat());
}

#[test]
fn a_file_that_is_cut_or_damaged_anywhere_keeps_the_records_before_and_is_mended() {
    let (_dir, path) = place();
    let mut states = vec![(0, ["", "", ""])];
    for (change, state) in [
        (("a", "a1"), ["a1", "", ""]),
        (("b", "b1"), ["a1", "b1", ""]),
        (("a", "a2"), ["a2", "b1", ""]),
        (("b", ""), ["a2", "", ""]),
    ] {
        states.push((write(&path, None, &[change]).length as usize, state));
    }
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        let (_, [a, b, _]) = states.iter().rfind(|(end, _)| *end <= at).unwrap();
        let mut damaged = vec![whole[..at].to_vec(), [&whole[..at], &[0xff; 200]].concat()];
        if at >= FIRST_LINE.len() {
            damaged.push([&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat());
        }
        if states.iter().any(|(end, _)| *end == at) {
            damaged.push([&whole[..at], &[0; 200]].concat());
        }
        for bytes in damaged.into_iter().filter(|bytes| bytes.get(at) != Some(&whole[at])) {
            fs::write(&path, bytes).unwrap();
            assert_eq!(kept(&path), [*a, *b, ""], "at byte {at}");
            write(&path, None, &[("c", "c1")]);
            assert_eq!(kept(&path), [*a, *b, "c1"], "at byte {at}");
        }
    }
}

#[test]
fn a_writer_notices_what_another_process_has_left() {
    let (_dir, path) = place();
    let mark = write(&path, None, &[("a", "a1")]);
    write(&path, None, &[("b", "b1")]);
    OpenOptions::new().append(true).open(&path).unwrap().write_all(b"torn").unwrap();
    write(&path, Some(mark), &[("c", "c1")]);
    assert_eq!(kept(&path), ["a1", "b1", "c1"]);
}

#[test]
fn outdated_records_do_not_pile_up() {
    let (dir, path) = place();
    let mut mark = write(&path, None, &[("b", "b1"), ("c", "c1"), ("c", "")]);
    let reader = Journal::read(&path).unwrap();
    let text = |round: usize| round.to_string().repeat(50_000);
    for round in 10..50 {
        mark = write(&path, Some(mark), &[("a", &text(round))]);
        assert!(mark.length < SLACK + 400_000);
    }
    assert_eq!(kept(&path), [text(49), "b1".into(), String::new()]);
    assert_eq!(reader.text("b").unwrap(), "b1");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_file_of_another_version_is_refused_and_left_alone() {
    let (_dir, path) = place();
    fs::write(&path, "phasegate last good zones 2\nmore").unwrap();
    let error = Appender::open(&path).err().unwrap().to_string();
    assert!(error.ends_with("has version 2; this build knows 1"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), b"phasegate last good zones 2\nmore");
}
