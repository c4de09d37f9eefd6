use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use phasegate::kit::{Outcome, Test};
use phasegate_module::Module;
use phasegate_testbed::{Message, Origin, Proxy, one_zone, program};
use serde_json::{Value, json};

use crate::binary;

/// A proxy whose upstream answers with the `X-User` that it got. `keys` go in its one zone.
pub(crate) fn start(keys: &str) -> (Proxy, Origin) {
    let origin = Origin::new().answering(|request| response(200, "", &request.headers("x-user").join("+")));
    (Proxy::start(binary(), &(one_zone(&origin.url(), "") + keys)), origin)
}

/// `headers` are whole lines.
pub(crate) fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

pub(crate) fn ask(proxy: &Proxy, authorization: &str) -> Message {
    proxy
        .connect()
        .send(format!("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\n\r\n"))
        .response()
}

/// What `check` says against one rule with these keys, and this file as `file`.
#[track_caller]
pub(crate) fn refusal<M: Module>(keys: &str, file: &str) -> String {
    let compiled = Test::try_with_files::<M>(&format!("[[rules]]\n{keys}"), &[("file", file.as_bytes())]);
    compiled.err().unwrap_or_else(|| panic!("this was accepted: {keys}\n{file}"))
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The upstream's headers, other than `Host`.
pub(crate) fn forwarded(outcome: &Outcome) -> Vec<String> {
    let headers = outcome.forwarded.as_ref().expect("the request did not pass").headers.iter();
    headers.filter(|(name, _)| name != "Host").map(|(name, value)| format!("{name}: {value}")).collect()
}

pub(crate) fn basic(name: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{name}:{password}")))
}

pub(crate) fn htpasswd(flags: &str, password: &str) -> String {
    let mut command = Command::new(program("htpasswd", "apt-get install apache2-utils"));
    let output = command.arg("-nb").args(flags.split(' ')).args(["user", password]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().strip_prefix("user:").unwrap().into()
}

/// One of the keys of `issuer.py`, with its name as `kid`.
pub(crate) fn jwk(key: &str) -> Value {
    issue(&json!({ "key": key }))["jwk"].take()
}

pub(crate) fn pem(key: &str) -> String {
    issue(&json!({ "key": key }))["pem"].as_str().unwrap().into()
}

/// `key` is one of `issuer.py`, or else the secret itself.
pub(crate) fn token(algorithm: &str, key: &str, header: Value, claims: Value) -> String {
    issue(&json!({ "alg": algorithm, "key": key, "header": header, "claims": claims }))
        .as_str()
        .unwrap()
        .into()
}

/// Valid until the year 2100.
pub(crate) fn claims() -> Value {
    json!({ "sub": "ada", "exp": 4_102_444_800u64 })
}

fn issue(order: &Value) -> Value {
    // It ends with its input, when the tests do.
    static ISSUER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-B", "-c", include_str!("issuer.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Mutex::new(python.spawn().expect(INSTALL))
    });
    let (mut issuer, mut line) = (ISSUER.lock().expect(INSTALL), String::new());
    writeln!(issuer.stdin.as_mut().unwrap(), "{order}").expect(INSTALL);
    BufReader::new(issuer.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    serde_json::from_str(&line).expect(INSTALL)
}

const INSTALL: &str = "issuer.py failed; it needs: apt-get install python3-jwt python3-cryptography";
