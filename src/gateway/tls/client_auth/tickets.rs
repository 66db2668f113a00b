//! Session tickets that only one set of rules for client certificates can read.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::UnixTime;
use rustls::server::ProducesTickets;

/// A resumed session sends no certificate. So a client whose ticket held an expired one would be
/// refused, though it may have a new one. All tickets end when the first of their certificates does.
#[derive(Debug, Default)]
pub(super) struct Tickets(Mutex<Option<Keys>>);

#[derive(Debug)]
struct Keys {
    ticketer: Arc<dyn ProducesTickets>,
    /// In Unix seconds.
    until: u64,
}

impl Tickets {
    pub(super) fn end_by(&self, time: u64) {
        self.0.lock().iter_mut().for_each(|keys| keys.until = keys.until.min(time));
    }

    fn current(&self) -> Option<Arc<dyn ProducesTickets>> {
        let mut keys = self.0.lock();
        if keys.as_ref().is_none_or(|keys| keys.until <= UnixTime::now().as_secs()) {
            *keys = Ticketer::new().ok().map(|ticketer| Keys { ticketer, until: u64::MAX });
        }
        Some(keys.as_ref()?.ticketer.clone())
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.current().map_or(0, |ticketer| ticketer.lifetime())
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        self.current()?.encrypt(plain)
    }

    fn decrypt(&self, cipher: &[u8]) -> Option<Vec<u8>> {
        self.current()?.decrypt(cipher)
    }
}
