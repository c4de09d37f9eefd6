//! Slow clients, and bodies that wait in the spool.

use std::{fs, net::Shutdown};

use phasegate_testbed::{Connection, Origin, Proxy, eventually};

use super::{Server, answer, pattern, post, site};

const MIB: usize = 1 << 20;

#[test]
fn slow_uploads_and_stalled_downloads_hold_no_worker() {
    let gunicorn = Server::gunicorn(DJANGO);
    let proxy = site(&gunicorn.url, "", "").start();
    let begin = |request: &str| {
        let mut client = proxy.connect();
        client.send(request);
        client
    };
    let uploads = [2_000, 2 * MIB].repeat(4).into_iter();
    let mut uploads: Vec<_> = uploads
        .map(|length| {
            (begin(&format!("POST /size HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\nx")), length)
        })
        .collect();
    let mut downloads: Vec<_> = (0..8).map(|_| begin("GET /large HTTP/1.1\r\nHost: a\r\n\r\n")).collect();
    downloads.iter_mut().for_each(|client| assert_eq!(client.head().status(), 200));

    assert_eq!(post(&mut proxy.connect(), "/size", "", b"abc").text(), "3");
    for (client, length) in &mut uploads {
        assert_eq!(client.send(vec![0; *length - 1]).response().text(), length.to_string());
    }
    let large = pattern(251 * 65_536);
    downloads.iter_mut().for_each(|client| assert!(client.bytes(large.len()) == large));
    wait_for_empty_spool(&proxy);
}

#[test]
fn a_chunked_post_reaches_django_whole() {
    let gunicorn = Server::gunicorn(DJANGO);
    let proxy = site(&gunicorn.url, "", "").start();
    let mut client = proxy.connect();
    for chunks in [0, 1, 100_000] {
        client.send("POST /size HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
        client.send("5\r\nhello\r\n".repeat(chunks) + "0\r\n\r\n");
        assert_eq!(client.response().text(), (5 * chunks).to_string());
    }
}

#[test]
fn a_spooled_file_has_no_name_and_an_upload_that_breaks_off_reaches_nobody() {
    let origin = Origin::new();
    let site = site(&origin.url(), "", "[spool]\nfolder = 'spool'");
    fs::create_dir(site.path("spool")).unwrap();
    let proxy = site.start();
    let mut client = proxy.connect();
    client
        .send(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", 2 * MIB))
        .send(pattern(MIB));
    eventually("the body is on disk", || (on_disk(&proxy) > 0.0).then_some(()));
    assert_eq!(proxy.path("spool").read_dir().unwrap().count(), 0);
    client.stream().shutdown(Shutdown::Both).unwrap();
    wait_for_empty_spool(&proxy);
    assert!(!origin.has_waiting_connection());
}

#[test]
fn a_body_that_stalls_while_it_is_collected_gets_408() {
    let origin = Origin::new();
    let proxy = site(&origin.url(), "", "[limits]\nidle_timeout = '300ms'").start();
    for length in [3, MIB] {
        let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\nhi");
        assert_eq!(proxy.connect().send(request).response().status(), 408);
    }
    assert!(!origin.has_waiting_connection());
}

#[test]
fn a_collected_body_of_any_size_can_go_to_a_second_server() {
    let echo = Origin::new().answering(|request| {
        [
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", request.body.len()).as_bytes(),
            &request.body,
        ]
        .concat()
    });
    let busy = Origin::new().answering(|_| answer(503, "", ""));
    let keys = "retry_on = [503]\npassive_health = { failures = 0 }";
    let proxy = site(&format!("{}', '{}", busy.url(), echo.url()), keys, "").start();
    for length in [1, 20_000, 3 * MIB].repeat(2) {
        let body = pattern(length);
        let mut client = proxy.connect();
        client.send(format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n")).send(&body);
        assert!(client.response().body == body, "{length}");
    }
}

#[test]
fn at_the_end_of_the_disk_an_upload_gets_507_and_a_download_goes_on() {
    let origin = Origin::new();
    let proxy = site(&origin.url(), "", "[spool]\ndisk_size = '1MiB'").start();
    let declared = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", MIB + 1);
    assert_eq!(proxy.connect().send(declared).response().status(), 507);
    let mut client = proxy.connect();
    client
        .send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n200000\r\n")
        .send(pattern(2 * MIB));
    assert_eq!(client.response().status(), 507);
    proxy.wait_for_log("cannot hold the request body: spool.disk_size is used up");
    assert!(!origin.has_waiting_connection());

    let body = pattern(48 * MIB);
    let (mut client, mut upstream) =
        begin_download(&proxy, &origin, &format!("Content-Length: {}", body.len()));
    std::thread::scope(|scope| {
        scope.spawn(|| _ = upstream.send(&body));
        eventually("the spool is in use", || (on_disk(&proxy) > 0.0).then_some(()));
        assert!(client.bytes(body.len()) == body);
    });
}

#[test]
fn a_response_that_breaks_off_ahead_of_its_client_arrives_as_far_as_it_came() {
    let origin = Origin::new();
    let proxy = site(&origin.url(), "", "").start();
    let body = pattern(32 * MIB);
    let (mut client, mut upstream) =
        begin_download(&proxy, &origin, &format!("Content-Length: {}", body.len() + 1));
    upstream.send(&body);
    drop(upstream);
    assert!(client.rest().unwrap() == body);
}

#[test]
fn an_event_is_not_held_back_after_the_client_has_lagged() {
    let origin = Origin::new();
    let proxy = site(&origin.url(), "", "").start();
    let (mut client, mut upstream) = begin_download(&proxy, &origin, "Transfer-Encoding: chunked");
    upstream.send(format!("{:x}\r\n", 32 * MIB)).send(pattern(32 * MIB)).send("\r\n");
    let mut received = 0;
    while received < 32 * MIB {
        received += client.chunk().len();
    }
    upstream.send("5\r\nevent\r\n");
    assert_eq!(client.chunk(), b"event");
}

#[test]
fn a_spool_folder_that_takes_no_file_is_refused_with_what_to_write() {
    let site = site("http://127.0.0.1:1", "", "");
    let output = site.command("check").env("TMPDIR", "/dev/null").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains(r#"under [spool], write folder = "PATH""#), "{said}");
}

/// The client has the head of a response with `framing`, and the upstream owes its body.
fn begin_download(proxy: &Proxy, origin: &Origin, framing: &str) -> (Connection, Connection) {
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send(format!("HTTP/1.1 200 OK\r\n{framing}\r\n\r\n"));
    client.head();
    (client, upstream)
}

fn on_disk(proxy: &Proxy) -> f64 {
    proxy.metric(r#"phasegate_budget_used{budget="spool_disk"}"#)
}

fn wait_for_empty_spool(proxy: &Proxy) {
    eventually("the spool is empty", || {
        (proxy.metric(r#"phasegate_budget_used{budget="spool_"#) == 0.0).then_some(())
    });
}

const DJANGO: &str = r#"
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=["django.middleware.common.CommonMiddleware"])
urlpatterns = [
    path("size", lambda request: HttpResponse(str(len(request.body)))),
    path("large", lambda request: HttpResponse(bytes(range(251)) * 65536)),
]
application = get_wsgi_application()
"#;
