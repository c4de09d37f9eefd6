//! Fields that one module publishes, and another's rules and templates name.

pub(crate) mod geoip;
mod ja4;
mod users;

use phasegate_testbed::{Origin, Site, one_zone};

use crate::binary;

/// The zone `shop`, with these tables under its `modules`. It believes the test's `X-Forwarded-For`.
fn site(origin: &Origin, tables: &str) -> Site {
    let config = one_zone(&origin.url(), "").replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']");
    Site::new(binary(), &format!("{config}[zones.shop.modules]\n{tables}"))
}

/// Answers with the request's `X-Seen`.
fn origin() -> Origin {
    Origin::new().answering(|request| {
        let seen = request.header("x-seen").unwrap_or("-");
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{seen}", seen.len())
    })
}
