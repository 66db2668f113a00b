//! Keeps consumers' names and private keys from a reader of Redis.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

/// Without a key, bytes go as they are.
pub(crate) struct Seal(pub(crate) Option<[u8; 32]>);

impl Seal {
    /// The nonce follows the text and its tag.
    pub(crate) fn close(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        if let Some(key) = &self.0 {
            let key = RandomizedNonceKey::new(&AES_256_GCM, key).ok()?;
            let nonce = key.seal_in_place_append_tag(Aad::empty(), &mut bytes).ok()?;
            bytes.extend_from_slice(nonce.as_ref());
        }
        Some(bytes)
    }

    pub(crate) fn open(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        if let Some(key) = &self.0 {
            let key = RandomizedNonceKey::new(&AES_256_GCM, key).ok()?;
            let (text, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
            let length = key.open_in_place(Nonce::from(&*nonce), Aad::empty(), text).ok()?.len();
            bytes.truncate(length);
        }
        Some(bytes)
    }
}
