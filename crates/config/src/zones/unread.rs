//! Zones that cannot be read, or are not read because of their names.
//!
//! Somebody meant their hosts to be served, perhaps behind a login. So those hosts get 503, and do not fall to `"*"`
//! or the legacy proxy. This file makes them out from whatever text there is.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use phasegate_engine::{HostPattern, config::Source};
use phasegate_module::{Text, config::nearest};

use super::Zones;

/// A file or a key that has a zone's text, under a name that is no zone's.
#[derive(Clone, PartialEq)]
pub(crate) struct Misnamed {
    pub(crate) name: Text,
    /// A sentence that says what is wrong.
    pub(crate) why: String,
    pub(crate) hosts: Vec<HostPattern>,
}

/// The misnamed files in `zones_dir`. `zones` are those that were read.
pub(crate) fn misnamed_files(dir: &Path, zones: &Zones) -> Vec<Misnamed> {
    let names = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut misnamed = Vec::new();
    for file_name in names {
        let name = file_name.to_string_lossy();
        let Some(fault) = fault_in_name(dir, &name, zones) else { continue };
        let path = dir.join(&file_name);
        let hosts = hosts_in_file(&path).unwrap_or_default();
        if !hosts.is_empty() {
            let why = format!("{} is not read: {fault}", path.display());
            misnamed.push(Misnamed { name: (&*name).into(), why, hosts });
        }
    }
    misnamed.sort_by(|a, b| a.name.cmp(&b.name));
    misnamed
}

/// Why the file of this name is not read, unless it is read or is not meant to be.
fn fault_in_name(dir: &Path, name: &str, zones: &Zones) -> Option<String> {
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    if name.starts_with(['.', '#']) {
        return None;
    }
    if ending.eq_ignore_ascii_case("toml") {
        let mut preferred = ENDINGS.iter().take_while(|other| **other != ending);
        let is_taken = zones.get(stem).is_some_and(|zone| zone.is_in_main_file)
            || preferred.any(|other| dir.join(format!("{stem}.{other}")).exists());
        return is_taken.then(|| format!("there is already a zone named {stem:?}"));
    }
    let lowercase = name.to_ascii_lowercase();
    let ending = ending.to_ascii_lowercase();
    let zone = lowercase.find(".toml").map_or(stem, |end| &name[..end]);
    // Notepad adds ".txt" to the file that one has just edited, so that is no backup.
    let is_backup = ending != "txt" && zones.get(zone).is_some_and(|zone| !zone.is_from_etcd);
    let is_leftover = name.ends_with('~')
        || LEFTOVERS.contains(&&*ending)
        || ["dpkg-", "ucf-"].iter().any(|start| ending.starts_with(start))
        || lowercase.ends_with(".toml.example")
        || lowercase.starts_with("readme");
    (!is_backup && !is_leftover).then(|| "a zone's file ends in .toml".into())
}

/// The hosts of a file in any encoding. Of a large one, only the start and the end are looked at.
pub(super) fn hosts_in_file(path: &Path) -> io::Result<Vec<HostPattern>> {
    // Opening a pipe could wait for ever.
    if !path.metadata()?.is_file() {
        return Ok(Vec::new());
    }
    let mut file = File::open(path)?;
    let mut start = Vec::new();
    let mut end = Vec::new();
    file.by_ref().take(LOOKED_AT).read_to_end(&mut start)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOOKED_AT).max(LOOKED_AT)))?;
    file.take(LOOKED_AT).read_to_end(&mut end)?;
    start.append(&mut end);
    Ok(hosts_in_bytes(&start))
}

pub(super) fn hosts_in_bytes(bytes: &[u8]) -> Vec<HostPattern> {
    hosts_in(&Source::decode_lossily("", bytes).0)
}

/// The hosts of a broken zone, as far as they can be made out.
pub(super) fn hosts_in(source: &Source) -> Vec<HostPattern> {
    let document = source.parse_what_can_be();
    let listed = document.root().child("hosts").and_then(|hosts| hosts.read::<Vec<String>>().ok());
    // Without its zero bytes, a host name in UTF-16 or UTF-32 is ASCII.
    let text = source.text().replace('\0', "");
    // The parser knows IPv6 addresses and escapes, but it runs on past a list that is not closed.
    let parsed = listed.iter().flatten().map(String::as_str).filter(|word| word.contains(['.', '[']));
    let words = parsed.chain(words_after_hosts_keys(&text));
    words.flat_map(hosts_meant_by).collect()
}

/// NGINX writes `.shop.example` for a name and all below it, and people write a name as their language does.
fn hosts_meant_by(word: &str) -> impl Iterator<Item = HostPattern> {
    let word = word.trim_matches(|c: char| !c.is_ascii() && !c.is_alphanumeric());
    let word = if word.is_ascii() { word.into() } else { idna::domain_to_ascii(word).unwrap_or_default() };
    let spellings = match word.strip_prefix('.') {
        Some(name) => vec![name.into(), format!("*{word}")],
        None => vec![word],
    };
    spellings.into_iter().filter_map(|spelling| spelling.parse().ok())
}

/// The words in the value of each key that looks like `hosts`, whatever its quotes, brackets and commas are.
///
/// Other values are left alone. They name the hosts of other sites, such as a redirect's, which must stay served.
fn words_after_hosts_keys(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let mut is_in_list = false;
    let mut is_in_module = false;
    for line in text.split(['\n', '\r']) {
        let line = line.split('#').next().unwrap_or_default().trim();
        // In rich text, control words come before the line's own.
        let line =
            line.find("hosts").filter(|_| line.starts_with(['{', '\\'])).map_or(line, |at| &line[at..]);
        let is_separator = |c: char| !c.is_alphanumeric() && !"-_.*".contains(c);
        let mut words =
            line.split(']').next().unwrap_or_default().split(is_separator).filter(|it| !it.is_empty());
        let opens_table = line.starts_with('[') && words.clone().next().is_some_and(is_table_name);
        if opens_table {
            is_in_module = ["modules", "lists", "upstreams"].iter().any(|table| line.contains(table));
            is_in_list = false;
            continue;
        }
        if !is_in_list || line.contains('=') || line.contains(": ") {
            let Some(key) = words.next() else { continue };
            // Without a sign after it, it is a word in somebody's notes.
            let after = line
                .split_once(key)
                .map_or("", |(_, after)| after.trim_start_matches([' ', '\t', '"', '\'']));
            is_in_list = after.starts_with(['=', ':', '[']) && is_hosts_key(key, is_in_module);
        }
        if is_in_list {
            found.extend(words.filter(|word| *word != "-"));
            is_in_list = !line.contains(']');
        }
    }
    found
}

fn is_table_name(word: &str) -> bool {
    let first = word.split('.').next().unwrap_or_default();
    nearest(
        first,
        ["modules", "lists", "zones", "shadow", "client_certificates", "upstreams", "certificates"],
    )
    .is_some()
}

/// In a module's table, `host` is more likely a header. `hosts` is the zone's key, written too far down.
fn is_hosts_key(key: &str, is_in_module: bool) -> bool {
    let key = key.to_ascii_lowercase();
    let is_misspelt = key.starts_with('h') && nearest(&key, ["hosts"]).is_some();
    let is_near = is_misspelt || ["host", "domain", "server_name"].iter().any(|start| key.starts_with(start));
    key == "hosts" || (key.starts_with("zones.") && key.ends_with(".hosts")) || (is_near && !is_in_module)
}

/// Of a zone's file. If a zone has several, the first is read.
pub(super) const ENDINGS: [&str; 3] = ["toml", "Toml", "TOML"];
/// The endings of files that editors, package managers and people set aside.
const LEFTOVERS: &[&str] = &[
    "backup", "bak", "disabled", "dist", "md", "off", "old", "orig", "pacnew", "pacsave", "rej", "rpmnew",
    "rpmorig", "rpmsave", "sample", "save", "swo", "swp", "tmp",
];
/// At each end of a file.
const LOOKED_AT: u64 = 512 << 10;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn hosts(bytes: &[u8]) -> String {
        let found: BTreeSet<_> = hosts_in_bytes(bytes).iter().map(HostPattern::to_string).collect();
        Vec::from_iter(found).join(" ")
    }

    #[test]
    fn hosts_are_made_out_however_they_are_miswritten() {
        for text in [
            "host = ['a.example', '*.b.example']",
            "HSOTS = ['A.example', '*.b.example']",
            "hosts = [“a.example”, ‘*.b.example’]",
            "hosts = [a.example *.b.example]",
            "hosts ['a.example', '*.b.example']",
            "hosts = 'a.example, *.b.example'\nupstream = 'app'",
            "hosts = [\n  'a.example' # the shop\n  '*.b.example'\nupstream = 'app'",
            "hosts = ['a.example',\n'*.b.example'\n[[modules.firewall.rules]]\nwhen = 'ssl'",
            "hosts =\n['a.example', '*.b.example']",
            "upstream = \"app\rhosts = ['a.example', '*.b.example']",
            "[zones.shop]\nhosts = ['a.example', '*.b.example']",
            "[modules.cache]\nhosts = ['a.example', '*.b.example']",
            "{\"hosts\": [\"a.example\", \"*.b.example\"], \"upstream\": \"app\"}",
            "hosts:\n  - a.example\n  - '*.b.example'\nupstream: app",
            "{\\rtf1\\ansi hosts = ['a.example', '*.b.example']}",
            "```toml\nserver_name = ['a.example', '*.b.example']\n```",
        ] {
            assert_eq!(hosts(text.as_bytes()), "*.b.example a.example", "{text}");
            let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            assert_eq!(hosts(&wide), "*.b.example a.example", "{text} in UTF-16");
        }
    }

    #[test]
    fn hosts_are_made_out_in_the_spellings_of_nginx_and_of_other_scripts() {
        assert_eq!(hosts(b"hosts = ['.a.example']"), "*.a.example a.example");
        assert_eq!(hosts("hosts = ['bücher.example']".as_bytes()), "xn--bcher-kva.example");
    }

    #[test]
    fn the_names_of_other_sites_are_left_alone() {
        let text = "# hosts = ['old.example']\nHosts like e.example have moved\nlists = { a = ['f.example'] }\n\
                    host = ['a.example']\nupstream = 'b.example'\n\
                    [[modules.redirects.rules]]\nto = 'https://c.example'\n\
                    [modules.headers.request.set]\nHost = 'd.example'";
        assert_eq!(hosts(text.as_bytes()), "a.example");
    }
}
