#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| hearken_fuzz::kubeconfig(input));
