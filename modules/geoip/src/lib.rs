//! Tells rules and templates where a client's address is, from files in MaxMind's format.
//!
//! ```toml
//! [modules.geoip]
//! files = ["GeoLite2-Country.mmdb", "GeoLite2-ASN.mmdb"]
//! ```
//!
//! One phase: [`Locate`], at `normalize`, publishes the [`Location`].

#![no_std]
#![forbid(unsafe_code)]

mod data;
mod database;

use phasegate_module::prelude::*;

use crate::{data::Item, database::Database};

/// The databases of one zone, or of all.
pub struct GeoIp {
    databases: Vec<Database>,
}

/// The `geoip` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// Each field comes from the first that has it for the address.
    files: Spanned<Vec<Spanned<String>>>,
}

impl Module for GeoIp {
    const NAME: &str = "geoip";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Locate,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if !(1..=MAX_FILES).contains(&config.files.len()) {
            return Err(config.files.error(format!("list from 1 to {MAX_FILES} files")));
        }
        let open = |path: &Spanned<String>| {
            let database = Database::open(setup.read_bytes(path)?).map_err(|why| path.error(why))?;
            if database.some_records().all(|record| Location::default().or(record) == Location::default()) {
                return Err(
                    path.error("this database has neither countries nor AS numbers under MaxMind's keys")
                );
            }
            Ok(database)
        };
        Ok(Self { databases: config.files.iter().map(open).collect::<Result<_, _>>()? })
    }
}

/// What the databases know of the client's address.
#[derive(Default, PartialEq)]
pub struct Location {
    country: Option<[u8; 2]>,
    continent: Option<[u8; 2]>,
    asnum: Option<u32>,
}

impl Location {
    /// Two capital letters of ISO 3166-1, such as `FI`.
    pub fn country(&self) -> Option<&str> {
        str::from_utf8(self.country.as_ref()?).ok()
    }

    /// Two capital letters, such as `EU`.
    pub fn continent(&self) -> Option<&str> {
        str::from_utf8(self.continent.as_ref()?).ok()
    }

    /// The number of the autonomous system.
    pub fn asnum(&self) -> Option<u32> {
        self.asnum
    }

    /// Fills in from `record` what it lacks.
    fn or(self, record: Item<'_>) -> Self {
        let code = |table, key| record.get(table)?.get(key)?.text()?.try_into().ok();
        Self {
            // Anycast networks are in no one country, and have only that of their owner.
            country: self
                .country
                .or_else(|| code("country", "iso_code"))
                .or_else(|| code("registered_country", "iso_code")),
            continent: self.continent.or_else(|| code("continent", "code")),
            asnum: self.asnum.or_else(|| record.get("autonomous_system_number")?.number()),
        }
    }
}

impl ModuleValue for Location {
    type Producer = Locate;
    const FIELDS: &[Field<Self>] = &[
        Field::Code("ip.src.country", Self::country),
        Field::Code("ip.src.continent", Self::continent),
        Field::Integer("ip.src.asnum", |location| location.asnum.map(i64::from)),
    ];

    fn show(&self) -> Option<String> {
        let asnum = self.asnum.map_or(String::new(), |number| format!(", AS{number}"));
        Some(format!("{}{asnum}", self.country().unwrap_or("no country")))
    }
}

/// Looks the client's address up in each database.
#[doc(hidden)]
pub struct Locate;

impl Phase for Locate {
    type Module = GeoIp;
    type Stage = stage::Normalize;
    type Inputs = (ClientIp,);
    type Outputs = (Publish<Location>,);

    fn run(zone: &GeoIp, mut cx: Cx<Self>) {
        let client = cx.get(ClientIp);
        let records = zone.databases.iter().filter_map(|database| database.find(client));
        cx.emit(Publish(records.fold(Location::default(), Location::or)));
    }
}

const MAX_FILES: usize = 4;
