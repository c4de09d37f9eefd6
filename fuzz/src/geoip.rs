//! A database in MaxMind's format.

use phasegate_engine::kit::{Request, Test};
use phasegate_geoip::GeoIp;

/// Neither loading it nor a lookup may panic.
pub fn geoip(input: &[u8]) -> bool {
    let mut test = match Test::try_with_files::<GeoIp>("files = ['a']", &[("a", input)]) {
        Ok(test) => test,
        Err(error) => {
            assert!(!error.contains("panicked"), "{error}");
            return false;
        }
    };
    for address in ["0.0.0.0", "192.0.2.1", "255.255.255.255", "2001:db8::1"] {
        assert_eq!(test.send(Request::get("/").ip(address)).faults, [""; 0]);
    }
    true
}
