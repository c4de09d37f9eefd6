//! Serves the objects of a private S3 bucket, by signing each request with AWS Signature Version 4. It shows digests and chained HMACs.
//!
//! ```toml
//! [zones.assets.modules.s3_signing]
//! host = "assets.s3.eu-north-1.amazonaws.com"
//! region = "eu-north-1"
//! key_id = "AKIDEXAMPLE"
//! secret_file = "env:AWS_SECRET_ACCESS_KEY"
//! ```

use phasegate_module::{
    effect::{Algorithm, hex},
    prelude::*,
};

/// One bucket, and the key for it.
pub struct S3Signing {
    config: Config,
    secret: Bytes,
}

/// The `s3_signing` table.
#[derive(Deserialize)]
pub struct Config {
    /// The bucket's host name.
    host: String,
    region: String,
    key_id: String,
    secret_file: Spanned<String>,
}

impl Module for S3Signing {
    const NAME: &str = "s3_signing";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (NameObject, SignRequest);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let secret = format!("AWS4{}", setup.read(&config.secret_file)?.text().trim()).into();
        Ok(Self { config, secret })
    }
}

/// Spells the path as S3 does when it checks a signature. The query goes, since it could ask for a listing or an ACL.
pub struct NameObject;

impl Phase for NameObject {
    type Module = S3Signing;
    type Stage = stage::Rewrite;
    type Inputs = (Path,);
    type Outputs = (SetRawPath, SetQuery);

    fn run(_: &S3Signing, mut cx: Cx<Self>) {
        let spelt = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        cx.emit(SetRawPath(cx.get(Path).bytes().map(spelt).collect()));
        cx.emit(SetQuery(String::new()));
    }
}

/// Signs the reading of one object, and refuses all else.
pub struct SignRequest;

impl Phase for SignRequest {
    type Module = S3Signing;
    type Stage = stage::Forward;
    type Inputs = (Method, Target, RequestHeaders, Now);
    type Outputs = (Digest, Sign, RequestHeader, Respond);

    fn run(bucket: &S3Signing, mut cx: Cx<Self>) {
        let (method, path) = (cx.get(Method), cx.get(Target));
        if !matches!(method, "GET" | "HEAD") {
            return cx.emit(
                Respond::new(405)
                    .header(HeaderName::from_static("allow"), HeaderValue::from_static("GET, HEAD")),
            );
        }
        // Another module may have added a query since, and `/` is the bucket's listing.
        if path.ends_with('/') || path.contains('?') {
            return cx.emit(Respond::new(404));
        }
        // S3 refuses a request with headers of its own that are not signed.
        for (name, _) in cx.get(RequestHeaders).iter() {
            let name = String::from_utf8_lossy(name).to_ascii_lowercase();
            if let Some(name) = name.parse().ok().filter(|_| name.starts_with("x-amz-")) {
                cx.emit(RequestHeader::remove(name));
            }
        }

        let now = jiff::Timestamp::from_second(cx.get(Now).as_secs().cast_signed()).unwrap_or_default();
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut canonical = format!("{method}\n{path}\n\n");
        for (name, value) in
            [("host", &*bucket.config.host), ("x-amz-content-sha256", NO_PAYLOAD), ("x-amz-date", &time)]
        {
            canonical += &format!("{name}:{value}\n");
            cx.emit(RequestHeader::set(HeaderName::from_static(name), HeaderValue::escape(value)));
        }
        cx.ask(Digest::sha256(format!("{canonical}\n{SIGNED_HEADERS}\n{NO_PAYLOAD}")), time);
    }
}

impl Resume<Digest> for SignRequest {
    /// The request's time.
    type Carry = String;

    fn resume(bucket: &S3Signing, cx: Cx<Self>, time: String, digest: Bytes) {
        let (day, region) = (time[..8].to_owned(), bucket.config.region.clone());
        let scope = format!("{day}/{region}/s3/aws4_request");
        let key = Sign::new(Algorithm::Hs256, bucket.secret.clone(), day)
            .then(region)
            .then("s3")
            .then("aws4_request");
        cx.ask(key.then(format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex(&digest))), scope);
    }
}

impl Resume<Sign> for SignRequest {
    /// The scope of the credential.
    type Carry = String;

    fn resume(bucket: &S3Signing, mut cx: Cx<Self>, scope: String, signature: Bytes) {
        let (key_id, signature) = (&bucket.config.key_id, hex(&signature));
        let value = format!(
            "AWS4-HMAC-SHA256 Credential={key_id}/{scope}, SignedHeaders={SIGNED_HEADERS}, Signature={signature}"
        );
        cx.emit(RequestHeader::set(HeaderName::from_static("authorization"), HeaderValue::escape(value)));
    }
}

const SIGNED_HEADERS: &str = "host;x-amz-content-sha256;x-amz-date";
const NO_PAYLOAD: &str = "UNSIGNED-PAYLOAD";
