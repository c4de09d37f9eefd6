//! Sends an event to a collector for each request. It shows a send that nobody waits for, and reading another module's value.
//!
//! ```toml
//! [modules.events]
//! url = "http://10.0.0.7:4000/events"
//! ```

use phasegate_module::prelude::*;

use crate::api_keys::Key;

/// The `events` table.
#[derive(Deserialize)]
pub struct Events {
    url: Url,
}

impl Module for Events {
    const NAME: &str = "events";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Self;
    type Phases = (Report,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

/// Posts the event, after the response has ended.
pub struct Report;

impl Phase for Report {
    type Module = Events;
    type Stage = stage::Log;
    type Inputs = (RequestId, Host, Path, Status, Value<Key>);
    type Outputs = (Dispatch,);

    fn run(collector: &Events, mut cx: Cx<Self>) {
        let event = serde_json::json!({
            "id": cx.get(RequestId),
            "host": cx.get(Host),
            "path": cx.get(Path),
            "status": cx.get(Status),
            "owner": cx.get(Value::<Key>).map(|key| &key.owner),
        });
        let post = Fetch::new("POST", collector.url.clone()).body(event.to_string());
        cx.emit(Dispatch(
            post.header(
                HeaderName::from_static("content-type"),
                HeaderValue::from_static("application/json"),
            ),
        ));
    }
}
