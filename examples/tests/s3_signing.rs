use std::process::Command;

use phasegate_testbed::{Origin, Proxy};

use crate::site;

/// AWS's own library signs the same request: its method, its path and its time.
const BOTOCORE: &str = r#"
import sys
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
method, path, time = sys.argv[1:]
headers = {"x-amz-date": time, "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
request = AWSRequest(method, "https://assets.s3.example" + path, headers)
request.context["timestamp"] = time
auth = S3SigV4Auth(Credentials("AKID", "very/secret"), "s3", "eu-north-1")
print(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request), end="")
"#;

fn proxy(bucket: &Origin) -> Proxy {
    let table = "[zones.shop.modules.s3_signing]
        host = 'assets.s3.example'
        region = 'eu-north-1'
        key_id = 'AKID'
        secret_file = 'env:S3_SECRET'";
    let site = site(bucket, table);
    let mut command = site.command("run");
    command.env("S3_SECRET", "very/secret");
    site.start_with(command)
}

#[test]
fn the_signature_is_the_one_that_botocore_makes() {
    let bucket = Origin::new();
    let proxy = proxy(&bucket);
    let mut client = proxy.connect();
    client.send("GET /a+b/(%c3%a4)%20c.txt?acl HTTP/1.1\r\nHost: a\r\nX-Amz-Date: 1\r\nX-Amz-Meta: 1\r\nAuthorization: mine\r\n\r\n");

    let request = bucket.accept().request();
    assert_eq!(request.target(), "/a%2Bb/%28%C3%A4%29%20c.txt");
    assert_eq!((request.header("host"), request.header("x-amz-meta")), (Some("assets.s3.example"), None));
    let time = request.header("x-amz-date").unwrap();
    let python = Command::new("/usr/bin/python3")
        .args(["-c", BOTOCORE, "GET", request.target(), time])
        .output()
        .unwrap();
    assert!(python.status.success(), "install it with: apt-get install python3-botocore\n{python:?}");
    let expected = format!(
        "AWS4-HMAC-SHA256 Credential=AKID/{}/eu-north-1/s3/aws4_request, SignedHeaders=host;x-amz-content-sha256;x-amz-date, Signature={}",
        &time[..8],
        String::from_utf8(python.stdout).unwrap()
    );
    assert_eq!(request.headers("authorization"), [expected]);
}

#[test]
fn nothing_but_the_reading_of_an_object_is_signed() {
    let bucket = Origin::new();
    let proxy = proxy(&bucket);
    assert_eq!(proxy.connect().get("a", "/?list-type=2").status(), 404);
    assert_eq!(proxy.connect().send("DELETE /a HTTP/1.1\r\nHost: a\r\n\r\n").response().status(), 405);
    assert!(!bucket.has_waiting_connection());
}
