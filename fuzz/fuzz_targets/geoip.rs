//! Gives libFuzzer's inputs to [`phasegate_fuzz::geoip`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    phasegate_fuzz::geoip(input);
});
