//! What a tenant's zone brings, and what the operator holds over all of them.

mod metrics;
mod own_parts;
mod schema;
mod top_level;

use phasegate_testbed::{Origin, Site};

use crate::binary;

/// The listeners `http` and `https`, and no zone. Tenants may reach loopback. `tables` follow `[server]`.
fn config(tables: &str) -> String {
    format!(
        "[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\ntls = true\n\
         [tenants]\nnetworks = ['127.0.0.1']\n\
         [server]\nworkers = 1\nadmin = '127.0.0.1:0'\nzones_dir = 'zones'\n{tables}"
    )
}

fn site(tables: &str) -> Site {
    let site = Site::new(binary(), &config(tables));
    std::fs::create_dir(site.path("zones")).unwrap();
    site
}

/// A zone for `NAME.example`, with an upstream of its own.
fn zone(name: &str, origin: &Origin) -> String {
    format!("hosts = ['{name}.example']\nupstream = 'app'\nupstreams.app.servers = ['{}']\n", origin.url())
}
