use std::{cell::RefCell, fs, time::Duration};

use phasegate_config::fuzzing::last_good_zones;
use phasegate_engine::{Counters, SharedCounters};
use phasegate_explain::{Capture, Offline};
use phasegate_import::{Options, import};
use tempfile::TempDir;

use crate::{
    choose,
    proxy::{folder_with, load_keys, play},
};

/// What an earlier process wrote down. The first line names the parser.
pub fn records(input: &[u8]) -> bool {
    match choose(input) {
        ("capture", input) => str::from_utf8(input).is_ok_and(captures),
        ("counters", input) => counters(input),
        ("log", input) => NGINX.with(|folder| access_log(folder, input)),
        ("zones", input) => STATE.with(|folder| last_good_zones(&folder.path().join("zones"), input)),
        _ => false,
    }
}

/// A capture reads the same once it is written again, and its replay through every stock module gives valid heads.
/// Comparing the two takes it through redaction.
fn captures(text: &str) -> bool {
    let all = Capture::read_all(text);
    #[cfg(test)]
    println!("{:?}", all.as_ref().err());
    let Ok(all) = all else { return false };
    for capture in &all {
        let written = serde_json::to_string(&capture.inputs).unwrap();
        let again = Capture::read_all(&serde_json::to_string(capture).unwrap()).unwrap();
        assert_eq!(serde_json::to_string(&again[0].inputs).unwrap(), written);
        let replay = PROXY.with_borrow_mut(|proxy| play(proxy, &capture.inputs));
        capture.differences(&capture.inputs, &replay.outcome);
    }
    !all.is_empty()
}

/// The counters that one restart took over, local or shared, are those that it hands to the next.
fn counters(input: &[u8]) -> bool {
    let local = |state: &[u8]| {
        let counters = Counters::new(1024, [0, 0]);
        counters.import(state);
        counters.export(Duration::ZERO)
    };
    let shared = |state: &[u8]| {
        let counters = SharedCounters::new(1024);
        counters.import(state);
        counters.export(Duration::ZERO)
    };
    let (own, of_fleet) = (local(input), shared(input));
    let secret_and_slots = |state: &[u8]| (state[..16].to_vec(), slots(&state[16..], 3));
    assert_eq!(secret_and_slots(&local(&own)), secret_and_slots(&own));
    assert_eq!(slots(&shared(&of_fleet), 4), slots(&of_fleet, 4));
    !of_fleet.is_empty()
}

/// Each slot of `width` words with its zone. They are exported in no fixed order, and one that ends at zero names the zone of the next.
fn slots(state: &[u8], width: usize) -> Vec<(u64, Vec<u64>)> {
    let words = Vec::from_iter(state.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let mut zone = 0;
    let mut slots = Vec::new();
    for slot in words.chunks(width) {
        match slot {
            [.., 0, named] => zone = *named,
            _ => slots.push((zone, slot.to_vec())),
        }
    }
    slots.sort();
    slots
}

/// A log changes nothing in the config that `import` writes, and a byte order mark and CRLF nothing in its report.
fn access_log(folder: &TempDir, log: &[u8]) -> bool {
    let (config, path) = (folder.path().join("nginx.conf"), folder.path().join("access.log"));
    let mut options = Options::default();
    let without = import(&config, &options).unwrap().config;
    options.access_log = Some(path.clone());
    let report = |log: &[u8]| {
        fs::write(&path, log).unwrap();
        let imported = import(&config, &options).ok()?;
        assert_eq!(imported.config, without);
        Some(imported.report)
    };
    let lines = Vec::from_iter(log.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]);
    let clean = report(log);
    // Other bytes may be gzip or UTF-16, which a mark in front would spoil.
    if str::from_utf8(log).is_ok_and(|text| !text.starts_with('\u{feff}')) {
        assert_eq!(report(&["\u{feff}".as_bytes(), &lines[..]].concat()), clean);
    }
    clean.is_some()
}

const NGINX_CONF: &[u8] = b"
    http { server {
        listen 80; server_name shop.example *.shop.example;
        location / { proxy_pass http://127.0.0.1:3000; }
        location /lua { content_by_lua_file a.lua; }
    } }";

thread_local! {
    static STATE: TempDir = folder_with(&[]);

    static NGINX: TempDir = folder_with(&[("nginx.conf", NGINX_CONF)]);

    static PROXY: RefCell<Offline> = {
        let zone = include_str!("../seeds/config/every-module").replace("[modules", "[zones.shop.modules");
        let upstreams = "upstreams.app.servers = ['http://127.0.0.1:3000']
                         upstreams.other.servers = ['http://127.0.0.1:3001']";
        load_keys(&folder_with(&[]), &format!("{upstreams}\n[zones.shop]\n{zone}")).into()
    };
}
