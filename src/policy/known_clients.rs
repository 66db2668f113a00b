//! A client that has lately succeeded with a key is not locked out by others' guesses at it.

use http::StatusCode;

use super::Target;
use super::key::Tag;
use crate::limit::Claim;

impl<'p> Target<'p, '_> {
    /// The mark that a success of this request would leave, if the claim's limit keeps any.
    pub(crate) fn mark_for(&self, claim: &Claim) -> Option<Claim<'p>> {
        let limit = &self.policy.limits[claim.id];
        let known = limit.known_clients.as_ref().filter(|_| claim.cost > 0)?;
        let mut hasher = known.marks.hasher();
        hasher.part(Tag::KnownClients as u8, &claim.key.to_bits().to_le_bytes());
        limit.key.hash_address(&mut hasher, self.request.client);
        Some(Claim::new(&known.marks, claim.id, &known.rule, hasher.finish(), 1))
    }

    /// Moves the claim to the count of its key's known clients.
    pub(crate) fn count_as_known(&self, claim: &mut Claim) {
        let key = self.policy.limits[claim.id].key_of_known(claim.key);
        claim.ban_key = claim.ban_key.map(|banned| if banned == claim.key { key } else { banned });
        claim.key = key;
    }

    /// Whether this response shows that the client knew the key's secret.
    ///
    /// A page that shows the form, a fallback for an odd path and a redirect to the right one say
    /// nothing of that.
    pub(crate) fn is_success(&self, limit: usize, status: StatusCode) -> bool {
        (status.is_success() || matches!(status, StatusCode::FOUND | StatusCode::SEE_OTHER))
            && !self.policy.limits[limit].limit.charges_status(status.as_u16())
            && self.aliases.is_empty()
            && !self.request.methods().any(http::Method::is_safe)
    }
}
