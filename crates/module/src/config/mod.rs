//! Reading a module's settings: value types for its `Config`, and errors that point into the file.
//!
//! `Config` is any serde type. Keys and enum values match in any letter case, and an unknown one is an error
//! that suggests the nearest. `#[serde(flatten)]` and untagged enums hide the file's positions and keys from
//! those checks, so avoid them.

mod error;
mod file;
mod marks;
mod rows;
mod setup;
mod spanned;
mod units;
mod url;

pub use error::{ConfigError, nearest};
pub use file::DataFile;
pub use marks::RuleMarks;
pub use rows::Row;
pub use setup::{Setup, UpstreamName};
pub use spanned::Spanned;
pub use units::{ByteSize, StatusCode, TimeSpan};
pub use url::Url;

macro_rules! deserialize_from_str {
    ($($type:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                alloc::string::String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

pub(crate) use deserialize_from_str;
