//! Holds the promises of `docs/reference/compatibility.md`.
//!
//! `v1/` is what version 1 offered and wrote, and changes only by a release's upgrade steps. What a
//! later version adds goes in a folder beside it.

mod names;
#[path = "v1/program.rs"]
mod program;
mod stored;

use std::{
    fs,
    path::{Path, PathBuf},
};

use phasegate_testbed::{Authority, Origin, Proxy, Site};

use crate::binary;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/v1").join(name)
}

/// A copy of a folder of samples, with each `@WORD@` filled in.
fn site(folder: &str, words: &[(&str, String)]) -> Site {
    let (site, mut folders) = (Site::new(binary(), ""), vec![sample(folder)]);
    while let Some(next) = folders.pop() {
        for path in fs::read_dir(next).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let fill =
                |text: String, (word, value): &(&str, String)| text.replace(&format!("@{word}@"), value);
            let bytes = match String::from_utf8(fs::read(&path).unwrap()) {
                Ok(text) => words.iter().fold(text, fill).into_bytes(),
                Err(binary) => binary.into_bytes(),
            };
            site.write(path.strip_prefix(sample(folder)).unwrap().to_str().unwrap(), bytes);
        }
    }
    site
}

/// `v1/running`: a proxy with every service turned on, and the state that version 1 left for it.
struct Running {
    proxy: Proxy,
    _servers: [Origin; 3],
}

impl Running {
    fn with_etcd(etcd: Origin) -> Self {
        let (origin, silent) = (Origin::saying("hello"), Origin::new());
        let identity = Authority::new("test").issue(&["shop.example"]);
        let words = [
            ("ORIGIN", origin.address().to_string()),
            ("SILENT", silent.address().to_string()),
            ("ETCD", etcd.address().to_string()),
            ("CHAIN", identity.cert.escape_default().to_string()),
            ("KEY", identity.key.escape_default().to_string()),
        ];
        let site = site("running", &words);
        site.write("ca.pem", identity.cert);
        Self { proxy: site.start(), _servers: [origin, silent, etcd] }
    }
}
