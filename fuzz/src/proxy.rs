//! The proxy without its sockets, as `phasegate explain` has it.

use std::{fs, path::Path};

use phasegate_config::ConfigSource;
use phasegate_explain::{Assumptions, Explanation, Inputs, Octets, Offline};
use phasegate_http_head::syntax;
use tempfile::TempDir;

use crate::{
    config::FILES,
    zone::{NOW, STOCK},
};

/// A temporary folder with [`FILES`] and `more` in it.
pub(crate) fn folder_with(more: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::with_prefix("phasegate").unwrap();
    for (name, bytes) in FILES.iter().chain(more) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.with_file_name("")).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

pub(crate) fn load(path: &Path) -> Result<Offline, String> {
    Offline::load(STOCK.clone(), ConfigSource::File(path.into())).map_err(|error| error.to_string())
}

/// Loads `keys` with a listener, as a file in `folder`.
pub(crate) fn load_keys(folder: &TempDir, keys: &str) -> Offline {
    let path = folder.path().join("phasegate.toml");
    fs::write(&path, format!("listeners = [{{ address = '127.0.0.1:8080' }}]\n{keys}")).unwrap();
    load(&path).unwrap_or_else(|error| panic!("{error}"))
}

pub(crate) fn send(proxy: &mut Offline, peer: &str, head: &[u8]) -> Explanation {
    let mut inputs = Inputs::default();
    (inputs.time, inputs.request_id, inputs.peer) = (NOW, "r1".into(), peer.parse().ok());
    (inputs.head, inputs.body_ended) = (head.into(), true);
    play(proxy, &inputs)
}

/// Panics if the upstream or the client would get a line that is no header.
pub(crate) fn play(proxy: &mut Offline, inputs: &Inputs) -> Explanation {
    let explanation = proxy.explain(inputs, &Assumptions::default());
    let forwarded = explanation.outcome.upstream.iter().flat_map(|it| &it.headers);
    for line in forwarded.chain(explanation.outcome.response.iter().flat_map(|it| &it.headers)) {
        let is_valid = |(name, value)| syntax::is_token(name) && syntax::is_header_value(value);
        assert!(line.as_header().is_some_and(is_valid), "{:?}", line.text());
    }
    explanation
}

/// The values of the header `name`.
pub(crate) fn values(lines: &[Octets], name: &str) -> Vec<String> {
    let headers = lines.iter().filter_map(Octets::as_header);
    let named = headers.filter(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()));
    named.map(|(_, value)| String::from_utf8_lossy(value).into()).collect()
}
