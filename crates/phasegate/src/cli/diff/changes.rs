//! What is written differently in two configs, and whether the replayed requests have tried it.
//!
//! This is asked only if no request was treated differently. A changed rule has then been tried if it matched other
//! requests than it did before. Any other change has not: either no request met it, or it shows in nothing that is
//! compared.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use phasegate_engine::config::{Node, Source};
use phasegate_module::config::Spanned;
use serde_json::Value;

use super::matches::{Matched, MatchesByLine, Met};
use crate::cli::Failure;

/// A sentence for each change that the requests have not tried. It has no value in it, as that may be a secret.
pub(super) fn untried(
    old: (&Path, MatchesByLine),
    new: (&Path, MatchesByLine),
) -> Result<Vec<String>, Failure> {
    let old = Written::read(old.0, old.1)?;
    let new = Written::read(new.0, new.1)?;
    let mut untried = Vec::new();
    for key in old.parts.keys().chain(new.parts.keys()).collect::<BTreeSet<_>>() {
        let name = key.join(".");
        let [before, after] = [&old, &new].map(|side| side.parts.get(key).map_or(&[][..], |items| items));
        let of_old = old.changed_items(key, before, after);
        let of_new = new.changed_items(key, after, before);
        for (own, others) in [(&of_new, &of_old), (&of_old, &of_new)] {
            let what = match Kind::of(key) {
                Kind::Setting => "differs, and no request shows what that does",
                Kind::Rules { .. } => "has a changed rule that no request has tried",
            };
            let found = untried.len();
            let items = without_evidence(Kind::of(key), own, others);
            untried.extend(items.iter().map(|item| format!("{}:{}  {name} {what}", item.file, item.line)));
            // The old side of a change says nothing more.
            if untried.len() > found {
                break;
            }
        }
    }
    untried.extend(changed_files(&old, &new));
    Ok(untried)
}

/// An item that the other config lacks or has elsewhere, and the requests that it matched.
struct Changed<'a> {
    item: &'a Item,
    met: Met,
}

/// Those of one side's changes to a list that no request has tried. `others` are the other side's.
fn without_evidence<'a>(kind: Kind<'_>, own: &[Changed<'a>], others: &[Changed<'_>]) -> Vec<&'a Item> {
    let needs = match kind {
        // Only a refusal shows what a limit does, and that is a difference.
        Kind::Setting | Kind::Rules { module: Some("rate_limit"), .. } => {
            return own.iter().map(|it| it.item).collect();
        }
        Kind::Rules { needs, .. } => needs,
    };
    let sum = |side: &[Changed<'_>]| side.iter().map(|it| it.met.requests).fold(0, u64::wrapping_add);
    // The sums are equal if a rule was split, or several joined, and they still match the same requests.
    let matches_as_a_whole = sum(own) == sum(others);
    let matched_by_others: BTreeSet<_> = others.iter().map(|it| it.met.requests).collect();
    let is_order_tried = is_tried_reordering(own, others);
    let is_tried = |met: Met| {
        let matches_as_before = matches_as_a_whole || matched_by_others.contains(&met.requests);
        met.furthest >= needs && (is_order_tried || !matches_as_before)
    };
    own.iter().filter(|it| !is_tried(it.met)).map(|it| it.item).collect()
}

/// Whether the rules have only moved, and each request that met one of them met them all.
fn is_tried_reordering(own: &[Changed<'_>], others: &[Changed<'_>]) -> bool {
    let [own_values, other_values] =
        [own, others].map(|side| side.iter().map(|it| &it.item.value).collect::<BTreeSet<_>>());
    let matched: BTreeSet<_> = own.iter().chain(others).map(|it| it.met.requests).collect();
    own_values == other_values && matched.len() == 1
}

/// The positions of the items that `others` lacks, or has in another order.
fn changed(items: &[Item], others: &[Item]) -> Vec<usize> {
    let shared = |items: &[Item], others: &[Item]| -> Vec<usize> {
        let others: BTreeSet<_> = others.iter().map(|item| &item.value).collect();
        (0..items.len()).filter(|&at| others.contains(&items[at].value)).collect()
    };
    let pairs = shared(items, others).into_iter().zip(shared(others, items));
    let kept: BTreeSet<_> =
        pairs.filter(|&(at, other)| items[at].value == others[other].value).map(|it| it.0).collect();
    (0..items.len()).filter(|at| !kept.contains(at)).collect()
}

/// A config in another folder has other files under the same names: lists, pages, keys and certificates.
fn changed_files(old: &Written, new: &Written) -> BTreeSet<String> {
    let mut changed = BTreeSet::new();
    for (name, after) in &new.files {
        let Some(before) = old.files.get(name).filter(|before| *before != after) else { continue };
        if after.is_file()
            && phasegate_config_reader::read(before).ok() != phasegate_config_reader::read(after).ok()
        {
            changed.insert(format!("{}  differs, and no request shows what that does", after.display()));
        }
    }
    changed
}

/// One config, with its zone files.
struct Written {
    /// By the keys that lead to each. A setting has one item, and a list of rules has one for each rule.
    parts: BTreeMap<Vec<String>, Vec<Item>>,
    /// What each string would lead to if it were a path, by whether a zone file has it and by its text.
    files: BTreeMap<(bool, String), PathBuf>,
    matches: MatchesByLine,
}

struct Item {
    /// As JSON, so that it does not depend on how the TOML is laid out.
    value: String,
    file: String,
    line: usize,
}

/// The file that is being taken in.
struct File<'a> {
    name: &'a str,
    line_ends: Vec<usize>,
    /// Where its paths start.
    folder: &'a Path,
    is_zone_file: bool,
}

impl Written {
    fn read(path: &Path, matches: MatchesByLine) -> Result<Self, Failure> {
        let mut written = Self { parts: BTreeMap::new(), files: BTreeMap::new(), matches };
        let home = path.with_file_name("");
        written.add_file(
            &phasegate_config_reader::read_source(path).map_err(Failure::unable)?,
            &home,
            Vec::new(),
        )?;
        // These say where the zones are and how the file is read, and the zones themselves are compared.
        written.parts.remove(&["version".to_owned()][..]);
        let zones_dir = written.parts.remove(&["server", "zones_dir"].map(String::from)[..]);
        if let Some(dir) = zones_dir.and_then(|items| serde_json::from_str::<String>(&items[0].value).ok()) {
            let dir = home.join(dir);
            for (name, path) in
                phasegate_config_reader::zone_files(&dir, &mut Vec::new()).map_err(Failure::unable)?
            {
                let source = phasegate_config_reader::read_zone_file(&path).map_err(Failure::unable)?;
                written.add_file(&source, &dir, vec!["zones".into(), name])?;
            }
        }
        Ok(written)
    }

    fn add_file(&mut self, source: &Source, folder: &Path, key: Vec<String>) -> Result<(), Failure> {
        let line_ends = source.text().match_indices('\n').map(|(at, _)| at).collect();
        let file = File { name: source.name(), line_ends, folder, is_zone_file: !key.is_empty() };
        self.add(&file, key, source.parse().map_err(Failure::unable)?.root())
    }

    fn add(&mut self, file: &File<'_>, key: Vec<String>, node: Node<'_>) -> Result<(), Failure> {
        if let Ok(entries) = node.entries() {
            for (name, child) in entries {
                let name = if is_keyword(&key) { name.to_ascii_lowercase() } else { (*name).to_owned() };
                self.add(file, [&key[..], &[name]].concat(), child)?;
            }
            // A table means something by being there, as `[modules.compression]` does, unless it only holds others.
            let only_holds =
                key.len() < 2 || key.ends_with(&["modules".into()]) || judged_module(&key).is_some();
            if only_holds || node.entries().is_ok_and(|mut entries| entries.next().is_some()) {
                return Ok(());
            }
        }
        let is_list = matches!(Kind::of(&key), Kind::Rules { module: Some(_), .. });
        let values = match node.read::<Vec<Spanned<Value>>>() {
            Ok(rules) if is_list => rules,
            _ => vec![node.read().map_err(Failure::unable)?],
        };
        let mut items = Vec::new();
        for value in values {
            let line = file.line_ends.partition_point(|&end| end < value.span().start) + 1;
            let mut value = value.into_inner();
            value.sort_all_objects();
            match (key.last().map(String::as_str), &mut value) {
                (Some("hosts" | "servers"), Value::Array(set)) => set.sort_by_cached_key(Value::to_string),
                (Some("access_log"), _) => {}
                (_, value) => self.add_paths(file, value),
            }
            items.push(Item { value: value.to_string(), file: file.name.into(), line });
        }
        self.parts.insert(key, items);
        Ok(())
    }

    fn add_paths(&mut self, file: &File<'_>, value: &Value) {
        match value {
            Value::String(text) => {
                _ = self.files.insert((file.is_zone_file, text.clone()), file.folder.join(text))
            }
            Value::Array(items) => items.iter().for_each(|item| self.add_paths(file, item)),
            Value::Object(members) => members.values().for_each(|member| self.add_paths(file, member)),
            _ => {}
        }
    }

    fn changed_items<'a>(&self, key: &[String], items: &'a [Item], others: &[Item]) -> Vec<Changed<'a>> {
        let with_matches = |at: usize| Changed { item: &items[at], met: self.met(key, items, at) };
        changed(items, others).into_iter().map(with_matches).collect()
    }

    fn met(&self, key: &[String], items: &[Item], position: usize) -> Met {
        let Kind::Rules { zone, module, .. } = Kind::of(key) else { return Met::default() };
        let last_line = items.get(position + 1).map_or(usize::MAX, |next| next.line);
        self.matches.of_rule(zone, module, items[position].line..=last_line, position)
    }
}

enum Kind<'a> {
    Setting,
    /// Rules whose whole effect is compared, for a request that has got as far as `needs`.
    Rules {
        zone: &'a str,
        module: Option<&'static str>,
        needs: Matched,
    },
}

impl<'a> Kind<'a> {
    fn of(key: &'a [String]) -> Self {
        match (key, judged_module(&key[..key.len().min(4)])) {
            ([top, zone, last], _) if top == "zones" && last == "legacy_when" => {
                Self::Rules { zone, module: None, needs: Matched::HandedToLegacy }
            }
            ([_, zone, _, _, list], Some(module)) if matches!(&**list, "rules" | "request" | "response") => {
                let shows_upstream = matches!(module, "rewrites" | "routes") || list == "request";
                let needs = if shows_upstream { Matched::Forwarded } else { Matched::Answered };
                Self::Rules { zone, module: Some(module), needs }
            }
            _ => Self::Setting,
        }
    }
}

/// The module whose table `key` is, if its rules depend on nothing that a replay assumes, such as a fetch or a login.
fn judged_module(key: &[String]) -> Option<&'static str> {
    let judged = [
        "custom_errors",
        "firewall",
        "headers",
        "rate_limit",
        "redirects",
        "responses",
        "rewrites",
        "routes",
    ];
    let [top, _, modules, name] = key else { return None };
    judged.into_iter().find(|judged| top == "zones" && modules == "modules" && judged == name)
}

/// Whether the keys of this table are ours, and so have no letter case. Others are names that the user chose.
fn is_keyword(table: &[String]) -> bool {
    match table {
        [] | [_, _] => true,
        [top] => !matches!(&**top, "zones" | "upstreams" | "cohorts"),
        [_, _, modules] | [_, _, modules, _] => modules == "modules",
        _ => false,
    }
}
