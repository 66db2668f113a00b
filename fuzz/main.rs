//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names. `scripts/fuzz` builds it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is not set");
    sluicegate::fuzz_target(&name).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
