//! Access logs, error logs and the status page.

use std::{
    fs,
    io::{self, Write},
    net::{TcpStream, UdpSocket},
};

use phasegate_testbed::{Connection, Origin, PATIENCE, eventually};

use crate::nginx::{
    requests::{Request, echo},
    rig::{Front, Site},
};

#[test]
fn access_logs_have_the_same_lines() {
    let origin = echo("one");
    let site = Site::new(&format!(
        r#"log_format own '$remote_addr "$request" $status $body_bytes_sent "$http_user_agent" $upstream_status $uri';
           log_format json escape=json '{{"agent":"$http_user_agent","type":"$sent_http_content_type"}}';
           server {{ listen 80; root @DIR@/www; error_page 404 /50x.html;
             access_log @DIR@/@WHO@.log own; access_log @DIR@/@WHO@.log json if=$arg_json;
             location /app/ {{ proxy_pass {}; }} location /quiet {{ access_log off; return 204; }} }}"#,
        origin.url()
    ));
    let (nginx, ours) = (site.nginx(), site.ours());
    let [expected, got] = [("theirs.log", nginx.front), ("nginx.log", ours.front)].map(|(name, front)| {
        let mut client = Connection::to(front.plain);
        for target in ["/quiet", "/a.png", "/none", "/app/a?json=1"] {
            client.send(format!("GET {target} HTTP/1.1\r\nHost: a\r\nUser-Agent: \"é\"\r\n\r\n")).response();
        }
        let read = || fs::read_to_string(site.path(name)).ok().filter(|log| log.lines().count() == 4);
        eventually("the log has four lines", read)
    });
    assert_eq!(got, expected);
}

#[test]
fn a_log_has_the_bytes_sent_and_knows_a_pipelined_request() {
    let site = Site::new(
        "log_format own '$pipe $bytes_sent';
         server { listen 80; access_log @DIR@/@WHO@.log own; return 200 hello; }",
    );
    let (nginx, ours) = (site.nginx(), site.ours());
    for (name, front) in [("theirs.log", nginx.front), ("nginx.log", ours.front)] {
        let mut client = TcpStream::connect(front.plain).unwrap();
        let first = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
        let last = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
        client.write_all([first, last].concat().as_bytes()).unwrap();
        let responses = io::read_to_string(client).unwrap();
        let second_at = responses.rfind("HTTP/1.1 200").unwrap();

        let read = || fs::read_to_string(site.path(name)).ok().filter(|log| log.lines().count() == 2);
        let expected = format!(". {second_at}\np {}\n", responses.len() - second_at);
        assert_eq!(eventually("the log has two lines", read), expected);
    }
}

/// Tools such as fail2ban match these words.
#[test]
fn error_logs_have_the_same_words() {
    let backup = echo("backup");
    let site = Site::new(&format!(
        "upstream app {{ server {0} max_fails=0; server {1} backup; }}
         server {{ listen 80; server_name a; root @DIR@/www; error_log @DIR@/@WHO@.log;
           location /denied {{ deny all; }}
           location /login {{ auth_basic staff; auth_basic_user_file @DIR@/users; }}
           location /down {{ proxy_pass http://{0}; }} location /saved {{ proxy_pass http://app; }} }}",
        Front::unused().plain,
        backup.address(),
    ));
    let (nginx, ours) = (site.nginx(), site.ours());
    let [expected, got] = [("theirs.log", nginx.front), ("nginx.log", ours.front)].map(|(name, front)| {
        for target in ["/none", "/denied", "/login", "/down", "/saved"] {
            let headers = "Authorization: Basic YWRhOm5v\r\n".into();
            Request { headers, ..Request::get(&format!("http://a{target}")) }.send(&site, front);
        }
        let read = || fs::read_to_string(site.path(name)).ok().filter(|log| log.lines().count() == 5);
        let after_number =
            |line: &str| line.split_once(" *").unwrap().1.split_once(' ').unwrap().1.to_owned();
        Vec::from_iter(eventually("the log has five lines", read).lines().map(after_number))
    });
    assert_eq!(got, expected);
}

#[test]
fn syslog_gets_the_same_message() {
    let syslog = UdpSocket::bind("127.0.0.1:0").unwrap();
    syslog.set_read_timeout(Some(PATIENCE)).unwrap();
    let site = Site::new(&format!(
        "log_format own '$status $uri';
         server {{ listen 80; access_log syslog:server={},facility=daemon,tag=shop,nohostname own; return 204; }}",
        syslog.local_addr().unwrap()
    ));
    let (nginx, ours) = (site.nginx(), site.ours());
    for front in [nginx.front, ours.front] {
        Request::get("http://a/cart").send(&site, front);
        let mut message = [0; 200];
        let length = syslog.recv(&mut message).unwrap();
        let message = str::from_utf8(&message[..length]).unwrap();
        assert!(message.starts_with("<30>") && message.ends_with(" shop: 204 /cart"), "{message}");
        assert_eq!(length, "<30>Jan  1 00:00:00 shop: 204 /cart".len());
    }
}

#[test]
fn the_status_page_has_the_same_form_and_counts_requests() {
    let site = Site::new("server { listen 80; location / { stub_status; } }");
    let (nginx, ours) = (site.nginx(), site.ours());
    let [expected, got] = [nginx.front, ours.front].map(|front| {
        let mut client = Connection::to(front.plain);
        let pages = [(); 2].map(|()| client.get("a", "/").text());
        let requests = |page: &String| page.split_whitespace().nth(9).unwrap().parse::<u64>().unwrap();
        assert_eq!(requests(&pages[1]), requests(&pages[0]) + 1, "{pages:?}");
        pages[0].replace(|it: char| it.is_ascii_digit(), "")
    });
    assert_eq!(got, expected);
}

#[test]
fn what_an_application_writes_to_stderr_is_one_line_of_the_error_log() {
    let application = Origin::new();
    let site = Site::new(&format!(
        "server {{ listen 80; error_log @DIR@/errors.log; location / {{ fastcgi_pass {}; }} }}",
        application.address()
    ));
    let ours = site.ours();
    let mut client = Connection::to(ours.front.plain);
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let record = |kind: u8, text: &[u8]| [&[1, kind, 0, 1, 0, text.len() as u8, 0, 0], text].concat();
    let mut server = application.accept();
    server.send([record(7, b"one\ntwo"), record(6, b"Status: 204\r\n\r\n"), record(3, &[0; 8])].concat());
    assert_eq!(client.response().status(), 204);
    let read = || fs::read_to_string(site.path("errors.log")).ok().filter(|log| log.ends_with('\n'));
    let log = eventually("the log has a line", read);
    assert!(
        log.contains(r#"FastCGI sent in stderr: "one\ntwo", client: 127."#) && log.lines().count() == 1,
        "{log}"
    );
}
