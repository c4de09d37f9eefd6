//! A proxy with the stock modules, the examples, and the service that finds API keys.

use std::{io, process::ExitCode, time::Duration};

use phasegate::Phasegate;
use phasegate_examples::{
    api_keys::{ApiKeys, FindKey, Key},
    events::Events,
    html_links::HtmlLinks,
    s3_signing::S3Signing,
    waiting_room::WaitingRoom,
};

fn main() -> ExitCode {
    Phasegate::new()
        .stock_modules()
        .module::<ApiKeys>()
        .module::<WaitingRoom>()
        .module::<S3Signing>()
        .module::<HtmlLinks>()
        .module::<Events>()
        .effect(tower::service_fn(find_key), Duration::from_millis(500))
        .main()
}

/// Each key is a file `keys/SHA256.json`. Any async client, such as a database's, fits here as well.
async fn find_key(question: FindKey) -> io::Result<Option<Key>> {
    match tokio::fs::read(format!("keys/{}.json", question.sha256)).await {
        Ok(json) => Ok(Some(serde_json::from_slice(&json)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
