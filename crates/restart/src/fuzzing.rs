//! The control protocol, for the fuzz targets.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    protocol::{Request, Response, Step},
    wire::{encode, receive_blocking},
};

/// A message reads the same once it is written again, and what follows it is left unread. The input is tried as a
/// frame, and as the body of one. Returns whether it is a message.
pub fn message(input: &[u8]) -> bool {
    let framed = [&(input.len() as u32).to_be_bytes()[..], input, b"next"].concat();
    [input, &framed[..]].into_iter().any(|it| is::<Request>(it) | is::<Response>(it) | is::<Step>(it))
}

fn is<T: DeserializeOwned + Serialize>(frame: &[u8]) -> bool {
    let mut rest = frame;
    let Ok(message) = receive_blocking::<T>(&mut rest) else { return false };
    assert_eq!(frame[..4], ((frame.len() - rest.len() - 4) as u32).to_be_bytes());
    let again: T = receive_blocking(&mut &encode(&message).unwrap()[..]).unwrap();
    let [first, second] = [message, again].map(|it| without_floats(serde_json::to_value(it).unwrap()));
    assert_eq!(first, second);
    true
}

/// serde_json may read a float's last digit differently.
fn without_floats(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_floats).collect(),
        Value::Object(members) => members.into_iter().map(|(key, it)| (key, without_floats(it))).collect(),
        value if value.is_f64() => Value::Null,
        value => value,
    }
}
