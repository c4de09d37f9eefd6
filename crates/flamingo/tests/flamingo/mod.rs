//! `flamingo run` and `flamingo compare`, and the servers and folders that their tests share.

mod compare;
mod compatibility;
mod docs;
mod faults;
mod passes;
mod products;
mod reports;
mod run;

use std::{io::Write, path::PathBuf, process::Command};

use phasegate_testbed::{Message, Origin};
use serde_json::Value;
use tempfile::TempDir;

use crate::{flamingo, phasegate, repository};

/// A folder to run in.
struct Desk(TempDir);

#[derive(Debug)]
struct Ran {
    code: i32,
    /// Standard output, then standard error.
    text: String,
    json: Value,
}

impl Desk {
    fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let desk = Self(TempDir::new().unwrap());
        std::fs::write(desk.path(name), contents).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn flamingo(&self, arguments: &str) -> Ran {
        let mut command = Command::new(flamingo());
        command.args(arguments.split_whitespace()).args(["--json", ".report"]).current_dir(self.0.path());
        let output = command
            .env("PHASEGATE_BINARY", phasegate())
            .env("SHOP_PASSWORD", "from-the-environment")
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            text,
            json: serde_json::from_str(&self.read(".report")).unwrap_or_default(),
        }
    }

    fn compare(&self, arguments: &str, legacy: &Origin, new: &Origin) -> Ran {
        self.flamingo(&format!("compare {arguments} --legacy {} --new {}", legacy.url(), new.url()))
    }
}

impl Ran {
    fn causes(&self) -> Vec<&str> {
        self.list("causes", "title")
    }

    fn list(&self, list: &str, key: &str) -> Vec<&str> {
        let items = self.json[list].as_array().unwrap_or_else(|| panic!("{}", self.text));
        items.iter().map(|item| item[key].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert(&self, code: i32, text: &str) {
        assert!(self.code == code && self.text.contains(text), "exit {}\n{}", self.code, self.text);
    }
}

fn server(answer: impl Fn(&Message) -> Vec<u8> + Send + Sync + 'static) -> Origin {
    Origin::new().answering(answer)
}

/// A server with one answer.
fn always(headers: &str, body: impl AsRef<[u8]>) -> Origin {
    let answer = ok(headers, body);
    server(move |_| answer.clone())
}

fn ok(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
    [head.as_bytes(), body.as_ref()].concat()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// An address for the built-in origin, which a proxy's config must name beforehand.
fn free_address() -> std::net::SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
