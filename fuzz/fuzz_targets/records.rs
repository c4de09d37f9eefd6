//! Gives libFuzzer's inputs to [`phasegate_fuzz::records`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    phasegate_fuzz::records(input);
});
