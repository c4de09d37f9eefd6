//! Each example in the real proxy, and in the kit where time must pass.

mod api_keys;
mod events;
mod html_links;
mod s3_signing;
mod waiting_room;

use phasegate_testbed::{Origin, Site, one_zone};

/// A site whose zone `shop` has these tables.
fn site(origin: &Origin, tables: &str) -> Site {
    Site::new(env!("CARGO_BIN_EXE_example-edge"), &(one_zone(&origin.url(), "") + tables))
}
