//! Each format, as servers and browsers write it and as people save it.

use std::{
    io::{Read, Write},
    ops::ControlFlow,
};

use phasegate_recordings::{Options, Recorded, Skip, read};

const COMBINED: &str = r#"10.0.0.1 - bo [25/Dec/2026:06:00:00 +0000] "GET /a%2Fb/../c?q=\x22\xFF HTTP/1.1" 404 5 "-" "say \"hi\"""#;
const JSON: &str = r#"{"client_ip":"::1","scheme":"https","host":"shop.example","method":"HEAD","target":"//x","status":200,"referer":null,"user_agent":"é😀"}"#;
const HAR: &str = r#"{"log": {"pages": [], "entries": [
    {"response": {"status": 200, "content": {"text": "page"}},
     "request": {"method": "GET", "url": "https://me:pw@shop.example:8443?q#top", "headers": [
        {"name": ":authority", "value": "x"}, {"name": "Host", "value": "x"}, {"name": "Accept", "value": "*/*"},
        {"name": "Cookie", "value": "a=1"}, {"name": "X-Api-Key", "value": "k"}]}},
    {"request": {"method": "POST", "url": "http://a/", "postData": {"text": "a=1"}}},
    {"request": {"method": "GET", "url": "data:text/plain,x"}},
    {"request": {"method": "GET", "url": "http://a/", "headers": [{"name": "a", "value": "1\r\nb: 2"}]}},
    {}
]}}"#;

fn entries_with(input: impl AsRef<[u8]>, options: Options) -> Vec<Result<Recorded, Skip>> {
    let mut entries = Vec::new();
    read(input.as_ref(), options, |entry| {
        entries.push(entry.request);
        ControlFlow::Continue(())
    })
    .unwrap();
    entries
}

fn entries(input: impl AsRef<[u8]>) -> Vec<Result<Recorded, Skip>> {
    entries_with(input, Options::default())
}

#[test]
fn a_combined_line_gives_the_bytes_that_the_client_sent() {
    let request = entries(COMBINED).remove(0).unwrap();
    assert_eq!(request.url.target, b"/a%2Fb/../c?q=\"\xff");
    assert_eq!(request.headers, [("User-Agent".into(), b"say \"hi\"".to_vec())]);
    assert_eq!((request.url.authority, request.status), (None, Some(404)));
    assert_eq!(request.client_ip, "10.0.0.1".parse().ok());

    let with_host = entries(format!("shop.example:80 {COMBINED}")).remove(0).unwrap();
    assert_eq!(with_host.url.authority.as_deref(), Some("shop.example:80"));
}

#[test]
fn a_json_line_has_its_host_and_scheme() {
    let request = entries(JSON).remove(0).unwrap();
    assert_eq!((&*request.method, &*request.url.target), ("HEAD", &b"//x"[..]));
    assert_eq!((request.url.authority.as_deref(), request.url.secure), (Some("shop.example"), true));
}

#[test]
fn a_har_file_loses_credentials_and_unsafe_methods_unless_asked() {
    let mut careful = entries(HAR);
    let first = careful.remove(0).unwrap();
    assert_eq!(
        (first.url.authority.as_deref(), &*first.url.target),
        (Some("shop.example:8443"), &b"/?q"[..])
    );
    assert_eq!((first.headers, first.lost_credentials), (vec![("Accept".into(), b"*/*".to_vec())], true));
    assert_eq!(careful, [Skip::UnsafeMethod, Skip::NotHttp, Skip::BadRequest, Skip::Unreadable].map(Err));

    let mut options = Options::default();
    options.credentials = true;
    options.unsafe_methods = true;
    let all = entries_with(HAR, options);
    assert_eq!(all[0].as_ref().unwrap().headers.len(), 3);
    assert_eq!(all[1].as_ref().unwrap().body, b"a=1");
}

#[test]
fn a_bad_line_is_skipped_with_its_reason_and_the_next_is_read() {
    let long = format!("/{}", "a".repeat(300_000));
    for (line, skip) in [
        ("post /cart", Skip::UnsafeMethod),
        ("some other words", Skip::Unreadable),
        ("{\"method\":", Skip::Unreadable),
        (r#"::1 - - [x] "\x16\x03\x01" 400 0 "-" "-""#, Skip::BadRequest),
        (r#"::1 - - [x] "GET /a\x0D\x0Ab:c HTTP/1.1" 400 0"#, Skip::BadRequest),
        (r#"::1 - - [x] "CONNECT a:443 HTTP/1.1" 400 0"#, Skip::NotHttp),
        (&long, Skip::TooLong),
    ] {
        let read = entries(format!("{line}\n/next"));
        assert_eq!(read[0], Err(skip), "{line:.60}");
        assert_eq!(read[1].as_ref().unwrap().url.target, b"/next");
    }
}

#[test]
fn files_read_alike_however_they_were_saved() {
    for clean in [format!("{COMBINED}\n{JSON}\n/a\n").repeat(60), HAR.into()] {
        let windows = format!("\u{feff}\r\n{}", clean.replace('\n', " \r\n\r\n"));
        assert_eq!(entries(clean.replace('\n', "\r")), entries(&clean));
        let wide = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(windows.as_bytes()).unwrap();
        for saved in
            [wide(u16::to_le_bytes), wide(u16::to_be_bytes), gzip.finish().unwrap(), windows.clone().into()]
        {
            assert_eq!(entries(saved), entries(&clean));
        }
    }
}

#[test]
fn a_har_file_is_streamed() {
    let start = br#"{"log":{"entries":[{"request":{"method":"GET","url":"/first"}},"#;
    let mut first = None;
    read(start.chain(std::io::repeat(b' ')), Options::default(), |entry| {
        first = entry.request.ok();
        ControlFlow::Break(())
    })
    .unwrap();
    assert_eq!(first.unwrap().url.target, b"/first");
}

#[test]
fn a_har_file_that_is_cut_short_is_an_error_with_its_line() {
    let error = read(&HAR.as_bytes()[..200], Options::default(), |_| ControlFlow::Continue(())).unwrap_err();
    assert!(
        error.to_string().contains("not a valid HAR file") && error.to_string().contains("line 4"),
        "{error}"
    );
}

#[test]
fn no_cut_of_a_line_panics() {
    for line in [COMBINED, JSON] {
        for cut in 1..line.len() {
            assert_eq!(entries(&line.as_bytes()[..cut]).len(), 1);
            assert_eq!(entries(&line.as_bytes()[cut..]).len(), 1);
        }
    }
}

#[test]
fn nginx_s_json_reads_like_its_combined_format() {
    let time = r#""time_local":"25/Dec/2026:06:00:00 +0000""#;
    let rest =
        br#""remote_addr":"10.0.0.1","status":"404","http_referer":"","http_user_agent":"say \"hi\""}"#;
    for (start, end) in [
        (format!(r#"{{{time},"request":"GET /a%2Fb/../c?q=\""#), r#" HTTP/1.1","uri":"/c","#),
        (r#"{"msec":1798178400.000,"request_method":"GET","request_uri":"/a%2Fb/../c?q=\""#.into(), r#"","#),
        (
            r#"{"time_iso8601":"2026-12-25T07:00:00+01:00","method":"GET","uri":"/a%2Fb/../c","args":"q=\""#
                .into(),
            r#"","#,
        ),
    ] {
        assert_eq!(
            entries([start.as_bytes(), b"\xff", end.as_bytes(), rest].concat()),
            entries(COMBINED),
            "{start}"
        );
    }
}

#[test]
fn a_lone_surrogate_in_a_har_file_reads_as_the_browser_sent_it() {
    // The padding moves the escapes across the edge of a buffer.
    for padding in 3950..4100 {
        let (padding, text) = (" ".repeat(padding), r"\ud83d\ud83d\ude00\ude00\\ud83d");
        let request = format!(r#"{{"method":"GET","url":"/","postData":{{"text":"{text}"}}}}"#);
        let har = format!(r#"{{"log":{{"entries":[{padding}{{"request":{request},"\udc00":1}}]}}}}"#);
        assert_eq!(entries(har).remove(0).unwrap().body, "\u{fffd}😀\u{fffd}\\ud83d".as_bytes());
    }
}

#[test]
fn lines_are_numbered_whatever_ends_them() {
    let mut positions = Vec::new();
    read(&b"/a\r\n/b\r/c\n\r\n/d"[..], Options::default(), |entry| {
        positions.extend(entry.request.map(|_| entry.position));
        ControlFlow::Continue(())
    })
    .unwrap();
    assert_eq!(positions, [1, 2, 3, 5]);
}

#[test]
fn a_table_is_refused_since_its_rows_would_pass_for_urls() {
    for table in ["Top pages\nURL,Hits\n/a,12\n", "\n\"Page\";\"Hits\"\n/a;12\n", "\n/a,\n/b,\n"] {
        let error = read(table.as_bytes(), Options::default(), |_| ControlFlow::Continue(())).unwrap_err();
        assert!(error.to_string().starts_with("line 2 starts a table"), "{error}");
    }
    assert_eq!(entries("URL\n/a,b\n").remove(1).unwrap().url.target, b"/a,b");
}

#[test]
fn a_status_may_be_written_with_a_point() {
    for clean in [JSON, HAR] {
        assert_eq!(entries(clean.replace("200", "200.0")), entries(clean));
    }
}
