#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| linguine_fuzz::messages::check(input));
