use phasegate_testbed::Origin;
use serde_json::{Value, json};

use crate::{
    api_keys::{get, with_keys},
    site,
};

#[test]
fn each_request_is_reported_and_a_silent_collector_holds_none_up() {
    let (origin, collector) = (Origin::saying("data"), Origin::new());
    let tables =
        format!("[zones.shop.modules.api_keys]\n[modules.events]\nurl = '{}/events'", collector.url());
    let proxy = with_keys(site(&origin, &tables)).start();

    let mut unanswered = Vec::new();
    for (key, status, owner) in [("one", 200, json!("free-customer")), ("wrong", 401, Value::Null)] {
        assert_eq!(get(&proxy, key, "/a%22b").status(), status);
        let mut connection = collector.accept();
        let post = connection.request();
        assert_eq!(post.first_line(), "POST /events HTTP/1.1");
        let event: Value = serde_json::from_slice(&post.body).unwrap();
        assert_eq!(
            [&event["path"], &event["status"], &event["owner"]],
            [&json!("/a\"b"), &json!(status), &owner]
        );
        unanswered.push(connection);
    }
}
