//! Error pages from a folder, and from another route.

use phasegate_testbed::Origin;

use super::{answer, post, site};

#[test]
fn a_page_from_a_folder_also_reaches_a_client_that_is_blocked() {
    let rules = "[upstreams.pages]\nfolder = 'pages'\n\
                 [[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.method eq \"POST\"'\naction = 'block'\n\
                 [[zones.shop.modules.custom_errors.rules]]\nupstream = 'pages'\npath = '/{{status}}.html'";
    let site = site("unix:dead.sock", "", rules);
    site.write("pages/403.html", "no {{path}}");
    let proxy = site.start();
    let blocked = post(&mut proxy.connect(), "/<b>", "", b"");
    assert_eq!((blocked.status(), &*blocked.text()), (403, "no /&lt;b&gt;"));
    assert_eq!(proxy.connect().get("a", "/").text(), "502 Bad Gateway\n");
    proxy.write("pages/502.html", "soon");
    assert_eq!(proxy.connect().get("a", "/").text(), "soon");
}

#[test]
fn a_page_from_a_route_takes_only_the_place_of_the_body() {
    let origin = Origin::new().answering(|request| match request.target() {
        "/errors/503" => {
            let seen = format!("{} {:?}", request.first_line(), request.header("range"));
            answer(
                200,
                "Content-Type: text/x-page\r\nCache-Control: max-age=600\r\nETag: \"page\"\r\n",
                &seen,
            )
        }
        "/errors/404" => answer(404, "", "not here"),
        "/errors/500" => answer(502, "", "the page has failed too"),
        target => answer(target[1..].parse().unwrap(), "Retry-After: 9\r\n", "stack trace"),
    });
    let rules = "[[zones.shop.modules.custom_errors.rules]]\npath = '/errors/{{status}}'\nbody = 'sorry'\n\
                 [[zones.shop.modules.headers.response]]\nadd = { x-for = '{{method}} {{path}}' }";
    let proxy = site(&origin.url(), "", rules).start();
    let mut client = proxy.connect();
    let page = post(&mut client, "/503", "Range: bytes=0-1\r\n", &[b'a'; 100_000]);
    assert_eq!((page.status(), &*page.text()), (503, "GET /errors/503 HTTP/1.1 None"));
    let names = ["content-type", "retry-after", "x-for", "cache-control", "etag"];
    assert_eq!(names.map(|name| page.headers(name).join(",")), ["text/x-page", "9", "POST /503", "", ""]);
    assert_eq!(
        ["/404", "/500"].map(|target| client.get("a", target)).map(|it| (it.status(), it.text())),
        [(404, "not here".into()), (500, "sorry".into())]
    );
}

#[test]
fn a_page_from_a_route_is_no_way_round_the_firewall() {
    let origin = Origin::new();
    let rules = "[[zones.shop.modules.firewall.rules]]\nwhen = 'ip.src eq 127.0.0.1'\naction = 'block'\n\
                 [[zones.shop.modules.custom_errors.rules]]\npath = '/errors'";
    assert_eq!(site(&origin.url(), "", rules).start().connect().get("a", "/").text(), "403 Forbidden\n");
    assert!(!origin.has_waiting_connection());
}
