//! What each fuzz target does with an input.
//!
//! A target panics if the code under it does, or breaks a rule that the target names. It returns whether the input
//! was accepted, by which the test of the seeds knows that they still reach past the first check.

#![forbid(unsafe_code)]

mod answers;
mod cache;
mod client;
mod config;
mod gateway;
mod geoip;
mod http1;
mod http3;
mod nginx;
mod normal_form;
mod proxy;
mod records;
mod request;
mod rules;
mod settings;
mod traffic;
mod zone;

pub use answers::answers;
pub use cache::cache;
pub use client::client;
pub use config::{config, files};
pub use gateway::gateway;
pub use geoip::geoip;
pub use http1::http1;
pub use http3::http3;
pub use nginx::nginx;
pub use normal_form::normal_form;
pub use records::records;
pub use request::request;
pub use rules::rules;
pub use settings::settings;
pub use traffic::traffic;

/// The first line, which names a parser, and that parser's input.
fn choose(input: &[u8]) -> (&str, &[u8]) {
    let end = input.iter().position(|&byte| byte == b'\n');
    end.map_or(("", input), |end| (str::from_utf8(&input[..end]).unwrap_or(""), &input[end + 1..]))
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    /// A seed must be accepted, unless its name starts with `refused`.
    fn run_seeds(name: &str, target: fn(&[u8]) -> bool) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        let seeds: Vec<_> = fs::read_dir(&folder).unwrap().map(Result::unwrap).collect();
        assert!(!seeds.is_empty());
        // libFuzzer does not start without it.
        assert!(folder.join(format!("../../dictionaries/{name}.dict")).exists());
        for seed in seeds {
            let name = seed.file_name().into_string().unwrap();
            println!("{name}");
            assert_eq!(target(&fs::read(seed.path()).unwrap()), !name.starts_with("refused"), "{name}");
        }
    }

    macro_rules! seeds {
        ($($target:ident)*) => {
            $(#[test]
            fn $target() {
                run_seeds(stringify!($target), super::$target);
            })*

            #[test]
            fn every_target_has_its_seeds_run() {
                let targets = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz_targets")).unwrap();
                assert_eq!(targets.count(), [$(stringify!($target)),*].len());
            }
        };
    }

    seeds!(answers cache client config files gateway geoip http1 http3 nginx normal_form records request rules settings traffic);
}
