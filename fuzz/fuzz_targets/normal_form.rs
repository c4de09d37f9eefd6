//! Gives libFuzzer's inputs to [`phasegate_fuzz::normal_form`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    phasegate_fuzz::normal_form(input);
});
