//! What an application needs of the proxy before it, tried on Debian's php-fpm, uWSGI and gunicorn.

mod buffering;
mod config;
mod downloads;
mod error_pages;
mod examples;
mod failover;
mod internal;
mod php;
mod php_site;
mod servers;
mod uwsgi;

use phasegate_testbed::{Connection, Message, Site, one_zone};
use servers::Server;

/// A zone whose upstream is at `url` and has `keys`. `rest` goes in the zone.
fn site(url: &str, keys: &str, rest: &str) -> Site {
    Site::new(crate::binary(), &(one_zone(url, keys) + rest))
}

/// A PHP site in `public`, whose front controller tells what it was asked.
fn php_site(php: &Server, keys: &str, rest: &str) -> Site {
    let keys = format!("protocol = 'fastcgi'\nfolder = 'public'\nfront_controller = 'index.php'\n{keys}");
    let site = site(&php.url, &keys, rest);
    site.write("public/index.php", TELLS);
    site
}

fn post(client: &mut Connection, target: &str, headers: &str, body: &[u8]) -> Message {
    let length = body.len();
    client.send(format!("POST {target} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: {length}\r\n\r\n"));
    client.send(body).response()
}

/// A response with `headers`, which are whole lines.
fn answer(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

fn pattern(length: usize) -> Vec<u8> {
    (0..=250).cycle().take(length).collect()
}

/// A script that prints its own name and its `PATH_INFO`.
const TELLS: &str = "<?php echo 'ran ', $_SERVER['SCRIPT_NAME'], '|', $_SERVER['PATH_INFO'] ?? '';";
