//! Shared by the unit tests.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, so that a failure can be repeated.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Some lines of an HTTP/1 head.
pub(crate) fn fields() -> impl Strategy<Value = String> {
    let field = "(X-[a-cA-C]|Set-Cookie|Keep-Alive):[ \t]{0,2}[ -~é]{0,12}\r\n";
    prop::collection::vec(field, 0..4).prop_map(|lines| lines.concat())
}

/// An HTTP/1 message with a few changes of the kind that moves its end.
pub(crate) fn damaged(message: String) -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "",
        "\r",
        "\n",
        "\r\n",
        " ",
        "0",
        "-",
        ",",
        ":",
        "ffffffffffffffff",
        "Content-Length: 1\r\n",
        "Transfer-Encoding: chunked\r\n",
    ];
    let known = select(pieces.to_vec()).prop_map(Vec::from);
    let patch = prop_oneof![3 => known, 1 => any::<u8>().prop_map(|byte| vec![byte])];
    prop::collection::vec((any::<Index>(), 0..3usize, patch), 1..4).prop_map(move |damage| {
        let mut bytes = message.clone().into_bytes();
        for (place, removed, patch) in damage {
            let start = place.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + removed), patch);
        }
        bytes
    })
}
