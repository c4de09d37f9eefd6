//! Limits on HTTP/2 clients, and those that take thousands of requests at once to reach.

use std::io::Write;

use phasegate_testbed::{Origin, limit::*, limits};

use crate::limits::{frames::*, rig::*};

limits! {
    head: [640 * KIB, 64 * KIB - 1], "body: ok", "GOAWAY", |n| serving(site(""), |proxy| {
        let others = ":methodGET:schemehttp:authoritya:path/x-pad".len() + 5 * 32;
        Frames::open(proxy).get(1, "a", &[("x-pad", &letters(n - others))]).next()
    });
    headers: around(128), "body: ok", "body: 431",
        |n| serving(site(""), |proxy| Frames::open(proxy).get(1, "a", &vec![("x-a", "1"); n - 1]).next());
    resets: around(500), "body: ok", "GOAWAY: 11", |n| {
        let origin = Origin::new();
        serving(site_before(&origin, "[limits]\nhttp2_max_streams = 10000"), |proxy| {
            let mut client = Frames::open(proxy);
            for stream in streams(n) {
                client.get(stream, "other", &[]).send(RST_STREAM, 0, stream, &[0, 0, 0, 8]);
            }
            client.get(2 * n as u32 + 1, "a", &[]).next()
        })
    };
}

#[test]
fn ten_times_the_streams_are_refused_and_then_end_the_connection() {
    let origin = Origin::new();
    serving(site_before(&origin, ""), |proxy| {
        let (mut client, mut streams) = (Frames::open(proxy), streams(1280));
        streams.by_ref().take(128).for_each(|stream| _ = client.get(stream, "other", &[]));
        let _requests = Vec::from_iter((0..128).map(|_| origin.accept()));
        let mut answers = streams.map(|stream| client.get(stream, "other", &[]).next());
        assert!(answers.by_ref().take(1024).all(|answer| answer == "RST_STREAM: 7"));
        assert_eq!(answers.next().unwrap(), "GOAWAY: 11");
    });
}

#[test]
fn ten_times_the_fetches_are_refused_but_for_the_limit() {
    let service = Origin::new();
    let rule = format!("url = '{}', timeout = '30s', when = 'http.host eq \"guarded\"'", service.url());
    let keys = format!("modules.forward_auth.rules = [{{ {rule} }}]\n[limits]\nhttp2_max_streams = 10000");
    serving(site(&keys), |proxy| {
        let (mut client, mut streams) = (Frames::open(proxy), streams(5120));
        let ask = |stream| {
            client.get(stream, "guarded", &[]);
            service.accept()
        };
        let questions = Vec::from_iter(streams.by_ref().take(512).map(ask));
        // In batches, since a busy machine would not do them one by one before the first fetches time out.
        for batch in Vec::from_iter(streams).chunks(256) {
            batch.iter().for_each(|&stream| _ = client.get(stream, "guarded", &[]));
            batch.iter().for_each(|_| assert!(client.next().starts_with("body: 503")));
        }
        for mut question in questions {
            question.request();
            question.send(response(200, "", ""));
            assert_eq!(client.next(), "body: ok");
        }
    });
}

/// The hash is so slow that few, if any, of the guesses that wait are checked meanwhile.
#[test]
fn ten_times_the_waiting_passwords_are_refused() {
    let users = "users.ada = '$2y$14$vXy1V48NNE3vC3WYNOVljeaXDavpLo0J/k1h8RZDoKyqCk2UkqOZK'";
    let rule = format!("{users}, when = 'http.host eq \"guarded\"'");
    let keys = format!("modules.basic_auth.rules = [{{ {rule} }}]\n[limits]\nhttp2_max_streams = 10000");
    serving(site(&keys), |proxy| {
        let (mut client, guess) = (Frames::open(proxy), [("authorization", "Basic YWRhOmd1ZXNz")]);
        streams(256).for_each(|stream| _ = client.get(stream, "guarded", &guess));
        assert_eq!(client.get(513, "a", &[]).next(), "body: ok");
        let answers = streams(2561).skip(257).map(|stream| client.get(stream, "guarded", &guess).next());
        assert!(answers.filter(|answer| answer.starts_with("body: 503")).count() > 2280);
    });
}

#[test]
fn a_window_full_of_tiny_frames_waits_for_a_busy_request() {
    let service = Origin::new();
    let rule = format!("url = '{}', timeout = '30s', when = 'http.host eq \"guarded\"'", service.url());
    let keys = format!(
        "modules.forward_auth.rules = [{{ {rule} }}]\n\
                        modules.rewrites.rules = [{{ when = 'http.host eq \"guarded\"', path = '/length' }}]"
    );
    serving(site(&keys), |proxy| {
        let mut client = Frames::open(proxy);
        client.post(1, "guarded");
        let mut question = service.accept();
        (0..100_000).for_each(|_| _ = client.send(DATA, 0, 1, b"x"));
        client.send(DATA, 1, 1, b"").ping();
        question.request();
        question.send(response(200, "", "")).stream().flush().unwrap();
        // The service is asked about the path as sent and as rewritten.
        question.request();
        question.send(response(200, "", ""));
        assert_eq!(client.next(), "body: 100000");
    });
}

#[test]
fn an_upstream_connection_that_has_gone_silent_gets_no_more_requests() {
    let origin = Origin::new();
    let keys = format!(
        "[upstreams.silent]\nservers = ['{}']\nprotocol = 'http2'\nheader_timeout = '200ms'\nkeepalive_timeout = '1h'\n\
         [zones.silent]\nhosts = ['silent']\nupstream = 'silent'",
        origin.url()
    );
    serving(site(&keys), |proxy| {
        let mut client = proxy.connect();
        assert_eq!([(); 2].map(|()| client.get("silent", "/").status()), [504; 2]);
        let _first = origin.accept();
        assert!(origin.has_waiting_connection());
    });
}
