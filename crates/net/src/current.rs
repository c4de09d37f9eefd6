//! How a thread of its own follows reloads without knowing the whole config.

use std::sync::Arc;

/// Gives the settings that are in force at the time of each call.
pub type Current<T> = Arc<dyn Fn() -> T + Send + Sync>;
