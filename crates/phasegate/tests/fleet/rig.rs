use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use phasegate_testbed::{Connection, Origin, Proxy, Site, eventually};

use crate::binary;

/// A folder whose config has `tables`, the upstream `app`, and no zone.
pub(crate) fn site(origin: &Origin, tables: &str) -> Site {
    Site::new(binary(), &config(origin, tables))
}

pub(crate) fn config(origin: &Origin, tables: &str) -> String {
    format!(
        "[server]\nworkers = 1\nadmin = '127.0.0.1:0'\n[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [upstreams.app]\nservers = ['{}']\nzones = ['*']\n{tables}\n",
        origin.url()
    )
}

/// A zone whose answers carry `mark`.
pub(crate) fn zone(host: &str, mark: &str) -> String {
    format!(
        "hosts = ['{host}']\nupstream = 'app'\n[[modules.headers.response]]\nset = {{ x-mark = '{mark}' }}\n"
    )
}

/// The mark of the zone that serves each host, or else the status.
pub(crate) fn marks<const N: usize>(proxy: &Proxy, hosts: [&str; N]) -> [String; N] {
    hosts.map(|host| {
        let response = proxy.connect().get(host, "/");
        response.header("x-mark").map_or_else(|| response.status().to_string(), Into::into)
    })
}

#[track_caller]
pub(crate) fn wait_for_marks<const N: usize>(proxy: &Proxy, hosts: [&str; N], expected: [&str; N]) {
    eventually(&format!("{hosts:?} give {expected:?}"), || (marks(proxy, hosts) == expected).then_some(()));
}

#[track_caller]
pub(crate) fn wait_for_metric(proxy: &Proxy, series: &str, value: u64) {
    let line = format!("{series} {value}");
    eventually(&line, || proxy.metrics().lines().any(|shown| shown == line).then_some(()));
}

#[track_caller]
pub(crate) fn succeed(proxy: &Proxy, verb: &str) -> String {
    let ran = proxy.cli(verb, &[]);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

/// Sends so many requests in one write, and returns how many passed. Any answer but 200 and 429 fails the test.
pub(crate) fn burst(client: &mut Connection, host: &str, requests: usize) -> usize {
    let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
    client.stream().write_all(request.repeat(requests).as_bytes()).unwrap();
    let statuses: Vec<_> = (0..requests).map(|_| client.response().status()).collect();
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    statuses.into_iter().filter(|&status| status == 200).count()
}

/// Sets the flag when it goes out of scope, also by a panic.
pub(crate) struct SetOnDrop<'a>(pub(crate) &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
