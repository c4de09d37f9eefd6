//! Gives libFuzzer's inputs to [`phasegate_fuzz::http3`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    phasegate_fuzz::http3(input);
});
