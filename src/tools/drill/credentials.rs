//! API keys and tokens that only the private copy accepts.
//!
//! The file holds digests and public keys, from which no client can be made.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jsonwebtoken::{DecodingKey, EncodingKey, Header};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::POLITE_CLIENTS;
use crate::policy::{Attribute, Consumer, DEFAULT_PLAN, Policy, VerifyingKey, key_digest};

const TOKEN_SECONDS: u64 = 86_400;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Credentials {
    secret: String,
    /// The plan that most consumers have.
    pub(super) plan: String,
}

impl Credentials {
    pub(super) fn new(policy: &Policy) -> Self {
        let consumers = policy.consumers.as_ref().map_or(&[][..], |known| &known.list);
        let mut plans = BTreeMap::new();
        for (position, consumer) in consumers.iter().enumerate() {
            plans.entry(&*consumer.plan).or_insert((0, Reverse(position))).0 += 1;
        }
        let commonest = plans.into_iter().max_by_key(|(_, rank)| *rank);
        Self {
            secret: format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)),
            plan: commonest.map_or(DEFAULT_PLAN, |(plan, _)| plan).into(),
        }
    }

    /// Adds a consumer for each polite client and one for the flood, and takes over `[jwt]`.
    pub(super) fn enrol(&self, policy: &mut Policy) {
        if let Some(consumers) = &mut policy.consumers {
            for number in 0..=POLITE_CLIENTS {
                let digest = key_digest(self.api_key(number).as_bytes());
                let owner = consumers.add(Consumer { name: name(number), plan: self.plan.clone() });
                consumers.owners.insert(digest, owner);
            }
        }
        if let Some(jwt) = &mut policy.jwt {
            let key = DecodingKey::from_secret(self.secret.as_bytes());
            let keys = key.into_iter().map(|key| VerifyingKey { id: None, key, algorithm: None });
            jwt.keys.store(Arc::new(keys.collect()));
            jwt.algorithms.clear();
            jwt.jwks_url = None;
        }
    }

    pub(super) fn api_key(&self, number: u32) -> String {
        format!("{}-{number}", self.secret)
    }

    /// A token with every claim that the configuration reads.
    pub(super) fn token(&self, policy: &Policy, number: u32) -> Option<String> {
        let jwt = policy.jwt.as_ref()?;
        let parts = policy.limits.iter().flat_map(|limit| &limit.key.parts);
        let counted = parts.filter_map(|part| match part {
            Attribute::Jwt(claim) => Some(claim),
            _ => None,
        });
        let mut claims = json!({ "exp": jsonwebtoken::get_current_timestamp() + TOKEN_SECONDS });
        for claim in counted.chain(&jwt.consumer_claim) {
            claims[claim] = name(number).into();
        }
        for (claim, value) in [
            (jwt.plan_claim.as_deref(), Some(&self.plan)),
            (Some("iss"), jwt.issuers.first()),
            (Some("aud"), jwt.audiences.first()),
        ] {
            if let Some((claim, value)) = claim.zip(value) {
                claims[claim] = value.as_str().into();
            }
        }
        let key = EncodingKey::from_secret(self.secret.as_bytes()).ok()?;
        jsonwebtoken::encode(&Header::default(), &claims, &key).ok()
    }
}

fn name(number: u32) -> String {
    format!("drill-{number}")
}
