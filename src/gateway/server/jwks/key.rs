//! One key of a published set.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde_json::Value;

use crate::policy::VerifyingKey;

/// In bytes: what aws-lc verifies with.
const RSA_SIZES: std::ops::RangeInclusive<usize> = 256..=1024;

/// The error says why it cannot be used.
pub(super) fn read(mut json: Value) -> Result<VerifyingKey, &'static str> {
    tidy_numbers(&mut json)?;
    let algorithm = json["alg"].as_str().map(str::parse).transpose();
    let jwk: Jwk = serde_json::from_value(json).map_err(|_| "it is of an unknown kind")?;
    if !matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)) {
        return Err("it is not for signatures");
    }
    let algorithm = algorithm.map_err(|_| "its `alg` is not supported")?;
    let key = DecodingKey::from_jwk(&jwk).map_err(|_| "it is malformed")?;
    if key.family() == AlgorithmFamily::Hmac {
        return Err("it is a secret, and anyone who reads it could sign with it");
    }
    Ok(VerifyingKey { id: jwk.common.key_id, key, algorithm })
}

/// Providers publish numbers with a sign byte, without leading zeros, padded or in plain base64.
fn tidy_numbers(json: &mut Value) -> Result<(), &'static str> {
    let width = match json["crv"].as_str() {
        Some("P-256" | "Ed25519") => 32,
        Some("P-384") => 48,
        _ => 0,
    };
    for name in ["n", "e", "x", "y"] {
        let Some(Value::String(text)) = json.get_mut(name) else { continue };
        let url_safe = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
        let bytes = URL_SAFE_NO_PAD.decode(url_safe).map_err(|_| "a number is not in base64")?;
        let digits = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
        if name == "n" && !RSA_SIZES.contains(&digits.len()) {
            return Err("an RSA key must have 2048 to 8192 bits");
        }
        let zeros = vec![0; usize::saturating_sub(width, digits.len())];
        *text = URL_SAFE_NO_PAD.encode([&zeros, digits].concat());
    }
    Ok(())
}
