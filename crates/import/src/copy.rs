//! The file with the config for NGINX behind Phasegate. Its head says where each address has gone, so that it can be written
//! again after a change to nginx.conf.

use std::{collections::BTreeMap, fs, io, path::Path};

use phasegate_config_reader::{Outlasts, replace};
use phasegate_nginx_conf::{Conf, syntax::Reader};
use serde_json::json;

use crate::{
    behind,
    moves::{Fate, Moves},
};

const MARK: &str =
    "# `phasegate import --write-nginx` has written it, and a reload of Phasegate writes it again.";
const ADDRESSES: &str = "# Addresses: ";

/// The first lines of a copy of the file called `name`.
pub(crate) fn head(name: &str, conf: &Conf, moves: &Moves) -> String {
    let fates = conf.addresses.iter().zip(&moves.fates).map(|(address, fate)| {
        let word = match fate {
            Fate::Stays => "stays",
            Fate::Taken => "taken",
            Fate::Behind(address) => address,
        };
        (address.socket.to_string(), word)
    });
    let fates = json!(fates.collect::<BTreeMap<_, _>>());
    format!(
        "# {name} for standing behind Phasegate, with its includes in place.\n{MARK}\n{ADDRESSES}{fates}\n"
    )
}

/// It has whatever secrets the includes have, so only its owner may read it. It replaces nothing but an earlier copy.
pub fn write_copy(path: &Path, text: &str) -> io::Result<()> {
    let is_copy = |old: &str| old.is_empty() || old.lines().nth(1) == Some(MARK);
    if fs::read(path).is_ok_and(|old| !is_copy(&String::from_utf8_lossy(&old))) {
        return Err(io::Error::other("it exists, and is not an earlier copy; name a new file"));
    }
    replace(path, 0o600, Outlasts::PowerCut, |file| file.write_all(text.as_bytes()))
}

/// Brings `copy` up to date with the nginx.conf at `main`, and returns whether that changed it. A new address is Phasegate's alone.
pub fn refresh_copy(copy: &Path, main: &Path, prefix: &Path) -> io::Result<bool> {
    let old = fs::read_to_string(copy)?;
    let line = old.lines().nth(2).and_then(|line| line.strip_prefix(ADDRESSES));
    let fates: BTreeMap<String, String> =
        serde_json::from_str(line.ok_or_else(|| io::Error::other("`phasegate import` has not written it"))?)?;
    let conf = Conf::load(main, Some(prefix)).map_err(io::Error::other)?;
    let fates = conf.addresses.iter().map(|address| {
        match fates.get(&address.socket.to_string()).map(String::as_str) {
            Some("stays") => Fate::Stays,
            Some("taken") | None => Fate::Taken,
            Some(address) => Fate::Behind(address.into()),
        }
    });
    let moves = Moves { fates: fates.collect(), listeners: Vec::new() };
    let new = behind::write(Reader::new(main).read(main).map_err(io::Error::other)?, &conf, &moves);
    if new != old {
        write_copy(copy, &new)?;
    }
    Ok(new != old)
}
