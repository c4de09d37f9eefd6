use std::time::Duration;

use phasegate::kit::{Request, Test};
use phasegate_examples::waiting_room::WaitingRoom;
use phasegate_testbed::Origin;

use crate::site;

const KEYS: &str = "visitors = 1\nvisit = '10m'\nsecret_file = 'secret'";
const SECRET: [u8; 32] = [0xfe; 32];

#[test]
fn a_visitor_stays_inside_while_the_next_one_waits() {
    let origin = Origin::saying("tickets");
    let site = site(&origin, &format!("[zones.shop.modules.waiting_room]\n{KEYS}"));
    site.write("secret", SECRET);
    let proxy = site.start();
    let visit = |cookie: &str| {
        proxy.connect().send(format!("GET / HTTP/1.1\r\nHost: a\r\nCookie: a=b; {cookie}\r\n\r\n")).response()
    };

    let first = visit("");
    let ticket = first.header("set-cookie").unwrap().split(';').next().unwrap();
    let second = visit("");
    assert_eq!(
        (second.status(), second.header("refresh"), second.header("set-cookie")),
        (503, Some("20"), None)
    );
    assert_eq!(visit(ticket).text(), "tickets");
    assert_eq!(visit(&ticket.replace("ticket=", "ticket=9")).status(), 503);
}

#[test]
fn a_place_comes_free_when_a_ticket_ends() {
    let mut test = Test::try_with_files::<WaitingRoom>(KEYS, &[("secret", &SECRET)]).unwrap();
    let ticket = test.get("/").header("set-cookie").unwrap().to_owned();
    assert_eq!(test.advance(Duration::from_secs(599)).get("/").status, 503);
    assert_eq!(test.advance(Duration::from_secs(120)).get("/").status, 200);
    assert_eq!(test.send(Request::get("/").header("cookie", ticket)).status, 503);
}
