//! The fuzzing target for the state file.

#![allow(clippy::unwrap_used, reason = "test code, which fails by panicking")]

use std::io::Cursor;
use std::sync::LazyLock;
use std::task::Waker;

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use super::*;
use crate::limit::{Applicant, DAY, Key, LoadControl, Memory, Reservation, Step, Traits};
use crate::policy::{ConnectionInfo, Scheme};
use crate::tools::fuzz::{NOW, load};

static POLICY: LazyLock<Mutex<Policy>> =
    LazyLock::new(|| load(include_str!("../../../../tests/fixtures/state.toml")).policy.into());

/// The input is a file whose checksum is put right. What it holds is then used, and saved again.
pub(crate) fn fuzz(input: &[u8]) {
    let Some((covered, _)) = input.split_last_chunk::<SHA256_OUTPUT_LEN>() else { return };
    let file = Cursor::new([covered, digest(&SHA256, covered).as_ref()].concat());
    let (policy, bans) = (&mut *POLICY.lock(), Bans::default());
    for limit in &mut policy.limits {
        // So few that keys are evicted too.
        limit.rules.own.max_keys = 4;
        limit.limit.memory = Arc::new(Memory::new(limit.limit.kind, 4, [0; 16]));
    }
    let Ok(restored) = read(file, policy, &bans, NOW) else { return };
    for (_, learned) in restored.upstreams {
        let mut control = LoadControl::new(None, 0, NOW);
        control.restore(learned, NOW);
        let who =
            Applicant { client: Key::from_bits(1), weight: 1, is_consumer: false, max_wait: DAY };
        for second in 0..20 {
            control.arrive((who, || Traits::new(|_| None)), 10, NOW + second * SECOND);
        }
    }
    let request = http::Request::get("/").header("host", "a").header("x-api-key", "acme-key");
    let (head, ()) = request.body(()).unwrap().into_parts();
    for now in [NOW, NOW + 3000 * SECOND, NOW + 40 * DAY] {
        for address in ["192.0.2.1", "2001:db8::1"] {
            let peer = ConnectionInfo::new(address.parse().unwrap(), Scheme::Http, 80);
            let target = policy.resolve(&head, &peer).unwrap();
            // One at a time, or the first to refuse would hide the others.
            for id in 0..policy.limits.len() {
                let (_, claims) = target.decide_offline(&[], |other| other == id).unwrap();
                let mut reservation = Reservation::new(claims, now);
                if let Step::Denied(denial) = reservation.poll(now, 0, Waker::noop()) {
                    assert!(denial.retry_after > 0);
                }
            }
        }
        let mut saved = Cursor::new(Vec::new());
        write(&mut saved, policy, &bans, std::iter::empty(), now).unwrap();
        assert_eq!(read(saved, policy, &bans, now).unwrap().limits, policy.limits.len());
    }
}
